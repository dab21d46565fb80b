"""A `Warp` as differentiable torch ops. It says in full what the kernels' warps compute."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.tensor_steps import beside, formula_inputs, gathered, per_channel, widened
from uniaug_gpu.core.forms import Size
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.steps import Distort, Warp
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.codes import MOST_OUTSIDE
from uniaug_gpu.kernels.common.matrices import (
    MATRIX_BITS,
    MOST_START,
    MOST_STEP,
    PART_BITS,
    cubic_rise,
)
from uniaug_gpu.kernels.formulas.expressions import X, Y
from uniaug_gpu.kernels.formulas.spellings import evaluated

Position = tuple[np.ndarray, np.ndarray]  # on one axis: a pixel, and PART_BITS of the way onward


def _exact(matrix: np.ndarray, size: Size) -> list[np.ndarray]:
    """The source's (n, H, W) columns and rows in float64, as Pillow has them."""
    a, b, c, d, e, f, g, h = matrix[:, :, None, None]
    y, x = np.arange(size[0])[:, None] + 0.5, np.arange(size[1]) + 0.5
    below = g * x + h * y + 1
    return [(a * x + b * y + c) / below, (d * x + e * y + f) / below]


def _fixed(matrix: np.ndarray, size: Size, nearest: bool) -> list[Position]:
    """An affine map in fixed point. With nearest sampling, Pillow has 16 bits where they reach."""
    a, b, c, d, e, f = matrix[:6, :, None, None]
    coarse = nearest & ((b != 0) | (d != 0))
    for tall, wide in ((0, 0), size, (size[0], 0), (0, size[1])):
        coarse &= np.maximum(abs(wide * a + tall * b + c), abs(wide * d + tall * e + f)) < 32768
    grain = np.where(coarse, 1 << MATRIX_BITS - 16, 1)

    def fixed(value: np.ndarray, most: float) -> np.ndarray:
        return (
            np.floor(value.clip(-most, most) * (2.0**MATRIX_BITS / grain) + 0.5).astype(int) * grain
        )

    found, dropped = [], MATRIX_BITS - PART_BITS
    for across, down, start in ((a, b, c), (d, e, f)):
        own = fixed(start + across * 0.5 + down * 0.5, MOST_START)
        own += 0 if nearest else (1 << dropped - 1) - (1 << MATRIX_BITS - 1)
        own = own + fixed(down, MOST_STEP) * np.arange(size[0])[:, None]
        own = own + fixed(across, MOST_STEP) * np.arange(size[1])
        found.append((own >> MATRIX_BITS, own >> dropped & (1 << PART_BITS) - 1))
    return found


def _added_up(step: np.ndarray, start: np.ndarray, count: int) -> np.ndarray:
    """Where a map only scales, Pillow adds its way along, and the sums' last bits decide ties."""
    steps = np.concatenate([(start + step * 0.5)[:, None], step[:, None].repeat(count - 1, 1)], 1)
    return np.floor(np.add.accumulate(steps, 1).clip(-MOST_OUTSIDE, MOST_OUTSIDE)).astype(int)


def _positions(node: Node, matrix: np.ndarray, nearest: bool) -> tuple[Any, np.ndarray]:
    """Each sample's column and row, and whether it is in the image."""
    step, size, sides = node.step, node.result.known_size, node.source.known_size[::-1]
    exact = _exact(matrix, size)
    inside = (exact[0] >= 0) & (exact[0] < sides[0]) & (exact[1] >= 0) & (exact[1] < sides[1])
    if step.op == codes.TOP_CORNERS:
        back = 0 if nearest else 0.5 - 2.0 ** -(PART_BITS + 1)
        near = (np.fmin(np.fmax(own, -MOST_OUTSIDE), MOST_OUTSIDE) for own in exact)
        whole = [np.floor((own - back) * 2.0**PART_BITS) for own in near]
        return [np.divmod(own.astype(int), 1 << PART_BITS) for own in whole], inside
    found = _fixed(matrix, size, nearest)
    if nearest:
        a, b, c, d, e, f = matrix[:6]
        scales = (b == 0) & (d == 0) & ((abs(a) != 1) | (abs(e) != 1))
        (x, _), (y, _) = found
        x[scales] = _added_up(a[scales], c[scales], size[1])[:, None, :]
        y[scales] = _added_up(e[scales], f[scales], size[0])[:, :, None]
        inside = (x >= 0) & (x < sides[0]) & (y >= 0) & (y < sides[1])
    return found, inside


