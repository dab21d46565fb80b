"""Antialiased resized crops, as Pillow does them: across, then down. All read any strides.

Only a filter that runs down the rows vectorises. So a strip of LANES lines is transposed, filtered
and transposed back, into `middle`, which is then filtered down. uint8 has Pillow's 22-bit weights
and rounds after each pass. Other dtypes have the same weights in float32, and round at the end.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int32, int64, uint8

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.geometry import clamped_span
from uniaug_gpu.kernels.cpu.memory import Span, span, viewed
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.values import decoded, encoded
from uniaug_gpu.kernels.cpu.vectors import (
    BLOCK,
    LANES,
    WEIGHT_BITS,
    filter_lanes,
    lanes_to_lines,
    lines_to_lanes,
)


class Axis(NamedTuple):
    """How each output row or column weighs the box's. Every one has `taps` weights, some zero."""

    first: int  # of the source's rows or columns that it reads
    length: int
    starts: Span  # from `first`
    bounds: Span  # (out, 2): the first tap that counts, and the end of those
    weights: Span  # (out, taps) float64
    taps: int
    rest: Span  # the work memory that follows


def work_bytes(channels: int, size: Any, out: Any, item: int) -> Any:
    """The most that a kernel needs, for a source and a result of these heights and widths, with
    values of `item` bytes. They may be arrays."""
    taps = np.maximum(size[0], out[0]) + np.maximum(size[1], out[1])
    tables = 32 * taps + 36 * (out[0] + out[1]) + 256
    strips = (channels * size[1] + BLOCK) * LANES
    return tables + item * (strips + channels * (size[0] + LANES) * (out[1] + LANES)) + 256


