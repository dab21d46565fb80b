"""Steps that are a formula, with a plan's values as its parameters."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from uniaug_gpu.core.forms import MAX_CHANNELS, Form
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.core.steps.warps import Range, Warp
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Ranges, Sampler
from uniaug_gpu.kernels.formulas import functions
from uniaug_gpu.kernels.formulas.expressions import (
    CHANNEL,
    CHANNEL_COUNT,
    TOP,
    Builder,
    Formula,
    Value,
    X,
    Y,
    where,
)


@dataclass(frozen=True)
class Parametric(Step):
    formula: Formula
    ranges: tuple[Range, ...]  # of its parameters, of which a slot holds four

    def __post_init__(self) -> None:
        object.__setattr__(self, "formula", Formula(*self.formula))
        if self.formula.parameters > codes.VALUES * self.slots:
            raise ValueError("the formula reads more parameters than its step draws")

    @property
    def slots(self) -> int:
        return max(-(-len(self.ranges) // codes.VALUES), 1)

    @property
    def is_certain(self) -> bool:
        return all(low == high for low, high in self.ranges)

    def samplers(self) -> tuple[Sampler, ...]:
        ranges = [*self.ranges, *[(0.0, 0.0)] * codes.VALUES]
        firsts = range(0, self.slots * codes.VALUES, codes.VALUES)
        (op,) = self.ops
        return tuple(Ranges.of(op, ranges[first : first + codes.VALUES]) for first in firsts)

    def check_drawn(self, ops: np.ndarray, values: np.ndarray) -> None:
        if (ops != ops[:, :1]).any():
            raise ValueError(f"the plan must hold {self.slots} ops for this step, or none")


@dataclass(frozen=True)
class Pointwise(Parametric):
    """A formula of one value, or with three outputs, of a pixel's three channels."""

    counts_levels: bool = False  # uint8 is its stored numbers, and not level / 255
    code: int = codes.FORMULA  # the op of its slot
    channels: tuple[int, int] = (1, MAX_CHANNELS)  # the least and the most that it takes
    grey: Formula | None = None  # for one channel, in place of a formula of three
    # Of each image's stored numbers, which replaces its last parameter: their mean, or the standard
    # deviation of what lies halfway between each pixel's least and greatest.
    statistic: str = ""
    MEAN: ClassVar[str] = "mean"
    SPREAD: ClassVar[str] = "spread"

    @property
    def ops(self) -> frozenset[int]:
        return frozenset((self.code,))

    @property
    def has_places(self) -> bool:
        return not self.formula.inputs.isdisjoint((X, Y))

    def for_channels(self, channels: int) -> Step:
        return replace(self, formula=self.grey) if channels == 1 and self.grey else self

    def check(self, source: Form) -> None:
        if len(self.formula.outputs) == 3 and source.channels != 3:
            raise ValueError(f"a formula of red, green and blue got {source.channels} channel(s)")
        if not self.channels[0] <= source.channels <= self.channels[1]:
            least, most = self.channels
            raise ValueError(f"a step takes {least} to {most} channels, and got {source.channels}")

    def on_stored(self, source: Form, whole_pixel: bool) -> Formula:
        """From stored numbers to those that need only be rounded to be stored: for one value, or
        for all three of a pixel."""
        return _on_stored(self, source._replace(size=None), whole_pixel)


def _as_result(value: Value, dtype: torch.dtype) -> Value:
    """NaN gives 0 in integers. 16-bit ones saturate as they are stored."""
    if dtype == torch.uint8:
        return functions.minimum(where(value > 0, value, 0), 255)
    return value if dtype.is_floating_point else where(value.equals(value), value, 0)


@functools.lru_cache(256)
def _on_stored(step: Pointwise, source: Form, whole_pixel: bool) -> Formula:
    dtype = source.dtype
    builder, is_scaled = Builder(), dtype == torch.uint8 and not step.counts_levels
    given = [builder.input(channel) for channel in range(3 if whole_pixel else 1)]
    if is_scaled:  # their sum equals level / 255 for all 256 levels
        given = [level * (257 / 65536) + level * (1 / 255 - 257 / 65536) for level in given]
    constants = {TOP: 1 if is_scaled else source.limits[1], CHANNEL_COUNT: source.channels}
    if len(step.formula.outputs) == len(given):
        results = builder.inlined(step.formula, constants | dict(enumerate(given)))
    else:
        results = [
            builder.inlined(step.formula, {**constants, 0: value, CHANNEL: channel})[0]
            for channel, value in enumerate(given)
        ]
    return builder.formula([_as_result(x * 255 if is_scaled else x, dtype) for x in results])


@dataclass(frozen=True)
class Distort(Parametric, Warp):
    """Its formula gives the x and y to read for a pixel, with the image's corner at 0."""

    moves_masks: bool = True
    moves_points: bool = True
    op = codes.DISTORTION

    @property
    def moves(self) -> bool:
        return self.moves_masks

    @functools.cached_property
    def positions(self) -> Formula:
        """The same in whole parts of a pixel, so that a position that should be a pixel's centre
        is. NaN lies far outside."""
        builder, far = Builder(), codes.MOST_OUTSIDE
        limited = [
            where(x > -far, functions.minimum(x, far), -far)
            for x in builder.inlined(self.formula, {})
        ]
        return builder.formula(
            [functions.floor(x * 2**codes.DISTORTION_BITS + 0.5) for x in limited]
        )
