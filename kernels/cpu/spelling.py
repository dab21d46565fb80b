"""The words of `formulas/vocabulary.py` for Numba, which has one image or object in hand."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import boolean, float32, float64, int64, uint64
from numba.extending import intrinsic, register_jitable

from uniaug_gpu.kernels.common import samplers
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.memory import Span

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


@inlined
def _store(pointer: Span, value: float, wanted: bool) -> None:
    if wanted:
        pointer[0] = value


@inlined
def _as_float32(value: float) -> float:
    return float64(float32(value))


@inlined
def _finite(value: float) -> float:
    return min(max(float64(value), -1e9), 1e9) if value == value else 0.0


# Numba would compile a function again for each constant that it is called with. An intrinsic is
# only an instruction or two in its caller.
@intrinsic
def _where(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    kind = typing.unify_types(if_true, if_false)
    return kind(boolean, kind, kind), lambda context, builder, _, values: builder.select(*values)


@intrinsic
def _per_image(typing: Any, philox: Any, value: Any) -> Any:
    return float64(philox, float64), lambda context, builder, _, values: values[1]


WORDS = {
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
    "tan": math.tan,
    "as_float32": _as_float32,
    "as_float64": float64,
    "finite": _finite,
    "store": _store,
    "to_int": int,
    "load": _load,
    "shares": _shares,
    "per_image": _per_image,
    "holds_for_any": bool,
    "may_hold": bool,
}