@inlined
def _filter(distance: float, kind: int) -> float:
    x = abs(distance)
    if kind != codes.CUBIC:
        return 1.0 - x if x < 1.0 else 0.0
    far = (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5 if x < 2.0 else 0.0
    return (1.5 * x - 2.5) * x * x + 1.0 if x < 1.0 else far


@inlined
def _axis(work: Span, task: Task, axis: int) -> Axis:
    """For the task's window of the result, down (0) or across (1)."""
    side, out = (task.width, task.out_width) if axis else (task.height, task.out_height)
    corner, length = clamped_span(task.values[axis], task.values[2 + axis], side)
    kind = codes.CUBIC if task.op == codes.BICUBIC_CROP else task.settings.filter
    skipped, scale = task.window[axis], length / task.window[2 + axis]
    stretch = max(scale, 1.0)
    support, shrink, taps = stretch * (kind / 2), 1.0 / stretch, 1
    for place in range(out):
        centre = (skipped + place + 0.5) * scale
        low = max(int64(centre - support + 0.5), 0)
        taps = max(taps, min(int64(centre + support + 0.5), length) - low)
    weights, starts = viewed(work, float64), viewed(work + 8 * out * taps, int32)
    bounds, position, first = starts + out, scale / 2, 0
    for _ in range(skipped if kind == codes.NEAREST else 0):
        position += scale  # Pillow adds its way along, and the sums' last bits decide ties
    for place in range(out):
        centre, own, total = (skipped + place + 0.5) * scale, weights + place * taps, 0.0
        low, high = int64(centre - support + 0.5), int64(centre + support + 0.5)
        if kind == codes.NEAREST:
            low = min(int64(position), length - 1)
            high, centre, position = low + 1, low + 0.5, position + scale
        start = min(max(low, 0), length - taps)
        first = first if place else start
        starts[place] = start - first
        bounds[2 * place], bounds[2 * place + 1] = max(low, 0) - start, min(high, length) - start
        for tap in range(taps):
            weight = _filter((start + tap - centre + 0.5) * shrink, kind)
            own[tap] = weight if low <= start + tap < high else 0.0
            total += own[tap]
        for tap in range(taps):
            own[tap] /= total if total != 0 else 1.0
    rest = work + ((8 * taps + 12) * out + 63 & -64)
    return Axis(corner + first, starts[out - 1] + taps, starts, bounds, weights, taps, rest)


@inlined
def _fixed_weights(axis: Axis, out: int) -> Span:
    """Overwrites the float64 weights, from the front."""
    fixed = viewed(axis.weights, int32)
    for at in range(out * axis.taps):
        weight = axis.weights[at]
        fixed[at] = int32(weight * (1 << WEIGHT_BITS) + (-0.5 if weight < 0 else 0.5))
    return fixed


@inlined
def _read_strip(strip: Span, box: Span, lines: int, count: int, pitch: int, stride: int) -> None:
    """Transpose `count` bytes of up to LANES lines."""
    if stride == 1 and lines == LANES and count >= BLOCK:
        for block in range(0, count, BLOCK):
            x = min(block, count - BLOCK)  # the last block overlaps the one before
            lines_to_lanes(strip + x * LANES, box + x, pitch)
    else:
        for line in range(lines):
            for x in range(count):
                strip[x * LANES + line] = box[line * pitch + x * stride]


def resize_levels_kernel(source: Span, target: Span, task: Task) -> None:
    channels, height, width = task.channels, task.out_height, task.out_width
    across = _axis(span(task.work, task.work_bytes, uint8), task, 1)
    down = _axis(across.rest, task, 0)
    top, tall, left, wide = down.first, down.length, across.first, across.length
    across_weights, down_weights = _fixed_weights(across, width), _fixed_weights(down, height)
    # Interleaved channels are transposed together, and come apart for free.
    together = channels if task.stride_c == 1 and task.stride_x == channels else 1
    pitch, lines = width + LANES - 1 & -LANES, min(tall, LANES)
    filtered, strip = down.rest, down.rest + BLOCK * LANES
    middle = strip + (together * wide * LANES + 63 & -64)
    plane_bytes = max(tall, LANES) * pitch
    for first in range(0, channels, together):
        for next_line in range(0, tall, LANES):
            y = min(next_line, tall - lines)  # the last strip overlaps the one before
            box = source + (
                first * task.stride_c + (top + y) * task.stride_y + left * task.stride_x
            )
            _read_strip(
                strip, box, lines, together * wide, task.stride_y, task.stride_x // together
            )
            for own in range(together):
                for block in range(0, width, BLOCK):
                    for x in range(block, min(block + BLOCK, width)):
                        filter_lanes(
                            filtered + (x - block) * LANES,
                            strip + (across.starts[x] * together + own) * LANES,
                            together * LANES,
                            across_weights + x * across.taps,
                            across.taps,
                        )
                    lanes_to_lines(
                        middle + (own * plane_bytes + y * pitch + block), filtered, pitch
                    )
        for own in range(together):
            for y in range(height):
                row = target + ((first + own) * height + y) * width
                rows = middle + (own * plane_bytes + down.starts[y] * pitch)
                for x in range(0, width, LANES):  # what passes a row's end is overwritten, or slack
                    filter_lanes(row + x, rows + x, pitch, down_weights + y * down.taps, down.taps)


@inlined
def _weighted_sums(out: Span, rows: Span, pitch: int, count: int, axis: Axis, place: int) -> None:
    for x in range(count):
        out[x] = 0
    for tap in range(axis.bounds[2 * place], axis.bounds[2 * place + 1]):  # 0 times NaN is not 0
        row = rows + (axis.starts[place] + tap) * pitch
        weight = float32(axis.weights[place * axis.taps + tap])
        for x in range(count):
            out[x] += row[x] * weight


def resize_floats_kernel(source: Span, target: Span, task: Task) -> None:
    height, width = task.out_height, task.out_width
    across = _axis(span(task.work, task.work_bytes, uint8), task, 1)
    down = _axis(across.rest, task, 0)
    top, tall, left, wide = down.first, down.length, across.first, across.length
    sums = viewed(down.rest, float32)
    strip = sums + max(width, LANES)
    middle = strip + wide * LANES
    for channel in range(task.channels):
        box = source + (channel * task.stride_c + top * task.stride_y + left * task.stride_x)
        for y in range(0, tall, LANES):
            lines = min(LANES, tall - y)
            for line in range(lines):
                row = box + (y + line) * task.stride_y
                for x in range(wide):
                    strip[x * LANES + line] = decoded(row[x * task.stride_x], row)
            for x in range(width):
                _weighted_sums(sums, strip, LANES, lines, across, x)
                for line in range(lines):
                    middle[(y + line) * width + x] = sums[line]
        for y in range(height):
            _weighted_sums(sums, middle, width, width, down, y)
            row = target + (channel * height + y) * width
            for x in range(width):
                row[x] = encoded(sums[x], target)


def resize_labels_kernel(source: Span, target: Span, task: Task) -> None:
    """Takes the label nearest to each pixel's centre."""
    top, tall = clamped_span(task.values[0], task.values[2], task.height)
    left, wide = clamped_span(task.values[1], task.values[3], task.width)
    height, width = task.out_height, task.out_width
    columns = span(task.work, task.work_bytes // 8, int64)
    above, before, full_height, full_width = task.window
    for x in range(width):
        columns[x] = (left + (2 * (before + x) + 1) * wide // (2 * full_width)) * task.stride_x
    for channel in range(task.channels):
        for y in range(height):
            from_y = top + (2 * (above + y) + 1) * tall // (2 * full_height)
            line = source + (channel * task.stride_c + from_y * task.stride_y)
            for x in range(width):
                target[(channel * height + y) * width + x] = line[columns[x]]
