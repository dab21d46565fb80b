"""What decoding found, kept as NumPy archives. Any of them can be deleted, and is made again."""

from __future__ import annotations

import contextlib
import hashlib
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from uniaug_gpu.experiments.data.storage import cache_folder, remove_drafts, replacing, turn_to_make

CACHE_VERSION = 3
Arrays = dict[str, Any]


def read_arrays(path: Path) -> Arrays | None:
    """None if the archive is absent or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:  # NumPy stops short of a checksum if a shape shrinks
            if archive.testzip():
                return None
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return {name: stored[name] for name in stored["arrays"].tolist()}
    except MemoryError:
        raise
    except Exception:  # a damaged header raises many kinds
        return None


def write_arrays(path: Path, arrays: Arrays) -> None:
    with replacing(path) as file:
        np.savez(file, arrays=list(arrays), **arrays)


def cache_path(key: tuple[object, ...] | str, version: int = CACHE_VERSION) -> Path:
    digest = hashlib.sha256(str(key).encode()).hexdigest()
    return cache_folder() / "decoded" / f"v{version}-{digest[:24]}.npz"


def cached(key: tuple[object, ...], build: Callable[[], Arrays]) -> Arrays:
    """The arrays that `key` stands for. A cache that cannot be written only costs time."""
    path = cache_path(key)
    if arrays := read_arrays(path):
        return arrays
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # the write then fails too, and says why
            stack.enter_context(turn_to_make(path))
            remove_drafts(path.parent, path.name)
        if arrays := read_arrays(path):
            return arrays
        arrays = {name: np.asarray(own) for name, own in build().items()}
        try:
            write_arrays(path, {"version": CACHE_VERSION} | arrays)
        except OSError as error:
            warnings.warn(f"the decoded images are not cached: {error}", stacklevel=2)
        return arrays
