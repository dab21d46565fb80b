"""Result rows as PNG plots: a line for each case, a marker for each rival."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from uniaug_gpu.benchmarks.harness.report import OURS, by_case
from uniaug_gpu.benchmarks.harness.rows import Row

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ too.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000", "#999999")
_MARKERS = "os^vDP<>Xph"
_CLOCKS = {
    "call": ("median_us", "spread_us", "Whole call"),
    "device": ("device_us", "device_spread_us", "Device time"),
}


def _plot(rows: Sequence[Row], clock: str) -> Figure:
    time, spread, meaning = _CLOCKS[clock]
    cases = by_case(rows)
    rivals = list(dict.fromkeys(row.rival for row in rows))
    height = 1.4 + 0.26 * len(cases) + 0.2 * -(-len(rivals) // 3)
    figure = Figure((11, height), layout="constrained")
    axes = figure.subplots()
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    for rival in rivals:
        colour, marker = ("#D55E00", "*") if rival == OURS else next(styles)
        points = [
            (getattr(row, time), line, getattr(row, spread) / 2)
            for line, own in enumerate(cases.values())
            for row in own
            if row.rival == rival
        ]
        x, y, error = zip(*points, strict=True)
        left = [min(half, median / 2) for median, half in zip(x, error, strict=True)]  # log scale
        size, layer = (11, 3) if rival == OURS else (5, 2)
        axes.errorbar(
            x, y, xerr=(left, error), fmt=marker, color=colour, ms=size, zorder=layer, label=rival
        )
    axes.set_yticks(range(len(cases)), [name for _, _, name in cases], fontsize=8)
    axes.set(xscale="log", ylim=(len(cases) - 0.5, -0.5))
    axes.set_xlabel(
        f"{meaning}, microseconds (median ± half the interquartile range; left is faster)"
    )
    axes.set_title(f"{rows[0].suite} on {rows[0].device}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, fontsize=8, frameon=False)
    return figure


def write_plots(rows: Sequence[Row], folder: Path) -> list[Path]:
    """Write SUITE-call.png, and SUITE-device.png where there are device times."""
    paths = []
    for suite, clock in itertools.product(dict.fromkeys(row.suite for row in rows), _CLOCKS):
        if timed := [row for row in rows if row.suite == suite and getattr(row, _CLOCKS[clock][0])]:
            paths.append(folder / f"{suite}-{clock}.png")
            _plot(timed, clock).savefig(paths[-1], dpi=110)
    return paths
