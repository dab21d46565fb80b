"""A policy's ops that move pixels, by an affine map, sampled as Pillow does it."""

from __future__ import annotations

import math

import numpy as np
from numba import float32, float64, int32, int64, uint8, uint32

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.geometry import fill, fill_of
from uniaug_gpu.kernels.cpu.memory import Span, copy, span, viewed
from uniaug_gpu.kernels.cpu.records import Task

Matrix = tuple[float, float, float, float, float, float]
_RUN = 128  # pixels of a row that are interpolated at a time. Their tables fit into LEAST_WORK
_BITS, _PIXEL = codes.POSITION_BITS, 1 << codes.POSITION_BITS


@inlined
def _affine(task: Task, bilinear: bool) -> Matrix:
    """(a, b, c, d, e, f): the source is (a x + b y + c, d x + e y + f) at pixel centres."""
    op, amount, tall, wide = task.op, task.values[0], float64(task.height), float64(task.width)
    if op == codes.ROTATE:
        angle = -((amount - np.floor(amount / 360) * 360) * (math.pi / 180))
        a, b = math.cos(angle), math.sin(angle)
        if bilinear:  # 16.16 fixed point cannot see this rounding
            a, b = np.floor(a * 1e15 + 0.5) / 1e15, np.floor(b * 1e15 + 0.5) / 1e15
        c = a * (-wide / 2) + b * (-tall / 2) + wide / 2
        return a, b, c, -b, a, -b * (-wide / 2) + a * (-tall / 2) + tall / 2
    side = wide if op == codes.TRANSLATE_X else tall
    exact = min(max(amount, -1.0), 1.0) * side
    shift = np.floor(exact + 0.5)
    if bilinear and float32(shift / side) != amount:  # a whole number of pixels stays one
        shift = exact
    return (
        1.0,
        amount if op == codes.SHEAR_X else 0.0,
        shift if op == codes.TRANSLATE_X else 0.0,
        amount if op == codes.SHEAR_Y else 0.0,
        1.0,
        shift if op == codes.TRANSLATE_Y else 0.0,
    )


@inlined
def _fixed(value: float, bits: int) -> int:
    return int64(np.floor(min(max(value, -32767.0), 32767.0) * (1 << bits) + 0.5))


@inlined
def _in_bits(matrix: Matrix, bits: int) -> tuple[int, int, int, int, int, int]:
    """A matrix in fixed point, from whole pixel positions."""
    a, b, c, d, e, f = matrix
    c, f = c + a / 2 + b / 2, f + d / 2 + e / 2
    return (
        _fixed(a, bits),
        _fixed(b, bits),
        _fixed(c, bits),
        _fixed(d, bits),
        _fixed(e, bits),
        _fixed(f, bits),
    )


@inlined
def _columns_inside(start: int, step: int, side: int, first: int, end: int) -> tuple[int, int]:
    """Narrow the columns to those x for which (start + x * step) >> 16 lies within a side."""
    limit = side << 16
    if step == 0:
        return first, end if 0 <= start < limit else first
    if step < 0:
        start, step = limit - 1 - start, -step
    first = min(max(first, int64(np.ceil(-start / step))), end)
    return first, max(min(end, int64(np.ceil((limit - start) / step))), first)


def nearest_kernel(source: Span, target: Span, task: Task) -> None:
    """An affine map in Pillow's 16.16 fixed point, on integers of any width."""
    height, width, pixels = task.height, task.width, task.height * task.width
    u_across, u_down, u_start, v_across, v_down, v_start = _in_bits(_affine(task, False), 16)
    for channel in range(task.channels):
        fill(target + channel * pixels, 0, pixels, fill_of(task, channel))
    for y in range(height):
        u, v, row = u_start + y * u_down, v_start + y * v_down, target + y * width
        first, end = _columns_inside(u, u_across, width, 0, width)
        first, end = _columns_inside(v, v_across, height, first, end)
        if u_across == 1 << 16 and v_across == 0:  # it slides whole rows
            line = source + ((v >> 16) * width + (u >> 16) + first)
            for channel in range(task.channels):
                copy(row + (channel * pixels + first), line + channel * pixels, end - first)
        elif task.channels == 3:
            for x in range(first, end):
                at = source + (((v + x * v_across) >> 16) * width + ((u + x * u_across) >> 16))
                row[x], row[pixels + x], row[2 * pixels + x] = at[0], at[pixels], at[2 * pixels]
        else:
            for channel in range(task.channels):
                for x in range(first, end):
                    at = source + (((v + x * v_across) >> 16) * width + ((u + x * u_across) >> 16))
                    row[channel * pixels + x] = at[channel * pixels]


