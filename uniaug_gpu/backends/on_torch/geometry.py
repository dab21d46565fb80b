"""The ops that move pixels, on (n, C, H, W) images that all drew the same one."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.tensor_steps import beside, gathered
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.codes import CUBIC_BITS, POSITION_BITS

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


def _positions(images: Tensor, op: int, values: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample's column and row in fixed point, from the first pixel's centre, and whether it
    lies in the image. Pillow's float64 decides that."""
    height, width = images.shape[2:]
    matrix = maps.affine(op, values[:, 0], (height, width), True)[:, :, None, None]
    y, x = beside(images, np.arange(height)[:, None]), beside(images, np.arange(width))
    a, b, c, d, e, f = beside(images, matrix)
    row, column = y.double() + 0.5, x.double() + 0.5
    u, v = a * column + b * row + c, d * column + e * row + f
    inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
    a, b, c, d, e, f = beside(images, maps.in_bits(matrix, 32))
    u, v = (
        ((own + (1 << 31 - POSITION_BITS)) >> 32 - POSITION_BITS) - _PIXEL // 2
        for own in (a * x + b * y + c, d * x + e * y + f)
    )
    return u, v, inside[:, None]


def _neighbours(position: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels on each side of a position, and the second's weight."""
    centred = position.clamp(0, (side - 1) * _PIXEL)
    return centred // _PIXEL, -(-centred // _PIXEL), (centred % _PIXEL)[:, None]


def bilinear(images: Tensor, op: int, values: np.ndarray, fill: Tensor) -> Tensor:
    """Truncated to uint8, as Pillow's is."""
    u, v, inside = _positions(images, op, values)
    left, right, across = _neighbours(u, images.shape[3])
    top, bottom, down = _neighbours(v, images.shape[2])

    def along(line: Tensor) -> Tensor:
        near, far = (gathered(images, line, place).long() for place in (left, right))
        return near * _PIXEL + (far - near) * across

    upper = along(top)
    mixed = (upper * _PIXEL + (along(bottom) - upper) * down) >> 2 * POSITION_BITS
    return torch.where(inside, mixed.byte(), fill)


def _cubic_taps(position: Tensor, side: int) -> list[tuple[Tensor, Tensor]]:
    """Four pixels, with the weights of the cubic that Pillow's affine maps have."""
    part = (position % _PIXEL).int()[:, None]
    bulge = part * (_PIXEL - part) >> 4
    first, last = (-(bulge * own + (1 << 20) >> 21) for own in (_PIXEL - part, part))
    half = part + 1 >> 1
    weights = first, (1 << CUBIC_BITS) - half - first, half - last, last
    return [((position // _PIXEL + n - 1).clamp(0, side - 1), own) for n, own in enumerate(weights)]


def bicubic(images: Tensor, op: int, values: np.ndarray, fill: Tensor) -> Tensor:
    u, v, inside = _positions(images, op, values)
    columns, total = _cubic_taps(u, images.shape[3]), images.new_zeros((), dtype=torch.int32)
    for line, down in _cubic_taps(v, images.shape[2]):
        total = total + sum(gathered(images, line, x) * across for x, across in columns) * down
    return torch.where(inside, (total >> 2 * CUBIC_BITS).clamp(0, 255).byte(), fill)


BY_SAMPLING = {codes.NEAREST: nearest, codes.LINEAR: bilinear, codes.CUBIC: bicubic}
