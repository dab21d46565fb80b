"""The kernels that move or paint values. All but `bilinear_kernel` take integers of any width, so
they serve 8-bit levels, the bits of floats, and labels alike.

Plans are not trusted. Each map ends in integers that are tested or clamped against the image.
"""

from __future__ import annotations

import math

import numpy as np
from numba import float32, float64, int32, int64

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.memory import Span, copy
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.vectors import BLOCK, reverse_block

Matrix = tuple[float, float, float, float, float, float]


@inlined
def whole(value: float) -> int:
    """A plan's count of pixels as an integer that cannot overflow when added to a position."""
    return int64(min(max(value, -65536.0), 65536.0))


@inlined
def clamped_span(start: float, length: float, side: int) -> tuple[int, int]:
    """The start and length of a plan's box on one axis, forced into the image."""
    first = min(max(whole(start), 0), side - 1)
    return first, min(max(whole(length), 1), side - first)


@inlined
def _fill(row: Span, first: int, end: int, value: int) -> None:
    for x in range(first, end):
        row[x] = value


@inlined
def paint(image: Span, task: Task, box: tuple[int, ...], colour: tuple[int, ...]) -> None:
    """Fill a (top, left, height, width) box of an image that has the task's strides."""
    top, left, tall, wide = box
    for channel in range(task.channels):
        for y in range(max(top, 0), min(top + tall, task.height)):
            row = image + (channel * task.stride_c + y * task.stride_y)
            for x in range(max(left, 0), min(left + wide, task.width)):
                row[x * task.stride_x] = colour[channel]


def erase_kernel(source: Span, target: Span, task: Task) -> None:
    """Works in place, in either layout."""
    top, left, tall, wide = task.values
    paint(target, task, (whole(top), whole(left), whole(tall), whole(wide)), task.settings.fill)


@inlined
def _copy_row(target: Span, source: Span, count: int, stride: int) -> None:
    if stride == 1:
        copy(target, source, count)
    elif stride == 3:  # as a constant, it vectorises
        for x in range(count):
            target[x] = source[3 * x]
    else:
        for x in range(count):
            target[x] = source[x * stride]


def gather_kernel(source: Span, target: Span, task: Task) -> None:
    """Makes dense planes of an image with any strides."""
    height, width, pixels = task.height, task.width, task.height * task.width
    if task.channels == 3 and task.stride_c == 1 and task.stride_x == 3:
        if task.stride_y == 3 * width:
            height, width = 1, pixels
        for y in range(height):
            line, row = source + y * task.stride_y, target + y * width
            for x in range(width):
                red, green, blue = line[3 * x], line[3 * x + 1], line[3 * x + 2]
                row[x], row[pixels + x], row[2 * pixels + x] = red, green, blue
        return
    for channel in range(task.channels):
        for y in range(height):
            line = source + (channel * task.stride_c + y * task.stride_y)
            _copy_row(target + (channel * pixels + y * width), line, width, task.stride_x)


def store_kernel(source: Span, target: Span, task: Task) -> None:
    """Copies an image into the task's layout."""
    pixels = task.height * task.width
    if not task.channels_last:
        copy(target, source, task.channels * pixels)
        return
    for at in range(pixels):
        red, green, blue = source[at], source[pixels + at], source[2 * pixels + at]
        target[3 * at], target[3 * at + 1], target[3 * at + 2] = red, green, blue


@inlined
def _padded(position: int, size: int, padding: int) -> int:
    """Bring a position into the image, by as many reflections as `padding` asks for."""
    if 0 <= position < size:
        return position
    if padding == codes.REFLECT or padding == codes.SYMMETRIC:
        repeat = int64(padding == codes.SYMMETRIC)  # it repeats the edge
        period = max(2 * (size - 1 + repeat), 1)
        position = position if position >= 0 else -position - repeat
        position = position if position < period else position % period
        position = position if position < size else period - repeat - position
    return min(max(position, 0), size - 1)


def crop_kernel(source: Span, target: Span, task: Task) -> None:
    """Reads any strides."""
    top, left, padding = whole(task.values[0]), whole(task.values[1]), task.settings.padding
    first = min(max(-left, 0), task.out_width)  # the columns that lie in the image
    end = min(max(task.width - left, first), task.out_width)
    for channel in range(task.channels):
        plane = target + channel * task.out_height * task.out_width
        inside = 0 <= top <= task.height - task.out_height and end - first == task.out_width
        if padding == codes.CONSTANT and not inside:
            _fill(plane, 0, task.out_height * task.out_width, task.settings.fill[min(channel, 2)])
        for y in range(task.out_height):
            if padding == codes.CONSTANT and not 0 <= top + y < task.height:
                continue
            row, from_y = plane + y * task.out_width, _padded(top + y, task.height, padding)
            line = source + (channel * task.stride_c + from_y * task.stride_y)
            _copy_row(
                row + first, line + (left + first) * task.stride_x, end - first, task.stride_x
            )
            if padding != codes.CONSTANT:
                for outer in range(task.out_width - (end - first)):
                    x = outer if outer < first else outer + end - first
                    row[x] = line[_padded(left + x, task.width, padding) * task.stride_x]


def flip_kernel(source: Span, target: Span, task: Task) -> None:
    height, width = task.height, task.width
    for channel in range(task.channels):
        plane = source + channel * height * width
        for y in range(height):
            row = target + (channel * height + y) * width
            if task.op == codes.VFLIP:
                copy(row, plane + (height - 1 - y) * width, width)
            elif width < BLOCK:
                for x in range(width):
                    row[x] = plane[y * width + width - 1 - x]
            else:
                for block in range(0, width, BLOCK):
                    x = min(block, width - BLOCK)  # the last block overlaps the one before
                    reverse_block(row + x, plane + (y * width + width - BLOCK - x))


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
def _fixed(value: float) -> int:
    return int64(np.floor(min(max(value, -32767.0), 32767.0) * 65536 + 0.5))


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
    """An affine map in Pillow's 16.16 fixed point."""
    height, width, pixels = task.height, task.width, task.height * task.width
    a, b, c, d, e, f = _affine(task, False)
    u_start, v_start = _fixed(c + a / 2 + b / 2), _fixed(f + d / 2 + e / 2)
    u_across, u_down, v_across, v_down = _fixed(a), _fixed(b), _fixed(d), _fixed(e)
    for channel in range(task.channels):
        _fill(target + channel * pixels, 0, pixels, task.settings.fill[min(channel, 2)])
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


def bilinear_kernel(source: Span, target: Span, task: Task) -> None:
    """An affine map of uint8, in float64 and truncated, as in Pillow."""
    height, width, pixels = task.height, task.width, task.height * task.width
    a, b, c, d, e, f = _affine(task, True)
    for channel in range(task.channels):
        _fill(target + channel * pixels, 0, pixels, task.settings.fill[channel])
    for y in range(height):
        for x in range(width):
            u, v = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
            if not (0 <= u < width and 0 <= v < height):
                continue
            column, line = np.floor(u - 0.5), np.floor(v - 0.5)
            across, down = u - 0.5 - column, v - 0.5 - line
            left, right = max(int64(column), 0), min(int64(column) + 1, width - 1)
            top, bottom = max(int64(line), 0) * width, min(int64(line) + 1, height - 1) * width
            for channel in range(task.channels):
                plane = source + channel * pixels
                near, far = int32(plane[top + left]), int32(plane[bottom + left])
                upper = near + (int32(plane[top + right]) - near) * across
                lower = far + (int32(plane[bottom + right]) - far) * across
                target[channel * pixels + y * width + x] = int32(upper + (lower - upper) * down)
