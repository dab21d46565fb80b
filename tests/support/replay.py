"""Makes Triton's interpreter work out the types of each operation once.

For `x + 1`, Triton promotes, casts and broadcasts, and then asks a builder for the arithmetic.
Which calls it makes depends on types and constants alone, since the compiler runs the same code
with no data. So they are recorded the first time, and repeated after that. The builder is Triton's
own, and still does all the arithmetic and every access.
"""

import copy
import functools
from contextlib import contextmanager
from unittest import mock

import triton.language as tl
from triton.runtime import interpreter

# With the operators. Each gives one tensor or none, and reads nothing but its arguments.
BUILTINS = {"to", "cast", "where", "minimum", "maximum", "abs", "floor", "gather"}
BUILTINS |= {"full", "arange", "load", "store"}
Builder, builder = interpreter.InterpreterBuilder, interpreter.interpreter_builder


def _constant(value):
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0."""
    kind = type(value)
    if kind is tl.constexpr:
        return kind, _constant(value.value)
    if kind in (tuple, list, tl.tuple):
        return kind, *map(_constant, value)
    if value is None or isinstance(value, (int, float, str, slice, tl.dtype)):
        return kind, repr(value)
    raise TypeError(f"{kind} may hold data")


class _Recipe:
    """The builder's calls for one operation. Their arguments are places in a list of values."""

    values = None  # constants, with gaps for the tensors given and for what the calls return

    def record(self, call, arguments):
        # Copies, so that `x * x` is recorded with two operands.
        arguments = [
            tl.tensor(copy.copy(x.handle), x.type) if type(x) is tl.tensor else x for x in arguments
        ]
        values = [x.handle for x in arguments if type(x) is tl.tensor]
        varying = {id(handle): at for at, handle in enumerate(values)}
        self.given, self.calls = len(values), []

        def place(value):
            if id(value) in varying:
                return varying[id(value)]
            values.append(value)
            return len(values) - 1

        def recorded(name, *operands):
            builder.__class__ = Builder  # its calls to itself are repeated with it
            result = getattr(builder, name)(*operands)
            builder.__class__ = Recording
            if any(id(operand) in varying for operand in operands):
                self.calls.append((name, [*map(place, operands)], len(values)))
                if result is not None:
                    varying[id(result)] = len(values)
                values.append(result)
            return result

        class Recording(Builder):
            def __getattribute__(self, name):
                if name.startswith("create_"):
                    return functools.partial(recorded, name)
                return super().__getattribute__(name)

        builder.__class__ = Recording
        try:
            result = call(arguments)
        finally:
            builder.__class__ = Builder
        self.result = None if result is None else (place(result.handle), vars(result).copy())
        self.values = [None if id(value) in varying else value for value in values[self.given :]]
        if self.result:
            del self.result[1]["handle"]
        return result

    def repeat(self, handles):
        values = handles + self.values
        for name, operands, at in self.calls:
            values[at] = getattr(builder, name)(*[values[own] for own in operands])
        if self.result is None:
            return None
        at, fields = self.result
        result = object.__new__(tl.tensor)
        result.__dict__ = {"handle": values[at], **fields}
        return result


@functools.lru_cache(1 << 14)
def _recipe(*key):
    return _Recipe()


def _remembering(builtin):
    def call(*args, _semantic, **kwargs):
        if type(builder) is not Builder:  # part of an operation that is being recorded
            return builtin(*args, **kwargs, _semantic=_semantic)
        arguments = [*args, *kwargs.values()]
        try:
            types = [x.type.name if type(x) is tl.tensor else _constant(x) for x in arguments]
        except TypeError:
            return builtin(*args, **kwargs, _semantic=_semantic)
        recipe = _recipe(builtin, *types, *kwargs)
        if recipe.values is not None:
            return recipe.repeat([x.handle for x in arguments if type(x) is tl.tensor])

        def real(own):
            named = dict(zip(kwargs, own[len(args) :], strict=True))
            return builtin(*own[: len(args)], **named, _semantic=_semantic)

        return recipe.record(real, arguments)

    return call


@contextmanager
def replaying():
    patch, numpy_type, numpy_types = interpreter._patch_attr, interpreter._get_np_dtype, {}

    def patch_builtin(owner, name, builtin, *others):
        chosen = name in BUILTINS or name.startswith("__")
        patch(owner, name, _remembering(builtin) if chosen else builtin, *others)

    def known_type(own):
        if own.name not in numpy_types:
            numpy_types[own.name] = numpy_type(own)
        return numpy_types[own.name]

    with mock.patch.multiple(interpreter, _patch_attr=patch_builtin, _get_np_dtype=known_type):
        yield
