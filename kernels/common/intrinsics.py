"""PTX instructions that Triton does not give us by itself.

The interpreter runs no PTX, so each has a plain twin. Only a GPU or the emulator tests the PTX.
"""

from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from uniaug_gpu.kernels.common.interpreting import mend_interpreter

_INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))
_PICKS = tl.constexpr(tuple(f"prmt.b32 $0, $1, $2, 0x765{lane};" for lane in range(4)))

if _INTERPRETED:  # here, since both families of kernels import this module
    mend_interpreter()


def jitted(function: Any) -> Any:
    """Plain arithmetic as a Triton function. The interpreter wants `tl` among its globals, and
    the compiler looks up annotations there."""
    names = globals() | {"Any": tl.tensor}
    return triton.jit(FunctionType(function.__code__, names, function.__name__))


def builtin(name: str) -> Any:
    """`tl.<name>`, to keep under another name. The interpreter replaces the functions of `tl` while
    it runs, so there each call looks it up."""
    if _INTERPRETED:
        return lambda *arguments: getattr(tl, name)(*arguments)
    return getattr(tl, name)


@triton.jit
def byte_plus_2_23(word: tl.tensor, LANE: tl.constexpr) -> tl.tensor:
    """2^23 + one byte as a float, by setting bits: a conversion runs at a quarter of the rate."""
    if _INTERPRETED:
        bits = (word >> 8 * LANE) & 255 | 0x4B000000
    else:
        # The low byte is not picked. It hides the constant, for which ptxas would add a move.
        power = 0x4B000000 | tl.num_programs(2) & 255
        bits = tl.inline_asm_elementwise(_PICKS[LANE], "=r,r,r", [word, power], tl.int32, True, 1)
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def mirrored(word: tl.tensor) -> tl.tensor:
    """Its bytes in reverse. Written as shifts, this aborts Triton 3.8's compiler from sm_100 on."""
    if _INTERPRETED:
        out = word << 24 | (word & 0xFF00) << 8 | (word >> 8) & 0xFF00 | (word >> 24) & 255
    else:
        text: tl.constexpr = "prmt.b32 $0, $1, $1, 0x0123;"
        out = tl.inline_asm_elementwise(text, "=r,r", [word], tl.int32, True, 1)
    return out


@triton.jit
def clamped_bytes(above: tl.tensor, high: tl.tensor, low: tl.tensor) -> tl.tensor:
    """above << 16 | high << 8 | low, with the last two limited to 0 to 255."""
    if _INTERPRETED:
        high, low = tl.minimum(tl.maximum(high, 0), 255), tl.minimum(tl.maximum(low, 0), 255)
        word = above << 16 | high << 8 | low
    else:
        word = tl.inline_asm_elementwise(
            "cvt.pack.sat.u8.s32.b32 $0, $1, $2, $3;",
            "=r,r,r,r",
            [high, low, above],
            tl.int32,
            True,
            1,
        )
    return word


@triton.jit
def load(pointer: tl.tensor, MOVABLE: tl.constexpr = False) -> tl.tensor:
    """Values that this launch never writes, with bytes as int32. Triton's search for the layout of
    its own loads takes time with the square of their number, and a resize has hundreds.

    A MOVABLE load takes the layout of whatever uses it, where Triton's own would impose one.
    """
    dtype: tl.constexpr = pointer.dtype.element_ty
    if _INTERPRETED:
        value = tl.load(pointer).to(tl.int32 if dtype == tl.uint8 else dtype)
    elif dtype.primitive_bitwidth == 16:
        bits = tl.inline_asm_elementwise(
            "ld.global.b16 $0, [$1];", "=h,l", [pointer], tl.int16, MOVABLE, 1
        )
        value = bits.to(dtype, bitcast=True)
    else:
        text: tl.constexpr = (
            "ld.global.u8 $0, [$1];" if dtype == tl.uint8 else "ld.global.b32 $0, [$1];"
        )
        bits = tl.inline_asm_elementwise(text, "=r,l", [pointer], tl.int32, MOVABLE, 1)
        value = bits if dtype == tl.uint8 else bits.to(dtype, bitcast=True)
    return value
