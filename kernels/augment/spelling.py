"""The words of `formulas/vocabulary.py` for Triton, which has a block of images in hand."""

from types import ModuleType, SimpleNamespace

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment.affine import cos_sin
from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.common import samplers
from uniaug_gpu.kernels.common.intrinsics import builtin
from uniaug_gpu.kernels.formulas import vocabulary


@triton.jit
def _shares(philox: tl.tuple, slot: tl.tensor, block: tl.tensor) -> tl.tuple:
    seed, call, image = philox
    zero = tl.zeros_like(image)
    low, high = zero + call.to(tl.uint32), zero + (call >> 32).to(tl.uint32)
    bits = tl.philox(seed, image, zero + (samplers.BLOCKS * slot + block).to(tl.uint32), low, high)
    uniform: tl.tuple = ()
    for entry in tl.static_range(4):
        uniform += (bits[entry].to(tl.float64) * 2.0**-32,)
    return uniform


@triton.jit
def _rint(value: tl.tensor) -> tl.tensor:
    """For less than 2^51 either way. Beside 1.5 * 2^52, a float64 has no bits for a fraction."""
    return (value + 6755399441055744.0) - 6755399441055744.0


@triton.jit
def _to_int(value: tl.tensor) -> tl.tensor:
    return value.to(tl.int32)


@triton.jit
def _per_image(philox: tl.tuple, value: tl.tensor) -> tl.tensor:
    return tl.broadcast_to(tl.cast(value, tl.float64), philox[2].shape)


@triton.jit
def _holds_for_any(condition: tl.tensor) -> tl.tensor:
    return tl.max(condition.to(tl.int32), 0) == 1


@triton.jit
def _may_hold(condition: tl.tensor) -> bool:
    """To look would take a barrier, and some image of a block nearly always says yes."""
    return True


@triton.jit
def _tan(angle: tl.tensor) -> tl.tensor:
    cos, sin = cos_sin(angle)
    return sin / cos


@triton.jit
def _as_float64(value: tl.tensor) -> tl.tensor:
    return value.to(tl.float64)


@triton.jit
def _as_float32(value: tl.tensor) -> tl.tensor:
    return value.to(tl.float32).to(tl.float64)


@triton.jit
def _finite(value: tl.tensor) -> tl.tensor:
    return tl.where(value == value, clamp(value, -1e9, 1e9), 0.0).to(tl.float64)


_WORDS = {
    "where": builtin("where"),
    "minimum": builtin("minimum"),
    "maximum": builtin("maximum"),
    "absolute": builtin("abs"),
    "floor": builtin("floor"),
    "sqrt": builtin("sqrt"),
    "exp": builtin("exp"),
    "log": builtin("log"),
    "rint": _rint,
    "cos_sin": cos_sin,
    "tan": _tan,
    "as_float32": _as_float32,
    "as_float64": _as_float64,
    "finite": _finite,
    "store": builtin("store"),
    "to_int": _to_int,
    "load": builtin("load"),
    "shares": _shares,
    "per_image": _per_image,
    "holds_for_any": _holds_for_any,
    "may_hold": _may_hold,
}
# The compiler looks up annotations among the globals, and the interpreter wants `tl` there.
_TYPES = dict.fromkeys([*vocabulary.TYPES, "Drawn", "Any"], tl.tensor)


def spelt(formulas: ModuleType) -> SimpleNamespace:
    """A module of `kernels/formulas`, as Triton functions."""
    return vocabulary.bind(formulas, {**_WORDS, **_TYPES, "tl": tl}, triton.jit)
