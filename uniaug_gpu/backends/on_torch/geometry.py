"""The ops that move pixels, on (n, C, H, W) images that all drew the same one."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.tensor_steps import beside, gathered


def nearest(images: Tensor, op: int, values: np.ndarray, fill: Tensor) -> Tensor:
    """In Pillow's 16.16 fixed point, for any dtype."""
    height, width = images.shape[2:]
    matrix = maps.fixed_affine(op, values[:, 0], (height, width))
    a, b, c, d, e, f = beside(images, matrix[:, :, None, None])
    y, x = (beside(images, np.arange(side), np.int32) for side in (height, width))
    from_x, from_y = (a * x + b * y[:, None] + c) >> 16, (d * x + e * y[:, None] + f) >> 16
    inside = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height)
    return torch.where(inside[:, None], gathered(images, from_y * inside, from_x * inside), fill)


def _neighbours(position: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The pixels on each side of a position, the second's weight, and whether it is inside."""
    centred = position.clamp(0, side) - 0.5
    first, inside = centred.floor(), (position >= 0) & (position < side)
    near, far = first.int().clamp(0, side - 1), (first.int() + 1).clamp(0, side - 1)
    return near, far, (centred - first)[:, None], inside[:, None]


def bilinear(images: Tensor, op: int, values: np.ndarray, fill: Tensor) -> Tensor:
    """In float64, truncated to uint8."""
    height, width = images.shape[2:]
    matrix = maps.affine(op, values[:, 0], (height, width), True)
    a, b, c, d, e, f = beside(images, matrix[:, :, None, None])
    y, x = beside(images, np.arange(height)[:, None] + 0.5), beside(images, np.arange(width) + 0.5)
    left, right, across, x_inside = _neighbours(a * x + b * y + c, width)
    top, bottom, down, y_inside = _neighbours(d * x + e * y + f, height)

    def along(row: Tensor) -> Tensor:
        near, far = (gathered(images, row, column).double() for column in (left, right))
        return near + (far - near) * across

    upper = along(top)
    return torch.where(x_inside & y_inside, (upper + (along(bottom) - upper) * down).byte(), fill)
