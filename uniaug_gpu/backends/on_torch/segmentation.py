"""Moves segmentation masks, as `kernels/augment/segmentation.py` does."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.host.maps import HostPlan
from uniaug_gpu.backends.on_torch import geometry
from uniaug_gpu.backends.on_torch.pieces import on
from uniaug_gpu.kernels.augment.runs import Move, Size, View
from uniaug_gpu.kernels.common import codes


def _resized(masks: Tensor, boxes: np.ndarray, size: Size) -> Tensor:
    for axis, out in enumerate(size):
        side = masks.shape[2 + axis]
        start = maps.whole(boxes[:, axis, None]).clip(0, side - 1)
        length = maps.whole(boxes[:, 2 + axis, None]).clip(1, side - start)
        places = on(start + (2 * np.arange(out) + 1) * length // (2 * out), masks)
        masks = masks.take_along_dim(places[:, None].unsqueeze(3 - axis), 2 + axis)
    return masks


def moved(
    masks: Tensor, plan: HostPlan, moves: tuple[Move, ...], size: Size, ignore: int
) -> Tensor:
    """Take (n, K, H, W) integer masks through each move in turn."""
    masks = masks.clone(memory_format=torch.contiguous_format)
    sizes = [(move.height, move.width) for move in moves[1:]] + [size]
    for move, after in zip(moves, sizes, strict=False):
        own = plan.part(slice(None), move.slot)
        fill = masks.new_full((masks.shape[1], 1, 1), ignore)
        if move.kind == codes.MOVE_RESIZED:
            masks = _resized(masks, own.values[:, 0], after)
        elif move.kind != codes.MOVE_OP:
            masks = geometry.viewed(masks, own, View(1, 0, move.kind, (ignore,)), after)  # type: ignore[arg-type]
        else:
            for op in range(codes.SHEAR_X, codes.VFLIP + 1):
                if len(rows := np.flatnonzero(own.ops[:, 0] == op)):
                    chosen = on(rows, masks)
                    band = geometry.nearest(masks[chosen], op, own.values[rows, 0], fill, True)
                    masks[chosen] = band(slice(None))
    return masks
