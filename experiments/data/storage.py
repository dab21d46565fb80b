"""Writing files so that a kill or a full disk leaves the old one whole."""

from __future__ import annotations

import contextlib
import glob
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("UNIAUG_DATA") or Path(base, "uniaug_gpu", "data")).expanduser()


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def remove_drafts(folder: Path, name: str = "") -> None:
    """Of the files whose names start so. Kills leave them, and the caller must hold their lock."""
    for draft in folder.glob(f"{glob.escape(name)}*.part"):
        draft.unlink(missing_ok=True)


def turn_to_make(path: Path) -> FileLock:
    """A lock under which one process makes a file while others wait for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(beside(path, ".lock"))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is all on the disk.

    Each writer has a draft of its own, so of two at once, the later one's file stays.
    """
    draft = beside(path, f".{uuid.uuid4().hex[:8]}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"could not write {path}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)
