"""The Gaussian blur, across and then down. uint8 has fixed-point weights, and rounds after each.

Both radii are less than the image's sides, so one reflection reaches every tap.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import float32, int32, uint8

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.geometry import whole
from uniaug_gpu.kernels.cpu.memory import Span, copy, span, viewed
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.values import decoded, encoded
from uniaug_gpu.kernels.cpu.vectors import LANES, WEIGHT_BITS, filter_lanes

_TAPS = 256  # room for an axis's weights


def work_bytes(size: Any, radii: tuple[int, int], item: int) -> Any:
    """For images of this height and width, with values of `item` bytes."""
    return 8 * _TAPS + item * ((size[0] + 2 * radii[0] + 2) * size[1] + 2 * radii[1] + 4 * LANES)


@inlined
def _radius(task: Task, axis: int) -> int:
    if task.op == codes.SIZED_BLUR and task.values[1] >= 1:
        return min(task.settings.radii[axis], whole(task.values[1]) // 2)
    return task.settings.radii[axis]


@inlined
def _weights(centre: Span, sigma: float, radius: int, bits: int, shift: int) -> int:
    """Write weights on both sides of `centre`, and return the radius of those that are not 0."""
    factor, total = -0.5 / max(sigma, 1e-3) ** 2, 0.0
    for step in range(1, radius + 1):
        total += math.exp(step * step * factor)
    rest, used = 1 << bits, 0
    for step in range(1, radius + 1):
        weight = int32(
            np.floor(math.exp(step * step * factor) / (1 + 2 * total) * (1 << bits) + 0.5)
        )
        centre[step] = centre[-step] = weight << shift
        rest, used = rest - 2 * weight, step if weight else used
    centre[0] = rest << shift
    return used


@inlined
def _reflect(first: Span, length: int, radius: int, item: int) -> None:
    """Extend `length` items of `item` values at both ends."""
    for step in range(1, radius + 1):
        for at in range(item):
            first[at - step * item] = first[at + step * item]
            first[at + (length - 1 + step) * item] = first[at + (length - 1 - step) * item]


def blur_levels_kernel(source: Span, target: Span, task: Task) -> None:
    height, width, pixels = task.height, task.width, task.height * task.width
    work, shift = span(task.work, task.work_bytes, uint8), WEIGHT_BITS - codes.BLUR_BITS
    down, across = viewed(work, int32) + _TAPS // 2, viewed(work, int32) + 3 * _TAPS // 2
    tall = _weights(down, task.values[0], _radius(task, 0), codes.BLUR_BITS, shift)
    wide = _weights(across, task.values[0], _radius(task, 1), codes.BLUR_BITS, shift)
    line = work + 8 * _TAPS
    middle = line + (width + 2 * wide + LANES)
    for channel in range(task.channels):
        for y in range(height):
            copy(line + wide, source + (channel * pixels + y * width), width)
            _reflect(line + wide, width, wide, 1)
            row = middle + (tall + y) * width
            for x in range(0, width, LANES):  # what passes the end is overwritten, or slack
                filter_lanes(row + x, line + x, 1, across + (-wide), 2 * wide + 1)
        _reflect(middle + tall * width, height, tall, width)
        plane = target + channel * pixels
        for at in range(0, pixels, LANES):
            filter_lanes(plane + at, middle + at, width, down + (-tall), 2 * tall + 1)


@inlined
def _weigh(out: Span, centre: Span, pitch: int, count: int, weights: Span, radius: int) -> None:
    unit = float32(2.0**-codes.FLOAT_BLUR_BITS)
    weight = float32(weights[0]) * unit
    for x in range(count):
        out[x] = centre[x] * weight
    for step in range(1, radius + 1):
        weight, before, after = (
            float32(weights[step]) * unit,
            centre + (-step * pitch),
            centre + step * pitch,
        )
        for x in range(count):
            out[x] += (before[x] + after[x]) * weight


def blur_floats_kernel(source: Span, target: Span, task: Task) -> None:
    height, width, pixels = task.height, task.width, task.height * task.width
    work = span(task.work, task.work_bytes // 4, int32)
    down, across = work + _TAPS // 2, work + 3 * _TAPS // 2
    tall = _weights(down, task.values[0], _radius(task, 0), codes.FLOAT_BLUR_BITS, 0)
    wide = _weights(across, task.values[0], _radius(task, 1), codes.FLOAT_BLUR_BITS, 0)
    line = viewed(work, float32) + (2 * _TAPS + wide)
    middle = line + (width + wide + tall * width)
    for channel in range(task.channels):
        plane, out = source + channel * pixels, target + channel * pixels
        for y in range(height):
            for x in range(width):
                line[x] = decoded(plane[y * width + x], plane)
            _reflect(line, width, wide, 1)
            _weigh(middle + y * width, line, 1, width, across, wide)
        _reflect(middle, height, tall, width)
        for y in range(height):
            _weigh(line, middle + y * width, width, width, down, tall)
            for x in range(width):
                out[y * width + x] = encoded(line[x], target)
