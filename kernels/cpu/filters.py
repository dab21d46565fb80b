"""A filter with each image's own kernel: a weighted sum, an extreme or a median.

A plane is padded, and is then one long row, of which a piece at a time stays in the cache.
"""

from __future__ import annotations

from typing import Any

from numba import float32, int32, uint8

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.geometry import padded
from uniaug_gpu.kernels.cpu.memory import Span, call, copy, item_bytes, span, viewed
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.values import decoded, encoded

_PIECE = 2048  # values
_TAPS = (2 * codes.MOST_RADIUS + 2) ** 2  # room for a kernel
Taps = tuple[Span, Span, int]  # offsets in a padded plane, weights, and how many there are


def work_bytes(size: Any, radius: int) -> Any:
    return 8 * _TAPS + 8 * (size[0] + 2 * radius + 1) * (size[1] + 2 * radius) + 4 * _PIECE


@inlined
def _taps(task: Task) -> Taps:
    radius = task.settings.radii[0]
    side, pitch, count = 2 * radius + 1, task.width + 2 * radius, 0
    offsets, weights = span(task.work, _TAPS, int32), span(task.work + 4 * _TAPS, _TAPS, float32)
    call(task.settings.formula, weights, (-radius, -radius, side, side), task)
    for at in range(side * side):
        if weights[at] != 0:
            offsets[count], weights[count] = at // side * pitch + at % side, weights[at]
            count += 1
    return offsets, weights, count


@inlined
def _pad(plane: Span, out: Span, task: Task) -> None:
    radius, width, mode = task.settings.radii[0], task.width, task.settings.padding
    for y in range(task.height + 2 * radius):
        line = plane + padded(y - radius, task.height, mode) * width
        row = out + (y * (width + 2 * radius) + radius)
        if item_bytes(out) == 1:
            copy(viewed(row, uint8), viewed(line, uint8), width)
        else:
            for x in range(width):
                row[x] = decoded(line[x], line)
        for step in range(1, radius + 1):
            row[-step] = row[padded(-step, width, mode)]
            row[width - 1 + step] = row[padded(width - 1 + step, width, mode)]


@inlined
def _add_up(totals: Span, plane: Span, taps: Taps, length: int) -> None:
    """Four taps at a time, since the totals' loads and stores would be the limit."""
    offsets, weights, count = taps
    for at in range(length):
        totals[at] = 0
    for tap in range(0, count - 3, 4):
        first, second = plane + offsets[tap], plane + offsets[tap + 1]
        third, fourth = plane + offsets[tap + 2], plane + offsets[tap + 3]
        a, b, c, d = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
        for at in range(length):
            total = totals[at] + first[at] * a + second[at] * b
            totals[at] = total + third[at] * c + fourth[at] * d
    for tap in range(count & -4, count):
        values, weight = plane + offsets[tap], weights[tap]
        for at in range(length):
            totals[at] += values[at] * weight


@inlined
def _keep_extremes(kept: Span, plane: Span, taps: Taps, length: int, kind: int) -> None:
    offsets, _, count = taps
    for tap in range(count):
        values = plane + offsets[tap]
        if kind == codes.MOST:
            for at in range(length):
                kept[at] = values[at] if values[at] > kept[at] else kept[at]
        else:
            for at in range(length):
                kept[at] = values[at] if values[at] < kept[at] else kept[at]


def filter_kernel(source: Span, target: Span, task: Task) -> None:
    taps, radius, kind = _taps(task), task.settings.radii[0], task.settings.filter
    pitch, pixels = task.width + 2 * radius, task.height * task.width
    if taps[2] == 0:
        copy(target, source, task.channels * pixels)
        return
    divisor, length = float32(kind != codes.MEAN), task.height * pitch - 2 * radius
    for tap in range(taps[2] if kind == codes.MEAN else 0):
        divisor += taps[1][tap]
    plane = span(task.work + 8 * _TAPS, task.work_bytes // 4 - 2 * _TAPS, float32)
    results, factor = plane + (task.height + 2 * radius) * pitch, float32(1) / divisor
    for channel in range(task.channels):
        _pad(source + channel * pixels, plane, task)
        for first in range(0, length, _PIECE):
            piece, count = results + first, min(_PIECE, length - first)
            if kind == codes.SUM or kind == codes.MEAN:
                _add_up(piece, plane + first, taps, count)
            else:
                copy(piece, plane + (first + radius * pitch + radius), count)
                _keep_extremes(piece, plane + first, taps, count, kind)
        for y in range(task.height):
            line, row = results + y * pitch, target + (channel * pixels + y * task.width)
            for x in range(task.width):
                value = line[x] * factor
                if item_bytes(target) == 1:
                    value = min(value if value > 0 else float32(0), float32(255))
                row[x] = encoded(value, target)


@inlined
def _count_at_least(counts: Span, trials: Span, plane: Span, taps: Taps, length: int) -> None:
    offsets, _, count = taps
    for tap in range(0, count - 3, 4):
        first, second = plane + offsets[tap], plane + offsets[tap + 1]
        third, fourth = plane + offsets[tap + 2], plane + offsets[tap + 3]
        for at in range(length):
            trial = trials[at]
            front = uint8(uint8(first[at] >= trial) + uint8(second[at] >= trial))
            back = uint8(uint8(third[at] >= trial) + uint8(fourth[at] >= trial))
            counts[at] = uint8(counts[at] + front) + back
    for tap in range(count & -4, count):
        levels = plane + offsets[tap]
        for at in range(length):
            counts[at] += uint8(levels[at] >= trials[at])


@inlined
def _find_medians(trials: Span, counts: Span, plane: Span, taps: Taps, length: int) -> None:
    """Finds a level's bits in turn. Each stays set if more than half of the taps reach that far."""
    for at in range(length):
        trials[at], counts[at] = 128, 0
    for place in range(8):
        _count_at_least(counts, trials, plane, taps, length)
        bit, following, half = uint8(128 >> place), uint8(64 >> place), uint8(taps[2] // 2)
        for at in range(length):
            trials[at] = uint8(trials[at] + following) - uint8(bit * uint8(counts[at] <= half))
            counts[at] = 0


def rank_kernel(source: Span, target: Span, task: Task) -> None:
    """A median or an extreme of 8-bit levels."""
    taps, radius, kind = _taps(task), task.settings.radii[0], task.settings.filter
    pitch, pixels = task.width + 2 * radius, task.height * task.width
    if taps[2] == 0:
        copy(target, source, task.channels * pixels)
        return
    counts = span(task.work + 8 * _TAPS, task.work_bytes - 8 * _TAPS, uint8)
    plane, length = counts + _PIECE, task.height * pitch - 2 * radius
    results = plane + (task.height + 2 * radius) * pitch
    for channel in range(task.channels):
        _pad(source + channel * pixels, plane, task)
        for first in range(0, length, _PIECE):
            piece, count = results + first, min(_PIECE, length - first)
            if kind == codes.MEDIAN:
                _find_medians(piece, counts, plane + first, taps, count)
            else:
                copy(piece, plane + (first + radius * pitch + radius), count)
                _keep_extremes(piece, plane + first, taps, count, kind)
        for y in range(task.height):
            copy(target + (channel * pixels + y * task.width), results + y * pitch, task.width)
