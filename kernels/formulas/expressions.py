"""A *formula* as data: a list of float32 instructions, which every back end rounds alike.

An instruction is a name and its operands, which are the numbers of earlier instructions. A
constant holds its bits, and an input its number. `spellings.py` says what each name does.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

Instruction = tuple[Any, ...]
Result = TypeVar("Result")
# The inputs. The first three are a pixel's channels. X and Y count pixels from 0, and TOP is the
# dtype's greatest value, or 1. The plan's values follow.
X, Y, WIDTH, HEIGHT, CHANNEL, CHANNEL_COUNT, TOP, FIRST_PARAMETER = range(3, 11)
MOST_INSTRUCTIONS = 4096
_FLAGS = frozenset(("less", "at_most", "equal", "both", "either", "opposite"))


class Formula(NamedTuple):
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    @property
    def inputs(self) -> frozenset[int]:
        return frozenset(operands[0] for name, *operands in self.instructions if name == "input")

    @property
    def parameters(self) -> int:
        """How many of the plan's values it needs."""
        return max(max(self.inputs, default=0) + 1 - FIRST_PARAMETER, 0)

    def run(self, operations: Mapping[str, Callable[..., Result]]) -> list[Result]:
        """Its outputs, given a function for each name. "constant" gets a float."""
        results: dict[int, Result] = {}
        last_uses = {
            operand: number
            for number, (name, *operands) in enumerate(self.instructions)
            for operand in (() if name in ("input", "constant") else operands)
        }
        for number, (name, *operands) in enumerate(self.instructions):
            if name == "input":
                results[number] = operations[name](int(operands[0]))
            elif name == "constant":
                results[number] = operations[name](*struct.unpack("f", struct.pack("I", *operands)))
            else:
                results[number] = operations[name](*(results[operand] for operand in operands))
                for operand in set(operands) - set(self.outputs):
                    if last_uses[operand] == number:  # it may be a whole batch
                        del results[operand]
        return [results[output] for output in self.outputs]


class Builder:
    """Collects instructions, each of them once."""

    def __init__(self) -> None:
        self._numbers: dict[Instruction, int] = {}

    def _add(self, *instruction: Any) -> Value:
        if len(self._numbers) >= MOST_INSTRUCTIONS:
            raise ValueError(f"a formula may take up to {MOST_INSTRUCTIONS} basic operations")
        number = self._numbers.setdefault(instruction, len(self._numbers))
        return Value(self, number, instruction[0] in _FLAGS)

    def input(self, number: int) -> Value:
        return self._add("input", number)

    def number(self, given: Operand) -> Value:
        """A flag counts as 0 or 1."""
        if isinstance(given, Value):
            return self.apply("where", given, 1, 0) if given.is_flag else given
        limited = given * float("inf") if abs(given) > 3.4028235e38 else given
        return self._add("constant", *struct.unpack("I", struct.pack("f", limited)))

    def apply(self, name: str, *operands: Operand) -> Value:
        flags = {"where": 1, "opposite": 1, "both": 2, "either": 2}.get(name, 0)
        values = [self.number(operand) for operand in operands[flags:]]
        for flag in reversed(operands[:flags]):
            if not (isinstance(flag, Value) and flag.is_flag):
                raise TypeError("a condition must be a comparison, as in torch.where(x > 0, ...)")
            values.insert(0, flag)
        return self._add(name, *(value.place for value in values))

    def inlined(self, formula: Formula, inputs: Mapping[int, Operand]) -> list[Value]:
        """Its outputs, with some of its inputs replaced."""
        operations: dict[str, Callable[..., Value]] = {
            name: lambda *operands, name=name: self.apply(name, *operands)
            for name, *_ in formula.instructions
        }
        operations["constant"] = self.number
        operations["input"] = lambda n: self.number(inputs[n]) if n in inputs else self.input(n)
        return formula.run(operations)

    def formula(self, outputs: Sequence[Operand]) -> Formula:
        """With only the instructions that these need."""
        ends = [self.number(output).place for output in outputs]
        instructions, needed = list(self._numbers), set(ends)
        for number in reversed(range(len(instructions))):
            name, *operands = instructions[number]
            if number in needed and name not in ("input", "constant"):
                needed.update(operands)
        places = {old: new for new, old in enumerate(sorted(needed))}
        kept = [
            (name, *(operands if name in ("input", "constant") else map(places.get, operands)))
            for name, *operands in map(instructions.__getitem__, places)
        ]
        return Formula(tuple(kept), tuple(places[end] for end in ends))


def _operator(name: str, swaps: bool = False) -> Callable[[Value, Operand], Value]:
    def method(own: Value, other: Operand) -> Value:
        return own.builder.apply(name, *((other, own) if swaps else (own, other)))

    return method


class Value:
    """The result of an instruction. Python's operators on it add further ones."""

    def __init__(self, builder: Builder, place: int, is_flag: bool) -> None:
        self.builder, self.place, self.is_flag = builder, place, is_flag

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("at_most"), _operator("at_most", True)
    __and__, __or__, equals = _operator("both"), _operator("either"), _operator("equal")

    def __neg__(self) -> Value:
        return self * -1

    def __invert__(self) -> Value:
        return self.then("opposite")

    def __abs__(self) -> Value:
        return self.then("absolute")

    def then(self, name: str) -> Value:
        return self.builder.apply(name, self)


Operand = Value | float


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return condition.builder.apply("where", condition, if_true, if_false)
