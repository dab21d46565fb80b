"""Tells which folders are splits and which are classes, from the images' paths alone."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from uniaug_gpu.experiments.data.splits import LeftOut
from uniaug_gpu.loading.folders import SPLIT_NAMES

LAYOUT = "Class folders are CLASS/IMAGE, or train/CLASS/IMAGE beside val and test"
NO_SPLIT = "not in train, val or test"
_NO_CLASSES = {"images", "imgs", "jpegimages", "annotations", "masks", "labels"}
Classes = dict[str, list[str]]  # the images of each class


class _Folder(NamedTuple):
    """The images under `prefix`: those of each folder in it, and those that lie in it."""

    prefix: str
    groups: dict[str, list[str]]
    loose: list[str]


def _spelling(folder: str) -> str:
    return unicodedata.normalize("NFC", folder)  # macOS stores accents apart from their letters


def _opened(names: list[str], prefix: str, classes: Collection[str] = ()) -> _Folder:
    """A folder, or what is inside the single folders that unzipping has put around the data."""
    while True:
        groups, loose = defaultdict[str, list[str]](list), list[str]()
        for name in names:
            folder, slash, _ = name[len(prefix) :].partition("/")
            (groups[folder] if slash else loose).append(name)
        if loose or len(groups) != 1 or _spelling(only := next(iter(groups))) in classes:
            return _Folder(prefix, dict(groups), loose)
        prefix += only + "/"


def _split_in(folder: str) -> tuple[str, tuple[str, ...]] | None:
    """The split that a name such as "seg_train" or "TestSet" speaks of, and its other words."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?=(?:set|data|images)$))", " ", folder)
    words = re.findall(r"[^\W\d_]+", parted.lower())
    named = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
    rest = tuple(word for word in words if word not in SPLIT_NAMES)
    return (named[0], rest) if len(named) == 1 else None


def _exact_splits(inside: dict[str, _Folder], nested: set[str]) -> list[str]:
    found = [folder for folder in inside if folder.lower() in SPLIT_NAMES]
    return found if nested & set(found) or len(found) == len(inside) else []  # else: beside "bus"


def _worded_splits(inside: dict[str, _Folder]) -> list[str]:
    """Folders that only have a split's word. "bullet_train" has one too, so two must agree:
    in the rest of their names, or in the classes that they hold."""
    worded = {folder: own for folder in inside if (own := _split_in(folder))}
    found = set()
    for (one, first), (other, second) in itertools.combinations(worded.items(), 2):
        shared = inside[one].groups.keys() & inside[other].groups.keys()
        if first[0] != second[0] and (len(shared) > 1 or first[1] == second[1]):
            found |= {one, other}
    return sorted(found)


def _split_folders(root: Path, top: _Folder, inside: dict[str, _Folder]) -> dict[str, str]:
    """The folder of each split, or nothing if the folders are classes."""
    nested = {f for f, own in inside.items() if own.groups or own.prefix != f"{top.prefix}{f}/"}
    folders = _exact_splits(inside, nested)
    if not any(SPLIT_NAMES[folder.lower()] == "train" for folder in folders):
        worded = _worded_splits(inside)
        if any(inside[folder].groups for folder in worded) or len(worded) == len(inside):
            folders = sorted({*folders, *worded})
    found: dict[str, str] = {}
    for folder in folders:
        split = (_split_in(folder) or _split_in(folder.lower()) or ("",))[0]
        if found.setdefault(split, folder) != folder:
            raise ValueError(f"{root} has both {found[split]} and {folder}: keep one")
    return found


def _check_are_classes(root: Path, inside: dict[str, _Folder]) -> None:
    """These folders are taken for classes, and may be something else."""
    shared = Counter(name for own in inside.values() for name in own.groups)
    repeated = sorted(name for name, count in shared.items() if 2 * count > len(inside) > 1)
    odd = [f for f, own in inside.items() if len(own.groups) > 1 and _split_in(f)]
    odd += [folder for folder in inside if folder.lower() in _NO_CLASSES]
    if len(repeated) > 1:
        doubt = f"they hold the same folders ({', '.join(repeated[:5])}), which may be the classes"
    elif odd:
        doubt = f"{odd[0]} may be no class"
    else:
        return
    shown = ", ".join(list(inside)[:5])
    raise ValueError(
        f"the classes of {root} would be {shown}, but {doubt}. {LAYOUT}. Give the folder that "
        "holds the classes, or --as-is if these are the classes"
    )


def _by_class(groups: dict[str, list[str]]) -> Classes:
    found = defaultdict[str, list[str]](list)
    for folder, names in groups.items():
        found[_spelling(folder)] += names
    return dict(found)


def classes_by_split(
    root: Path, names: list[str], known: Collection[str], as_is: bool
) -> tuple[dict[str, Classes], list[LeftOut]]:
    """Folders with no splits are all "train". `known` are a trained model's classes, if any."""
    top = _opened(names, "", known)
    inside = {f: _opened(own, f"{top.prefix}{f}/", known) for f, own in top.groups.items()}
    are_classes = bool(known) and set(map(_spelling, inside)) <= set(known)
    folders = {} if are_classes else _split_folders(root, top, inside)
    loose, found = top.loose, {} if folders else {"train": _by_class(top.groups)}
    if not folders and not known and not as_is:
        _check_are_classes(root, inside)
    if not known and "train" in folders:
        known = set(map(_spelling, inside[folders["train"]].groups))
    for split, folder in folders.items():
        own = _opened(top.groups[folder], f"{top.prefix}{folder}/", known)
        found[split], loose = _by_class(own.groups), loose + own.loose
    left_out = [LeftOut(str(root / name), "in no class folder") for name in loose]
    for folder in sorted(top.groups.keys() - set(folders.values())) if folders else ():
        left_out += [LeftOut(str(root / name), NO_SPLIT) for name in top.groups[folder]]
    return found, left_out