@inlined
def _rounded(position: int) -> int:
    """From 32.32 fixed point to POSITION_BITS, and counted from the first pixel's centre."""
    return int32(((position + (1 << 31 - _BITS)) >> 32 - _BITS) - _PIXEL // 2)


@inlined
def _first_neighbour(position: int, side: int) -> tuple[int, int]:
    """For a position in 32.32 fixed point: the first of two pixels to mix, and the second's
    weight. At an edge one has it all."""
    centred = min(max(_rounded(position), int32(0)), int32((side - 1) * _PIXEL))
    first = min(int32(centred >> _BITS), int32(max(side - 2, 0)))
    return first, centred - first * _PIXEL


def bilinear_kernel(source: Span, target: Span, task: Task) -> None:
    """On uint8, in fixed point and truncated. Pillow's float64 decides what is outside the image.

    Only the middle one of its three loops is scalar.
    """
    height, width, pixels = task.height, task.width, task.height * task.width
    tall, wide, matrix = float64(height), float64(width), _affine(task, True)
    a, b, c, d, e, f = matrix
    u_across, u_down, u_start, v_across, v_down, v_start = _in_bits(matrix, 32)
    right, below = min(width - 1, 1), min(height - 1, 1) * width
    across = span(task.work, task.work_bytes // 4, int32)
    down, places, taps = across + _RUN, across + 2 * _RUN, viewed(across + 3 * _RUN, uint32)
    for y in range(height):
        for first in range(0, width, _RUN):
            count = min(_RUN, width - first)
            long_u = u_start + y * u_down + first * u_across
            long_v = v_start + y * v_down + first * v_across
            for x in range(count):
                centre = float64(int32(first + x)) + 0.5
                u, v = a * centre + b * (y + 0.5) + c, d * centre + e * (y + 0.5) + f
                column, across[x] = _first_neighbour(long_u + x * u_across, width)
                line, down[x] = _first_neighbour(long_v + x * v_across, height)
                inside = (u >= 0) & (u < wide) & (v >= 0) & (v < tall)
                places[x] = line * width + column if inside else -1
            for channel in range(task.channels):
                plane, outside = source + channel * pixels, fill_of(task, channel) * 0x01010101
                for x in range(count):
                    taps[x] = outside
                    if places[x] >= 0:
                        at = plane + places[x]
                        taps[x] = at[0] | at[right] << 8 | at[below] << 16 | at[below + right] << 24
                row = target + (channel * pixels + y * width + first)
                for x in range(count):
                    near, far = int32(uint8(taps[x])), int32(uint8(taps[x] >> 16))
                    upper = near * _PIXEL + (int32(uint8(taps[x] >> 8)) - near) * across[x]
                    lower = far * _PIXEL + (int32(uint8(taps[x] >> 24)) - far) * across[x]
                    row[x] = uint32(upper * _PIXEL + (lower - upper) * down[x]) >> 2 * _BITS


@inlined
def _cubic_weights(weights: Span, position: int) -> None:
    """Write the four weights of the cubic that Pillow's affine maps have, _RUN apart."""
    part = int32(position & _PIXEL - 1)
    bulge, half = int32(part * (_PIXEL - part)) >> 4, int32(part + 1) >> 1
    first = -(int32(bulge * (_PIXEL - part) + (1 << 20)) >> 21)
    last = -(int32(bulge * part + (1 << 20)) >> 21)
    weights[0], weights[_RUN] = first, (1 << codes.CUBIC_BITS) - half - first
    weights[2 * _RUN], weights[3 * _RUN] = half - last, last


@inlined
def _edge_taps(taps: Span, plane: Span, line: int, column: int, task: Task) -> None:
    for down in range(4):
        row, word = plane + min(max(line + down, 0), task.height - 1) * task.width, 0
        for across in range(4):
            word |= int64(row[min(max(column + across, 0), task.width - 1)]) << 8 * across
        taps[down * _RUN] = word


def bicubic_kernel(source: Span, target: Span, task: Task) -> None:
    """As `bilinear_kernel`. Each of a sample's four rows is one word, unless it meets an edge."""
    height, width, pixels = task.height, task.width, task.height * task.width
    tall, wide, matrix = float64(height), float64(width), _affine(task, True)
    a, b, c, d, e, f = matrix
    u_across, u_down, u_start, v_across, v_down, v_start = _in_bits(matrix, 32)
    across = span(task.work, task.work_bytes // 4, int32)
    down, columns, lines = across + 4 * _RUN, across + 8 * _RUN, across + 9 * _RUN
    places, taps = across + 10 * _RUN, viewed(across + 11 * _RUN, uint32)
    for y in range(height):
        for first in range(0, width, _RUN):
            count = min(_RUN, width - first)
            long_u = u_start + y * u_down + first * u_across
            long_v = v_start + y * v_down + first * v_across
            for x in range(count):
                centre = float64(int32(first + x)) + 0.5
                u, v = a * centre + b * (y + 0.5) + c, d * centre + e * (y + 0.5) + f
                columns[x], lines[x] = (
                    _rounded(long_u + x * u_across),
                    _rounded(long_v + x * v_across),
                )
                column, line = (columns[x] >> _BITS) - 1, (lines[x] >> _BITS) - 1
                clear = (column >= 0) & (column < width - 3) & (line >= 0) & (line < height - 3)
                inside = (u >= 0) & (u < wide) & (v >= 0) & (v < tall)
                places[x] = (line * width + column if clear else -2) if inside else -1
            for x in range(count):
                _cubic_weights(across + x, columns[x])
                _cubic_weights(down + x, lines[x])
            for channel in range(task.channels):
                plane, outside = source + channel * pixels, fill_of(task, channel) * 0x01010101
                for x in range(count):
                    place = places[x]
                    if place >= 0:
                        for n in range(4):
                            taps[n * _RUN + x] = viewed(plane + (place + n * width), uint32)[0]
                    elif place == -1:
                        for n in range(4):
                            taps[n * _RUN + x] = outside
                    else:
                        _edge_taps(
                            taps + x,
                            plane,
                            (lines[x] >> _BITS) - 1,
                            (columns[x] >> _BITS) - 1,
                            task,
                        )
                row = target + (channel * pixels + y * width + first)
                for x in range(count):
                    total = int32(0)
                    for n in range(4):
                        word, along = taps[n * _RUN + x], int32(0)
                        for m in range(4):
                            along = int32(
                                along + int32(uint8(word >> 8 * m)) * across[m * _RUN + x]
                            )
                        total = int32(total + along * down[n * _RUN + x])
                    row[x] = min(max(int32(total >> 2 * codes.CUBIC_BITS), int32(0)), int32(255))


BY_SAMPLING = {
    codes.NEAREST: nearest_kernel,
    codes.LINEAR: bilinear_kernel,
    codes.CUBIC: bicubic_kernel,
}
