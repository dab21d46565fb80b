"""Draws a plan with Numba, an image at a time. The samplers are in `kernels/formulas/draws.py`."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numba import boolean, float32, float64, int32, int64, njit, uint64
from numba.extending import intrinsic, register_jitable

from uniaug_gpu.kernels.common import codes, samplers
from uniaug_gpu.kernels.common.samplers import HEADER
from uniaug_gpu.kernels.cpu.compiling import compiled, inlined
from uniaug_gpu.kernels.cpu.memory import Span, span
from uniaug_gpu.kernels.cpu.records import DRAW
from uniaug_gpu.kernels.formulas import draws, vocabulary

Philox = tuple[int, int, int]  # the seed, the call and the image
_LOW, _UNIT = 0xFFFFFFFF, 2.0**-32


# As `inlined`, but compiled once, and not again for each constant `block`.
@register_jitable(forceinline=True, no_cfunc_wrapper=True, _nrt=False)
def _shares(philox: Philox, slot: int, block: int) -> tuple[float, float, float, float]:
    """Four numbers that are uniform on [0, 1), from Philox 4x32-10."""
    seed, call, image = philox
    a, b, c, d = image & _LOW, samplers.BLOCKS * slot + block, call & _LOW, call >> 32 & _LOW
    low_key, high_key = seed & _LOW, seed >> 32 & _LOW
    for _ in range(10):
        first, second = uint64(c) * uint64(0xCD9E8D57), uint64(a) * uint64(0xD2511F53)
        a, c = int64(first >> uint64(32)) ^ b ^ low_key, int64(second >> uint64(32)) ^ d ^ high_key
        b, d = int64(first) & _LOW, int64(second) & _LOW
        low_key, high_key = (low_key + 0x9E3779B9) & _LOW, (high_key + 0xBB67AE85) & _LOW
    return a * _UNIT, b * _UNIT, c * _UNIT, d * _UNIT


@inlined
def _cos_sin(angle: float) -> tuple[float, float]:
    return math.cos(angle), math.sin(angle)


@inlined
def _load(pointer: Span) -> float:
    return pointer[0]


# Numba would compile a function again for each constant that it is called with. An intrinsic is
# only an instruction or two in its caller.
@intrinsic
def _where(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    kind = typing.unify_types(if_true, if_false)
    return kind(boolean, kind, kind), lambda context, builder, _, values: builder.select(*values)


@intrinsic
def _per_image(typing: Any, philox: Any, value: Any) -> Any:
    return float64(philox, float64), lambda context, builder, _, values: values[1]


def _jit(function: FunctionType) -> object:
    if function.__name__ == draws.sample.__name__:
        # Pasted into the kernel. Compiled by itself, it would have LLVM optimise each sampler anew.
        return njit(inline="always")(function)
    return inlined(function)


_WORDS = {
    "where": _where,
    "minimum": min,
    "maximum": max,
    "absolute": abs,
    "floor": np.floor,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "rint": np.rint,
    "cos_sin": _cos_sin,
    "to_int": int,
    "load": _load,
    "shares": _shares,
    "per_image": _per_image,
    "holds_for_any": bool,
    "may_hold": bool,
}
_draws = vocabulary.bind(draws, _WORDS, _jit)
_sample, _gates_are_open = _draws.sample, _draws.gates_are_open


def draw_kernel(address: int) -> None:
    """Draws every slot for every image of the `Draw` at an address."""
    job = span(address, 1, DRAW)[0]
    table = span(job.table, job.table_length, float64)
    live = span(job.live, job.live_length, float64)
    sizes = span(job.sizes, job.sizes_length, int64)
    ops = span(job.ops, job.batch * job.slots, int32)
    values = span(job.values, job.batch * job.slots * codes.VALUES, float32)
    for column in range(job.slots):
        slot, row = job.first_slot + column, table + column * samplers.ROW_WIDTH
        height, width = row[HEADER.height], row[HEADER.width]
        for number in range(job.batch):
            philox = job.seed, job.call, job.first_image + number
            if job.sizes and row[HEADER.height] == 0:
                size = sizes + 2 * (int64(row[HEADER.width]) * job.batch + number)
                height, width = float64(size[0]), float64(size[1])
            op, drawn = codes.SKIP, (0.0, 0.0, 0.0, 0.0)
            if _gates_are_open(philox, slot, row, table):
                op, drawn = _sample(philox, slot, row, height, width, table, live)
            place = number * job.slots + column
            ops[place] = op
            for entry in range(codes.VALUES):
                values[place * codes.VALUES + entry] = 0.0 if op == codes.SKIP else drawn[entry]


@functools.cache
def start() -> Callable[[bytes], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(compiled(draw_kernel, int64))
