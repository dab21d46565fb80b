"""Resized crops, as Pillow or torch does them. All read any strides.

Only a filter that runs down the rows vectorises. So to go across, a strip of LANES lines is
transposed, filtered and transposed back, into `middle`. uint8 has Pillow's 22-bit weights, rounds
after each direction, and goes down before or after that, as Pillow chooses. Other dtypes have the
same weights in float32, always go down last, and round at the end.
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
from uniaug_gpu.kernels.formulas import resizing

_goes_down_first, _cubic_parts = inlined(resizing.goes_down_first), inlined(resizing.torch_cubic)


class Axis(NamedTuple):
    """How each output row or column weighs the box's. Every one has `taps` weights, some zero."""

    first: int  # of the source's rows or columns that it reads
    length: int
    box_length: int  # a window of the result may read only a part of the box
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
    strips = (2 * channels * size[1] + BLOCK) * LANES
    return tables + item * (strips + channels * (size[0] + LANES) * (out[1] + LANES)) + 256


@inlined
def _filter(distance: float, kind: int) -> float:
    x = abs(distance)
    if kind != codes.CUBIC:
        return 1.0 - x if x < 1.0 else 0.0
    far = (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5 if x < 2.0 else 0.0
    return (1.5 * x - 2.5) * x * x + 1.0 if x < 1.0 else far


@inlined
def _torch_cubic(distance: float) -> float:
    x = abs(distance)
    near, far = _cubic_parts(x)
    return near if x < 1.0 else far if x < 2.0 else 0.0


@inlined
def _torch_cubic_at(at: int, centre: float, length: int) -> float:
    """What lies beyond an edge repeats it."""
    distance = at - centre + 0.5
    weight = _torch_cubic(distance)
    if at == 0:
        weight += _torch_cubic(distance - 1) + _torch_cubic(distance - 2)
    if at == length - 1:
        weight += _torch_cubic(distance + 1) + _torch_cubic(distance + 2)
    return weight


@inlined
def _nearest(task: Task, place: int, position: float, scale: float, length: int) -> int:
    """Pillow adds its way along to `position`, and the sums' last bits decide ties."""
    if task.settings.like_torch and task.settings.filter == codes.NEAREST:
        position = float32(place) * float32(scale)
    return min(int64(position), length - 1)


@inlined
def _axis(work: Span, task: Task, axis: int) -> Axis:
    """For the task's window of the result, down (0) or across (1)."""
    side, out = (task.width, task.out_width) if axis else (task.height, task.out_height)
    corner, length = clamped_span(task.values[axis], task.values[2 + axis], side)
    kind = codes.CUBIC if task.op == codes.BICUBIC_CROP else task.settings.filter
    skipped, scale = task.window[axis], length / task.window[2 + axis]
    stretch = max(scale, 1.0) if task.settings.antialias else 1.0
    support, shrink, taps = stretch * (kind / 2), 1.0 / stretch, 1
    for place in range(out):
        centre = (skipped + place + 0.5) * scale
        low = max(int64(centre - support + 0.5), 0)
        taps = max(taps, min(int64(centre + support + 0.5), length) - low)
    weights, starts = viewed(work, float64), viewed(work + 8 * out * taps, int32)
    bounds, position, first = starts + out, scale / 2, 0
    for _ in range(skipped if kind == codes.NEAREST else 0):
        position += scale
    for place in range(out):
        centre, own, total = (skipped + place + 0.5) * scale, weights + place * taps, 0.0
        low, high = int64(centre - support + 0.5), int64(centre + support + 0.5)
        if kind == codes.NEAREST:
            low = _nearest(task, skipped + place, position, scale, length)
            high, centre, position = low + 1, low + 0.5, position + scale
        start = min(max(low, 0), length - taps)
        first = first if place else start
        starts[place] = start - first
        bounds[2 * place], bounds[2 * place + 1] = max(low, 0) - start, min(high, length) - start
        for tap in range(taps):
            weight = _filter((start + tap - centre + 0.5) * shrink, kind)
            if kind == codes.CUBIC and not task.settings.antialias:
                weight = _torch_cubic_at(start + tap, centre, length)
            own[tap] = weight if low <= start + tap < high else 0.0
            total += own[tap]
        for tap in range(taps):
            own[tap] /= total if total != 0 else 1.0
    rest = work + ((8 * taps + 12) * out + 63 & -64)
    return Axis(corner + first, starts[out - 1] + taps, length, starts, bounds, weights, taps, rest)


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


@inlined
def _filter_line(
    line: Span, rows: Span, count: int, pitch: int, stride: int, weights: Span, taps: int
) -> None:
    """Filter `count` bytes of the source's rows down. Nothing beyond them may be read."""
    if stride == 1 and count >= LANES:
        for block in range(0, count, LANES):
            x = min(block, count - LANES)  # the last block overlaps the one before
            filter_lanes(line + x, rows + x, pitch, weights, taps)
    else:
        for x in range(count):
            total = 1 << WEIGHT_BITS - 1
            for tap in range(taps):
                total += int64(rows[tap * pitch + x * stride]) * weights[tap]
            line[x] = min(max(total >> WEIGHT_BITS, 0), 255)


def resize_levels_kernel(source: Span, target: Span, task: Task) -> None:
    channels, height, width = task.channels, task.out_height, task.out_width
    across = _axis(span(task.work, task.work_bytes, uint8), task, 1)
    down = _axis(across.rest, task, 0)
    across_weights, down_weights = _fixed_weights(across, width), _fixed_weights(down, height)
    down_first = _goes_down_first((down.box_length, across.box_length), task.window[2:])
    down_first &= not task.settings.like_torch
    # Interleaved channels are transposed together, and come apart for free.
    together = channels if task.stride_c == 1 and task.stride_x == channels else 1
    line_bytes, stride = together * across.length, task.stride_x // together
    tall = height if down_first else down.length  # the lines that go across
    pitch, lines = width + LANES - 1 & -LANES, min(tall, LANES)
    strip_bytes, plane_bytes = line_bytes * LANES + 63 & -64, max(tall, LANES) * pitch
    filtered, strip = down.rest, down.rest + BLOCK * LANES
    lowered, middle = strip + strip_bytes, strip + 2 * strip_bytes
    corner = source + (down.first * task.stride_y + across.first * task.stride_x)
    for first in range(0, channels, together):
        box = corner + first * task.stride_c
        for next_line in range(0, tall, LANES):
            y = min(next_line, tall - lines)  # the last strip overlaps the one before
            rows, row_pitch, row_stride = box + y * task.stride_y, task.stride_y, stride
            if down_first:
                for line in range(lines):
                    _filter_line(
                        lowered + line * line_bytes,
                        box + down.starts[y + line] * task.stride_y,
                        line_bytes,
                        task.stride_y,
                        stride,
                        down_weights + (y + line) * down.taps,
                        down.taps,
                    )
                rows, row_pitch, row_stride = lowered, line_bytes, 1
            _read_strip(strip, rows, lines, line_bytes, row_pitch, row_stride)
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
            plane = middle + own * plane_bytes
            for y in range(height):
                row = target + ((first + own) * height + y) * width
                if down_first:
                    for x in range(width):
                        row[x] = plane[y * pitch + x]
                    continue
                rows = plane + down.starts[y] * pitch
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


@inlined
def _nearest_offsets(offsets: Span, task: Task, axis: int) -> None:
    """Where each row (0) or column (1) of the task's window lies in the source."""
    side, out = (task.width, task.out_width) if axis else (task.height, task.out_height)
    corner, length = clamped_span(task.values[axis], task.values[2 + axis], side)
    skipped, scale = task.window[axis], length / task.window[2 + axis]
    position, stride = scale / 2, task.stride_x if axis else task.stride_y
    for place in range(-skipped, out):
        nearest = _nearest(task, skipped + place, position, scale, length)
        offsets[max(place, 0)] = (corner + nearest) * stride
        position += scale


def resize_labels_kernel(source: Span, target: Span, task: Task) -> None:
    """Takes the label that a nearest resize would."""
    height, width = task.out_height, task.out_width
    rows = span(task.work, task.work_bytes // 8, int64)
    columns = rows + height
    _nearest_offsets(rows, task, 0)
    _nearest_offsets(columns, task, 1)
    for channel in range(task.channels):
        for y in range(height):
            line = source + (channel * task.stride_c + rows[y])
            for x in range(width):
                target[(channel * height + y) * width + x] = line[columns[x]]
