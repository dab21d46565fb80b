"""The kernels of a `Warp` step, for any dtype. `backends/tensor_warps.py` says what they compute.

They work a tile at a time, so that a turned tile's source stays in the cache. Its samples are
located once for all channels. Every loop takes a whole tile, even one that overhangs the image, so
that its length is a constant. Only the loop that fetches taps is scalar.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int32, int64, uint8, uint32

from uniaug_gpu.kernels.common import codes, matrices
from uniaug_gpu.kernels.common.matrices import MATRIX_BITS, MOST_START, MOST_STEP, PART_BITS
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.geometry import padded
from uniaug_gpu.kernels.cpu.memory import Span, call, copy, item_bytes, span, span_like, viewed
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.spelling import WORDS
from uniaug_gpu.kernels.cpu.values import decoded, is_float, sampled
from uniaug_gpu.kernels.cpu.vectors import in_word
from uniaug_gpu.kernels.formulas import maps as formulas
from uniaug_gpu.kernels.formulas import vocabulary

WIDE, _TALL = 32, 16
TILE = WIDE * _TALL
_TILE_BYTES = TILE * (11 * 4 + 16 * 4 + 4)  # with its taps and its results
_OUTSIDE, _CLEAR, _EDGE = range(3)  # where a sample's taps lie
_DROPPED = MATRIX_BITS - PART_BITS
_warp_matrix = vocabulary.bind(formulas, WORDS, inlined).warp_matrix
_cubic_rise = inlined(matrices.cubic_rise)
Box = tuple[int, int, int, int]  # a tile's top, left, height and width in the result
Maps = tuple[tuple[float, ...], tuple[int, ...]]


class Tile(NamedTuple):
    """Each of a tile's samples, row after row."""

    columns: Span  # of its first tap
    lines: Span
    across: Span  # its place from the tap before it, as float32
    down: Span
    states: Span
    places: Span  # of its first tap in a plane if it is clear, and otherwise 0
    edges: Span  # the numbers of those at an edge
    offsets: Span  # for each axis, its fixed point position from the first's, as two halves
    taps: int  # the address of the rest of the work memory


def work_bytes(size: Any, packs: bool) -> Any:
    """`packs` is for `packed_warp_kernel`."""
    return _TILE_BYTES + 4 * (size[0] * size[1] if packs else size[0] + size[1])


@inlined
def _tile(task: Task) -> Tile:
    own = span(task.work, 11 * TILE, int32)
    return Tile(
        columns=own,
        lines=own + TILE,
        across=viewed(own, float32) + 2 * TILE,
        down=viewed(own, float32) + 3 * TILE,
        states=own + 4 * TILE,
        places=own + 5 * TILE,
        edges=own + 6 * TILE,
        offsets=own + 7 * TILE,
        taps=task.work + 44 * TILE,
    )


@inlined
def _matrix(task: Task) -> tuple[float, ...]:
    size, centre = (float64(task.height), float64(task.width)), task.settings.centre
    centre = centre if centre[0] == centre[0] else (size[1] / 2, size[0] / 2)
    return _warp_matrix(task.op, task.values, task.more, centre, size)


@inlined
def _reaches(across: float, down: float, start: float, task: Task) -> bool:
    """Whether Pillow's 16 whole bits hold one coordinate of all four corners."""
    right, below = task.out_width * across, task.out_height * down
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
def _maps(tile: Tile, task: Task, taps: int) -> Maps:
    """The matrix, exact and in fixed point. It also fills the tile's offsets."""
    matrix = _matrix(task)
    fixed = _in_bits(matrix, task, taps)
    for axis in range(2):
        across, down = fixed[3 * axis], fixed[3 * axis + 1]
        halves = tile.offsets + 2 * axis * TILE
        for at in range(TILE):
            offset = at % WIDE * across + at // WIDE * down
            halves[at], halves[TILE + at] = offset >> MATRIX_BITS, offset
    return matrix, fixed


@inlined
def _step_along(start: int, halves: Span, pixels: Span, parts: Span, taps: int) -> None:
    """One axis of an affine map. It adds in halves, since vectors hold twice as many of those."""
    high, low = int32(start >> MATRIX_BITS), uint32(start)
    for at in range(TILE):
        part = uint32(low + uint32(halves[TILE + at]))
        pixels[at] = int32(int32(high + halves[at]) + int32(part < low))
        if taps > 1:
            parts[at] = float32(int32(part >> uint32(_DROPPED))) * float32(2.0**-PART_BITS)


