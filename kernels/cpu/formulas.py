"""Kernels for formulas. Each is one of the loops here, bound to a formula's two functions."""

from __future__ import annotations

import functools
import math
from types import FunctionType
from typing import Any

import numpy as np
from numba import float32, int32, uint8, uint32

from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.memory import Span, span
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.spelling import WORDS
from uniaug_gpu.kernels.cpu.tables import look_up
from uniaug_gpu.kernels.cpu.values import bits_of, decoded, encoded, float_of
from uniaug_gpu.kernels.cpu.warp import TILE, WIDE, Box
from uniaug_gpu.kernels.formulas import spellings
from uniaug_gpu.kernels.formulas.expressions import FIRST_PARAMETER, Formula
from uniaug_gpu.kernels.formulas.spellings import WHOLE

formula: Any = None  # of a pixel's channels, its place, and the parameters. `bound` sets these
parameters: Any = None  # of a span of the plan
HAS_PLACES = False  # if not, an image is one long row


@inlined
def power_of_two(doublings: float) -> float:
    return float_of(int32(bits_of(doublings + float32(WHOLE + 127)) << 23))


@inlined
def exponent(value: float) -> float:
    return float32(int32(int32(bits_of(value) >> 23) - 127))


@inlined
def random(key: float, first: float, second: float) -> float:
    bits = uint32(
        bits_of(key) * spellings.KEY_FACTOR
        + bits_of(first + float32(WHOLE)) * spellings.FIRST_FACTOR
    )
    bits = uint32(bits + uint32(bits_of(second + float32(WHOLE)) * spellings.SECOND_FACTOR))
    bits = uint32(uint32(bits ^ uint32(bits >> 16)) * uint32(spellings.MIXER))
    bits = uint32(uint32(bits ^ uint32(bits >> 15)) * uint32(spellings.LAST_MIXER))
    return float_of(int32(uint32(bits ^ uint32(bits >> 15)) >> 9 | 0x3F800000)) - float32(1)


@inlined
def _place(x: int, y: int, channel: int, task: Task) -> tuple[float, ...]:
    size = float32(task.width), float32(task.height)
    return float32(int32(x)), float32(int32(y)), size[0], size[1], float32(channel)


def planes_kernel(source: Span, target: Span, task: Task) -> None:
    """For a formula of one value."""
    drawn, pixels = parameters(task.plan), task.height * task.width
    width = task.width if HAS_PLACES else pixels
    for channel in range(task.channels):
        for y in range(pixels // width):
            row, out = (
                source + (channel * pixels + y * width),
                target + (channel * pixels + y * width),
            )
            for x in range(width):
                results = formula((decoded(row[x], row),), _place(x, y, channel, task), drawn)
                out[x] = encoded(results[0], out)


def pixels_kernel(source: Span, target: Span, task: Task) -> None:
    """For a formula of three channels."""
    drawn, pixels = parameters(task.plan), task.height * task.width
    width = task.width if HAS_PLACES else pixels
    for y in range(pixels // width):
        row, out = source + y * width, target + y * width
        for x in range(width):
            stored = row[x], row[pixels + x], row[2 * pixels + x]
            pixel = decoded(stored[0], row), decoded(stored[1], row), decoded(stored[2], row)
            red, green, blue = formula(pixel, _place(x, y, 0, task), drawn)
            out[x], out[pixels + x] = encoded(red, out), encoded(green, out)
            out[2 * pixels + x] = encoded(blue, out)


def table_kernel(source: Span, target: Span, task: Task) -> None:
    """For a long formula of one level, which it works out for all 256."""
    drawn, pixels, table = (
        parameters(task.plan),
        task.height * task.width,
        span(task.work, 256, uint8),
    )
    for channel in range(task.channels):
        for level in range(256):
            results = formula((float32(int32(level)),), _place(0, 0, channel, task), drawn)
            table[level] = encoded(results[0], table)
        look_up(source + channel * pixels, target + channel * pixels, table, pixels)


def positions_kernel(out: Span, box: Box, task: Task) -> None:
    """Writes the columns that a distortion reads for a tile, and then the rows."""
    drawn = parameters(task.plan)
    for at in range(TILE):
        place = _place(box[1] + at % WIDE, box[0] + at // WIDE, 0, task)
        column, row = formula((float32(0),), place, drawn)
        out[at], out[TILE + at] = int32(column), int32(row)


def weights_kernel(out: Span, box: Box, task: Task) -> None:
    """Writes a filter's weights for a box of offsets."""
    drawn = parameters(task.plan)
    for y in range(box[2]):
        for x in range(box[3]):
            place = _place(box[1] + x, box[0] + y, 0, task)
            out[y * box[3] + x] = formula((float32(0),), place, drawn)[0]


def _read(number: int) -> str:
    if number >= FIRST_PARAMETER:
        return f"drawn[{number - FIRST_PARAMETER}]"
    return f"pixel[{number}]" if number < 3 else f"place[{number - 3}]"


@functools.cache
def bound(kernel: FunctionType, given: Formula, has_places: bool) -> FunctionType:
    """One of the kernels here, for this formula."""
    names = globals() | {"where": WORDS["where"], "np": np, "NAN": math.nan, "INF": math.inf}
    lines, outputs = spellings.as_text(given, "numba", _read)
    body = [f"    {line}" for line in (*lines, f"return {', '.join(outputs)},")]
    function = spellings.defined(["def formula(pixel, place, drawn):", *body], names)
    count = max(given.parameters, 1)  # they are read once, since a store might change the plan
    loads = "".join(f"values[{number}], " for number in range(count))
    reading = [
        "def formula(plan):",
        f"    values = span(plan, {count}, float32)",
        f"    return {loads}",
    ]
    names |= {
        "formula": inlined(function),
        "parameters": inlined(spellings.defined(reading, names)),
    }
    name = f"{kernel.__name__}_{function.__name__}"
    return FunctionType(kernel.__code__, names | {"HAS_PLACES": has_places}, name)
