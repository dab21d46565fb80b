"""Where the library keeps its own files, and how it replaces a file without risking the old one."""

from __future__ import annotations

import functools
import hashlib
import os
import uuid
from pathlib import Path


def user_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "uniaug_gpu")


@functools.cache
def sources_digest(*folders: str) -> str:
    """Of the kernels' files in these folders, so that no compiled kernel outlives its sources."""
    kernels = Path(__file__).parents[1]
    files = sorted(file for folder in folders for file in kernels.glob(f"{folder}/*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def write_whole(path: Path, content: bytes | memoryview, drafts: Path | None = None) -> None:
    """Readers see the earlier file or the new one, even if the disk fills or the process dies.

    It is first written beside its place, or in the folder `drafts` on the same disk.
    """
    path = path.resolve()  # so that a link stays a link
    draft = (drafts or path.parent) / f".{uuid.uuid4().hex}.draft"
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
