"""The 8-bit ops that leave pixels in place, in Pillow's arithmetic.

Numba widens integer arithmetic to 64 bits, and mixed floats to float64. LLVM narrows it again only
on the way to a narrow store. So the long sums here are in float32, which is exact below 2^24.
"""

from __future__ import annotations

import numpy as np
from numba import float32, float64, int32, int64, uint8, uint16

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.geometry import paint, whole
from uniaug_gpu.kernels.cpu.memory import Span, copy, span
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.tables import look_up

_SUMS = 2048  # of 3x3 neighbourhoods, at a time


@inlined
def _factor(task: Task) -> float:
    """A blend saturates long before these bounds, which keep its result within int32."""
    return float32(min(max(task.values[0], -1024.0), 1024.0))


@inlined
def _blend(base: float, level: int, factor: float) -> int:
    mixed = int32(base + factor * (float32(level) - base))
    return min(max(mixed, int32(0)), int32(255))


@inlined
def _luma(red: int, green: int, blue: int) -> int:
    return int32((19595 * int32(red) + 38470 * int32(green) + 7471 * int32(blue) + 32768) >> 16)


def switch_bits_kernel(source: Span, target: Span, task: Task) -> None:
    """Invert, solarize or posterize: invert the levels that reach a threshold, then keep bits."""
    threshold, keep = 0, uint8(255)
    if task.op == codes.SOLARIZE:
        threshold = whole(np.ceil(task.values[0]))
    elif task.op == codes.POSTERIZE:
        threshold, keep = 256, uint8(0xFF00 >> min(max(whole(task.values[0]), 0), 8))
    least, flip = uint8(min(max(threshold, 0), 255)), uint8(255 if threshold < 256 else 0)
    for at in range(task.channels * task.height * task.width):
        level = source[at]
        target[at] = (uint8(level ^ flip) if level >= least else level) & keep


def solarize_add_kernel(source: Span, target: Span, task: Task) -> None:
    added = uint8(min(max(whole(task.values[0]), 0), 128))
    for at in range(task.channels * task.height * task.width):
        target[at] = uint8(source[at] + added) if source[at] < 128 else source[at]


