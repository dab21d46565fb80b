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

from uniaug_gpu.experiments.data.storage import cache_folder, replacing, turn_to_make

CACHE_VERSION = 2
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


def cached(key: tuple[object, ...], build: Callable[[], Arrays]) -> Arrays:
    """The arrays that `key` stands for. A cache that cannot be written only costs time."""
    name = f"v{CACHE_VERSION}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.npz"
    path = cache_folder() / "decoded" / name
    if arrays := read_arrays(path):
        return arrays
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # the write then fails too, and says why
            stack.enter_context(turn_to_make(path))
        if arrays := read_arrays(path):
            return arrays
        arrays = {name: np.asarray(own) for name, own in build().items()}
        try:
            write_arrays(path, {"version": CACHE_VERSION} | arrays)
        except OSError as error:
            warnings.warn(f"the decoded images are not cached: {error}", stacklevel=2)
        return arrays
