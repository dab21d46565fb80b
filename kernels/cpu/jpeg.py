"""JPEG's loss on 8-bit levels. The settings' `table` is `jpeg.steps`, and `filter` says `swapped`.

Blocks are transformed side by side, so that a vector holds one coefficient of several.
"""

from __future__ import annotations

from typing import Any

from numba import float32, int32, uint8, uint32, uint64

from uniaug_gpu.kernels.common import jpeg
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.geometry import fill, whole
from uniaug_gpu.kernels.cpu.memory import Span, copy, span, viewed
from uniaug_gpu.kernels.cpu.records import Task

_BLOCKS = 32  # side by side
_FIXED_BYTES = 64 * _BLOCKS * 4 + 8 * _BLOCKS * 8
_forward, _backward = inlined(jpeg.forward), inlined(jpeg.backward)
_to_ycbcr, _over_luma = inlined(jpeg.to_ycbcr), inlined(jpeg.over_luma)


def work_bytes(size: Any) -> Any:
    return _FIXED_BYTES + 4 * (size[0] + 24) * (size[1] + 24)


@inlined
def _line(first: Span, step: int) -> tuple[int, ...]:
    front = first[0], first[step], first[2 * step], first[3 * step]
    return (*front, first[4 * step], first[5 * step], first[6 * step], first[7 * step])


@inlined
def _rounded(value: int, bits: int) -> int:
    return int32(int32(value + (1 << bits - 1)) >> bits)


@inlined
def _store(first: Span, step: int, line: tuple[int, ...], bits: int) -> None:
    first[0], first[step] = _rounded(line[0], bits), _rounded(line[1], bits)
    first[2 * step], first[3 * step] = _rounded(line[2], bits), _rounded(line[3], bits)
    first[4 * step], first[5 * step] = _rounded(line[4], bits), _rounded(line[5], bits)
    first[6 * step], first[7 * step] = _rounded(line[6], bits), _rounded(line[7], bits)


@inlined
def _level(value: int) -> int:
    return min(max(int32(value), int32(0)), int32(255))


@inlined
def _code_blocks(values: Span, steps: Span) -> None:
    """In place, on (8, 8, _BLOCKS) values. A coefficient is eight times its real size."""
    for y in range(8):
        for block in range(_BLOCKS):
            row = values + (8 * y * _BLOCKS + block)
            _store(row, _BLOCKS, _forward(_line(row, _BLOCKS)), jpeg.ROW_BITS)
    for at in range(8 * _BLOCKS):
        _store(
            values + at, 8 * _BLOCKS, _forward(_line(values + at, 8 * _BLOCKS)), jpeg.COLUMN_BITS
        )
    for place in range(64):
        step, same = steps[place], values + place * _BLOCKS
        for block in range(_BLOCKS):  # float32 divides these exactly enough, and vectorises
            size = int32(float32(int32(abs(same[block]) + 4 * step)) / float32(8 * step)) * step
            same[block] = -size if same[block] < 0 else size
    for at in range(8 * _BLOCKS):
        column = _backward(_line(values + at, 8 * _BLOCKS))
        _store(values + at, 8 * _BLOCKS, column, jpeg.BACK_COLUMN_BITS)
    for y in range(8):
        for block in range(_BLOCKS):
            row = values + (8 * y * _BLOCKS + block)
            _store(row, _BLOCKS, _backward(_line(row, _BLOCKS)), jpeg.BACK_ROW_BITS)


