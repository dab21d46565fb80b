"""Formulas as Triton functions, which a kernel takes as compile-time arguments.

A `place` is float32 (x, y, width, height, channel), and `plan` points at the first of some slots.
"""

import functools
import math
from typing import Any

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment.memory import narrow
from uniaug_gpu.kernels.augment.recipe import Slotted
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.formulas import spellings
from uniaug_gpu.kernels.formulas.expressions import FIRST_PARAMETER


@triton.jit
def _bits(value: tl.tensor) -> tl.tensor:
    return value.to(tl.int32, bitcast=True)


@triton.jit
def power_of_two(doublings: tl.tensor) -> tl.tensor:
    return (_bits(doublings + (spellings.WHOLE + 127)) << 23).to(tl.float32, bitcast=True)


@triton.jit
def exponent(value: tl.tensor) -> tl.tensor:
    """By setting bits, since a conversion runs at a quarter of the rate."""
    return (_bits(value) >> 23 | 0x4B000000).to(tl.float32, bitcast=True) - (8388608.0 + 127)


@triton.jit
def random(key: tl.tensor, first: tl.tensor, second: tl.tensor) -> tl.tensor:
    total = (
        _bits(key) * spellings.KEY_FACTOR + _bits(first + spellings.WHOLE) * spellings.FIRST_FACTOR
    )
    total += _bits(second + spellings.WHOLE) * spellings.SECOND_FACTOR
    bits = total.to(tl.uint32, bitcast=True)
    bits = (bits ^ (bits >> 16)) * spellings.MIXER
    bits = (bits ^ (bits >> 15)) * spellings.LAST_MIXER
    return ((bits ^ (bits >> 15)) >> 9 | 0x3F800000).to(tl.float32, bitcast=True) - 1.0


@triton.jit
def place_of(x: tl.tensor, y: tl.tensor, size: tl.tuple, plane: tl.tensor) -> tl.tuple:
    height, width = tl.cast(size[0], tl.float32), tl.cast(size[1], tl.float32)
    return x.to(tl.float32), y.to(tl.float32), width, height, tl.cast(plane, tl.float32)


@triton.jit
def as_stored(value: tl.tensor, like: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """The float32 that an image of `DTYPE` would hold, for each pixel."""
    if DTYPE == tl.uint8:
        value = (value + 8388608.0) - 8388608.0
    else:
        value = narrow(value, DTYPE).to(tl.float32)
    return tl.broadcast_to(value, like.shape)


def _lines(step: Slotted) -> list[str]:
    def read(number: int) -> str:
        if number >= FIRST_PARAMETER:
            return f"tl.load(plan[1] + {step.slot * codes.VALUES + number - FIRST_PARAMETER})"
        return f"values[{number}]" if number < 3 else f"place[{number - 3}]"

    lines, outputs = spellings.as_text(step.formula, "triton", read)
    results = "".join(f"as_stored({name}, place[0], DTYPE), " for name in outputs)
    body = [f"        {line}" for line in (*lines, f"values = {results}")]
    return [f"    if tl.load(plan[0] + {step.slot:d}) == {step.op:d}:", *body]


@functools.cache
def in_turn(steps: tuple[Slotted, ...]) -> Any:
    """A function from a tuple of float32 to that after these steps, or None for no steps."""
    if not steps:
        return None
    lines = [line for step in steps for line in _lines(step)]
    heading = "def formula(values, place, plan, DTYPE: tl.constexpr):"
    names = globals() | {"NAN": tl.constexpr(math.nan), "INF": tl.constexpr(math.inf)}
    return triton.jit(spellings.defined([heading, *lines, "    return values"], names))
