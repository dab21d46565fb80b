"""The kernels of a `Warp` step, for any dtype. `backends/tensor_warps.py` says what they compute.

They work a tile at a time, so that a turned tile's source stays in the cache. Its samples are
located once for all channels. Only the loop that fetches them is scalar.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int32, int64

from uniaug_gpu.kernels.common import codes, matrices
from uniaug_gpu.kernels.common.matrices import MATRIX_BITS, MOST_START, MOST_STEP, PART_BITS
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.memory import Span, copy, span, span_like, viewed
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.values import decoded, is_float, sampled

_WIDE, _TALL = 64, 8
_TILE = _WIDE * _TALL
_OUTSIDE, _CLEAR, _EDGE = range(3)  # where a sample's taps lie
_DROPPED, _RADIAN = MATRIX_BITS - PART_BITS, math.pi / 180
_about, _sheared = inlined(matrices.about), inlined(matrices.sheared)
_projected, _cubic_rise = inlined(matrices.projected), inlined(matrices.cubic_rise)


class Tile(NamedTuple):
    """Each of a tile's samples, row after row."""

    columns: Span  # of its first tap
    lines: Span
    across: Span  # its place from the tap before it, as float32
    down: Span
    states: Span
    places: Span  # of its first tap in a plane if it is clear, and otherwise 0
    edges: Span  # the numbers of those at an edge
    taps: int  # the address of the rest of the work memory


def work_bytes(size: Any) -> Any:
    return _TILE * (7 * 4 + 16 * 4 + 4) + 4 * (size[0] + size[1])


@inlined
def _tile(task: Task) -> Tile:
    own = span(task.work, 7 * _TILE, int32)
    parts = viewed(own, float32) + 2 * _TILE
    rest = own + 4 * _TILE, own + 5 * _TILE, own + 6 * _TILE, task.work + 28 * _TILE
    return Tile(own, own + _TILE, parts, parts + _TILE, rest[0], rest[1], rest[2], rest[3])


@inlined
def _narrowed(four: Any) -> tuple[float, ...]:
    return (
        float32(four[0]) + 0.0,
        float32(four[1]) + 0.0,
        float32(four[2]) + 0.0,
        float32(four[3]) + 0.0,
    )


@inlined
def _matrix(task: Task) -> tuple[float, ...]:
    own, centre = task.values, task.settings.centre
    centre = centre if centre[0] == centre[0] else (task.width / 2, task.height / 2)
    if task.op == codes.TOP_CORNERS:
        exact = _projected(own + task.more, float64(task.height), float64(task.width))
        return _narrowed(exact[:4]) + _narrowed(exact[4:])  # torchvision keeps these in float32
    if task.op == codes.ROTATE:
        angle = -((own[0] - np.floor(own[0] / 360) * 360) * _RADIAN)
        a, b = np.floor(math.cos(angle) * 1e15 + 0.5), np.floor(math.sin(angle) * 1e15 + 0.5)
        linear = a / 1e15, b / 1e15, -b / 1e15, a / 1e15
    else:
        angle, along_x, along_y = own[0] * _RADIAN, own[2] * _RADIAN, own[3] * _RADIAN
        turn = math.cos(angle), math.sin(angle)
        tilted = math.cos(angle - along_y), math.sin(angle - along_y)
        scale = min(max(own[1], 1e-4), 1e4)
        linear = _sheared(turn, tilted, math.tan(along_x), math.cos(along_y), scale)
    a, b, c, d, e, f = _about(linear, centre, task.more)
    return a, b, c, d, e, f, 0.0, 0.0


@inlined
def _reaches(across: float, down: float, start: float, task: Task) -> bool:
    """Whether Pillow's 16 whole bits hold one coordinate of all four corners."""
    right, below = task.width * across, task.height * down
    far = max(abs(right + below + start), abs(below + start), abs(right + start))
    return max(far, abs(start)) < 32768


@inlined
def _fixed(value: float, most: float, grain: int) -> int:
    value = min(value, most) if value > -most else -most
    return int64(np.floor(value * (2.0**MATRIX_BITS / grain) + 0.5)) * grain


@inlined
def _in_bits(matrix: tuple[float, ...], task: Task, taps: int) -> tuple[int, ...]:
    """In fixed point, from whole pixel positions to the first tap."""
    a, b, c, d, e, f, _, _ = matrix
    coarse = (
        taps == 1 and (b != 0 or d != 0) and _reaches(a, b, c, task) and _reaches(d, e, f, task)
    )
    grain = 1 << MATRIX_BITS - 16 if coarse else 1
    back = 0 if taps == 1 else (taps - 1 << MATRIX_BITS - 1) - (1 << _DROPPED - 1)
    return (
        _fixed(a, MOST_STEP, grain),
        _fixed(b, MOST_STEP, grain),
        _fixed(c + a * 0.5 + b * 0.5, MOST_START, grain) - back,
        _fixed(d, MOST_STEP, grain),
        _fixed(e, MOST_STEP, grain),
        _fixed(f + d * 0.5 + e * 0.5, MOST_START, grain) - back,
    )


