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

MANIFEST_VERSION = 1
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
    for name, split in data.splits.items():
        arrays |= {f"{name}_keys": _keys(split), f"{name}_labels": split.labels}
    write_arrays(path, arrays)


def as_first_listed(path: Path, data: DataSet) -> tuple[DataSet, int]:
    """The data in the manifest's rows, and how many files it has lost since.

    Data that differs in any other way comes back as it is, with its own fingerprint.
    """
    stored = read_arrays(path) if data.splits["train"].streams else None
    if stored is None or str(stored["fingerprint"]) == data.fingerprint:
        return data, 0
    if stored["version"] > MANIFEST_VERSION:
        raise ValueError(f"{path} has format version {stored['version']}: upgrade uniaug_gpu")
    if (stored["splits"].tolist(), *stored["classes"]) != (sorted(data.splits), *data.classes):
        return data, 0
    splits, lost = {}, 0
    for name, split in data.splits.items():
        paths, keys = defaultdict[int, list[str]](list), stored[f"{name}_keys"]
        for key, own in zip(_keys(split).tolist(), split.images, strict=True):
            paths[key] += [own] if own else []
        rows = [paths[key].pop(0) if paths[key] else "" for key in keys.tolist()]
        if any(paths.values()):  # files that the run has never had
            return data, 0
        splits[name] = Split(np.array(rows, dtype=object), stored[f"{name}_labels"])
        lost += int((splits[name].lost & (keys != 0)).sum())
    if lost > max(1, _MOST_LOST * sum(map(len, splits.values()))):
        return data, 0
    return replace(data, splits=splits, fingerprint=str(stored["fingerprint"])), lost
