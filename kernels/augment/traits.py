"""Tests of an op for the named sets of `codes`, inside a kernel.

The sets are constants of this file, since Triton's cache sees a change in those and not in another
module's attributes. LLVM folds each run of equalities into one comparison.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.common import codes

CHANGES = tl.constexpr(tuple(sorted(codes.LEVEL_OPS - {codes.IDENTITY})))
MOVES = tl.constexpr(tuple(sorted(codes.MOVES)))
SWITCHES_BITS = tl.constexpr(tuple(sorted(codes.SWITCHES_BITS)))
BLENDS = tl.constexpr(tuple(sorted(codes.BLENDS)))
MEASURES = tl.constexpr(tuple(sorted(codes.MEASURES)))


@triton.jit
def _among(op: tl.tensor, CODES: tl.constexpr) -> tl.tensor:
    found = op == CODES[0]
    for n in tl.static_range(1, len(CODES.value)):
        found |= op == CODES[n]
    return found


@triton.jit
def changes(op: tl.tensor) -> tl.tensor:
    return _among(op, CHANGES)


@triton.jit
def moves(op: tl.tensor) -> tl.tensor:
    return _among(op, MOVES)


@triton.jit
def switches_bits(op: tl.tensor) -> tl.tensor:
    return _among(op, SWITCHES_BITS)


@triton.jit
def blends(op: tl.tensor) -> tl.tensor:
    return _among(op, BLENDS)


@triton.jit
def measures(op: tl.tensor) -> tl.tensor:
    return _among(op, MEASURES)
