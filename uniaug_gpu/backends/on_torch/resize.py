"""Antialiased resized crops, with the arithmetic of `kernels/augment/resize.py`."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.host.maps import HostPlan
from uniaug_gpu.backends.on_torch.finish import widened
from uniaug_gpu.backends.on_torch.pieces import on
from uniaug_gpu.kernels.augment.runs import Resize
from uniaug_gpu.kernels.common import codes


def _filtered(lines: Tensor, places: np.ndarray, weights: np.ndarray) -> Tensor:
    """Mix the lines of (n, lines, values) images. Whole lines are the fast thing to gather."""
    count, length, values = lines.shape
    taps, fixed = len(places), lines.dtype == torch.uint8
    rows = on((places + np.arange(count)[:, None] * length).reshape(taps, -1), lines)
    if fixed:
        weights = np.trunc(weights * (1 << 22) + np.where(weights < 0, -0.5, 0.5))
    factors = on(weights.reshape(taps, -1, 1), lines, np.int32 if fixed else np.float32)
    lines = lines.reshape(-1, values)
    total = factors.new_full((rows.shape[1], values), 1 << 21 if fixed else 0)
    for row, factor in zip(rows, factors, strict=True):
        picked = lines.index_select(0, row)
        total = total.add_(picked.int().mul_(factor)) if fixed else total + widened(picked) * factor
    if fixed:
        total = total.bitwise_right_shift_(22).clamp_(0, 255).byte()
    return total.view(count, -1, values)


def resized(images: Tensor, plan: HostPlan, resize: Resize) -> Tensor:
    """Resize the boxes of (n, C, H, W) images, whose slot starts `plan`. Floats stay float32."""
    count, channels = images.shape[:2]
    tables = []
    for axis in (0, 1):
        flipped = (plan.ops[:, 1 : 1 + resize.flips] == codes.VFLIP - axis).sum(1) % 2 == 1
        box, side = plan.values[:, 0, axis::2], images.shape[2 + axis]
        tables.append(maps.resize_weights(box, side, flipped, resize.out_size[axis], resize.cubic))
    (rows, row_weights), (columns, column_weights) = tables
    top, left = rows.min(), columns.min()
    used = images[:, :, top : rows.max() + 1, left : columns.max() + 1]
    across = _filtered(used.flatten(1, 2).mT.contiguous(), columns - left, column_weights)
    lines = across.view(count, -1, channels, used.shape[2]).transpose(1, 3).flatten(2)
    down = _filtered(lines, rows - top, row_weights)
    return down.view(count, -1, channels, resize.out_size[1]).transpose(1, 2)
