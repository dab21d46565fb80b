"""Takes 8-bit levels through a table of 256."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types, uint32
from numba.core import cgutils
from numba.extending import intrinsic

from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.memory import Span, pointer, viewed

_LANES = 32
_INT64, _BYTES = ir.IntType(64), ir.VectorType(ir.IntType(8), _LANES)
_SIXTEEN = ir.VectorType(ir.IntType(8), 16)


def _differences(builder: Any, table: Any, first: int) -> list[Any]:
    """Eight rows of 16 entries, each twice over and in exclusive or with the row before it."""
    twice, rows = ir.VectorType(ir.IntType(32), _LANES)([*range(16)] * 2), [_BYTES([0] * _LANES)]
    for start in range(first, first + 128, 16):
        row = builder.load(pointer(builder, table, _INT64(start), _SIXTEEN, 16), align=1)
        rows.append(builder.shuffle_vector(row, row, twice))
    return [builder.xor(rows[number], rows[number + 1]) for number in range(8)]


@intrinsic
def _shuffled(typing: Any, source: Any, target: Any, table: Any, count: Any) -> Any:
    """Look up as many levels as AVX2 can, if there is any, and return how many that was.

    Its shuffle picks among 16 bytes, and gives 0 for a negative index. So with 16 less each time, a
    level picks from every row up to its own, and the differences of those add up to its entry.
    """

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if "+avx2" not in context.codegen().magic_tuple()[2].split(","):
            return _INT64(0)
        kind = ir.FunctionType(_BYTES, [_BYTES, _BYTES])
        shuffle = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pshuf.b")
        halves = [_differences(builder, values[2], first) for first in (0, 128)]
        with cgutils.for_range(builder, builder.sdiv(values[3], _INT64(_LANES))) as loop:
            at = builder.mul(loop.index, _INT64(_LANES))
            read, out = (pointer(builder, own, at, _BYTES, _LANES) for own in values[:2])
            levels, entries = builder.load(read, align=1), [_BYTES([0] * _LANES)] * 2
            for row in range(8):
                low_bits = builder.and_(levels, _BYTES([127] * _LANES))
                index = builder.sub(low_bits, _BYTES([16 * row] * _LANES))
                picks = [builder.call(shuffle, [half[row], index]) for half in halves]
                entries = [builder.xor(*pair) for pair in zip(entries, picks, strict=True)]
            is_high = builder.icmp_signed("<", levels, _BYTES([0] * _LANES))
            builder.store(builder.select(is_high, entries[1], entries[0]), out, align=1)
        return builder.and_(values[3], _INT64(-_LANES))

    return types.int64(source, target, table, types.int64), build


@inlined
def look_up(source: Span, target: Span, table: Span, count: int) -> None:
    """What is not shuffled goes four at a time, since one store for each would be the limit."""
    words, out = viewed(source, uint32), viewed(target, uint32)
    for at in range(_shuffled(source, target, table, count) // 4, count // 4):
        word = words[at]
        low = table[word & 255] | table[word >> 8 & 255] << 8
        out[at] = low | table[word >> 16 & 255] << 16 | table[word >> 24] << 24
    for at in range(count & -4, count):
        target[at] = table[source[at]]
