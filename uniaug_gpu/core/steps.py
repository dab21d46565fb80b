"""The steps of a pipeline, as plain data. Each knows what it draws and what it gives.

A back end implements six kinds: `Window`, `Resample`, `LevelOps`, `Lighting`, `Normalize` and
`Erase`. Their subclasses differ only in how they draw, so back ends need not know them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch

from uniaug_gpu.core.forms import Colour, Form, Numbers, Size
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Area, Box, Chain, Choice, Deviates, Sampler

Chains = tuple[tuple[Choice, ...], ...]
_ATTEMPTS = 10  # at a box that fits, as in torchvision


@dataclass(frozen=True)
class Step:
    """Fields hold only what JSON can: numbers, strings, None and tuples of those."""

    op: ClassVar[int] = codes.SKIP  # what its slot holds when it applies
    takes_lists: ClassVar[bool] = False

    @property
    def slots(self) -> int:
        """How many columns of a plan it draws."""
        return 1

    @property
    def ops(self) -> frozenset[int]:
        """The ops that its slots may hold."""
        return frozenset((self.op,))

    @property
    def is_random(self) -> bool:
        return self.slots > 0

    @property
    def moves(self) -> bool:
        """Whether a plan for it may move pixels, so that masks must follow."""
        return False

    @property
    def draws_moves(self) -> bool:
        """Whether its own draws may."""
        return self.moves

    @property
    def out_size(self) -> Size | None:
        """The size that it gives every image, if it does. Such a step cannot be skipped."""
        return None

    def in_eval(self) -> Step | None:
        """What stands in for it in `.eval()`, if anything."""
        return None if self.is_random else self

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        """One for each slot."""
        raise NotImplementedError

    @property
    def choices(self) -> np.ndarray:
        """The chains that its `Chain` samplers pick from, as flat numbers."""
        return np.empty(0)

    def result(self, source: Form) -> Form:
        """This may see symbolic sizes, so it compares none."""
        return source._replace(size=self.out_size or source.size)

    def check(self, source: Form) -> None:
        """Raise if it cannot apply to such images."""


class _Framing(Step):
    """Takes a part of each image at one size. In `.eval()` it takes the centre."""

    size: Size
    centred: bool

    @property
    def is_random(self) -> bool:
        return not self.centred

    @property
    def moves(self) -> bool:
        return True

    @property
    def out_size(self) -> Size:
        return self.size

    def in_eval(self) -> Step:
        return replace(self, centred=True)  # type: ignore[call-arg]


@dataclass(frozen=True, kw_only=True)
class Window(Step):
    """An exact map of indices: a flip, or a crop that may reach outside the image."""

    mode: int = codes.CONSTANT
    fill: Numbers = (0.0,)

    @property
    def moves(self) -> bool:
        return True

    def check(self, source: Form) -> None:
        source.stored(self.fill)


@dataclass(frozen=True)
class Flip(Window):
    direction: int  # HFLIP or VFLIP
    probability: float

    @property
    def ops(self) -> frozenset[int]:
        return frozenset((self.direction,))

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        return (Chain(link=0, length=1, chains=1),)

    @property
    def choices(self) -> np.ndarray:
        return np.array(Choice(self.direction, self.probability), np.float64)


@dataclass(frozen=True)
class Crop(_Framing, Window):
    size: Size
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # left, top, right, bottom
    pad_if_needed: bool = False
    centred: bool = False
    op = codes.CROP

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        (height, width), (left, top, right, bottom) = source.known_size, self.padding
        padded = height + top + bottom, width + left + right
        if not self.pad_if_needed and (padded[0] < self.size[0] or padded[1] < self.size[1]):
            raise ValueError(
                f"the crop size {self.size} is larger than the padded image, {padded}. "
                "Pass pad_if_needed=True to pad it further"
            )
        tops = self._offsets(padded[0] - self.size[0], top)
        lefts = self._offsets(padded[1] - self.size[1], left)
        return (Box(self.op, *tops, *lefts, *self.size),)

    def _offsets(self, room: int, before: int) -> tuple[int, int]:
        """On one axis: the least offset into the unpadded image, and how many there are."""
        if self.centred:
            return (round(room / 2) if room >= 0 else -(-room // 2)) - before, 1
        return min(room, 0) - before, abs(room) + 1


def _area(op: int, chance: float, attempts: int, scale: Numbers, ratio: Numbers) -> Area:
    least, most = math.log(ratio[0]), math.log(ratio[1])
    spans = scale[0], scale[1] - scale[0], least, most - least
    return Area(op, chance, attempts, op == codes.ERASE, *spans, ratio[0], ratio[1])


@dataclass(frozen=True)
class Resample(_Framing):
    """A separable, antialiased resize of a box of random area and aspect."""

    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]
    cubic: bool
    centred: bool = False  # the largest centred box of the output's aspect
    op = codes.RESIZED_CROP
    takes_lists = True

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        if self.centred:
            return (_area(self.op, 1, 0, self.scale, (self.size[1] / self.size[0],) * 2),)
        return (_area(self.op, 1, _ATTEMPTS, self.scale, self.ratio),)


@dataclass(frozen=True)
class LevelOps(Step):
    """8-bit ops: `repeats` times, pick one of some chains of `length` choices.

    Floats are rounded to levels first, even those of an image that draws no op.
    """

    chains: Chains = ()
    length: int = 1
    repeats: int = 1
    live: bool = False  # the chains come in a tensor that the module may rewrite
    bilinear: bool = False
    fill: Numbers | None = None  # None for a step that refuses ops that move pixels
    replays: tuple[int, ...] = ()  # ops of `codes.BY_PIXEL` that only a given plan names

    def __post_init__(self) -> None:
        chains = tuple(tuple(Choice(*choice) for choice in chain) for chain in self.chains)
        object.__setattr__(self, "chains", chains)

    @property
    def slots(self) -> int:
        return self.length * self.repeats

    @cached_property
    def ops(self) -> frozenset[int]:
        named = {*self.replays, *(choice.op for chain in self.chains for choice in chain)}
        return (codes.COMMON if self.moves else codes.COMMON - codes.MOVES) | (
            codes.BY_PIXEL & named
        )

    @property
    def moves(self) -> bool:
        return self.fill is not None

    @cached_property
    def draws_moves(self) -> bool:
        return any(choice.op in codes.MOVES for chain in self.chains for choice in chain)

    def most_drawn(self, ops: frozenset[int]) -> int:
        """The most slots of one image that its own draws may fill with any of these ops."""
        counts = (sum(choice.op in ops for choice in chain) for chain in self.chains)
        return self.slots if self.live else self.repeats * max(counts, default=0)

    def in_eval(self) -> None:
        return None

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        links = [
            Chain(n, self.length, len(self.chains), live=self.live) for n in range(self.length)
        ]
        return tuple(links * self.repeats)

    @cached_property
    def choices(self) -> np.ndarray:
        return np.array(self.chains, np.float64).ravel()

    @cached_property
    def _largest_shear(self) -> float:
        shears = [c for chain in self.chains for c in chain if c.op in codes.SHEARS]
        return max((max(-c.low, c.high) for c in shears), default=0)

    def check(self, source: Form) -> None:
        source.check_fill(self.fill or ())
        source.stored(self.fill or (0.0,))
        check_shear(self._largest_shear, source.known_size)


def check_shear(factor: float, size: Size) -> None:
    """Pillow leaves fixed point once a corner maps 32,768 pixels away, and we cannot follow."""
    if factor > 1 and max(size) * (1 + factor) >= 32768:
        raise ValueError(
            f"a shear magnitude of {factor:g} is too large for images of {size}: "
            f"it must be below {32768 / max(size) - 1:g}"
        )


@dataclass(frozen=True)
class Lighting(Step):
    """Adds an offset to each channel. uint8 gets it rounded to levels, and is clamped."""

    matrix: Numbers  # 3x3, from three normal deviates to the offsets of the channels
    op = codes.LIGHTING

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        return (Deviates(self.op, self.matrix),)

    def check(self, source: Form) -> None:
        if source.channels != 3:
            raise ValueError("PCALighting needs images with 3 channels, got 1")


@dataclass(frozen=True)
class Normalize(Step):
    """value * scale + shift in float32, stored in any float dtype and either layout."""

    mean: Numbers
    std: Numbers
    dtype: str | None = None
    channels_last: bool | None = None

    @property
    def slots(self) -> int:
        return 0

    @property
    def ops(self) -> frozenset[int]:
        return frozenset()

    @property
    def only_converts(self) -> bool:
        return set(self.mean) == {0} and set(self.std) == {1}

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        return ()

    def result(self, source: Form) -> Form:
        own = source.dtype if source.dtype.is_floating_point else torch.float32
        last = source.channels_last if self.channels_last is None else self.channels_last
        dtype = getattr(torch, self.dtype) if self.dtype else own
        return source._replace(dtype=dtype, channels_last=last and source.channels > 1)

    def check(self, source: Form) -> None:
        self.scale_and_shift(source)

    def scale_and_shift(self, source: Form) -> tuple[Colour, Colour]:
        mean = np.array(source.colour("mean", self.mean))
        std = np.array(source.colour("std", self.std))
        top = 255 if source.dtype == torch.uint8 else 1
        scale, shift = np.array([1 / (top * std), -mean / std], np.float32).tolist()
        return tuple(scale), tuple(shift)


@dataclass(frozen=True, kw_only=True)
class Erase(Step):
    """Fills a box, which is cut off at the borders."""

    fill: Numbers
    op = codes.ERASE

    def check(self, source: Form) -> None:
        source.stored(self.fill)


@dataclass(frozen=True)
class EraseAround(Erase):
    """A box of one size, around a uniform pixel."""

    size: Size

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        (tall, wide), (height, width) = source.known_size, self.size
        return (Box(self.op, -(height // 2), tall, -(width // 2), wide, height, width),)


@dataclass(frozen=True)
class EraseArea(Erase):
    """A box of random area and aspect."""

    probability: float
    scale: tuple[float, float]
    ratio: tuple[float, float]

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        return (_area(self.op, self.probability, _ATTEMPTS, self.scale, self.ratio),)
