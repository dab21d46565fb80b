"""Steps that work value by value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from uniaug_gpu.core.forms import Colour, Form, Numbers, Size
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.core.steps.geometry import ATTEMPTS, area_sampler
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Box, Deviates, Sampler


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
        return (area_sampler(self.op, self.probability, ATTEMPTS, self.scale, self.ratio),)
