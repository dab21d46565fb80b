"""The kernels that copy, crop, flip and paint. They take integers of any width, so they
serve 8-bit levels, the bits of floats, and labels alike.

Plans are not trusted. Each map ends in integers that are tested or clamped against the image.
"""

from __future__ import annotations

from numba import int64

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.memory import Span, copy, span
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.vectors import BLOCK, reverse_block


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
def fill_of(task: Task, channel: int) -> int:
    return span(task.settings.fill, task.channels, int64)[channel]


@inlined
def fill(row: Span, first: int, end: int, value: int) -> None:
    for x in range(first, end):
        row[x] = value


@inlined
def paint(image: Span, task: Task, box: tuple[int, ...], channel: int, value: int) -> None:
    """Fill a (top, left, height, width) box of an image that has the task's strides."""
    top, left, tall, wide = box
    for y in range(max(top, 0), min(top + tall, task.height)):
        row = image + (channel * task.stride_c + y * task.stride_y)
        for x in range(max(left, 0), min(left + wide, task.width)):
            row[x * task.stride_x] = value


def erase_kernel(source: Span, target: Span, task: Task) -> None:
    """Works in place, in either layout."""
    top, left, tall, wide = task.values
    box = whole(top), whole(left), whole(tall), whole(wide)
    for channel in range(task.channels):
        paint(target, task, box, channel, fill_of(task, channel))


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
    for y in range(height):
        for channel in range(task.channels):
            line = source + (channel * task.stride_c + y * task.stride_y)
            _copy_row(target + (channel * pixels + y * width), line, width, task.stride_x)


def store_kernel(source: Span, target: Span, task: Task) -> None:
    """Copies an image into the task's layout."""
    pixels = task.height * task.width
    if not task.channels_last:
        copy(target, source, task.channels * pixels)
        return
    if task.channels != 3:
        for at in range(pixels):
            for channel in range(task.channels):
                target[at * task.channels + channel] = source[channel * pixels + at]
        return
    for at in range(pixels):
        red, green, blue = source[at], source[pixels + at], source[2 * pixels + at]
        target[3 * at], target[3 * at + 1], target[3 * at + 2] = red, green, blue


@inlined
def padded(position: int, size: int, padding: int) -> int:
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
            fill(plane, 0, task.out_height * task.out_width, fill_of(task, channel))
        for y in range(task.out_height):
            if padding == codes.CONSTANT and not 0 <= top + y < task.height:
                continue
            row, from_y = plane + y * task.out_width, padded(top + y, task.height, padding)
            line = source + (channel * task.stride_c + from_y * task.stride_y)
            _copy_row(
                row + first, line + (left + first) * task.stride_x, end - first, task.stride_x
            )
            if padding != codes.CONSTANT:
                for outer in range(task.out_width - (end - first)):
                    x = outer if outer < first else outer + end - first
                    row[x] = line[padded(left + x, task.width, padding) * task.stride_x]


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
