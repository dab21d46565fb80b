"""CIFAR-10 and CIFAR-100 in their official Python and binary forms."""

from __future__ import annotations

import hashlib
import pickle
import posixpath
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from uniaug_gpu.experiments.data.splits import Catalogue, Listing, Stored
from uniaug_gpu.experiments.data.trees import Tree

_PIXELS = 3 * 32 * 32
_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
# Unpickling can run code, so only the official files are opened. The sums are torchvision's.
OFFICIAL_MD5 = {
    "data_batch_1": "c99cafc152244af753f735de768cd75f",
    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "634d18415352ddfa80567beed471001a",
    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "40351d587109b95175f43aff81a1287e",
    "train": "16019d7e3df5f24257cddd939b257f8d",
    "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
    "meta": "7973b15100ade9c7d40fb424638fde48",
}
_TEN = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


@dataclass(frozen=True)
class _Form:
    train: tuple[str, ...]
    test: str
    classes: int
    names: str | None = None  # the file that names the classes


_FORMS = (
    _Form(_BATCHES, "test_batch", 10),
    _Form(tuple(f"{name}.bin" for name in _BATCHES), "test_batch.bin", 10),
    _Form(("train",), "test", 100, "meta"),
    _Form(("train.bin",), "test.bin", 100, "fine_label_names.txt"),
)
_FILES = {name for form in _FORMS for name in (*form.train, form.test)}


def files(tree: Tree) -> list[str]:
    return [name for name in tree.names if posixpath.basename(name) in _FILES]


def _unpickle(tree: Tree, name: str) -> dict[str, Any]:
    content = tree.read(name)
    if hashlib.md5(content).hexdigest() != OFFICIAL_MD5[posixpath.basename(name)]:
        raise ValueError(
            f"{tree.root / name} does not have the official file's checksum, so it is not "
            "unpickled. Download it again, or give your own images as class folders"
        )
    with warnings.catch_warnings(action="ignore"):  # numpy dislikes its own forms of 2009
        return pickle.loads(content, encoding="latin1")


def _rows(tree: Tree, name: str, classes: int) -> tuple[np.ndarray, np.ndarray]:
    if not name.endswith(".bin"):
        batch = _unpickle(tree, name)
        return batch["data"], np.array(batch["labels" if classes == 10 else "fine_labels"])
    first = 1 if classes == 10 else 2  # CIFAR-100's rows begin with the coarse label
    content = np.frombuffer(tree.read(name), np.uint8)
    if content.size and content.size % (first + _PIXELS) == 0:
        rows = content.reshape(-1, first + _PIXELS)
        if rows[:, first - 1].max() < classes:
            return rows[:, first:], rows[:, first - 1]
    raise ValueError(f"{tree.root / name} is cut off, or is not a CIFAR-{classes} file")


def _listing(tree: Tree, names: list[str], classes: int) -> Listing:
    pixels, labels = zip(*(_rows(tree, name, classes) for name in names), strict=True)

    def images() -> Iterator[Stored]:
        for name, rows in zip(names, pixels, strict=True):
            for row, image in enumerate(rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)):
                yield f"in {name}, row {row}", image

    return Listing(np.concatenate(labels).astype(np.int64), images)


def _classes(tree: Tree, folder: str, form: _Form) -> tuple[str, ...]:
    if form.names is None:
        return _TEN
    name = posixpath.join(folder, form.names)
    if name not in tree.names:
        return tuple(map(str, range(form.classes)))
    if form.names == "meta":
        return tuple(_unpickle(tree, name)["fine_label_names"])
    return tuple(tree.read(name).decode("utf-8-sig").split())


def catalogue(tree: Tree) -> Catalogue:
    found = [posixpath.split(name) for name in files(tree)]
    sets = {(at, form) for at, file in found for form in _FORMS if file in (*form.train, form.test)}
    if len(sets) > 1:
        places = ", ".join(sorted({str(tree.root / folder) for folder, _ in sets}))
        raise ValueError(f"there are several CIFAR sets, in {places}: give the folder of one")
    ((folder, form),) = sets
    *train, test = names = [posixpath.join(folder, file) for file in (*form.train, form.test)]
    if missing := [str(tree.root / name) for name in names if name not in tree.names]:
        raise ValueError(f"CIFAR-{form.classes} needs {', '.join(missing)}: give its whole folder")
    listings = {"train": train, "test": [test]}
    return Catalogue(
        _classes(tree, folder, form),
        {split: _listing(tree, own, form.classes) for split, own in listings.items()},
    )
