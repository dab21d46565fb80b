"""Seeded subsets. Each is the start of one order, so a smaller one lies inside a larger one."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uniaug_gpu.experiments.data.splits import DataSet, Split
from uniaug_gpu.generators import shuffled

_MOST_HELD_OUT = 5000  # by default; below that, a tenth
_IMBALANCE = 3  # the largest class over the smallest, from which a run warns
_HOLD_OUT, _TRAIN = (0, 0), 1  # the streams of `shuffled`


def _places(labels: np.ndarray) -> np.ndarray:
    """How many items of the same class come before each."""
    order = np.argsort(labels, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return places


def balanced_order(labels: np.ndarray, seed: int, left_out: np.ndarray) -> np.ndarray:
    """Rows that take the classes in turn, each until it runs out."""
    rows = shuffled(len(labels), (_TRAIN, seed))
    rows = rows[~np.isin(rows, left_out)]
    return rows[np.argsort(_places(labels[rows]), kind="stable")]


def stratified_order(labels: np.ndarray) -> np.ndarray:
    """Rows that keep the classes' proportions, so that holding some out empties no rare class.

    The order is the same for every run, so that all are scored on the same images.
    """
    rows = shuffled(len(labels), _HOLD_OUT)
    own = labels[rows]
    return rows[np.argsort((_places(own) + 0.5) / np.bincount(own)[own], kind="stable")]


@dataclass(frozen=True)
class Parts:
    """What one run trains on and is scored on. `held_out` names those cut from training images."""

    train: Split
    val: Split
    test: Split
    held_out: tuple[str, ...]


def _readable(split: Split) -> Split:
    return split.take(np.flatnonzero(~split.lost)) if split.lost.any() else split


def _refilled(split: Split) -> Split:
    """Another image takes each lost one's row, so that an epoch keeps its steps and its order."""
    lost, rows = split.lost, np.arange(len(split))
    if lost.all():
        raise ValueError("none of the training images can be read")
    rows[lost] = np.resize(rows[~lost], lost.sum())
    return split.take(rows) if lost.any() else split


def divide(
    data: DataSet, *, samples: int | None, val: int | None, test: int | None, seed: int
) -> Parts:
    """None takes all of a split that the data has, and a tenth of train for one that it lacks."""
    train = data.splits["train"]
    spare, taken, scored = stratified_order(train.labels), 0, {}
    for name, count in (("test", test), ("val", val)):
        if name in data.splits:
            own = data.splits[name]
            if count is not None and count > len(own):
                raise ValueError(f"{name}_samples={count}, and that split has {len(own):,} images")
            scored[name] = own if count is None else own.take(stratified_order(own.labels)[:count])
        else:
            count = min(max(1, len(train) // 10), _MOST_HELD_OUT) if count is None else count
            scored[name], taken = train.take(spare[taken : taken + count]), taken + count
    rows = balanced_order(train.labels, seed, spare[:taken])
    lacking = tuple(name for name in scored if name not in data.splits and len(scored[name]))
    if len(rows) < (samples or 2):
        fix = " and ".join(f"{name}_samples=0" for name in lacking)
        held = f", of which {taken:,} are held out; {fix} would free those" if taken else ""
        wanted = f"samples={samples}" if samples else "training needs 2 images"
        raise ValueError(f"{wanted}, and the data has {len(train):,} training images{held}")
    chosen = _refilled(train.take(rows[:samples]))
    return Parts(chosen, _readable(scored["val"]), _readable(scored["test"]), lacking)


def warn_of_imbalance(parts: Parts, classes: Sequence[str]) -> None:
    counts = np.bincount(parts.train.labels, minlength=len(classes))
    most, least, doubts = int(counts.argmax()), int(counts.argmin()), []
    if counts[most] >= _IMBALANCE * max(counts[least], 1):
        doubts.append(
            f"the classes are imbalanced: {classes[most]!r} has {counts[most]:,} training images "
            f"and {classes[least]!r} has {counts[least]:,}, so read the balanced accuracy"
        )
    for name, split in (("validation", parts.val), ("test", parts.test)):
        absent = [repr(classes[own]) for own in np.setdiff1d(np.arange(len(classes)), split.labels)]
        if absent and len(split):
            more = f" and {len(absent) - 5:,} more" if len(absent) > 5 else ""
            doubts.append(f"no {name} image scores {', '.join(absent[:5])}{more}")
    if doubts:
        warnings.warn("; ".join(doubts), stacklevel=2)
