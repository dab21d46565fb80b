"""Class folders: `CLASS/image`, or `SPLIT/CLASS/image`."""

from __future__ import annotations

import os
import unicodedata
import warnings
from collections import defaultdict

import numpy as np

from uniaug_gpu.experiments.data.decoding import read_image
from uniaug_gpu.experiments.data.splits import SPLIT_NAMES, Catalogue, Listing
from uniaug_gpu.experiments.data.trees import IMAGE_ENDINGS, Tree

_LAYOUT = "Class folders are CLASS/IMAGE, or train/CLASS/IMAGE beside val and test"


def files(tree: Tree) -> list[str]:
    return tree.ending_in(IMAGE_ENDINGS)


def _by_folder(names: list[str], prefix: str) -> tuple[dict[str, list[str]], list[str]]:
    """The names under each folder that follows `prefix`, and those that are in no folder."""
    groups, loose = defaultdict[str, list[str]](list), list[str]()
    for name in names:
        folder, slash, _ = name[len(prefix) :].partition("/")
        (groups[folder] if slash else loose).append(name)
    return groups, loose


def _unwrapped(names: list[str], prefix: str) -> tuple[dict[str, list[str]], list[str]]:
    """As `_by_folder`, inside any single folders that unzipping has put around the data."""
    groups, loose = _by_folder(names, prefix)
    while len(groups) == 1 and not loose:
        prefix += next(iter(groups)) + "/"
        groups, loose = _by_folder(names, prefix)
    return groups, loose


def _pass_over(tree: Tree, names: list[str], reason: str) -> None:
    if names:
        first = tree.root / names[0]
        warnings.warn(f"left out {len(names):,} image(s), such as {first}: {reason}", stacklevel=2)


def _split_folders(tree: Tree, groups: dict[str, list[str]]) -> dict[str, str]:
    """The folder of each split, or nothing if the folders are classes."""
    found: dict[str, str] = {}
    for folder in groups:
        if split := SPLIT_NAMES.get(folder.lower()):
            if split in found:
                raise ValueError(f"{tree.root} has both {found[split]} and {folder}: keep one")
            found[split] = folder
    nested = any(
        name.split("/")[-2] != folder for folder in found.values() for name in groups[folder]
    )
    if found and not nested and len(found) < len(groups):
        return {}  # "train" is a class here, beside "bus"
    if found and "train" not in found:
        raise ValueError(f"{tree.root} has {', '.join(found.values())} but no train. {_LAYOUT}")
    return found


def _classes_by_split(tree: Tree) -> dict[str, dict[str, list[str]]]:
    groups, loose = _unwrapped(files(tree), "")
    folders = _split_folders(tree, groups)
    found = {} if folders else {"train": groups}
    for split, folder in folders.items():
        names = groups.pop(folder)
        parts = names[0].split("/")
        prefix = "/".join(parts[: parts.index(folder) + 1]) + "/"
        if all(name.startswith(f"{prefix}{folder}/") for name in names):  # unzipped as train/train
            prefix += folder + "/"
        found[split], unlabelled = _by_folder(names, prefix)
        loose += unlabelled
    if len(found["train"]) < 2:
        raise ValueError(f"{tree.root} has no two class folders of training images. {_LAYOUT}")
    _pass_over(tree, loose, "they are in no class folder")
    for names in groups.values() if folders else ():
        _pass_over(tree, names, "they are not under train, val or test")
    return {split: classes for split, classes in found.items() if classes}


def _spelling(folder: str) -> str:
    return unicodedata.normalize("NFC", folder)  # macOS stores accents apart from their letters


def _listing(tree: Tree, groups: dict[str, list[str]], numbers: dict[str, int]) -> Listing:
    for folder, names in groups.items():
        if _spelling(folder) not in numbers:
            raise ValueError(f"{tree.root / names[0]} is of a class, {folder!r}, that train lacks")
    rows = sorted((numbers[_spelling(key)], name) for key, own in groups.items() for name in own)
    labels = np.array([label for label, _ in rows], np.int64)
    paths = [os.path.join(tree.root, name) for _, name in rows]
    if tree.contents is None:
        return Listing(labels, lambda: map(read_image, paths), paths)
    return Listing(labels, lambda: zip(paths, (tree.read(name) for _, name in rows), strict=True))


def catalogue(tree: Tree) -> Catalogue:
    """Classes are numbered in the order of their names, as torchvision numbers them."""
    found = _classes_by_split(tree)
    classes = tuple(sorted({_spelling(folder) for folder in found["train"]}))
    numbers = {name: number for number, name in enumerate(classes)}
    return Catalogue(classes, {split: _listing(tree, own, numbers) for split, own in found.items()})
