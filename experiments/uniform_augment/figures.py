"""Error rates by method, by range and by number of ops."""

from __future__ import annotations

from collections.abc import Mapping

from matplotlib.figure import Figure

from uniaug_gpu.experiments.reports import Results
from uniaug_gpu.experiments.reports.figures import draw_series, finished, new_axes, style
from uniaug_gpu.experiments.reports.results import error_rate
from uniaug_gpu.experiments.studies.design import Cell
from uniaug_gpu.experiments.studies.sources import title
from uniaug_gpu.experiments.uniform_augment import published


def errors(
    results: Results, cells: Mapping[str, Cell], x_label: str, *, numeric: bool = False
) -> Figure | None:
    """Of one model's cells, by their labels. `numeric` ones are joined by a line."""
    if not any(map(results.finished, cells.values())):
        return None
    first = next(iter(cells.values()))
    images = f", {first.samples:,} training images" if first.samples else ""
    figure, axes = new_axes(f"{first.model} on {title(first.data)}{images}", x_label, "Error, %")
    places = {float(label if numeric else n): cells[label] for n, label in enumerate(cells)}
    means = {x: mean for x, cell in places.items() if (mean := results.mean(cell, error_rate))}
    line = "-" if numeric else "none"
    draw_series(axes, means, "Ours, mean", linestyle=line, **style(2))
    seeds = [(x + 0.1, e) for x, cell in places.items() for e in results.values(cell, error_rate)]
    axes.plot(*zip(*seeds, strict=True), ".", color="#777777", label="Ours, each seed")
    known = {x - 0.1: error for x, c in places.items() if (error := published.ERRORS.get(c[:3]))}
    if known:
        axes.plot(list(known), list(known.values()), ls="none", label="Published", **style(1))
    axes.set_xticks(list(places), [label.replace(" ", "\n") for label in cells], fontsize=9)
    axes.set_xlim(min(places) - 0.5, max(places) + 0.5)
    return finished(figure)
