"""Scores a trained model on labelled images, whose classes are matched to its own by name."""

from __future__ import annotations

import itertools
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uniaug_gpu.experiments.data.building import UNREADABLE
from uniaug_gpu.experiments.data.decoding import report_unreadable
from uniaug_gpu.experiments.data.downloads import ARCHIVES
from uniaug_gpu.experiments.data.loading import by_reason, catalogue_to_score, warn_of
from uniaug_gpu.experiments.data.splits import Catalogue, LeftOut
from uniaug_gpu.experiments.inference import choosing
from uniaug_gpu.experiments.inference.choosing import NO_CLASS, TRAINED_ON, VALIDATED_ON, Candidate
from uniaug_gpu.experiments.inference.predicting import classify
from uniaug_gpu.experiments.training import Trained, scores

_SEEN = TRAINED_ON, VALIDATED_ON
_UNKNOWN_PICTURES = (
    "This run does not record its pictures, and its data is not at hand, so it may have trained on "
    "some of these"
)


class Outcome(NamedTuple):
    """What became of an image. It is scored unless `left_out` says why not."""

    image: str
    true: str | None
    predicted: str | None
    left_out: str


@dataclass(frozen=True)
class Evaluation:
    """`confusions` counts the images of each pair of a true and a predicted class."""

    data: str
    split: str | None  # None if the data has no splits
    classes: tuple[str, ...]
    confusions: Counter[tuple[str, str]]
    images: tuple[Outcome, ...] = ()
    notes: tuple[str, ...] = ()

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

    @property
    def left_out(self) -> dict[str, int]:
        """How many files each reason has left out."""
        files = (LeftOut(own.image, own.left_out) for own in self.images if own.left_out)
        return {reason: len(names) for reason, names in by_reason(files).items()}

    def account(self) -> Iterator[str]:
        """Sentences on what the score leaves out."""
        for reason, count in self.left_out.items():
            yield f"{count:,} file(s) are left out: {reason}."
        right = [image.true == image.predicted for image in self.images if image.predicted]
        if len(right) > self.samples:
            yield f"With the pictures that the run has seen, the accuracy is {np.mean(right):.2%}."
        yield from (f"{note}." for note in self.notes)


def _listed_split(data: str, catalogue: Catalogue, asked: str | None) -> str:
    """A split that the data lacks may be one that the run held out from its training images."""
    splits = [name for name in ("test", "val", "train") if name in catalogue.listings]
    if asked in splits or (asked is None and splits):
        return asked or splits[0]
    if "train" not in splits:
        raise ValueError(f"{data} has no labelled {asked or 'test'} split; it has {splits}")
    return "train"


def _check_classes(data: str, labels: set[str], known: tuple[str, ...]) -> None:
    strange = sorted(labels - set(known))
    names = ", ".join(map(repr, strange[:5])) + (", ..." if len(strange) > 5 else "")
    if len(strange) == len(labels):
        raise ValueError(
            f"no class of {data} ({names}) is one of the run's, such as "
            f"{', '.join(map(repr, known[:5]))}. Classes are matched by name"
        )
    if strange:
        warnings.warn(f"left out the images of {names}: {NO_CLASS}", stacklevel=3)


def _chosen(
    trained: Trained, data: str, catalogue: Catalogue, asked: str | None, progress: bool
) -> tuple[list[Candidate], list[str]]:
    """The split's images with the reasons to leave them out, and notes on the score."""
    listed = _listed_split(data, catalogue, asked)
    images, digests = zip(*choosing.candidates(trained, catalogue, listed, progress), strict=True)
    of_run, notes = choosing.run_digests(trained, data), []
    reasons = choosing.reasons(np.array(digests), of_run, asked, listed)
    if asked not in (None, listed) and "" not in reasons:
        raise ValueError(f"{data} has no labelled {asked} split, and no picture of the run's own")
    if not of_run:
        notes.append(_UNKNOWN_PICTURES)
    elif asked == "train" and np.isin(digests, of_run["train"]).any():
        notes.append("The run trained on these images, so the score flatters it")
    if data in ARCHIVES and listed != "train":
        seen = np.count_nonzero(reasons != "")
        notes.append(f"The published split is kept, with {seen:,} picture(s) that the run has seen")
        reasons[:] = ""
    pairs = zip(images, reasons, strict=True)
    return [image._replace(reason=image.reason or reason) for image, reason in pairs], notes


def evaluate(
    trained: Trained,
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    label_column: str | None = None,
    skip_unreadable: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Score the images of one split: by default "test", or else "val", or else all there are.

    `data` has any form that training takes, and may lack classes. Pictures that the run trained on
    are left out, wherever they are now, and `split="train"` scores those instead. So are the images
    of a class that the model does not have. The result's `images` lists them all.
    """
    data, own_column = os.fspath(data), trained.config.label_column
    catalogue = catalogue_to_score(data, trained.classes, label_column, own_column, progress)
    listed = _listed_split(data, catalogue, split)
    listing = catalogue.listings[listed]
    _check_classes(data, {catalogue.classes[n] for n in np.unique(listing.labels)}, trained.classes)
    warn_of(catalogue.left_out)
    images, notes = _chosen(trained, data, catalogue, split, progress)
    faults = [f"{own.where} is {own.reason}" for own in images if own.reason.startswith(UNREADABLE)]
    report_unreadable(faults, skip_unreadable)
    if all(image.reason for image in images):
        counts = Counter(image.reason.partition(":")[0] for image in images)
        why = "; ".join(f"{reason} ({count:,})" for reason, count in counts.items())
        hint = ". --split train scores what the run trained on" if TRAINED_ON in counts else ""
        raise ValueError(f"no image of {data} can be scored: {why}{hint}")
    # A split of the data's own is also scored with the pictures that the run has seen.
    wanted = ("",) if listed == "train" else ("", *_SEEN)
    is_wanted = [image.reason in wanted for image in images]
    stored = itertools.compress(listing.images(), is_wanted)
    predictions, outcomes = classify(trained, stored, sum(is_wanted), progress), []
    for image in images:
        prediction = next(predictions) if image.reason in wanted else None
        if prediction and prediction.fault:
            raise ValueError(prediction.fault)  # it was readable a moment ago
        predicted = prediction.label if prediction else None
        outcomes.append(Outcome(image.where, image.label, predicted, image.reason))
    next(predictions, None)  # which ends its threads and its bar
    outcomes += [Outcome(file, None, None, reason) for file, reason in catalogue.left_out]
    scored = (outcome for outcome in outcomes if not outcome.left_out)
    confusions = Counter((str(outcome.true), str(outcome.predicted)) for outcome in scored)
    shown = split or (None if list(catalogue.listings) == ["train"] else listed)
    return Evaluation(data, shown, trained.classes, confusions, tuple(outcomes), tuple(notes))
