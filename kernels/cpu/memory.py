"""Spans: typed pointers, which are all the memory that the CPU kernels know.

`span[i]` reads or writes an element, and `span + n` starts n elements further on. Unlike an array,
a span has no reference count and no negative indices, so loops over it compile quickly and
vectorise. With NUMBA_BOUNDSCHECK=1, an access outside its buffer stops the process.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Span = Any  # in annotations


class SpanType(types.Type):
    """`holds` names a number type that Numba lacks, whose bits the elements are."""

    def __init__(self, dtype: types.Type, holds: str = "") -> None:
        self.dtype, self.holds = dtype, holds
        super().__init__(f"span({holds or dtype})")


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, kind: SpanType) -> None:
        fields = [("start", types.voidptr), ("first", types.int64), ("end", types.int64)]
        super().__init__(manager, kind, fields)


BYTES = SpanType(types.uint8)
_INT64 = ir.IntType(64)


def pointer(builder: Any, own: Any, offset: Any, element: Any, size: Any) -> Any:
    """The IR for the address of `size` bytes that lie `offset` bytes into a span."""
    at = builder.gep(builder.extract_value(own, 0), [offset], inbounds=True)
    if config.BOUNDSCHECK:
        address, size = builder.ptrtoint(at, _INT64), _INT64(size) if type(size) is int else size
        early = builder.icmp_signed("<", address, builder.extract_value(own, 1))
        late = builder.icmp_signed(">", builder.add(address, size), builder.extract_value(own, 2))
        stray = builder.and_(builder.or_(early, late), builder.icmp_signed("!=", size, _INT64(0)))
        with builder.if_then(stray, likely=False):
            cgutils.printf(builder, f"out of bounds in {builder.function.name:.150}\n")
            builder.call(
                _c_function(builder, "fflush", cgutils.voidptr_t), [cgutils.voidptr_t(None)]
            )
            builder.call(_c_function(builder, "abort"), [])
    return builder.bitcast(at, element.as_pointer())


def _c_function(builder: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(ir.VoidType(), arguments)
    return cgutils.get_or_insert_function(builder.module, kind, name)


def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The address of `span[index]`, which are the first two arguments."""
    kind = signature.args[0]
    index = context.cast(builder, values[1], signature.args[1], types.int64)
    stored, offset = context.get_data_type(kind.dtype), _bytes(context, builder, kind, index)
    return pointer(builder, values[0], offset, stored, context.get_abi_sizeof(stored))


def _bytes(context: Any, builder: Any, kind: SpanType, count: Any) -> Any:
    size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    return builder.mul(count, _INT64(size), flags=["nsw"])


@intrinsic
def span(typing: Any, address: Any, count: Any, dtype: Any) -> Any:
    """`count` elements of `dtype`, which is a number type or a record, at an address."""
    is_record = isinstance(dtype, types.TypeRef)
    kind = SpanType(dtype.instance_type if is_record else dtype.dtype)

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        end = builder.add(values[0], _bytes(context, builder, kind, values[1]))
        start = builder.inttoptr(values[0], cgutils.voidptr_t)
        return cgutils.make_anonymous_struct(builder, [start, values[0], end])

    return kind(types.int64, types.int64, dtype), build


@intrinsic
def span_like(typing: Any, address: Any, size: Any, like: Any) -> Any:
    """`size` bytes at an address, as elements of another span's type."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start, end = builder.inttoptr(values[0], cgutils.voidptr_t), builder.add(*values[:2])
        return cgutils.make_anonymous_struct(builder, [start, values[0], end])

    return like(types.int64, types.int64, like), build


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, count: Any) -> Any:
    """A constant number of unwritten float64, which last until the kernel returns."""

    def build(context: Any, builder: Any, *_: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.DoubleType(), count.literal_value)
        first = builder.ptrtoint(room, _INT64)
        start, end = (
            builder.bitcast(room, cgutils.voidptr_t),
            builder.add(first, _INT64(8 * count.literal_value)),
        )
        return cgutils.make_anonymous_struct(builder, [start, first, end])

    return SpanType(types.float64)(count), build


@intrinsic
def viewed(typing: Any, own: Any, dtype: Any) -> Any:
    """The same memory as elements of another number type."""
    return SpanType(dtype.dtype)(own, dtype), lambda context, builder, _, values: values[0]


@intrinsic
def item_bytes(typing: Any, own: Any) -> Any:
    return types.int64(own), lambda context, builder, *_: _bytes(context, builder, own, _INT64(1))


@type_callable(operator.getitem)
def _type_read(_: Any) -> Any:
    return lambda own, index: own.dtype if isinstance(own, SpanType) else None


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    at = _element(context, builder, signature, values)
    return context.unpack_value(builder, signature.args[0].dtype, at, align=1)


@type_callable(operator.setitem)
def _type_write(_: Any) -> Any:
    return lambda own, index, value: types.void if isinstance(own, SpanType) else None


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Number)
def _write(context: Any, builder: Any, signature: Any, values: Any) -> None:
    stored = context.cast(builder, values[2], signature.args[2], signature.args[0].dtype)
    builder.store(stored, _element(context, builder, signature, values), align=1)


@type_callable(operator.add)
def _type_advance(_: Any) -> Any:
    return lambda own, count: own if isinstance(own, SpanType) else None


@lower_builtin(operator.add, SpanType, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    count = context.cast(builder, values[1], signature.args[1], types.int64)
    offset = _bytes(context, builder, signature.args[0], count)
    start = builder.gep(builder.extract_value(values[0], 0), [offset])
    return builder.insert_value(values[0], start, 0)


@intrinsic
def copy(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` elements between spans that do not overlap."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        size = _bytes(context, builder, target, values[2])
        ends = (pointer(builder, own, _INT64(0), ir.IntType(8), size) for own in values[:2])
        cgutils.raw_memcpy(builder, *ends, size, 1)

    return types.void(target, source, types.int64), build


@intrinsic
def call(typing: Any, address: Any, source: Any, target: Any, task: Any) -> Any:
    """Call a kernel. Spans of all types are alike in memory, so these may be of bytes."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values[1:]])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.void(address, source, target, task), build


@intrinsic
def take_next(typing: Any, counter: Any) -> Any:
    """Add one to `counter[0]` atomically, and return what it was."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        at = pointer(builder, values[0], _INT64(0), _INT64, 8)
        return builder.atomic_rmw("add", at, _INT64(1), "monotonic")

    return types.int64(counter), build
