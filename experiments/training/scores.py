"""Accuracy class by class, which shows what an imbalanced data set's plain accuracy hides."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

ByClass = dict[str, dict[str, Any]]  # each class's "samples", and its "accuracy" or None
_MOST_SHOWN = 20


def by_class(classes: Sequence[str], right: Sequence[float], counts: Sequence[int]) -> ByClass:
    return {
        name: {"samples": count, "accuracy": hits / count if count else None}
        for name, hits, count in zip(classes, right, counts, strict=True)
    }


def balanced_accuracy(scores: ByClass) -> float:
    """The mean of the classes' accuracies, over those that have images."""
    return statistics.fmean(own["accuracy"] for own in scores.values() if own["samples"])


def summary(scores: ByClass) -> Iterator[str]:
    """Lines for a terminal: the balanced accuracy, and each class's or the worst of many."""
    yield f"  balanced accuracy {balanced_accuracy(scores):.2%}, the mean over the classes"
    shown = list(scores)
    if len(shown) > _MOST_SHOWN:
        scored = (name for name in scores if scores[name]["samples"])
        shown = sorted(scored, key=lambda name: scores[name]["accuracy"])[:_MOST_SHOWN]
        yield f"  the worst {len(shown)} of {len(scores):,} classes:"
    width = max(map(len, shown))
    for name in shown:
        count, accuracy = scores[name]["samples"], scores[name]["accuracy"]
        figure = f"{accuracy:7.2%} of {count:,}" if count else "not scored: it has no images"
        yield f"    {name:<{width}}  {figure}{', never right' * (accuracy == 0)}"
