"""Makes a `Formula` of a torch function, with `torch.fx`. It needs no source file."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer, TraceError

from uniaug_gpu.kernels.formulas import expressions, functions
from uniaug_gpu.kernels.formulas.expressions import Builder, Formula, Value, where

_SUPPORTED = (
    "arithmetic, comparisons, & | ~, and torch's where, clamp, minimum, maximum, abs, sign, floor, "
    "ceil, round, trunc, sqrt, exp, log, pow, sin, cos and atan2"
)
# By the name of the operator, the torch function or the method.
_OPERATIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "and_", "or_", "invert")},
    **{name: getattr(functions, name) for name in ("minimum", "maximum", "clamp", "sign", "atan2")},
    **{name: getattr(functions, name) for name in ("floor", "ceil", "trunc", "remainder")},
    **{name: getattr(functions, name) for name in ("exp", "log", "sin", "cos")},
    "div": operator.truediv,
    "floordiv": lambda x, y: functions.floor(x / y),
    "mod": functions.remainder,
    "eq": Value.equals,
    "ne": lambda x, y: ~x.equals(y),
    "where": where,
    "clip": functions.clamp,
    "round": functions.rounded,
    "sqrt": lambda x: x.then("square_root"),
    "square": lambda x: x * x,
    "pow": functions.power,
    "float": lambda x: x * 1,
    "near_whole": functions.near_whole,
    "random": lambda *operands: operands[0].builder.apply("random", *operands),
}


class Pixel:
    """What a formula that is being traced can read, as `expressions` numbers its inputs."""

    def __init__(self) -> None:
        self.graph = Graph()
        self._tracer = GraphAppendingTracer(self.graph)
        self.channels = [self.input(number) for number in range(3)]
        self.x, self.y = self.input(expressions.X), self.input(expressions.Y)
        self.width, self.height = self.input(expressions.WIDTH), self.input(expressions.HEIGHT)
        self.channel, self.top = self.input(expressions.CHANNEL), self.input(expressions.TOP)
        self.channel_count = self.input(expressions.CHANNEL_COUNT)

    def _call(self, name: str, *operands: Any) -> Any:
        return self._tracer.create_proxy("call_function", _NAMED[name], operands, {})

    def input(self, number: int) -> Any:
        return self._call("input", number)

    def parameter(self, number: int) -> Any:
        return self.input(expressions.FIRST_PARAMETER + number)

    def random(self, key: Any, first: Any, second: Any = 0) -> Any:
        """Uniform on [0, 1), by a hash of a key and two whole numbers. It may be a further key."""
        return self._call("random", key, first, second)

    def normal(self, key: Any, first: Any, second: Any = 0) -> Any:
        """A normal deviate, by Box and Muller's transform."""
        radius = torch.sqrt(-2 * torch.log(1 - self.random(key, first, second)))
        return radius * torch.cos(math.tau * self.random(self.random(key, -1, -1), first, second))

    def near_whole(self, value: Any) -> Any:
        """A quicker `round`, for less than 2^22 either way."""
        return self._call("near_whole", value)


def _marker(name: str) -> Callable[..., None]:
    def marker(*operands: Any) -> None:
        raise NotImplementedError("it only names a node of a trace")

    marker.__name__ = name
    return marker


_NAMED = {name: _marker(name) for name in ("input", "random", "near_whole")}


def _value_of(node: Node, builder: Builder, values: dict[Node, Value]) -> Value:
    name = node.target if isinstance(node.target, str) else node.target.__name__
    given: list[Any] = list(node.args)
    if name == "input":
        return builder.input(given[0])
    if name not in _OPERATIONS:
        name = f".{given[1]}" if name == "getattr" else "indexing" if name == "getitem" else name
        raise TypeError(
            f"a formula cannot use {name}. It works on single numbers, with {_SUPPORTED}"
        )

    def operand(argument: Any) -> Value | None:
        if isinstance(argument, Node):
            return values[argument]
        if argument is None and name in ("clamp", "clip"):
            return None
        if not isinstance(argument, numbers.Real):
            raise TypeError(f"in a formula, {name} takes only numbers, and got {argument!r}")
        return builder.number(float(argument))

    if name == "pow" and isinstance(given[0], Node) and isinstance(given[1], numbers.Real):
        if given[1] == 0.5:
            return values[given[0]].then("square_root")
        if given[1] in range(-16, 17):
            return functions.whole_power(values[given[0]], int(float(given[1])))
    if node.op == "call_method" and name == "where":
        given[:2] = given[1], given[0]
    if node.kwargs.keys() - {"min", "max"}:
        raise TypeError(f"in a formula, {name} takes no {', '.join(node.kwargs)}")
    keywords = {key: operand(argument) for key, argument in node.kwargs.items()}
    return _OPERATIONS[name](*map(operand, given), **keywords)


def _traced(function: Callable[[Pixel], Sequence[Any]], pixel: Pixel) -> Sequence[Any]:
    try:
        return function(pixel)
    except TraceError:
        raise TypeError(
            "a formula cannot branch on a value or loop over one, as Python's if, and, or, min and "
            "max do. Write torch.where(condition, a, b), & and |, torch.minimum or torch.maximum"
        ) from None
    except (TypeError, NotImplementedError, RuntimeError) as error:
        raise TypeError(
            f"the formula cannot be traced: {error}. Its values are no Python numbers, and its "
            f"constants must be. So write torch.sin and not math.sin. It has {_SUPPORTED}"
        ) from error


def trace(function: Callable[[Pixel], Sequence[Any]]) -> Formula:
    pixel, builder = Pixel(), Builder()
    outputs = _traced(function, pixel)
    values: dict[Node, Value] = {}
    for node in pixel.graph.nodes:
        values[node] = _value_of(node, builder, values)
    for output in outputs:
        if not isinstance(output, (Proxy, int, float)):
            raise TypeError(f"a formula must return numbers, and returned {output!r}")
    return builder.formula([values[x.node] if isinstance(x, Proxy) else x for x in outputs])
