"""Steps that choose which pixels are seen, and at what size."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from uniaug_gpu.core.forms import Form, Numbers, Size
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Area, Box, Chain, Choice, Sampler

ATTEMPTS = 10  # at a box that fits, as in torchvision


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


def area_sampler(op: int, chance: float, attempts: int, scale: Numbers, ratio: Numbers) -> Area:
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
            return (area_sampler(self.op, 1, 0, self.scale, (self.size[1] / self.size[0],) * 2),)
        return (area_sampler(self.op, 1, ATTEMPTS, self.scale, self.ratio),)
