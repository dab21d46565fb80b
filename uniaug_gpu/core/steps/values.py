"""Steps that work value by value."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch

from uniaug_gpu.core.forms import Colour, Form, Numbers, Size
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.core.steps.geometry import ATTEMPTS, area_sampler
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Box, Choice, Deviates, Ranges, Sampler


@dataclass(frozen=True)
class Lighting(Step):
    """Adds an offset to each channel. uint8 gets it rounded to levels, and is clamped."""

    matrix: Numbers  # 3x3, from three normal deviates to the offsets of the channels
    op = codes.LIGHTING

    def samplers(self) -> tuple[Sampler, ...]:
        return (Deviates(self.op, self.matrix),)

    def check(self, source: Form) -> None:
        source.check_colour("PCALighting")
        if source.channels != 3:
            raise ValueError("PCALighting needs images with 3 channels, got 1")


@dataclass(frozen=True)
class Permute(Step):
    """Sorts the channels by their keys. Beyond four channels, the keys are hashed."""

    op = codes.PERMUTE

    def samplers(self) -> tuple[Sampler, ...]:
        return (Ranges.of(self.op, [(0, 1)] * codes.VALUES),)


@dataclass(frozen=True)
class Normalize(Step):
    """value * scale + shift in float32, stored in any float dtype and either layout.

    The statistics count uint8 as level / 255, and other values as they are.
    """

    mean: Numbers
    std: Numbers
    dtype: str | None = None
    channels_last: bool | None = None
    unit: float = field(default=0.0, kw_only=True)  # if not 0, what counts as 1 in every dtype

    @property
    def slots(self) -> int:
        return 0

    @property
    def ops(self) -> frozenset[int]:
        return frozenset()

    @property
    def only_converts(self) -> bool:
        return set(self.mean) == {0} and set(self.std) == {1}

    def factors(self, source: Form) -> tuple[float, float]:
        """Levels first become level * a + level * b, in float32."""
        return 1.0, 0.0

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
        top = self.unit or (255 if source.dtype == torch.uint8 else 1)
        scale, shift = np.array([1 / (top * std), -mean / std], np.float32).tolist()
        return tuple(scale), tuple(shift)


@dataclass(frozen=True)
class Convert(Normalize):
    """A change of dtype alone, rounded as torchvision rounds it."""

    mean: Numbers = (0.0,)
    std: Numbers = (1.0,)
    scales: bool = True  # between the greatest values of the two dtypes, which for floats is 1
    # As `ToTensor` and `ToPILImage` do it: they scale only between uint8 and floats, by 255.
    divides: bool = False
    SAME: ClassVar[str] = "same"  # a `dtype` that leaves the images as they are

    def for_labels(self) -> Step:
        return self

    def result(self, source: Form) -> Form:
        to_levels = self.divides and self.dtype == "uint8"
        if self.dtype == self.SAME or (to_levels and not source.dtype.is_floating_point):
            return source
        return super().result(source)

    def factors(self, source: Form) -> tuple[float, float]:
        if self.unit and not source.dtype.is_floating_point:  # then it is only for integers
            return 1 / self.unit, 0.0
        if source.dtype != torch.uint8 or not self.scales:  # `ToTensor` scales only uint8
            return 1 / source.limits[1] if self.scales and not self.divides else 1.0, 0.0
        # Their sum equals level / 255 for all 256 levels. One reciprocal misses 126.
        return (257 / 65536, 1 / 255 - 257 / 65536) if self.divides else (1 / 255, 0.0)

    def scale_and_shift(self, source: Form) -> tuple[Colour, Colour]:
        return source.colour("scale", (1.0,)), source.colour("shift", (0.0,))


@dataclass(frozen=True)
class Noise(Step):
    """Adds a normal deviate to each value. uint8 gets it in levels, rounded toward zero."""

    mean: float
    sigma: float
    clips: bool  # to the form's limits. Otherwise uint8 wraps
    op = codes.NOISE

    @property
    def choices(self) -> np.ndarray:
        return np.array(Choice(self.op, 1.0, 0.0, 1.0), np.float64)

    def in_units(self, source: Form) -> tuple[float, float]:
        top = source.limits[1]
        return float(np.float32(self.mean * top)), float(np.float32(self.sigma * top))


@dataclass(frozen=True, kw_only=True)
class Erase(Step):
    """Fills a box, which is cut off at the borders."""

    fill: Numbers
    noise: int = codes.FLAT  # otherwise the box is the key of the noise that fills it
    op = codes.ERASE

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.all(values[:, 0, :2] <= sizes, axis=1)

    def check(self, source: Form) -> None:
        source.stored(self.fill)
        if self.noise and not source.dtype.is_floating_point:
            raise TypeError(
                f"random erasing paints normal deviates, which {source.dtype} cannot hold: "
                "put it after Normalize"
            )


@dataclass(frozen=True)
class EraseAround(Erase):
    """A box of one size, around a uniform pixel."""

    size: Size

    def samplers(self) -> tuple[Sampler, ...]:
        height, width = self.size
        return (Box(self.op, False, -1, -1, height // 2, width // 2, height, width),)


@dataclass(frozen=True)
class EraseArea(Erase):
    """A box of random area and aspect."""

    probability: float
    scale: tuple[float, float]
    ratio: tuple[float, float]

    def samplers(self) -> tuple[Sampler, ...]:
        return (area_sampler(self.op, self.probability, ATTEMPTS, self.scale, self.ratio),)
