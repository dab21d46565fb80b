"""Each image's affine map, boxes, padded positions and filter weights.

These mirror `affine.py`, `warp.py`, `geometry.py` and `resize_weights.py` in `kernels/augment`.
Values must be finite.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from uniaug_gpu.core.forms import Size
from uniaug_gpu.core.steps import Resample, Warp
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.formulas import resizing
from uniaug_gpu.kernels.formulas.maps import warp_matrix


def whole(values: np.ndarray) -> np.ndarray:
    return values.clip(-65536, 65536).astype(np.int64)


def affine(op: int, amount: np.ndarray, size: Size, bilinear: bool) -> np.ndarray:
    """(6, n): the source is (a x + b y + c, d x + e y + f) at pixel centres."""
    tall, wide = size
    matrix = np.zeros((6, len(amount)))
    a, b, c, d, e, f = matrix
    a[:] = e[:] = 1
    if op == codes.ROTATE:
        angle = -np.radians(amount % 360)
        a[:], b[:] = np.cos(angle), np.sin(angle)
        if bilinear:
            matrix[:2] = np.floor(matrix[:2] * 1e15 + 0.5) / 1e15
        d[:], e[:] = -b, a
        c[:] = a * (-wide / 2) + b * (-tall / 2) + wide / 2
        f[:] = d * (-wide / 2) + e * (-tall / 2) + tall / 2
    elif op in codes.SHEARS:
        (b if op == codes.SHEAR_X else d)[:] = amount
    elif op == codes.HFLIP:
        a[:], c[:] = -1, wide
    elif op == codes.VFLIP:
        e[:], f[:] = -1, tall
    elif op in codes.TRANSLATIONS:
        side, offset = (wide, c) if op == codes.TRANSLATE_X else (tall, f)
        exact = amount.clip(-1, 1) * side
        offset[:] = np.floor(exact + 0.5)
        if bilinear:  # a whole number of pixels stays one, though its float32 share is inexact
            offset[:] = np.where((offset / side).astype(np.float32) == amount, offset, exact)
    else:
        raise NotImplementedError(f"{codes.TABLE[op].name} has no affine map")
    return matrix


def warp(step: Warp, ops: np.ndarray, values: np.ndarray, size: Size) -> np.ndarray:
    """(8, n): the entries that `matrices` describes."""
    sides = tuple(np.full(len(ops), float(side)) for side in size)
    more = values[:, -1] * np.isin(ops[:, -1:], step.more)
    centre = step.centre or (size[1] / 2, size[0] / 2)
    matrix = warp_matrix(step.op, tuple(values[:, 0].T), tuple(more.T), centre, sides)  # type: ignore[arg-type]
    return np.where(ops[:, 0] == step.op, matrix, np.eye(3).reshape(9, 1)[:8])


def in_bits(matrix: np.ndarray, bits: int) -> np.ndarray:
    """(6, n) int64: an `affine` map in fixed point, from whole pixel positions."""
    matrix = matrix.copy()
    matrix[2::3] = matrix[2::3] + matrix[0::3] / 2 + matrix[1::3] / 2
    return np.floor(matrix.clip(-32767, 32767) * 2.0**bits + 0.5).astype(np.int64)


def cutout_boxes(values: np.ndarray, size: Size) -> np.ndarray:
    """(n, 4): top, left, height and width."""
    side = values[:, 0].clip(0, 1) * size[1]
    top, left = (whole(values[:, 2 - n] * size[n] - side / 2).clip(0) for n in (0, 1))
    painted = np.where(side > 0, whole(side) + 1, 0)
    return np.stack([top, left, painted, painted], 1)


def mixed_boxes(values: np.ndarray, size: Size) -> np.ndarray:
    """(n, 4): CutMix's top, left, height and width."""
    half = (0.5 * values[:, :1].clip(0, 1) * size).astype(np.int64)
    middle = whole(np.floor(values[:, [2, 1]] * size)).clip(0, np.subtract(size, 1))
    first = (middle - half).clip(0)
    return np.concatenate([first, np.minimum(middle + half, size) - first], 1)


