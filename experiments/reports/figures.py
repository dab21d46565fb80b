"""The look that all figures share."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uniaug_gpu.experiments.reports.estimates import Estimate

# Okabe and Ito's colours, which colour-blind readers can tell apart, and a grey.
_COLOURS = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
_MARKERS = "os^vDPX*"
MOST_SERIES = len(_COLOURS)
_MOST_MARKERS = 12  # on a curve


def style(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number], "marker": _MARKERS[number], "markersize": 6}


def new_axes(title: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((8.5, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    return figure, axes


def epoch_axes(*y_labels: str) -> tuple[Figure, list[Axes]]:
    """A panel for each measure, side by side."""
    figure = Figure((10, 4), layout="constrained")
    panels = list(figure.subplots(1, len(y_labels)))
    for axes, label in zip(panels, y_labels, strict=True):
        axes.set(xlabel="epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    return figure, panels


def draw_curve(axes: Axes, points: Mapping[int, float], label: str, number: int) -> None:
    if points:
        look: Any = style(number) | {"markersize": 4, "markevery": 1 + len(points) // _MOST_MARKERS}
        shown = f" {label}" if label.startswith("_") else label  # which a legend would leave out
        axes.plot(list(points), list(points.values()), label=shown, **look)


def size_axis(axes: Axes, sizes: Iterable[int]) -> None:
    ticks = sorted(set(sizes))
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.set_xticks([], minor=True)


def draw_series(axes: Axes, points: Mapping[float, Estimate], label: str, **look: Any) -> None:
    """Means with their intervals, where they have any."""
    if points:
        values = [point.value for point in points.values()]
        reaches = [point.reach() if point.freedom else math.nan for point in points.values()]
        axes.errorbar(list(points), values, reaches, label=label, capsize=3, elinewidth=1, **look)


def finished(figure: Figure) -> Figure | None:
    """The figure with its legend, or None if nothing was drawn."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if not handles:
        return None
    legend = figure.legend(handles, labels, loc="outside right center", fontsize=9, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def as_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have such names too
        figure.savefig(content, format="png", dpi=100, metadata={"Software": None})
    return content.getvalue()
