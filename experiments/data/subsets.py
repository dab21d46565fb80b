"""Seeded subsets. Each is the start of one order, so a smaller one lies inside a larger one."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from uniaug_gpu.experiments.data.splits import DataSet, Split
from uniaug_gpu.generators import shuffled

_MOST_HELD_OUT = 5000  # by default; below that, a tenth
_IMBALANCE = 3  # the largest class over the smallest, from which a run warns
NO_DIGESTS = np.zeros(0, np.int64)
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
    """What one run trains on and is scored on. `held_out` names those cut from training images.

    `seen` has the images of "val" and "test" whose pictures are in an earlier split too. Unless
    they were kept, `val` and `test` lack them. `digests` says which pictures each part has.
    """

    train: Split
    val: Split
    test: Split
    held_out: tuple[str, ...]
    seen: dict[str, Split] = field(default_factory=dict)
    digests: dict[str, np.ndarray] = field(default_factory=dict)


def _readable(split: Split) -> Split:
    return split.take(np.flatnonzero(~split.lost)) if split.lost.any() else split


def _refilled(split: Split) -> Split:
    """Another image takes each lost one's row, so that an epoch keeps its steps and its order."""
    lost, rows = split.lost, np.arange(len(split))
    if lost.all():
        raise ValueError("none of the training images can be read")
    rows[lost] = np.resize(rows[~lost], lost.sum())
    return split.take(rows) if lost.any() else split


def _is_among(split: Split, digests: np.ndarray) -> np.ndarray:
    is_known = split.digests[:, 0] != 0
    return is_known & np.isin(split.digests, digests).any(1)


def _groups(train: Split, keeps_duplicates: bool) -> np.ndarray:
    """For each row, the first that must be on its side of a split."""
    rows = np.arange(len(train))
    if keeps_duplicates:
        return rows
    _, firsts, places = np.unique(train.digests[:, 1], return_index=True, return_inverse=True)
    return np.where(train.digests.any(1), firsts[places], rows)


class _Spare:
    """The training images that may be held out, in groups of equal pictures."""

    def __init__(self, train: Split, keeps_duplicates: bool, learnt: np.ndarray) -> None:
        self._groups = _groups(train, keeps_duplicates)
        self._sizes = np.bincount(self._groups)
        firsts = np.flatnonzero(self._sizes)
        self._order = firsts[stratified_order(train.labels[firsts])]
        if not keeps_duplicates:
            self._order = self._order[~np.isin(self._order, self._groups[_is_among(train, learnt)])]

    def take(self, count: int) -> np.ndarray:
        """Rows of whole groups: `count` of them, or as near to that as the groups' sizes allow."""
        chosen, room = [], count
        for group in self._order.tolist():
            if room == 0:
                break
            if self._sizes[group] <= room:
                chosen.append(group)
                room -= self._sizes[group]
        if count and not chosen:  # every group is larger, so one goes if training can spare it
            chosen = self._order[3 * self._sizes[self._order] <= len(self._groups)][:1].tolist()
        self._order = self._order[~np.isin(self._order, chosen)]
        others = np.setdiff1d(np.flatnonzero(np.isin(self._groups, chosen)), chosen)
        return np.concatenate((chosen, others)).astype(np.int64)


def _own_subset(name: str, split: Split, count: int | None) -> Split:
    if count is not None and count > len(split):
        raise ValueError(f"{name}_samples={count}, and that split has {len(split):,} images")
    return split if count is None else split.take(stratified_order(split.labels)[:count])


def _digests_of(part: Split, data: DataSet) -> np.ndarray:
    """Of its pictures, in every form in which the data has them."""
    forms = [split.digests[_is_among(split, part.digests)] for split in data.splits.values()]
    return np.unique(np.concatenate(forms))


def divide(
    data: DataSet,
    *,
    samples: int | None,
    val: int | None,
    test: int | None,
    seed: int,
    keeps_duplicates: bool = False,
    learnt: np.ndarray = NO_DIGESTS,
) -> Parts:
    """None takes all of a split that the data has, and a tenth of train for one that it lacks.

    `learnt` has the digests of the pictures that the model was trained on before this run.
    """
    train, scored = data.splits["train"], {}
    spare, taken = _Spare(train, keeps_duplicates, learnt), np.zeros(0, np.int64)
    for name, count in (("test", test), ("val", val)):
        if name in data.splits:
            scored[name] = _own_subset(name, data.splits[name], count)
        else:
            tenth = min(max(1, len(train) // 10), _MOST_HELD_OUT)
            held = spare.take(tenth if count is None else count)
            scored[name], taken = train.take(held), np.concatenate((taken, held))
    rows = balanced_order(train.labels, seed, taken)
    lacking = tuple(name for name in scored if name not in data.splits and len(scored[name]))
    if len(rows) < (samples or 2):
        fix = " and ".join(f"{name}_samples=0" for name in lacking)
        why = f", of which {len(taken):,} are held out; {fix} would free those" if lacking else ""
        wanted = f"samples={samples}" if samples else "training needs 2 images"
        raise ValueError(f"{wanted}, and the data has {len(train):,} training images{why}")
    chosen = _refilled(train.take(rows[:samples]))
    digests = {"before": learnt, "train": np.union1d(_digests_of(chosen, data), learnt)}
    # All that any seed could train on counts, so that every seed is scored on the same images.
    earlier, seen = np.union1d(train.digests[rows], learnt), {}
    for name in ("val", "test"):
        is_seen, split = _is_among(scored[name], earlier), scored[name]
        earlier = np.union1d(earlier, split.digests)
        seen[name] = _readable(split.take(np.flatnonzero(is_seen)))
        if is_seen.any() and not keeps_duplicates:
            split = split.take(np.flatnonzero(~is_seen))
        scored[name], digests[name] = _readable(split), _digests_of(split, data)
    return Parts(chosen, scored["val"], scored["test"], lacking, seen, digests)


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