def blur_weights(sigma: np.ndarray, sides: np.ndarray, radius: int, bits: int) -> np.ndarray:
    """(n, 1 + radius) in fixed point, from the centre out. Both sides add up to exactly one. Each
    reaches at most half of its side, if that is at least 1."""
    steps = np.arange(1, radius + 1)
    bell = np.exp(steps**2 * (-0.5 / sigma.clip(1e-3)[:, None] ** 2))
    bell *= (sides[:, None] < 1) | (2 * steps <= sides[:, None])
    outer = np.floor(bell / (1 + 2 * bell.sum(1, keepdims=True)) * 2**bits + 0.5)
    return np.concatenate([2**bits - 2 * outer.sum(1, keepdims=True), outer], 1)


def padded(places: np.ndarray, side: int, mode: int) -> np.ndarray:
    """Bring positions into the image, by as many reflections as `mode` asks for."""
    if mode in (codes.REFLECT, codes.SYMMETRIC):
        repeat = int(mode == codes.SYMMETRIC)  # it repeats the edge
        period = max(2 * (side - 1 + repeat), 1)
        places = places % period
        places = np.where(places >= side, period - repeat - places, places)
    return places.clip(0, side - 1)


class Axis(NamedTuple):
    """One axis of a resize, as (B, 1) integers."""

    start: np.ndarray  # of the box, which is forced into the image
    length: np.ndarray
    resized: np.ndarray  # its length afterwards
    kept: np.ndarray  # (B, out): the places in that of the result, which may lie outside

    @classmethod
    def of(cls, op: int, values: np.ndarray, side: int, out: int) -> Axis:
        """For a slot's (B, 2) values on that axis."""
        first, second = whole(values[:, :1]), whole(values[:, 1:])
        if op == codes.SCALED_CROP:
            return cls(first * 0, first * 0 + side, second.clip(1), first + np.arange(out))
        start = first.clip(0, side - 1)
        return cls(start, second.clip(1, side - start), first * 0 + out, first * 0 + np.arange(out))

    @property
    def inside(self) -> np.ndarray:
        return (self.kept >= 0) & (self.kept < self.resized)


def nearest_places(axis: Axis, floors: bool) -> np.ndarray:
    """(B, out) source positions. Pillow adds its way along, and the sums' last bits decide ties."""
    start, length, resized, kept = axis
    scale, kept = length / resized, kept.clip(0, resized - 1)
    if floors:  # as torch does
        picks = (kept.astype(np.float32) * scale.astype(np.float32)).astype(np.int64)
        return start + np.minimum(picks, length - 1)
    steps = np.concatenate([scale / 2, np.repeat(scale, kept.max(), 1)], 1)
    picks = np.take_along_axis(np.add.accumulate(steps, 1), kept, 1).astype(np.int64)
    return start + np.minimum(picks, length - 1)


def _torch_cubic(distance: np.ndarray) -> np.ndarray:
    x = np.abs(distance)
    near, far = resizing.torch_cubic(x)
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def resize_weights(axis: Axis, kind: int, step: Resample) -> tuple[np.ndarray, np.ndarray]:
    """(taps, B, out) source positions and float64 weights."""
    if kind == codes.NEAREST:
        return nearest_places(axis, step.floors)[None], np.ones((1, *axis.kept.shape))
    start, length, resized, kept = axis
    scale, kept = length / resized, kept.clip(0, resized - 1)
    stretch, cubic = np.maximum(scale, 1) if step.antialias else 1, kind == codes.CUBIC
    support = stretch * (2 if cubic else 1)
    centre = (kept + 0.5) * scale
    low = (centre - support + 0.5).astype(np.int64).clip(0)
    high = np.minimum((centre + support + 0.5).astype(np.int64), length)
    places = low + np.arange((high - low).max())[:, None, None]
    x = np.abs((places - centre + 0.5) * (1 / stretch))
    if cubic and not step.antialias:  # what lies beyond an edge repeats it
        distance = places - centre + 0.5
        weights = _torch_cubic(distance)
        weights += (places == 0) * (_torch_cubic(distance - 1) + _torch_cubic(distance - 2))
        weights += (places == length - 1) * (
            _torch_cubic(distance + 1) + _torch_cubic(distance + 2)
        )
    elif cubic:
        far = np.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0)
        weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)
    else:
        weights = (1 - x).clip(0)
    weights *= places < high
    total = np.add.accumulate(weights)[-1]  # in order, as Pillow sums them
    return start + np.minimum(places, high - 1), weights / np.where(total == 0, 1, total)
