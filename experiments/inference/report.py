"""An evaluation's report.md, with its CSV files and its plot of the confusions."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from uniaug_gpu.experiments.inference.evaluating import Evaluation
from uniaug_gpu.experiments.reports import Page
from uniaug_gpu.experiments.training.scores import printable
from uniaug_gpu.markdown import Marked

MARK = "confusions.csv"
_MOST_PLOTTED = 20
_LONGEST_LABEL = 24


def _most_confused(found: Evaluation) -> list[str]:
    mistakes = Counter[str]()
    for (true, predicted), count in found.confusions.items():
        if true != predicted:
            mistakes.update({true: count, predicted: count})
    chosen = set(sorted(found.classes, key=lambda name: -mistakes[name])[:_MOST_PLOTTED])
    return [name for name in found.classes if name in chosen]


def confusion_plot(found: Evaluation) -> Figure:
    """Counts of images, shaded by their share of the true class."""
    classes, each = _most_confused(found), found.by_class
    counts = np.array([[found.confusions[true, own] for own in classes] for true in classes])
    shares = counts / np.array([[max(each[name]["samples"], 1)] for name in classes])
    figure = Figure((4.5 + 0.3 * len(classes),) * 2, layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names = map(printable, classes)
    labels = [n if len(n) <= _LONGEST_LABEL else n[: _LONGEST_LABEL - 1] + "…" for n in names]
    axes.set_xticks(range(len(classes)), labels, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(classes)), labels, parse_math=False)
    axes.set(xlabel="predicted class", ylabel="true class")
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=9)
    return figure


def write_evaluation(found: Evaluation, run: Path, out: Path) -> Path:
    page, each = Page(out), found.by_class
    page.heading(1, f"{run} on {found.data}" + (f", {found.split} split" if found.split else ""))
    page.text(
        f"The accuracy is {found.accuracy:.2%} on {found.samples:,} images. The balanced accuracy, "
        f"which is the mean over the classes that have images, is {found.balanced_accuracy:.2%}."
    )
    if sentences := " ".join(found.account()):
        page.text(sentences)
    page.text(Marked("[images.csv](images.csv) says what became of each image."))
    caption = "Each row has one class's images, by what the model took them for."
    if len(each) > _MOST_PLOTTED:
        caption += f" These are the {_MOST_PLOTTED} most confused classes, and {MARK} has all."
    page.figure("confusions", confusion_plot(found), caption)
    lines = [
        (name, f"{own['samples']:,}", f"{own['accuracy']:.2%}" if own["samples"] else "not scored")
        for name, own in each.items()
    ]
    page.table(("Class", "Images", "Accuracy"), lines)
    for name, own in each.items():
        page.record("classes", **{"class": name}, **own)
    for (true, predicted), count in sorted(found.confusions.items()):
        page.record("confusions", true=true, predicted=predicted, images=count)
    for image in found.images:
        page.record("images", **image._asdict())
    return page.save()
