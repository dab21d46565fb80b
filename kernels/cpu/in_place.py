"""Noise and mixing, which change an image where it lies, in either layout."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import float32, int32, int64, uint8, uint32
from numba.extending import overload

from uniaug_gpu.kernels.common import codes, noise
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.geometry import whole
from uniaug_gpu.kernels.cpu.memory import Span, copy, span, span_like
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.values import bits_of, decoded, encoded, is_float

_RUN = 1024  # deviates at a time


@inlined
def _deviates(task: Task, keys: tuple[int, int], first: int, count: int, step: int) -> Span:
    """Those of `count` places that lie `step` apart, as `noise.deviates` makes them."""
    table, out = span(task.settings.table, 1 << noise.BITS, float32), span(task.work, _RUN, float32)
    hashes = span(task.work + 4 * _RUN, _RUN, uint32)
    for at in range(count):
        bits = uint32((first + at * step + keys[0]) * noise.FIRST)
        bits = uint32(uint32(bits ^ uint32(bits >> 16) ^ uint32(keys[1])) * uint32(noise.SECOND))
        bits = uint32(uint32(bits ^ uint32(bits >> 15)) * uint32(noise.THIRD))
        hashes[at] = bits ^ uint32(bits >> 16)
    for at in range(count):
        out[at] = table[hashes[at] & (1 << noise.BITS) - 1] + table[hashes[at] >> 32 - noise.BITS]
    return out


def _noisy_level(stored: int, added: float, clips: int, target: Span) -> int:
    level = int32(stored + int32(added))
    return uint8(min(max(level, 0), 255) if clips else level)


def _noisy_float(stored: Any, added: float, clips: int, target: Span) -> Any:
    value = decoded(stored, target) + added
    if clips and is_float(target):  # 16-bit integers always saturate
        value = float32(0) if value < 0 else float32(1) if value > 1 else value
    return encoded(value, target)


def _noisy(stored: Any, added: float, clips: int, target: Span) -> Any:
    raise NotImplementedError("only kernels call this")


@overload(_noisy, jit_options={"forceinline": True}, strict=False)
def _noisy_by_type(stored: Any, added: Any, clips: Any, target: Any) -> Any:
    return _noisy_level if stored == uint8 else _noisy_float


def noise_kernel(source: Span, target: Span, task: Task) -> None:
    pixels, (mean, sigma) = task.height * task.width, task.settings.noise
    keys = int64(bits_of(task.values[0])), int64(bits_of(task.values[1]))
    for channel in range(task.channels):
        for first in range(0, pixels, _RUN):
            count = min(_RUN, pixels - first)
            own = _deviates(task, keys, channel * pixels + first, count, 1)
            row = target + (channel * task.stride_c + first * task.stride_x)
            for x in range(count):
                at, added = x * task.stride_x, float32(mean) + own[x] * float32(sigma)
                row[at] = _noisy(row[at], added, task.settings.clips, target)


def noisy_erase_kernel(source: Span, target: Span, task: Task) -> None:
    top, left = whole(task.values[0]), whole(task.values[1])
    tall, wide = max(whole(task.values[2]), 0), max(whole(task.values[3]), 0)
    keys, end = (top * 65536 + left, tall * 65536 + wide), min(left + wide, task.width)
    step = int64(task.settings.erasing == codes.BY_VALUE)
    for channel in range(task.channels):
        for y in range(max(top, 0), min(top + tall, task.height)):
            for first in range(max(left, 0), end, _RUN):
                count, place = (
                    min(_RUN, end - first),
                    (channel * task.height + y) * task.width + first,
                )
                own = _deviates(task, keys, place if step else channel, count, step)
                row = target + (channel * task.stride_c + y * task.stride_y + first * task.stride_x)
                for x in range(count):
                    row[x * task.stride_x] = encoded(own[x], target)


@inlined
def _cut(share: float, centre: float, side: int) -> tuple[int, int]:
    """The ends of CutMix's box on one axis."""
    half = int64(0.5 * min(max(share, 0.0), 1.0) * side)
    middle = min(max(whole(np.floor(centre * side)), 0), side - 1)
    return max(middle - half, 0), min(middle + half, side)


@inlined
def _mix_row(row: Span, other: Span, count: int, steps: tuple[int, int], share: float) -> None:
    kept = float32(1) - share
    if steps[0] == 1 and steps[1] == 1:  # as constants, they vectorise
        if share == 1:
            copy(row, other, count)
            return
        for x in range(count):
            row[x] = encoded(decoded(row[x], row) * kept + decoded(other[x], other) * share, row)
        return
    for x in range(count):
        taken = other[x * steps[1]]
        mixed = encoded(decoded(row[x * steps[0]], row) * kept + decoded(taken, row) * share, row)
        row[x * steps[0]] = taken if share == 1 else mixed


def mix_kernel(source: Span, target: Span, task: Task) -> None:
    partner, share = task.partner, float32(min(max(task.values[0], 0.0), 1.0))
    top, bottom, left, right = 0, task.height, 0, task.width
    if task.op == codes.CUTMIX:
        top, bottom = _cut(task.values[0], task.values[2], task.height)
        left, right = _cut(task.values[0], task.values[1], task.width)
        share = float32(1)
    other = span_like(partner.address, partner.extent, target) + left * partner.stride_x
    channels, count, steps = task.channels, right - left, (task.stride_x, partner.stride_x)
    if (
        steps[0] == channels == steps[1] and partner.stride_c == task.stride_c == 1
    ):  # both are interleaved
        channels, count, steps = 1, channels * count, (1, 1)
    for channel in range(channels if share > 0 else 0):
        for y in range(top, bottom):
            row = target + (channel * task.stride_c + y * task.stride_y + left * task.stride_x)
            _mix_row(
                row,
                other + (channel * partner.stride_c + y * partner.stride_y),
                count,
                steps,
                share,
            )
