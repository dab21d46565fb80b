"""Attention maps, drawn over the pictures that they were taken on."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from uniaug_gpu.experiments.inductive_bias.findings import LABELS, Findings
from uniaug_gpu.experiments.inductive_bias.runs import PUBLISHED_PAIRS, pair_arm

_MOST_SHARE = 3  # times an even share, where the colours end


def attention_maps(
    found: Findings, kind: str, images: np.ndarray, names: Sequence[str]
) -> Figure | None:
    """A row for each model of experiment 2 that is shown, over uint8 (N, 3, H, W) `images`."""
    arms = dict.fromkeys(("global", *map(pair_arm, (*(found.chosen or PUBLISHED_PAIRS), (4, 4)))))
    maps = {
        f"{LABELS[arm]}\n{size:,} images": np.array(row["observed"][kind], float)
        for size in found.layout.sizes(2)
        for arm in arms
        for row in found.results.finished(found.cell(2, arm, size))
        if kind in row.get("observed", {})
    }
    if not maps:
        return None
    columns, side = 1 + len(maps), 1.35 if len(maps) < 8 else 1.15
    figure = Figure((1.3 + side * columns, 0.6 + side * len(images)), layout="constrained")
    panels = figure.subplots(len(images), columns, squeeze=False, subplot_kw={"xticks": []})
    for number, (image, name, row) in enumerate(zip(images, names, panels, strict=True)):
        box = 0, 1, 0, 1
        row[0].imshow(image.transpose(1, 2, 0), extent=box)
        row[0].set_ylabel(name, parse_math=False, fontsize=9)
        for axes, shares in zip(row[1:], maps.values(), strict=True):
            own = shares[number].reshape(math.isqrt(shares.shape[1]), -1)
            axes.imshow(image.mean(0), "gray", vmin=0, vmax=255, extent=box)
            look = {"vmin": 0, "vmax": _MOST_SHARE, "alpha": 0.65, "extent": box}
            shown = axes.imshow(own / own.mean(), "viridis", **look)
        for axes in row:
            axes.set_yticks([])
    for axes, title in zip(panels[0], ("Input", *maps), strict=True):
        axes.set_title(title, fontsize=9)
    label = "Patch's share, over an even share"
    figure.colorbar(shown, ax=figure.axes, label=label, extend="max", aspect=30)
    return figure
