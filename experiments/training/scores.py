"""Accuracy class by class, which shows what an imbalanced data set's plain accuracy hides."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

ByClass = dict[str, dict[str, Any]]  # each class's "samples", and its "accuracy" or None
_MOST_SHOWN = 20
SPLIT_TITLES = {"val": "validation", "test": "test"}


def by_class(classes: Sequence[str], right: Sequence[float], counts: Sequence[int]) -> ByClass:
    return {
        name: {"samples": count, "accuracy": hits / count if count else None}
        for name, hits, count in zip(classes, right, counts, strict=True)
    }


def balanced_accuracy(scores: ByClass) -> float:
    """The mean of the classes' accuracies, over those that have images."""
    return statistics.fmean(own["accuracy"] for own in scores.values() if own["samples"])


def printable(name: str) -> str:
    """A name on one line, with escapes for control characters and for bytes that are not UTF-8."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)


def account(result: Mapping[str, Any]) -> Iterator[str]:
    """Sentences on what a run's scores leave out. The results of version 1 do not record that."""
    for reason, count in result.get("left_out", {}).items():
        yield f"{count:,} file(s) are left out: {reason}."
    if result.get("duplicates") or result.get("duplicates_kept"):
        rule = "They stay on one side of each split that the run made."
        if result["duplicates_kept"]:
            rule = "The splits are kept as they are."
        yield f"{result['duplicates']:,} image(s) have the same pixels as another. {rule}"
    for split, title in SPLIT_TITLES.items():
        if count := result.get(f"{split}_duplicates"):
            fate = "are scored" if result["duplicates_kept"] else "are left out of the score"
            yield f"{count:,} {title} image(s) are in an earlier split too, and {fate}."


def summary(scores: ByClass) -> Iterator[str]:
    """Lines for a terminal: the balanced accuracy, and each class's or the worst of many."""
    yield f"  balanced accuracy {balanced_accuracy(scores):.2%}, the mean over the classes"
    shown = list(scores)
    if len(shown) > _MOST_SHOWN:
        scored = (name for name in scores if scores[name]["samples"])
        shown = sorted(scored, key=lambda name: scores[name]["accuracy"])[:_MOST_SHOWN]
        yield f"  the worst {len(shown)} of {len(scores):,} classes:"
    width = max(len(printable(name)) for name in shown)
    for name in shown:
        count, accuracy = scores[name]["samples"], scores[name]["accuracy"]
        figure = f"{accuracy:7.2%} of {count:,}" if count else "not scored: it has no images"
        yield f"    {printable(name):<{width}}  {figure}{', never right' * (accuracy == 0)}"
