"""The look that the studies' figures share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uniaug_gpu.experiments.reports.estimates import Estimate

# Okabe and Ito's colours, which colour-blind readers can tell apart, and a grey.
_COLOURS = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
_MARKERS = "os^vDPX*"


def style(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number], "marker": _MARKERS[number], "markersize": 6}


def new_axes(title: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((8.5, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    return figure, axes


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
    if not figure.axes[0].get_legend_handles_labels()[0]:
        return None
    figure.legend(loc="outside right center", fontsize=9, frameon=False)
    return figure
