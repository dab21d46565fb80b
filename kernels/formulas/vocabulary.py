"""The words that `draws.py` is written in, beside Python's operators.

They are defined here in numpy, which runs that text as it stands. Numba and Triton each give `bind`
their own version of every word.

A value is one number that all images share, or one for each image in hand. Numba has one image in
hand, Triton a block of them, and numpy the whole batch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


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


where, minimum, maximum, absolute = np.where, np.minimum, np.maximum, np.absolute
floor, sqrt, exp, log = np.floor, np.sqrt, np.exp, np.log
rint = np.rint  # half to even. Back ends differ in the sign of a zero that comes from below


def cos_sin(angle: Floats) -> tuple[Floats, Floats]:
    """For radians within a few turns of zero."""
    return np.cos(angle), np.sin(angle)


def to_int(value: Floats) -> Ints:
    """Rounded towards zero. It must fit in 32 bits."""
    return value.astype(np.int64)


def load(pointer: Pointer) -> Floats:
    return pointer.table[pointer.index]


def shares(philox: Philox, slot: Ints | int, block: Ints | int) -> Floats:
    """Four numbers for each image, uniform on [0, 1). Every back end gives the same bits."""
    return philox.shares(slot, block)


def per_image(philox: Philox, value: Floats | float) -> Floats:
    """A float64 for each image. Triton needs it where a branch or a loop would otherwise turn a
    shared number into one for each image."""
    return np.full(len(philox.images), value, np.float64)


def holds_for_any(condition: Flags) -> bool:
    return bool(condition.any())


def may_hold(condition: Flags) -> bool:
    """False only if it holds for no image. It guards work that is harmless but seldom needed, so a
    back end may say True without looking."""
    return bool(condition.any())


TYPES = "Floats", "Ints", "Flags", "Pointer", "OptionalPointer", "Philox"
WORDS = {"where", "minimum", "maximum", "absolute", "floor", "sqrt", "exp", "log", "rint"}
WORDS |= {"cos_sin", "to_int", "load", "shares", "per_image", "holds_for_any", "may_hold"}


def bind(
    module: ModuleType, words: Mapping[str, object], jit: Callable[[FunctionType], object]
) -> SimpleNamespace:
    """A module's functions, each given to `jit`, that see `words` and each other as their globals.

    Functions that the module imports by name are bound too, so they must not call others.
    """
    if missing := WORDS - words.keys():
        raise NotImplementedError(f"{module.__name__} also needs the words {sorted(missing)}")
    names = {**vars(module), **words}
    for name, value in vars(module).items():
        if isinstance(value, FunctionType) and name not in words:
            names[name] = jit(FunctionType(value.__code__, names, value.__name__))
    return SimpleNamespace(**names)
