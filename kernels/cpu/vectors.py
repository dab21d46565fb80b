"""Vector code that LLVM does not find by itself, in its portable IR and no one machine's."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from uniaug_gpu.kernels.cpu.memory import pointer

BLOCK = 16  # the bytes within which every processor shuffles quickly
LANES = 32  # bytes that are filtered at once: a multiple of BLOCK
WEIGHT_BITS = 22  # Pillow's
_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _shuffled(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(order))


def _at(builder: Any, own: Any, offset: Any, count: int, element: Any = _BYTE) -> Any:
    return pointer(builder, own, offset, ir.VectorType(element, count), count * element.width // 8)


@intrinsic
def in_word(typing: Any, own: Any, index: Any) -> Any:
    """`own[index]`, shifted out of its 32 bits. Loops then vectorise with no shuffles."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        offset = builder.mul(values[1], _INT64(own.dtype.bitwidth // 8))
        at = pointer(builder, values[0], builder.and_(offset, _INT64(-4)), _INT32, 4)
        bits = builder.trunc(builder.mul(builder.and_(offset, _INT64(3)), _INT64(8)), _INT32)
        word = builder.lshr(builder.load(at, align=1), bits)
        narrow = builder.trunc(word, ir.IntType(own.dtype.bitwidth))
        return builder.bitcast(narrow, context.get_value_type(own.dtype))

    return own.dtype(own, types.int64), build


@intrinsic
def reverse_block(typing: Any, target: Any, source: Any) -> Any:
    """Copy BLOCK integers in reverse order."""

    def build(context: Any, builder: Any, _: Any, spans: Any) -> None:
        element = ir.IntType(source.dtype.bitwidth)
        out, read = (_at(builder, own, _INT64(0), BLOCK, element) for own in spans)
        block = builder.load(read, align=1)
        builder.store(_shuffled(builder, block, block, reversed(range(BLOCK))), out, align=1)

    return types.void(target, source), build


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose each BLOCK x BLOCK square of BLOCK vectors, by four perfect shuffles."""
    half = BLOCK // 2
    orders = [
        [
            at + start + n + other
            for at in range(0, LANES, BLOCK)
            for n in range(half)
            for other in (0, LANES)
        ]
        for start in (0, half)
    ]
    for _ in range(4):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [_shuffled(builder, *pair, order) for pair in pairs for order in orders]
    return rows


@intrinsic
def lines_to_lanes(typing: Any, target: Any, source: Any, pitch: Any) -> Any:
    """Read BLOCK bytes of LANES lines, and write them transposed, as (BLOCK, LANES)."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        rows = []
        for row in range(BLOCK):
            lines = (builder.mul(values[2], _INT64(line)) for line in range(row, LANES, BLOCK))
            parts = [builder.load(_at(builder, values[1], at, BLOCK), align=1) for at in lines]
            while len(parts) > 1:
                pairs, both = zip(parts[::2], parts[1::2], strict=True), 2 * parts[0].type.count
                parts = [_shuffled(builder, *pair, range(both)) for pair in pairs]
            rows += parts
        for row, lanes in enumerate(_transposed(builder, rows)):
            builder.store(lanes, _at(builder, values[0], _INT64(row * LANES), LANES), align=1)

    return types.void(target, source, types.int64), build


@intrinsic
def lanes_to_lines(typing: Any, target: Any, source: Any, pitch: Any) -> Any:
    """The inverse of `lines_to_lanes`."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        places = (_at(builder, values[1], _INT64(row * LANES), LANES) for row in range(BLOCK))
        rows = _transposed(builder, [builder.load(at, align=1) for at in places])
        for row, lanes in enumerate(rows):
            for first in range(0, LANES, BLOCK):
                part = _shuffled(builder, lanes, lanes, range(first, first + BLOCK))
                line = builder.mul(values[2], _INT64(first + row))
                builder.store(part, _at(builder, values[0], line, BLOCK), align=1)

    return types.void(target, source, types.int64), build


@intrinsic
def filter_lanes(typing: Any, target: Any, source: Any, pitch: Any, weights: Any, taps: Any) -> Any:
    """Write LANES bytes, each a rounded and clamped sum over `taps` rows with int32 weights."""
    kind = ir.VectorType(_INT32, LANES)

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        total = cgutils.alloca_once_value(builder, kind([1 << WEIGHT_BITS - 1] * LANES))
        with cgutils.for_range(builder, values[4]) as loop:
            row = _at(builder, values[1], builder.mul(loop.index, values[2]), LANES)
            weight = _at(builder, values[3], builder.mul(loop.index, _INT64(4)), 1, _INT32)
            one = builder.load(weight, align=4)
            levels = builder.zext(builder.load(row, align=1), kind)
            product = builder.mul(levels, _shuffled(builder, one, one, [0] * LANES))
            builder.store(builder.add(builder.load(total), product), total)
        out = builder.ashr(builder.load(total), kind([WEIGHT_BITS] * LANES))
        for comparison, bound in ((">", kind([0] * LANES)), ("<", kind([255] * LANES))):
            out = builder.select(builder.icmp_signed(comparison, out, bound), out, bound)
        narrow = builder.trunc(out, ir.VectorType(_BYTE, LANES))
        builder.store(narrow, _at(builder, values[0], _INT64(0), LANES), align=1)

    return types.void(target, source, types.int64, weights, types.int64), build
