"""The study's curves and heat maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from uniaug_gpu.experiments.inductive_bias.findings import (
    FIRST_ARMS,
    LABELS,
    Findings,
    credit_label,
)
from uniaug_gpu.experiments.inductive_bias.runs import GRID, pair_arm
from uniaug_gpu.experiments.reports.figures import (
    draw_series,
    finished,
    new_axes,
    size_axis,
    style,
)

_SIZE = "Training images, before augmentation"


def _aside(size: int, number: int, count: int) -> float:
    """Arms stand a little apart, so that their error bars do not hide each other."""
    return size * 1.025 ** (number - (count - 1) / 2)


def accuracy_curves(found: Findings, experiment: int, arms: Sequence[str]) -> Figure | None:
    figure, axes = new_axes(f"Experiment {experiment} on {found.title}", _SIZE, "Test accuracy, %")
    fitted = found.baseline if experiment == 3 else None
    if fitted:
        sizes = np.geomspace(min(fitted.sizes), max(fitted.sizes))
        axes.plot(sizes, fitted.curve.accuracy(sizes), "k--", lw=1, label="Baseline's fitted curve")
    for number, arm in enumerate(arms):
        series = found.series(experiment, arm).items()
        points = {_aside(size, number, len(arms)): mean for size, mean in series}
        line = "none" if fitted and arm == "global" else "-"
        draw_series(axes, points, LABELS[arm], linestyle=line, **style(number))
    size_axis(axes, found.layout.sizes(experiment))
    return finished(figure)


def training_times(found: Findings) -> Figure | None:
    figure, axes = new_axes(f"Experiment 1 on {found.timed_on}", _SIZE, "Training time, seconds")
    for number, arm in enumerate(FIRST_ARMS):
        if series := found.series(1, arm, found.log_seconds):
            sizes = [_aside(size, number, len(FIRST_ARMS)) for size in series]
            times = np.exp([mean.value for mean in series.values()])
            factors = np.exp([m.reach() if m.freedom else math.nan for m in series.values()])
            bars = times - times / factors, times * factors - times
            axes.errorbar(sizes, times, bars, label=LABELS[arm], capsize=3, **style(number))
    size_axis(axes, found.layout.sizes(1))
    axes.set_ylim(bottom=0)
    return finished(figure)


def heat_maps(found: Findings) -> Figure | None:
    sizes = found.layout.sizes(2)
    leads = {(n, p): found.lead(2, pair_arm(p), "global", n) for n in sizes for p in GRID}
    if not any(leads.values()):
        return None
    most = max(1, *(abs(lead.value) for lead in leads.values() if lead))
    figure = Figure((1.4 + 5.2 * len(sizes), 5), layout="constrained")
    for size, axes in zip(sizes, figure.subplots(1, len(sizes), squeeze=False)[0], strict=True):
        colours = np.full((4, 4), np.nan)
        for heads, layers in GRID:
            cell, lead = (
                found.cell(2, pair_arm((heads, layers)), size),
                leads[size, (heads, layers)],
            )
            text, mean = "not run", found.results.mean(cell)
            if mean and lead:
                colours[heads - 1, layers - 1] = lead.value
                text = f"{mean.value:.1f}%\n{'+' * (lead.value > 0)}{lead.text()}"
            ink = "#666666" if not lead else "white" if abs(lead.value) > 0.6 * most else "black"
            axes.text(layers, heads, text, ha="center", va="center", color=ink)
        shown = axes.imshow(colours, "PuOr", vmin=-most, vmax=most, extent=(0.5, 4.5, 4.5, 0.5))
        axes.set(xticks=range(1, 5), yticks=range(1, 5))
        axes.set(xlabel="Masked layers, from the first", ylabel="Local heads, of 4")
        means = {arm: found.results.mean(found.cell(2, arm, size)) for arm in ("global", "trivial")}
        others = "; ".join(f"{LABELS[a]} {mean.value:.1f}%" for a, mean in means.items() if mean)
        axes.set_title(f"{found.title}, {size:,} images\n{others}", fontsize=10)
    figure.colorbar(shown, ax=figure.axes, label="Test accuracy less the baseline's, points")
    return figure


def extra_data(found: Findings) -> Figure | None:
    figure, axes = new_axes(f"Experiment 3 on {found.title}", _SIZE, "Effective additional images")
    arms, sizes = ["global", "trivial", *found.masks], found.layout.sizes(3)
    extras = {(a, n): extra for a in arms[1:] for n in sizes if (extra := found.extra(a, n))}
    ends = [end for extra in extras.values() for end in (extra.value, *extra.interval())]
    top = min(100 * max(sizes), 3 * max([min(sizes), *filter(math.isfinite, ends)]))
    bottom = 2 * min([-min(sizes) / 2, *filter(math.isfinite, ends)])
    decade = math.floor(math.log10(min(sizes)))
    axes.set_yscale("symlog", linthresh=10**decade)
    powers = [10**power for power in range(decade, 9)]
    axes.set_yticks([0, *powers, *(-power for power in powers)])  # none inside the linear part
    axes.set_ylim(bottom, top)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.axhline(0, color="black", lw=1)
    for number, arm in enumerate(arms[1:], 1):
        look = style(number)
        own = {size: extra for (name, size), extra in extras.items() if name == arm}
        for size, extra in own.items():
            x, (low, high) = _aside(size, 2 * number - 1, 2 * len(arms) - 1), extra.interval()
            if math.isfinite(low) or math.isfinite(high):
                axes.vlines(x, max(low, bottom), min(high, top), look["color"], lw=1)
            face = look["color"] if extra.status == "interpolated" else "white"
            axes.plot(x, min(extra.value, top), clip_on=False, markerfacecolor=face, **look)
            if extra.value > top:
                word = "undefined" if extra.status == "undefined" else "off the scale"
                text: dict[str, Any] = {"rotation": 90, "fontsize": 8, "ha": "right", "va": "top"}
                axes.annotate(word, (x, top), (0, -8), textcoords="offset points", **text)
        if own:
            axes.plot([], [], label=credit_label(arm), **style(number), linestyle="none")
    if any(extra.status != "interpolated" for extra in extras.values()):
        axes.plot([], [], "ko", markerfacecolor="white", label="Hollow: extrapolated")
    size_axis(axes, [size for _, size in extras] or sizes)
    return finished(figure)