@inlined
def _is_clear(column: int, line: int, task: Task, taps: int) -> bool:
    right, below = int32(task.width - taps), int32(task.height - taps)
    return (column >= 0) & (column <= right) & (line >= 0) & (line <= below)


@inlined
def _part(position: int) -> float:
    return float32(int32(position >> _DROPPED & (1 << PART_BITS) - 1)) * float32(2.0**-PART_BITS)


@inlined
def _split(position: float, taps: int) -> tuple[int, float]:
    """A perspective's coordinate as its first tap and its part."""
    position -= 0.0 if taps == 1 else 0.5 - 2.0 ** -(PART_BITS + 1)
    pixel = np.floor(position)
    part = float32(int32((position - pixel) * 2.0**PART_BITS)) * float32(2.0**-PART_BITS)
    return int32(int32(pixel) - (taps - 1) // 2), part


@inlined
def _locate_row(
    tile: Tile, at: int, row: tuple[int, int, int], maps: Any, task: Task, taps: int
) -> None:
    """Fill a tile from `at` for a (y, first x, count) of the result."""
    (y, first, count), (a, b, c, d, e, f, g, h), fixed = row, maps[0], maps[1]
    columns, lines, states = tile.columns + at, tile.lines + at, tile.states + at
    across, down, tall, wide = tile.across + at, tile.down + at, task.height, task.width
    if task.op == codes.TOP_CORNERS:
        for x in range(count):
            centre = float64(int32(first + x)) + 0.5
            below = g * centre + h * (y + 0.5) + 1
            u, v = (
                (a * centre + b * (y + 0.5) + c) / below,
                (d * centre + e * (y + 0.5) + f) / below,
            )
            inside = (u >= 0) & (u < wide) & (v >= 0) & (v < tall)
            columns[x], across[x] = _split(u if inside else 0.0, taps)
            lines[x], down[x] = _split(v if inside else 0.0, taps)
            states[x] = int32(inside)
        return
    long_u, long_v = (
        fixed[2] + y * fixed[1] + first * fixed[0],
        fixed[5] + y * fixed[4] + first * fixed[3],
    )
    for x in range(count):
        columns[x], lines[x] = long_u >> MATRIX_BITS, long_v >> MATRIX_BITS
        if taps > 1:
            across[x], down[x] = _part(long_u), _part(long_v)
        long_u, long_v = long_u + fixed[0], long_v + fixed[3]
    ends = _is_clear(columns[0], lines[0], task, taps)
    ends &= _is_clear(columns[count - 1], lines[count - 1], task, taps)
    if taps == 1 or ends:  # a row whose ends are clear is nowhere near the border
        for x in range(count):
            states[x] = int32(_is_clear(columns[x], lines[x], task, taps))
        return
    for x in range(count):
        centre = float64(int32(first + x)) + 0.5
        u, v = a * centre + b * (y + 0.5) + c, d * centre + e * (y + 0.5) + f
        states[x] = int32((u >= 0) & (u < wide) & (v >= 0) & (v < tall))


@inlined
def _locate(tile: Tile, box: tuple[int, ...], maps: Any, task: Task, taps: int) -> tuple[int, int]:
    """Fill a tile for a (top, left, height, width) box. Return how many of its samples are in the
    image, and how many of those are at an edge."""
    top, left, tall, wide = box
    for y in range(tall):
        _locate_row(tile, y * wide, (top + y, left, wide), maps, task, taps)
    inside, clear, edges, pitch = int32(0), int32(0), 0, int32(task.width)
    for at in range(tall * wide):
        column, line, is_inside = tile.columns[at], tile.lines[at], tile.states[at]
        is_clear = int32(_is_clear(column, line, task, taps)) & is_inside
        tile.places[at] = int32(line * pitch + column) if is_clear else int32(0)
        tile.states[at] = int32(is_inside * _EDGE - is_clear * (_EDGE - _CLEAR))
        inside, clear = int32(inside + is_inside), int32(clear + is_clear)
    for at in range(tall * wide if clear < inside else 0):
        tile.edges[edges] = at
        edges += tile.states[at] == _EDGE
    return inside, edges


@inlined
def _box(number: int, task: Task) -> tuple[int, int, int, int]:
    strips = (task.width + _WIDE - 1) // _WIDE
    top, left = number // strips * _TALL, number % strips * _WIDE
    return top, left, min(_TALL, task.height - top), min(_WIDE, task.width - left)


@inlined
def _tiles(task: Task) -> int:
    return (task.width + _WIDE - 1) // _WIDE * ((task.height + _TALL - 1) // _TALL)


@inlined
def _outside(task: Task, channel: int, like: Span) -> Any:
    """A channel's fill as a span holds it, from the low bytes of its bits."""
    return span_like(task.settings.fill + 8 * channel, 8, like)[0]


@inlined
def _add_up(out: Span, step: float, start: float, side: int) -> None:
    """Where a map only scales, Pillow adds its way along, and the sums' last bits decide ties."""
    position = start + step * 0.5
    for at in range(side):
        out[at] = int32(position) if 0 <= position < side else -1
        position += step


@inlined
def _scale_nearest(source: Span, target: Span, matrix: tuple[float, ...], task: Task) -> None:
    height, width = task.height, task.width
    columns = span(task.work, height + width, int32)
    _add_up(columns, matrix[0], matrix[2], width)
    _add_up(columns + width, matrix[4], matrix[5], height)
    for channel in range(task.channels):
        outside = _outside(task, channel, target)
        for y in range(height):
            row, from_y = target + (channel * height + y) * width, columns[width + y]
            line = source + (channel * height + max(from_y, 0)) * width
            for x in range(width):
                value = line[max(columns[x], 0)]
                row[x] = value if (columns[x] | from_y) >= 0 else outside


def nearest_warp_kernel(source: Span, target: Span, task: Task) -> None:
    """On integers of any width."""
    matrix, tile, pixels = _matrix(task), _tile(task), task.height * task.width
    if task.op != codes.TOP_CORNERS and matrix[1] == 0 and matrix[3] == 0:
        if abs(matrix[0]) != 1 or abs(matrix[4]) != 1:
            _scale_nearest(source, target, matrix, task)
            return
    maps = matrix, _in_bits(matrix, task, 1)
    for number in range(_tiles(task)):
        top, left, tall, wide = box = _box(number, task)
        inside = _locate(tile, box, maps, task, 1)[0]
        for channel in range(task.channels):
            plane, label = source + channel * pixels, _outside(task, channel, target)
            for y in range(tall):
                row, places = (
                    target + (channel * pixels + (top + y) * task.width + left),
                    tile.places + y * wide,
                )
                for x in range(wide if inside else 0):
                    row[x] = plane[places[x]]
                for x in range(wide if inside < tall * wide else 0):
                    row[x] = row[x] if tile.states[y * wide + x] else label


@inlined
def _along(taps: Span, count: int, part: float) -> float:
    first = decoded(taps[(count - 1) // 2], taps)
    rise = decoded(taps[1], taps) - first
    if count == 4:
        own = decoded(taps[0], taps), first, decoded(taps[2], taps), decoded(taps[3], taps)
        rise = _cubic_rise(own, part)
    return first if is_float(taps) and part == 0 else first + rise * part


@inlined
def _value(taps: Span, count: int, across: float, down: float) -> float:
    """From `count` rows of as many taps, which lie a tile apart."""
    first, second = _along(taps, count, across), _along(taps + count * _TILE, count, across)
    rise = second - first
    if count == 4:
        rest = _along(taps + 8 * _TILE, count, across), _along(taps + 12 * _TILE, count, across)
        first, rise = second, _cubic_rise((first, second, rest[0], rest[1]), down)
    return first if is_float(taps) and down == 0 else first + rise * down


@inlined
def _fetch(plane: Span, taps: Span, tile: Tile, counts: Any, task: Task, count: int) -> None:
    (samples, edges), height, width = counts, task.height, task.width
    for at in range(samples if min(height, width) >= count else 0):
        first = plane + tile.places[at]
        for down in range(count):
            copy(taps + (down * _TILE + at) * count, first + down * width, count)
    for number in range(edges):
        at = tile.edges[number]
        for down in range(count):
            line = plane + min(max(tile.lines[at] + down, 0), height - 1) * width
            for across in range(count):
                column = min(max(tile.columns[at] + across, 0), width - 1)
                taps[(down * _TILE + at) * count + across] = line[column]


@inlined
def _interpolate(source: Span, target: Span, task: Task, count: int) -> None:
    matrix, tile, pixels = _matrix(task), _tile(task), task.height * task.width
    maps, taps = (matrix, _in_bits(matrix, task, count)), span_like(tile.taps, 68 * _TILE, source)
    made = taps + 16 * _TILE
    for number in range(_tiles(task)):
        top, left, tall, wide = box = _box(number, task)
        inside, edges = _locate(tile, box, maps, task, count)
        for channel in range(task.channels):
            outside, samples = _outside(task, channel, target), tall * wide if inside else 0
            _fetch(source + channel * pixels, taps, tile, (samples, edges), task, count)
            for at in range(samples):
                value = _value(taps + at * count, count, tile.across[at], tile.down[at])
                made[at] = sampled(value, target)
            for at in range(tall * wide if inside < tall * wide else 0):
                made[at] = made[at] if tile.states[at] else outside
            for y in range(tall):
                row = target + (channel * pixels + (top + y) * task.width + left)
                if wide == _WIDE:  # a fixed length needs no loop
                    copy(row, made + y * _WIDE, _WIDE)
                else:
                    copy(row, made + y * wide, wide)


def bilinear_warp_kernel(source: Span, target: Span, task: Task) -> None:
    _interpolate(source, target, task, 2)


def bicubic_warp_kernel(source: Span, target: Span, task: Task) -> None:
    _interpolate(source, target, task, 4)


BY_SAMPLING = {codes.LINEAR: bilinear_warp_kernel, codes.CUBIC: bicubic_warp_kernel}
