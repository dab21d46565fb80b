"""The words that the formulas are written in, beside Python's operators.

They are defined here in numpy, which runs that text as it stands. Numba and Triton each give `bind`
their own version of every word.

A value is one number that all images share, or one for each image in hand. Numba has one image in
hand, Triton a block of them, and numpy the whole batch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Numbers = tuple[Any, ...]


@dataclass(slots=True)
class Pointer:
    """A place in a float64 table. Adding to it moves it along."""

    table: Floats
    index: Ints | int = 0

    def __add__(self, count: Ints | int) -> Pointer:
        return Pointer(self.table, self.index + count)


OptionalPointer = Pointer | None  # Triton cannot read a union in a signature


class Philox(Protocol):
    """The seed, the call and the images in hand, in a form that only `shares` looks into."""

    @property
    def images(self) -> Ints: ...

    def shares(self, slot: Ints | int, block: Ints | int) -> Floats: ...


where: Callable[[Any, Any, Any], Any] = np.where
minimum, maximum, absolute = np.minimum, np.maximum, np.absolute
floor, sqrt, exp, log, tan = np.floor, np.sqrt, np.exp, np.log, np.tan
rint = np.rint  # half to even. Back ends differ in the sign of a zero that comes from below


def cos_sin(angle: Floats) -> tuple[Floats, Floats]:
    """For radians within a few turns of zero."""
    return np.cos(angle), np.sin(angle)


def to_int(value: Floats | Flags) -> Ints:
    """Rounded towards zero. It must fit in 32 bits."""
    return value.astype(np.int64)


def as_float64(value: Floats) -> Floats:
    return value.astype(np.float64)


def as_float32(value: Floats) -> Floats:
    """The nearest one, as a float64."""
    return value.astype(np.float32).astype(np.float64)


def finite(value: Floats) -> Floats:
    """A plan's value, which is not to be trusted, as a float64 within 1e9 of zero."""
    return np.nan_to_num(value).astype(np.float64).clip(-1e9, 1e9)


def load(pointer: Pointer) -> Floats:
    return pointer.table[pointer.index]


def store(pointer: Pointer, value: Floats, wanted: Flags) -> None:
    """All three have one entry for each image or object in hand."""
    pointer.table[pointer.index[wanted]] = value[wanted]  # type: ignore[index]


def shares(philox: Philox, slot: Ints | int, block: Ints | int) -> Floats:
    """Four numbers for each image, uniform on [0, 1). Every back end gives the same bits."""
    return philox.shares(slot, block)


def per_image(philox: Philox, value: Floats | Ints | float) -> Floats:
    """A float64 for each image. Triton needs it where a branch or a loop would otherwise turn a
    shared number into one for each image."""
    return np.full(len(philox.images), value, np.float64)


def holds_for_any(condition: Flags) -> bool:
    return bool(condition.any())


def may_hold(condition: Flags) -> bool:
    """False only if it holds for no image. It guards work that is harmless but seldom needed, so a
    back end may say True without looking."""
    return bool(condition.any())


TYPES = "Floats", "Ints", "Flags", "Numbers", "Pointer", "OptionalPointer", "Philox"


def bind(
    module: ModuleType, words: Mapping[str, object], jit: Callable[[FunctionType], object]
) -> SimpleNamespace:
    """A module's functions, each given to `jit`, that see `words` and each other as their globals.

    Functions that the module imports by name are bound too, so they must not call others.
    """
    used = {name for name, word in vars(module).items() if globals().get(name) is word}
    if missing := {name for name in used if callable(globals()[name])} - {*TYPES, *words}:
        raise NotImplementedError(f"{module.__name__} also needs the words {sorted(missing)}")
    names = {**vars(module), **words}
    for name, value in vars(module).items():
        if isinstance(value, FunctionType) and name not in words:
            names[name] = jit(FunctionType(value.__code__, names, value.__name__))
    return SimpleNamespace(**names)
