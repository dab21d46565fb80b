"""Scores a trained model on labelled images, whose classes are matched to its own by name."""

from __future__ import annotations

import itertools
import os
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from uniaug_gpu.experiments.data.decoding import report_unreadable
from uniaug_gpu.experiments.data.loading import catalogue_to_score
from uniaug_gpu.experiments.inference.predicting import classify
from uniaug_gpu.experiments.training import Trained, scores


@dataclass(frozen=True)
class Evaluation:
    """`confusions` counts the images of each pair of a true and a predicted class."""

    data: str
    split: str | None  # None if the data has no splits
    classes: tuple[str, ...]
    confusions: Counter[tuple[str, str]]

    @property
    def samples(self) -> int:
        return self.confusions.total()

    @property
    def accuracy(self) -> float:
        return sum(self.confusions[name, name] for name in self.classes) / self.samples

    @property
    def by_class(self) -> scores.ByClass:
        """Each class's "samples", and its "accuracy", which is None if it has no images."""
        counts = Counter[str]()
        for (true, _), count in self.confusions.items():
            counts[true] += count
        right = [self.confusions[name, name] for name in self.classes]
        return scores.by_class(self.classes, right, [counts[name] for name in self.classes])

    @property
    def balanced_accuracy(self) -> float:
        return scores.balanced_accuracy(self.by_class)


def _has_trained_on(trained: Trained, data: str) -> bool:
    given, own = (Path(path).expanduser().resolve() for path in (data, trained.config.data))
    return given == own or (given.parent == own and "train" in given.name.lower())


def evaluate(
    trained: Trained,
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    label_column: str | None = None,
    skip_unreadable: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Score all the images of one split: by default "test", or else "val", or else all there are.

    `data` has any form that training takes, and may lack classes. The images of a class that the
    model does not have are left out, with a warning.
    """
    data, own_column = os.fspath(data), trained.config.label_column
    found = catalogue_to_score(data, trained.classes, label_column, own_column, progress)
    splits = [name for name in ("test", "val", "train") if name in found.listings]
    if (split := split or next(iter(splits), "test")) not in splits:
        raise ValueError(f"{data} has no labelled {split} split; it has {splits}")
    listing, known = found.listings[split], set(trained.classes)
    labels = [found.classes[label] for label in listing.labels.tolist()]
    kept, strange = [label in known for label in labels], sorted(set(labels) - known)
    names = ", ".join(map(repr, strange[:5])) + ", ..." * (len(strange) > 5)
    if not any(kept):
        raise ValueError(
            f"no class of {data} ({names}) is one of the run's, such as "
            f"{', '.join(map(repr, trained.classes[:5]))}. Classes are matched by name"
        )
    if strange:
        count = kept.count(False)
        warnings.warn(f"left out {count:,} image(s) of {names}: no class of the run", stacklevel=2)
    if split == "train" and _has_trained_on(trained, data):
        warnings.warn("the run trained on these images, so the scores flatter it", stacklevel=2)
    confusions, faults = Counter[tuple[str, str]](), list[str]()
    predictions = classify(trained, itertools.compress(listing.images(), kept), sum(kept), progress)
    for true, own in zip(itertools.compress(labels, kept), predictions, strict=True):
        if own.label is None:
            faults.append(str(own.fault))
        else:
            confusions[true, own.label] += 1
    report_unreadable(faults, skip_unreadable)
    if not confusions:
        raise ValueError(f"none of the images in {data} can be read")
    return Evaluation(data, None if splits == ["train"] else split, trained.classes, confusions)