def _distorted(node: Node, ops: np.ndarray, values: np.ndarray, nearest: bool) -> tuple[Any, Any]:
    """As `_positions`."""
    assert isinstance(node.step, Distort)
    size, bits = node.source.known_size, codes.DISTORTION_BITS
    inputs = formula_inputs(node, torch.empty(0, 1, device="cpu"), values)
    found, inside = [], np.ones((len(ops), *size), bool)
    positions, is_drawn = (
        evaluated(node.step.positions, inputs),
        ops[:, :1, None] == codes.DISTORTION,
    )
    for position, place, side in zip(positions, (inputs[X], inputs[Y]), size[::-1], strict=True):
        drawn = position.expand(len(ops), 1, *size)[:, 0].numpy()
        parts = np.where(is_drawn, drawn, (place.numpy() + 0.5) * 2**bits)
        inside = inside & (parts >= 0) & (parts < side << bits)
        pixel, part = np.divmod(parts.astype(int) - (0 if nearest else 1 << bits - 1), 1 << bits)
        found.append((pixel, part << PART_BITS - bits))
    return found, inside


def _bordered(places: np.ndarray, side: int, mode: int) -> np.ndarray:
    return maps.padded(places.clip(-MOST_OUTSIDE, MOST_OUTSIDE), side, mode)


def _between(taps: Sequence[Tensor], part: Tensor) -> Tensor:
    """A line through two values, or Pillow's cubic through four."""
    if len(taps) == 2:
        first, rise = taps[0], taps[1] - taps[0]
    else:
        first, rise = taps[1], cubic_rise(taps, part)
    return torch.where(part == 0, first, first + rise * part)  # a NaN that is not weighed stays out


def warp(
    node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray, fill: Any = None
) -> Tensor:
    """With a `fill`, the images are labels."""
    step, size = node.step, node.source.known_size
    assert isinstance(step, Warp)
    taps = codes.NEAREST if fill else step.sampling
    if isinstance(step, Distort):
        ((x, across), (y, down)), inside = _distorted(node, ops, values, taps == codes.NEAREST)
    else:
        with np.errstate(all="ignore"):  # a wild plan may overflow, and then nothing is inside
            matrix = maps.warp(step, ops, values, size)
            ((x, across), (y, down)), inside = _positions(node, matrix, taps == codes.NEAREST)
    offsets = range(1 - taps // 2, 1 + taps // 2) if taps else (0,)
    columns, lines = (
        [beside(images, _bordered(own + n, side, step.mode), np.int32) for n in offsets]
        for own, side in ((x, size[1]), (y, size[0]))
    )
    if taps == codes.NEAREST:
        found = gathered(images, lines[0], columns[0])
    else:
        read = functools.partial(gathered, widened(images))
        parts = [
            beside(images, own[:, None] * 2.0**-PART_BITS, np.float32) for own in (across, down)
        ]
        rows = [_between([read(line, own) for own in columns], parts[0]) for line in lines]
        found = _between(rows, parts[1])
        found = found.clamp(0, 255).byte() if images.dtype == torch.uint8 else found
    if step.mode != codes.CONSTANT:
        return found
    outside = per_channel(found, fill or node.source.stored(step.fill))
    return torch.where(beside(images, inside[:, None]), found, outside)
