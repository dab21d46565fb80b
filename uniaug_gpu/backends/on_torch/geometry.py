"""The ops that move pixels, on (n, C, H, W) images that all drew the same one."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.tensor_steps import beside, gathered
from uniaug_gpu.kernels.common.codes import POSITION_BITS

_PIXEL = 1 << POSITION_BITS


def nearest(images: Tensor, op: int, values: np.ndarray, fill: Tensor) -> Tensor:
    """In Pillow's 16.16 fixed point, for any dtype."""
    height, width = images.shape[2:]
    matrix = maps.in_bits(maps.affine(op, values[:, 0], (height, width), False), 16)
    a, b, c, d, e, f = beside(images, matrix[:, :, None, None], np.int32)
    y, x = (beside(images, np.arange(side), np.int32) for side in (height, width))
    from_x, from_y = (a * x + b * y[:, None] + c) >> 16, (d * x + e * y[:, None] + f) >> 16
    inside = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height)
    return torch.where(inside[:, None], gathered(images, from_y * inside, from_x * inside), fill)


def _neighbours(position: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels on each side of a position in 32.32 fixed point, and the second's weight."""
    rounded = (position + (1 << 31 - POSITION_BITS)) >> 32 - POSITION_BITS
    centred = (rounded - _PIXEL // 2).clamp(0, (side - 1) * _PIXEL)
    return centred // _PIXEL, -(-centred // _PIXEL), (centred % _PIXEL)[:, None]


def bilinear(images: Tensor, op: int, values: np.ndarray, fill: Tensor) -> Tensor:
    """In fixed point, truncated to uint8. Pillow's float64 decides what is outside the image."""
    height, width = images.shape[2:]
    matrix = maps.affine(op, values[:, 0], (height, width), True)[:, :, None, None]
    y, x = beside(images, np.arange(height)[:, None]), beside(images, np.arange(width))
    a, b, c, d, e, f = beside(images, matrix)
    row, column = y.double() + 0.5, x.double() + 0.5
    u, v = a * column + b * row + c, d * column + e * row + f
    inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
    a, b, c, d, e, f = beside(images, maps.in_bits(matrix, 32))
    left, right, across = _neighbours(a * x + b * y + c, width)
    top, bottom, down = _neighbours(d * x + e * y + f, height)

    def along(line: Tensor) -> Tensor:
        near, far = (gathered(images, line, place).long() for place in (left, right))
        return near * _PIXEL + (far - near) * across

    upper = along(top)
    mixed = (upper * _PIXEL + (along(bottom) - upper) * down) >> 2 * POSITION_BITS
    return torch.where(inside[:, None], mixed.byte(), fill)