@inlined
def _exact(matrix: tuple[float, ...], box: Box, at: int, task: Task) -> tuple[float, float, bool]:
    """A sample's source in Pillow's float64, and whether that is in the image."""
    a, b, c, d, e, f, g, h = matrix
    x, y = int32(box[1] + at % WIDE) + 0.5, int32(box[0] + at // WIDE) + 0.5
    below = g * x + h * y + 1
    u, v = (a * x + b * y + c) / below, (d * x + e * y + f) / below
    return u, v, (u >= 0) & (u < task.width) & (v >= 0) & (v < task.height)


@inlined
def _split(position: float, taps: int) -> tuple[int, float]:
    """A perspective's coordinate as its first tap and its part."""
    most = codes.MOST_OUTSIDE
    position = min(position, most) if position > -most else -most
    position -= 0.0 if taps == 1 else 0.5 - 2.0 ** -(PART_BITS + 1)
    pixel = np.floor(position)
    part = float32(int32((position - pixel) * 2.0**PART_BITS)) * float32(2.0**-PART_BITS)
    return int32(int32(pixel) - (taps - 1) // 2), part


@inlined
def _split_parts(positions: Span, pixels: Span, parts: Span, taps: int) -> None:
    """The same for one axis of a distortion."""
    one = 1 << codes.DISTORTION_BITS
    for at in range(TILE):
        position = int32(positions[at] - int32((taps - 1) * one // 2))
        pixels[at] = int32(position >> codes.DISTORTION_BITS)
        parts[at] = float32(int32(position & one - 1)) * float32(1 / one)


@inlined
def _is_inside(tile: Tile, matrix: tuple[float, ...], box: Box, at: int, task: Task) -> bool:
    if task.op != codes.DISTORTION:
        return _exact(matrix, box, at, task)[2]
    x, y = (
        tile.offsets[at] >> codes.DISTORTION_BITS,
        tile.offsets[TILE + at] >> codes.DISTORTION_BITS,
    )
    return 0 <= x < task.width and 0 <= y < task.height


@inlined
def _lie_in(tile: Tile, at: int, least: int, margin: int, task: Task) -> int:
    """1 if a first tap is from `least` to `margin` before the image's end, on both axes."""
    column, line, first = tile.columns[at], tile.lines[at], int32(least)
    right, below = int32(task.width - margin), int32(task.height - margin)
    return int32((column >= first) & (column <= right) & (line >= first) & (line <= below))


@inlined
def _reach(start: int, across: int, down: int, side: int, taps: int) -> int:
    """Where all of a tile's samples lie on one axis of an affine map, by its corners."""
    across, down = across * (WIDE - 1), down * (_TALL - 1)
    least = start + min(across, 0) + min(down, 0) >> MATRIX_BITS
    most = start + max(across, 0) + max(down, 0) >> MATRIX_BITS
    if least >= 0 and most <= side - taps:
        return _CLEAR
    return _OUTSIDE if most < -taps or least > side else _EDGE


@inlined
def _locate(tile: Tile, box: Box, maps: Maps, task: Task, taps: int) -> tuple[int, int]:
    """Fill a tile. Return how many of its samples are in the image, and how many at an edge."""
    matrix, (a, b, c, d, e, f) = maps
    has_border = int32(task.settings.padding != codes.CONSTANT)  # then no sample is outside
    clear, near, edges, pitch = int32(0), int32(0), 0, int32(task.width)
    if task.op == codes.DISTORTION:
        call(task.settings.formula, tile.offsets, box, task)
        _split_parts(tile.offsets, tile.columns, tile.across, taps)
        _split_parts(tile.offsets + TILE, tile.lines, tile.down, taps)
    elif task.op == codes.TOP_CORNERS:
        for at in range(TILE):
            u, v, _ = _exact(matrix, box, at, task)
            tile.columns[at], tile.across[at] = _split(u, taps)
            tile.lines[at], tile.down[at] = _split(v, taps)
    else:
        starts = a * box[1] + b * box[0] + c, d * box[1] + e * box[0] + f
        across = _reach(starts[0], a, b, task.width, taps)
        down = _reach(starts[1], d, e, task.height, taps)
        if (across == _OUTSIDE or down == _OUTSIDE) and not has_border:
            return 0, 0
        _step_along(starts[0], tile.offsets, tile.columns, tile.across, taps)
        _step_along(starts[1], tile.offsets + 2 * TILE, tile.lines, tile.down, taps)
        if across == _CLEAR and down == _CLEAR:
            for at in range(TILE):
                tile.places[at] = int32(int32(tile.lines[at] * pitch) + tile.columns[at])
            return TILE, 0
    for at in range(TILE):
        is_clear = _lie_in(tile, at, 0, taps, task)
        is_near = _lie_in(tile, at, -(taps // 2), taps // 2, task) if taps > 1 else is_clear
        is_near = int32(is_near | has_border)
        place = int32(int32(tile.lines[at] * pitch) + tile.columns[at])
        tile.places[at] = place if is_clear else int32(0)
        tile.states[at] = int32(is_near * _EDGE - is_clear * (_EDGE - _CLEAR))
        clear, near = int32(clear + is_clear), int32(near + is_near)
    for at in range(TILE if clear < near else 0):
        if tile.states[at] == _EDGE:
            inside = has_border != 0 or _is_inside(tile, matrix, box, at, task)
            tile.states[at], tile.edges[edges] = _EDGE if inside else _OUTSIDE, at
            edges += inside
    return clear + edges, edges


@inlined
def _write(target: Span, made: Span, tile: Tile, inside: int, where: Any, task: Task) -> None:
    """Put a tile's values into a (box, channel), with the fill for those that are outside."""
    (top, left, tall, wide), channel = where
    outside = _outside(task, channel, target)
    for at in range(TILE if inside < TILE else 0):
        made[at] = made[at] if (tile.states[at] != _OUTSIDE) & (inside > 0) else outside
    corner = target + ((channel * task.out_height + top) * task.out_width + left)
    for y in range(tall):
        if wide == WIDE:  # a fixed length needs no loop
            copy(corner + y * task.out_width, made + y * WIDE, WIDE)
        else:
            copy(corner + y * task.out_width, made + y * WIDE, wide)


@inlined
def _box(number: int, task: Task) -> Box:
    strips = (task.out_width + WIDE - 1) // WIDE
    top, left = number // strips * _TALL, number % strips * WIDE
    return top, left, min(_TALL, task.out_height - top), min(WIDE, task.out_width - left)


@inlined
def _tiles(task: Task) -> int:
    return (task.out_width + WIDE - 1) // WIDE * ((task.out_height + _TALL - 1) // _TALL)


@inlined
def _outside(task: Task, channel: int, like: Span) -> Any:
    """A channel's fill as a span holds it, from the low bytes of its bits."""
    return span_like(task.settings.fill + 8 * channel, 8, like)[0]


@inlined
def _bordered(pixel: int, side: int, task: Task) -> int:
    """Bring a pixel into the image. At the edge of a constant border, that repeats it."""
    near = min(max(pixel, -codes.MOST_OUTSIDE), codes.MOST_OUTSIDE)
    return padded(near, side, task.settings.padding)


@inlined
def _add_up(out: Span, step: float, start: float, side: int, task: Task) -> None:
    """Where a map only scales, Pillow adds its way along, and the sums' last bits decide ties."""
    position = start + step * 0.5
    for at in range(side):
        pixel = int64(_split(position, 1)[0])
        is_outside = task.settings.padding == codes.CONSTANT and not 0 <= pixel < side
        out[at] = -1 if is_outside else _bordered(pixel, side, task)
        position += step


@inlined
def _scale_nearest(source: Span, target: Span, matrix: tuple[float, ...], task: Task) -> None:
    height, width = task.height, task.width
    columns = span(task.work, height + width, int32)
    _add_up(columns, matrix[0], matrix[2], width, task)
    _add_up(columns + width, matrix[4], matrix[5], height, task)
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
    tile = _tile(task)
    maps, made = _maps(tile, task, 1), span_like(tile.taps, 8 * TILE, source)
    a, b, _, d, e, _, _, _ = maps[0]
    is_affine = task.op != codes.TOP_CORNERS and task.op != codes.DISTORTION
    if is_affine and b == 0 and d == 0 and (abs(a) != 1 or abs(e) != 1):
        _scale_nearest(source, target, maps[0], task)
        return
    for number in range(_tiles(task)):
        box = _box(number, task)
        inside, edges = _locate(tile, box, maps, task, 1)
        for edge in range(edges):
            at = tile.edges[edge]
            line = _bordered(int64(tile.lines[at]), task.height, task)
            column = _bordered(int64(tile.columns[at]), task.width, task)
            tile.places[at] = line * task.width + column
        for channel in range(task.channels):
            plane = source + channel * task.height * task.width
            for at in range(TILE if inside else 0):
                made[at] = plane[tile.places[at]]
            _write(target, made, tile, inside, (box, channel), task)


@inlined
def _row(taps: Span, count: int, at: int, down: int) -> tuple[Span, int]:
    """Where one row of a sample's taps is kept, as a word's start and a lane. Rows lie a tile
    apart, but for two pairs of bytes, which share a word."""
    if count * item_bytes(taps) == 2:
        return taps + 4 * at, 2 * down
    return taps + (down * TILE + at) * count, 0


@inlined
def _along(row: tuple[Span, int], count: int, part: float) -> float:
    taps, lane = row
    first, second = decoded(in_word(taps, lane), taps), decoded(in_word(taps, lane + 1), taps)
    rise = second - first
    if count == 4:
        rest = decoded(in_word(taps, 2), taps), decoded(in_word(taps, 3), taps)
        first, rise = second, _cubic_rise((first, second, rest[0], rest[1]), part)
    return first if is_float(taps) and part == 0 else first + rise * part


@inlined
def _value(taps: Span, count: int, tile: Tile, at: int) -> float:
    across, down = tile.across[at], tile.down[at]
    first = _along(_row(taps, count, at, 0), count, across)
    second = _along(_row(taps, count, at, 1), count, across)
    rise = second - first
    if count == 4:
        third, last = _row(taps, count, at, 2), _row(taps, count, at, 3)
        own = first, second, _along(third, count, across), _along(last, count, across)
        first, rise = second, _cubic_rise(own, down)
    return first if is_float(taps) and down == 0 else first + rise * down


@inlined
def _fetch(plane: Span, taps: Span, tile: Tile, edges: int, task: Task, count: int) -> None:
    height, width = task.height, task.width
    for at in range(TILE if min(height, width) >= count else 0):
        first = plane + tile.places[at]
        for down in range(count):
            row, lane = _row(taps, count, at, down)
            copy(row + lane, first + down * width, count)
    for number in range(edges):
        at = tile.edges[number]
        for down in range(count):
            line = plane + _bordered(tile.lines[at] + down, height, task) * width
            row, lane = _row(taps, count, at, down)
            for across in range(count):
                row[lane + across] = line[_bordered(tile.columns[at] + across, width, task)]


@inlined
def _interpolate(source: Span, target: Span, task: Task, count: int) -> None:
    tile = _tile(task)
    maps, taps = _maps(tile, task, count), span_like(tile.taps, 68 * TILE, source)
    made = taps + 16 * TILE
    for number in range(_tiles(task)):
        box = _box(number, task)
        inside, edges = _locate(tile, box, maps, task, count)
        for channel in range(task.channels):
            if inside:
                _fetch(source + channel * task.height * task.width, taps, tile, edges, task, count)
                for at in range(TILE):
                    made[at] = sampled(_value(taps, count, tile, at), target)
            _write(target, made, tile, inside, (box, channel), task)


def bilinear_warp_kernel(source: Span, target: Span, task: Task) -> None:
    _interpolate(source, target, task, 2)


@inlined
def _level(word: int, channel: int) -> float:
    return float32(int32(int32(word >> uint32(8 * channel)) & int32(255)))


def packed_warp_kernel(source: Span, target: Span, task: Task) -> None:
    """Bilinear, on 8-bit RGB. With each pixel as one word, two loads fetch all twelve taps."""
    tile, pixels = _tile(task), task.height * task.width
    maps, taps = _maps(tile, task, 2), span(tile.taps, 4 * TILE, uint32)
    made = span(tile.taps + 16 * TILE, 3 * TILE, uint8)
    packed = span(task.work + _TILE_BYTES, pixels, uint32)
    for at in range(pixels):
        packed[at] = source[at] | source[pixels + at] << 8 | source[2 * pixels + at] << 16
    for number in range(_tiles(task)):
        box = _box(number, task)
        inside, edges = _locate(tile, box, maps, task, 2)
        if inside:
            _fetch(packed, taps, tile, edges, task, 2)
            for at in range(TILE):
                above, below = taps + 2 * at, taps + 2 * (TILE + at)
                words, across, down = (
                    (above[0], above[1], below[0], below[1]),
                    tile.across[at],
                    tile.down[at],
                )
                for channel in range(3):
                    first, third = _level(words[0], channel), _level(words[2], channel)
                    first += (_level(words[1], channel) - first) * across
                    third += (_level(words[3], channel) - third) * across
                    made[channel * TILE + at] = int32(first + (third - first) * down)
        for channel in range(3):
            _write(target, made + channel * TILE, tile, inside, (box, channel), task)


def bicubic_warp_kernel(source: Span, target: Span, task: Task) -> None:
    _interpolate(source, target, task, 4)


BY_SAMPLING = {codes.LINEAR: bilinear_warp_kernel, codes.CUBIC: bicubic_warp_kernel}