@inlined
def _exchange(plane: Span, rows: Span, blocks: range, across: int, stores: bool) -> None:
    """Between a plane and the rows of some of its blocks, each as one word."""
    for block in blocks:
        corner = viewed(plane, uint64) + (block // across * 8 * across + block % across)
        for y in range(8):
            if stores:
                corner[y * across] = rows[y * _BLOCKS + block - blocks.start]
            else:
                rows[y * _BLOCKS + block - blocks.start] = corner[y * across]


@inlined
def _code(plane: Span, size: tuple[int, int], steps: Span, task: Task) -> None:
    """In place. Its rows are whole blocks wide, and its last row is repeated to fill them."""
    across, down = (size[1] + 7) // 8, (size[0] + 7) // 8
    for y in range(size[0], 8 * down):
        copy(plane + y * 8 * across, plane + (size[0] - 1) * 8 * across, 8 * across)
    values = span(task.work, _FIXED_BYTES // 4, int32)
    halves = viewed(values, uint32) + 64 * _BLOCKS
    for first in range(0, across * down, _BLOCKS):
        blocks = range(first, min(first + _BLOCKS, across * down))
        _exchange(plane, viewed(halves, uint64), blocks, across, False)
        for y in range(8):
            words, row = halves + 2 * y * _BLOCKS, values + 8 * y * _BLOCKS
            for block in range(_BLOCKS):
                for x in range(8):
                    row[x * _BLOCKS + block] = (words[2 * block + x // 4] >> x % 4 * 8 & 255) - 128
        _code_blocks(values, steps)
        for y in range(8):
            words, row = halves + 2 * y * _BLOCKS, values + 8 * y * _BLOCKS
            for block in range(_BLOCKS):
                left = right = uint32(0)
                for x in range(4):
                    left = uint32(left | _level(row[x * _BLOCKS + block] + 128) << 8 * x)
                    right = uint32(right | _level(row[(4 + x) * _BLOCKS + block] + 128) << 8 * x)
                words[2 * block], words[2 * block + 1] = left, right
        _exchange(plane, viewed(halves, uint64), blocks, across, True)


@inlined
def _extend(row: Span, width: int, length: int) -> None:
    fill(row, width, length, row[width - 1])


@inlined
def _halve(out: Span, above: Span, below: Span, count: int) -> None:
    for x in range(count):
        total = above[2 * x] + above[2 * x + 1] + below[2 * x] + below[2 * x + 1]
        out[x] = uint32(total + 1 + (x & 1)) >> 2


@inlined
def _double(out: Span, near: Span, far: Span, sums: Span, count: int) -> None:
    """A row of chroma at full width. Each value weighs the nearer of two three times."""
    for x in range(count):
        sums[x + 1] = 3 * near[x] + far[x]
    sums[0], sums[count + 1] = sums[1], sums[count]
    for x in range(count):
        out[2 * x] = uint32(3 * sums[x + 1] + sums[x] + 8) >> 4
        out[2 * x + 1] = uint32(3 * sums[x + 1] + sums[x + 2] + 7) >> 4


@inlined
def _colours(image: Span, y: int, task: Task) -> tuple[Span, Span, Span]:
    green = image + (task.height + y) * task.width
    to_blue = task.height * task.width * (-1 if task.settings.filter else 1)
    return green + -to_blue, green, green + to_blue


@inlined
def _convert_row(colours: tuple[Span, ...], luma: Span, cb: Span, cr: Span, width: int) -> None:
    red, green, blue = colours
    for x in range(width):
        luma[x] = int32(_to_ycbcr(int32(red[x]), int32(green[x]), int32(blue[x]))[0]) >> 16
    for x in range(width):
        _, bluish, reddish = _to_ycbcr(int32(red[x]), int32(green[x]), int32(blue[x]))
        cb[x], cr[x] = int32(bluish) >> 16, int32(reddish) >> 16


@inlined
def _restore_row(colours: tuple[Span, ...], luma: Span, cb: Span, cr: Span, width: int) -> None:
    for channel in range(3):
        out = colours[channel]
        for x in range(width):
            more = int32(_over_luma(int32(cb[x]), int32(cr[x]))[channel])
            out[x] = _level(luma[x] + int32(more >> 16))


def jpeg_kernel(source: Span, target: Span, task: Task) -> None:
    height, width, pitch = task.height, task.width, task.width + 7 & -8
    steps = span(task.settings.table, 101 * 128, int32) + 128 * min(
        max(whole(task.values[0]), 1), 100
    )
    luma = span(task.work + _FIXED_BYTES, task.work_bytes - _FIXED_BYTES, uint8)
    if task.channels == 1:
        for y in range(height):
            copy(luma + y * pitch, source + y * width, width)
            _extend(luma + y * pitch, width, pitch)
        _code(luma, (height, width), steps, task)
        for y in range(height):
            copy(target + y * width, luma + y * pitch, width)
        return

    tall, wide = (height + 1) // 2, (width + 1) // 2
    narrow = wide + 7 & -8
    cb = luma + (height + 7) * pitch
    cr = cb + (tall + 7) * narrow
    rows = cr + (tall + 7) * narrow  # two of each chroma at full width, and then room for sums
    for y in range(2 * tall):
        bluish, reddish = rows + y % 2 * 2 * narrow, rows + (2 + y % 2) * 2 * narrow
        colours = _colours(source, min(y, height - 1), task)
        _convert_row(colours, luma + y * pitch, bluish, reddish, width)
        _extend(luma + y * pitch, width, pitch)
        _extend(bluish, width, 2 * narrow)
        _extend(reddish, width, 2 * narrow)
        if y % 2:
            _halve(cb + y // 2 * narrow, rows, bluish, narrow)
            _halve(cr + y // 2 * narrow, rows + 4 * narrow, reddish, narrow)
    _code(luma, (height, width), steps, task)
    _code(cb, (tall, wide), steps + 64, task)
    _code(cr, (tall, wide), steps + 64, task)
    sums = viewed(rows + 8 * narrow, uint32)
    for y in range(height):
        near, far = y // 2 * narrow, min(max(y // 2 + y % 2 * 2 - 1, 0), tall - 1) * narrow
        _double(rows, cb + near, cb + far, sums, wide)
        _double(rows + 2 * narrow, cr + near, cr + far, sums, wide)
        _restore_row(_colours(target, y, task), luma + y * pitch, rows, rows + 2 * narrow, width)
