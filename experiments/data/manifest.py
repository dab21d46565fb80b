"""The files that a streamed run began with, so that it can go on after it loses a few."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from uniaug_gpu.experiments.data.cache import Arrays, read_arrays, write_arrays
from uniaug_gpu.experiments.data.splits import DataSet, Split
from uniaug_gpu.experiments.data.trees import file_status

MANIFEST_VERSION = 2
_MOST_LOST = 0.1  # of the files; with more gone, it is other data


def mark(path: str) -> bytes:
    """What stands for a streamed file, wherever its folder has moved."""
    return os.fsencode(f"{os.path.basename(path)}\0{file_status(path).st_size}\0")


def _keys(split: Split) -> np.ndarray:
    """A number for each file with its class, or 0 for a lost one."""
    digests = (
        hashlib.sha256(mark(path) + b"%d" % label).digest()[:8] if path else bytes(8)
        for path, label in zip(split.images, split.labels, strict=True)
    )
    return np.frombuffer(b"".join(digests), "<u8")


def write_manifest(path: Path, data: DataSet) -> None:
    arrays: Arrays = {"version": MANIFEST_VERSION, "fingerprint": data.fingerprint}
    arrays |= {"splits": sorted(data.splits), "classes": data.classes}
    arrays["window"] = data.reading.window
    for name, split in data.splits.items():
        arrays |= {f"{name}_keys": _keys(split), f"{name}_labels": split.labels}
        arrays[f"{name}_digests"] = split.digests
    write_arrays(path, arrays)


def _first_rows(split: Split, keys: np.ndarray) -> np.ndarray | None:
    """Where each of the manifest's files is now, or -1. None if there are files that it lacks."""
    present = defaultdict[int, list[int]](list)
    for row, key in enumerate(_keys(split).tolist()):
        if split.images[row]:
            present[key].append(row)
    rows = [present[key].pop(0) if present[key] else -1 for key in keys.tolist()]
    return None if any(present.values()) else np.array(rows)


def _with_first_digests(data: DataSet, stored: Arrays) -> DataSet:
    """They decided the splits, and a lost file has none any more. Version 1 did not use them."""
    if stored["version"] == 1:
        return data
    splits = {
        name: replace(split, digests=stored[f"{name}_digests"])
        for name, split in data.splits.items()
    }
    reading = replace(data.reading, window=tuple(stored["window"].tolist()))
    return replace(data, splits=splits, reading=reading)


def as_first_listed(path: Path, data: DataSet) -> tuple[DataSet, int]:
    """The data in the manifest's rows, and how many files it has lost since.

    Data that differs in any other way comes back as it is, with its own fingerprint.
    """
    stored = read_arrays(path) if data.splits["train"].streams else None
    if stored is None:
        return data, 0
    if stored["version"] > MANIFEST_VERSION:
        raise ValueError(f"{path} has format version {stored['version']}: upgrade uniaug_gpu")
    if str(stored["fingerprint"]) == data.fingerprint:
        return _with_first_digests(data, stored), 0
    if (stored["splits"].tolist(), *stored["classes"]) != (sorted(data.splits), *data.classes):
        return data, 0
    splits, lost = {}, 0
    for name, split in data.splits.items():
        if (rows := _first_rows(split, stored[f"{name}_keys"])) is None:
            return data, 0
        paths = np.where(rows < 0, "", split.images[rows])
        digests = np.where(rows[:, None] < 0, 0, split.digests[rows])
        splits[name] = Split(paths, stored[f"{name}_labels"], digests)
        lost += int((splits[name].lost & (stored[f"{name}_keys"] != 0)).sum())
    if lost > max(1, _MOST_LOST * sum(map(len, splits.values()))):
        return data, 0
    restored = replace(data, splits=splits, fingerprint=str(stored["fingerprint"]))
    return _with_first_digests(restored, stored), lost