def blend_kernel(source: Span, target: Span, task: Task) -> None:
    """Brightness, which blends with black, or contrast, which blends with the mean luma."""
    pixels, base, factor = task.height * task.width, 0, _factor(task)
    if task.op == codes.CONTRAST:
        plane = pixels if task.channels == 3 else 0  # the luma of three equal levels is that level
        green, blue = source + plane, source + 2 * plane
        for first in range(0, pixels, 1 << 22):  # so that int32 holds each sum
            total = int32(0)
            for at in range(first, min(first + (1 << 22), pixels)):
                total = int32(total + _luma(source[at], green[at], blue[at]))
            base += total
        base = (base + pixels // 2) // pixels
    for at in range(task.channels * pixels):
        target[at] = _blend(float32(base), source[at], factor)


def color_kernel(source: Span, target: Span, task: Task) -> None:
    pixels, factor = task.height * task.width, _factor(task)
    if task.channels == 1:
        copy(target, source, pixels)
        return
    for at in range(pixels):
        red, green, blue = source[at], source[pixels + at], source[2 * pixels + at]
        grey = float32(_luma(red, green, blue))
        target[at] = _blend(grey, red, factor)
        target[pixels + at] = _blend(grey, green, factor)
        target[2 * pixels + at] = _blend(grey, blue, factor)


def sharpness_kernel(source: Span, target: Span, task: Task) -> None:
    """Filters all planes as one long row, and then puts each one's outer ring back."""
    height, width, factor = task.height, task.width, _factor(task)
    totals, count = span(task.work, _SUMS, uint16), (task.channels * height - 2) * width - 2
    for first in range(0, count, _SUMS):
        above, level, below = source + first, source + (first + width), source + (first + 2 * width)
        out, own = target + (first + width + 1), min(_SUMS, count - first)
        for at in range(own):
            total = above[at] + above[at + 1] + above[at + 2] + level[at] + level[at + 2]
            totals[at] = total + below[at] + below[at + 1] + below[at + 2] + 5 * level[at + 1]
        for at in range(own):  # (total + 6) // 13: the half keeps it clear of whole numbers
            base = float32(int32((float32(totals[at]) + float32(6.5)) * float32(1 / 13)))
            out[at] = _blend(base, level[at + 1], factor)
    for row in range(task.channels * height):
        target[row * width] = source[row * width]
        target[row * width + width - 1] = source[row * width + width - 1]
    for channel in range(task.channels):
        for row in (channel * height, channel * height + height - 1):
            copy(target + row * width, source + row * width, width)


def autocontrast_kernel(source: Span, target: Span, task: Task) -> None:
    pixels, table = task.height * task.width, span(task.work, 256, uint8)
    for channel in range(task.channels):
        plane, least, most = source + channel * pixels, uint8(255), uint8(0)
        for at in range(pixels):
            least, most = min(least, plane[at]), max(most, plane[at])
        if most == least or (least == 0 and most == 255):
            copy(target + channel * pixels, plane, pixels)
            continue
        # Anything but float64 with both products rounded is off by one somewhere.
        scale = 255.0 / float64(most - least)
        for level in range(256):
            table[level] = min(int32(float64(int32(level)) * scale - float64(least) * scale), 255)
        look_up(plane, target + channel * pixels, table, pixels)


def equalize_kernel(source: Span, target: Span, task: Task) -> None:
    pixels, counts = task.height * task.width, span(task.work, 4 * 256, int32)
    table = span(task.work + 4 * 256 * 4, 256, uint8)
    for channel in range(task.channels):
        plane = source + channel * pixels
        for at in range(4 * 256):
            counts[at] = 0
        for at in range(pixels // 4):  # four counters in turn, since neighbours are often equal
            for lane in range(4):
                counts[256 * lane + int64(plane[4 * at + lane])] += 1
        for at in range(pixels & -4, pixels):
            counts[plane[at]] += 1
        below, below_last = 0, 0
        for level in range(256):
            count = counts[level] + counts[256 + level] + counts[512 + level] + counts[768 + level]
            counts[level], below_last = below, below if count else below_last
            below += count
        step = below_last // 255
        if step == 0:
            copy(target + channel * pixels, plane, pixels)
            continue
        for level in range(256):  # the half keeps a product clear of whole numbers
            table[level] = min(int32((counts[level] + (step // 2 + 0.5)) * (1 / step)), 255)
        look_up(plane, target + channel * pixels, table, pixels)


def cutout_kernel(source: Span, target: Span, task: Task) -> None:
    copy(target, source, task.channels * task.height * task.width)
    side = min(max(task.values[0], 0.0), 1.0) * task.width
    left = max(whole(task.values[1] * task.width - side / 2), 0)
    top = max(whole(task.values[2] * task.height - side / 2), 0)
    painted = whole(side) + 1 if side > 0 else 0
    colour = codes.CUTOUT_RGB if task.channels == 3 else codes.CUTOUT_GREY
    for channel in range(task.channels):
        paint(target, task, (top, left, painted, painted), channel, colour >> 8 * channel)


@inlined
def _hue(red: float, green: float, blue: float, high: float, low: float) -> int:
    """Pillow's 8-bit hue, in its mix of float32 and float64."""
    start, ahead, behind = float32(4), green, red
    if green == high:
        start, ahead, behind = float32(2), red, blue
    if red == high:
        start, ahead, behind = float32(0), blue, green
    # Pillow adds (high - ahead) / chroma and takes (high - behind) / chroma. One of them is 1.
    part = (high - (behind if ahead == low else ahead)) / (high - low if high > low else float32(1))
    sextant = (start + float32(1)) - part if ahead == low else (start - float32(1)) + part
    share = float32(float64(sextant) * (1 / 6) + (1.0 if sextant < 0 else 0.0))
    return int32(float64(share) * 255)


def hue_kernel(source: Span, target: Span, task: Task) -> None:
    """Pillow's round trip through 8-bit HSV. It equals Pillow's on all 2^24 colours."""
    pixels, steps = task.height * task.width, int32(min(max(task.values[0], -0.5), 0.5) * 255)
    if task.channels == 1:
        copy(target, source, pixels)
        return
    top = float32(255)
    for at in range(pixels):
        red, green, blue = source[at], source[pixels + at], source[2 * pixels + at]
        brightest = max(red, max(green, blue))
        high, low = float32(brightest), float32(min(red, min(green, blue)))
        hue = uint8(_hue(float32(red), float32(green), float32(blue), high, low) + steps)
        saturation = float32(int32((high - low) * top / (high if high > 0 else top)))
        sixths = float32(hue) * float32(6)  # 255 for each sixth of the circle
        thirds = float32(int32(sixths * float32(1 / 510)))
        slope = abs(sixths - thirds * float32(510) - top)
        kept = high * (float32(65025) - saturation * slope) + float32(32512)
        middle = uint8(int32(kept / float32(65025)))
        least = uint8(int32((high * (top - saturation) + float32(127.5)) * float32(1 / 255)))
        for channel in range(3):  # by the distance from the hue opposite its own
            opposite = abs(abs(sixths - float32(510 * channel)) - float32(765))
            own = middle if opposite > top else least
            target[channel * pixels + at] = brightest if opposite >= float32(510) else own


BY_CODE = {
    codes.INVERT: switch_bits_kernel,
    codes.SOLARIZE: switch_bits_kernel,
    codes.POSTERIZE: switch_bits_kernel,
    codes.AUTOCONTRAST: autocontrast_kernel,
    codes.EQUALIZE: equalize_kernel,
    codes.CONTRAST: blend_kernel,
    codes.COLOR: color_kernel,
    codes.BRIGHTNESS: blend_kernel,
    codes.SHARPNESS: sharpness_kernel,
    codes.CUTOUT: cutout_kernel,
    codes.HUE: hue_kernel,
    codes.SOLARIZE_ADD: solarize_add_kernel,
}
