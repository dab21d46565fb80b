"""Parquet files in Hugging Face's layout: a column of encoded images and a column of labels."""

from __future__ import annotations

import contextlib
import functools
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from uniaug_gpu.experiments.data.layouts import NO_SPLIT
from uniaug_gpu.experiments.data.splits import Catalogue, LeftOut, Listing, Stored
from uniaug_gpu.experiments.data.trees import Tree
from uniaug_gpu.loading.folders import SPLIT_NAMES

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "fine_label", "labels")
_UNLABELLED = -1  # Hugging Face's mark on a test set whose answers are secret


def files(tree: Tree) -> list[str]:
    found = tree.ending_in((".parquet",))
    return [name for name in found if posixpath.basename(name) != "metadata.parquet"]


@contextlib.contextmanager
def _opened(tree: Tree, name: str) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ValueError(
            'reading Parquet needs pyarrow: pip install ".[parquet]", or pip install pyarrow'
        ) from None
    path = tree.root / name
    try:
        source = path if tree.contents is None else pyarrow.BufferReader(tree.read(name))
        with pyarrow.parquet.ParquetFile(source) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a whole Parquet file: {error}") from None


def _by_split(tree: Tree, scoring: bool, as_is: bool) -> tuple[dict[str, list[str]], list[LeftOut]]:
    """The last word of a file's path that names a split decides. A file alone is for training."""
    names, groups = files(tree), defaultdict(list)
    for name in names:
        words = [word for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES]
        groups[SPLIT_NAMES[words[-1]] if words and len(names) > 1 else ""].append(name)
    unnamed, left_out = groups.pop("", []), []
    if not groups:
        groups["train"] = unnamed
    elif "train" not in groups and not scoring:
        raise ValueError(f"no Parquet file in {tree.root} has 'train' in its name")
    else:
        left_out += [LeftOut(str(tree.root / name), NO_SPLIT) for name in unnamed]
    for own in groups.values():
        if len(places := sorted({posixpath.dirname(name) or "." for name in own})) > 1:
            raise ValueError(f"{tree.root} has several data sets, in {', '.join(places)}: give one")
        if (shards := re.search(r"-of-(\d+)", own[0])) and int(shards[1]) > len(own):
            count = f"only {len(own)} of the {int(shards[1])} shards"
            if not (as_is or scoring):
                raise ValueError(
                    f"{count} of {tree.root / own[0]} are here. Get the others, or give --as-is to "
                    "go on with part of the data"
                )
            left_out.append(LeftOut(f"the rest of {tree.root / own[0]}", f"{count} are here"))
    return groups, left_out


def _column(file: Any, wanted: tuple[str, ...], what: str, where: object) -> str:
    columns = file.schema_arrow.names
    for name in wanted:
        for column in columns:
            if column.lower() == name.lower():
                return column
    raise ValueError(f"{where} has no {what} ({' or '.join(wanted)}); it has {', '.join(columns)}")


def _labels(tree: Tree, name: str, label_column: str | None) -> tuple[list[Any], list[str] | None]:
    """Each row's label as stored, and the class names if the file has them."""
    where, wanted = tree.root / name, (label_column,) if label_column else _LABEL_COLUMNS
    with _opened(tree, name) as file:
        _column(file, _IMAGE_COLUMNS, "image column", where)
        column = _column(file, wanted, "label_column", where)
        labels = file.read([column]).column(0).to_pylist()
        notes = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    for row, label in enumerate(labels):
        if not isinstance(label, (int, str)):
            raise ValueError(f"{where}, row {row}: {label!r:.40} is not a class's number or name")
    return labels, notes.get("info", {}).get("features", {}).get(column, {}).get("names")


def _images(tree: Tree, names: list[str]) -> Iterator[Stored]:
    for name in names:
        path = tree.root / name
        with _opened(tree, name) as file:
            batches = file.iter_batches(256, columns=[_column(file, _IMAGE_COLUMNS, "", path)])
            for row, cell in enumerate(c for batch in batches for c in batch.column(0).to_pylist()):
                content = cell.get("bytes") if isinstance(cell, dict) else cell
                if not isinstance(content, bytes):
                    raise ValueError(f"{path}, row {row}: {cell!r:.60} holds no image file's bytes")
                yield f"in {path}, row {row}", content


def catalogue(tree: Tree, label_column: str | None, scoring: bool, as_is: bool) -> Catalogue:
    """Data that is only for `scoring` needs no training split."""
    groups, left_out = _by_split(tree, scoring, as_is)
    labels, named = defaultdict[str, list[Any]](list), set()
    for split, names in groups.items():
        for name in names:
            own, classes = _labels(tree, name, label_column)
            labels[split] += own
            if classes:
                named.add(tuple(classes))
    if len(named) > 1:
        raise ValueError(f"the Parquet files in {tree.root} name their classes differently")
    seen = set().union(*labels.values()) - {_UNLABELLED} if scoring else set()
    values: Any = sorted(
        seen | set(labels["train"]), key=lambda label: (isinstance(label, str), label)
    )
    shown = next(iter(named), tuple(map(str, values)))
    numbers = {value: number for number, value in enumerate(range(len(shown)) if named else values)}
    listings = {}
    for split, names in groups.items():
        strange = set(labels[split]) - set(numbers)
        if split != "train" and set(labels[split]) <= strange & {_UNLABELLED}:
            left_out += [LeftOut(str(tree.root / name), "no row has a label") for name in names]
        elif strange:
            raise ValueError(
                f"the {split} split in {tree.root} has the label {min(strange, key=str)!r}, "
                f"which is not among the {len(shown)} classes"
            )
        else:
            numbered = np.array([numbers[label] for label in labels[split]], np.int64)
            listings[split] = Listing(numbered, functools.partial(_images, tree, names))
    return Catalogue(shown, listings, left_out)
