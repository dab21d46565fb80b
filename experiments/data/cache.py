"""Decoded data sets, kept as NumPy archives. Any of them can be deleted, and is made again."""

from __future__ import annotations

import contextlib
import hashlib
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from uniaug_gpu.experiments.data.splits import DataSet, Split
from uniaug_gpu.experiments.data.storage import cache_folder, replacing, turn_to_make

CACHE_VERSION = 1


def _read(path: Path) -> DataSet | None:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            splits = {
                name: Split(stored[f"{name}_images"], stored[f"{name}_labels"])
                for name in stored["splits"].tolist()
            }
            return DataSet(tuple(stored["classes"].tolist()), splits, str(stored["fingerprint"]))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):  # absent or damaged
        return None


def _write(path: Path, data: DataSet) -> None:
    arrays: dict[str, Any] = {"classes": data.classes, "splits": list(data.splits)}
    for name, split in data.splits.items():
        arrays |= {f"{name}_images": split.images, f"{name}_labels": split.labels}
    with replacing(path) as file:
        np.savez(file, version=CACHE_VERSION, fingerprint=data.fingerprint, **arrays)


def cached(key: tuple[object, ...], build: Callable[[], DataSet]) -> DataSet:
    """The data set that `key` stands for. A cache that cannot be written only costs time."""
    name = f"v{CACHE_VERSION}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.npz"
    path = cache_folder() / "decoded" / name
    if data := _read(path):
        return data
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # the write then fails too, and says why
            stack.enter_context(turn_to_make(path))
        if data := _read(path):
            return data
        data = build()
        if not data.splits["train"].streams:
            try:
                _write(path, data)
            except OSError as error:
                warnings.warn(f"the decoded images are not cached: {error}", stacklevel=2)
        return data
