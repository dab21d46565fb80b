"""Class folders: `CLASS/image`, or `SPLIT/CLASS/image`."""

from __future__ import annotations

import os
from collections.abc import Collection

import numpy as np

from uniaug_gpu.experiments.data.layouts import LAYOUT, Classes, classes_by_split
from uniaug_gpu.experiments.data.splits import Catalogue, Listing
from uniaug_gpu.experiments.data.trees import Tree
from uniaug_gpu.loading.folders import IMAGE_ENDINGS


def files(tree: Tree) -> list[str]:
    return tree.ending_in(IMAGE_ENDINGS)


def _listing(tree: Tree, groups: Classes, numbers: dict[str, int]) -> Listing:
    for folder, names in groups.items():
        if folder not in numbers:
            raise ValueError(f"{tree.root / names[0]} is of a class, {folder!r}, that train lacks")
    rows = sorted((numbers[folder], name) for folder, own in groups.items() for name in own)
    labels = np.array([label for label, _ in rows], np.int64)
    paths = [os.path.join(tree.root, name) for _, name in rows]
    if tree.contents is None:
        return Listing(labels, lambda: ((path, None) for path in paths), paths)
    return Listing(labels, lambda: zip(paths, (tree.read(name) for _, name in rows), strict=True))


def catalogue(tree: Tree, known: Collection[str] = ()) -> Catalogue:
    """Classes are numbered in the order of their names, as torchvision numbers them.

    With a trained model's `known` classes, the data is only scored, and needs no training split.
    """
    found = classes_by_split(tree.root, files(tree), known)
    if known and not any(found.values()):
        raise ValueError(f"{tree.root} has no folder named after a class of the run. {LAYOUT}")
    if not known and "train" not in found:
        raise ValueError(f"{tree.root} has {' and '.join(found)} but no train. {LAYOUT}")
    if not known and len(found["train"]) < 2:
        raise ValueError(f"{tree.root} has no two class folders of training images. {LAYOUT}")
    classes = tuple(sorted(set().union(*found.values()) if known else found["train"]))
    numbers = {name: number for number, name in enumerate(classes)}
    listings = {split: _listing(tree, own, numbers) for split, own in found.items() if own}
    return Catalogue(classes, listings)
