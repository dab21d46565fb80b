"""Class folders: `CLASS/image`, or `SPLIT/CLASS/image`."""

from __future__ import annotations

import os
from collections.abc import Collection

import numpy as np

from uniaug_gpu.experiments.data.layouts import LAYOUT, Classes, classes_by_split
from uniaug_gpu.experiments.data.splits import Catalogue, LeftOut, Listing
from uniaug_gpu.experiments.data.trees import Tree
from uniaug_gpu.loading.folders import IMAGE_ENDINGS

_ANNOTATIONS = "val_annotations.txt"  # Tiny ImageNet's: a line of image, class and box for each


def files(tree: Tree) -> list[str]:
    images = tree.ending_in(IMAGE_ENDINGS)
    return images and images + tree.ending_in((_ANNOTATIONS,))


def _filed_by_annotations(tree: Tree) -> dict[str, str]:
    """For each annotated image, the name that it would have in a class folder."""
    filed = {}
    for name in tree.ending_in((_ANNOTATIONS,)):
        folder = name[: -len(_ANNOTATIONS)]
        lines = tree.read(name).decode("utf-8-sig", "replace").splitlines()
        for number, words in enumerate(map(str.split, lines), 1):
            if len(words) == 1:
                raise ValueError(f"{tree.root / name}, line {number}: give an image and its class")
            if words:
                image, label = words[:2]
                filed[f"{folder}images/{image}"] = f"{folder}{label}/{image}"
    return filed


def _layout(
    tree: Tree, known: Collection[str], as_is: bool
) -> tuple[dict[str, Classes], list[LeftOut]]:
    filed = {} if as_is else _filed_by_annotations(tree)
    images = tree.ending_in(IMAGE_ENDINGS)
    real_names = {name: name for name in images if name not in filed}
    real_names |= {filed[name]: name for name in images if name in filed}
    splits, left_out = classes_by_split(tree.root, sorted(real_names), known, as_is)
    for classes in splits.values():
        for label, names in classes.items():
            classes[label] = [real_names[name] for name in names]
    return splits, left_out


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


def catalogue(tree: Tree, known: Collection[str], as_is: bool) -> Catalogue:
    """Classes are numbered in the order of their names, as torchvision numbers them.

    With a trained model's `known` classes, the data is only scored, and needs no training split.
    """
    found, left_out = _layout(tree, known, as_is)
    if known and not any(found.values()):
        raise ValueError(f"{tree.root} has no folder named after a class of the run. {LAYOUT}")
    if not known and "train" not in found:
        raise ValueError(f"{tree.root} has {' and '.join(found)} but no train. {LAYOUT}")
    if not known and len(found["train"]) < 2:
        raise ValueError(f"{tree.root} has no two class folders of training images. {LAYOUT}")
    classes = tuple(sorted(set().union(*found.values()) if known else found["train"]))
    numbers = {name: number for number, name in enumerate(classes)}
    listings = {split: _listing(tree, own, numbers) for split, own in found.items() if own}
    return Catalogue(classes, listings, left_out)
