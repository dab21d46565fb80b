"""Steps that read a pixel's neighbours, and move nothing."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from uniaug_gpu.core.forms import Form, Size
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.core.steps.formulas import Parametric
from uniaug_gpu.core.steps.warps import Range
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Choice, Ranges, Sampler
from uniaug_gpu.kernels.formulas.expressions import FIRST_PARAMETER, Builder, Formula, X, Y, where


def _check_reach(radii: Size, size: Size) -> None:
    if radii[0] >= size[0] or radii[1] >= size[1]:
        raise RuntimeError(  # as torchvision does
            f"a blur or filter reaches {radii} pixels down and across, so it needs an image "
            f"that is larger than that, and got {size}"
        )


@dataclass(frozen=True)
class Blur(Step):
    """A separable Gaussian filter, across and then down, over reflected borders."""

    radii: Size  # down and across
    sigma: Range
    op = codes.BLUR

    @property
    def is_random(self) -> bool:
        return self.sigma[0] < self.sigma[1]

    @property
    def choices(self) -> np.ndarray:
        return np.array(Choice(self.op, 1.0, *self.sigma), np.float64)

    def check_size(self, size: Size) -> None:
        _check_reach(self.radii, size)


@dataclass(frozen=True)
class SizedBlur(Blur):
    """It also draws its kernel's side, and reaches half of that. Below 1, it has its `radii`."""

    sides: Range
    op = codes.SIZED_BLUR

    @property
    def is_random(self) -> bool:
        return True

    def samplers(self) -> tuple[Sampler, ...]:
        return (Ranges.of(self.op, [self.sigma, self.sides, (0, 0), (0, 0)]),)


@dataclass(frozen=True)
class Filter(Parametric):
    """Its formula weighs the neighbour that is x across and y down. Those with no weight are left
    out. A sum or a mean reflects the border, and the others repeat it."""

    radius: int
    kind: int = codes.MEAN
    op = codes.FILTER

    def __post_init__(self) -> None:
        super().__post_init__()
        most = codes.MOST_MEDIAN_RADIUS if self.kind == codes.MEDIAN else codes.MOST_RADIUS
        if not 0 <= self.radius <= most:
            raise ValueError(
                f"this filter's kernel may be up to {2 * most + 1} pixels wide, "
                f"and would be {2 * self.radius + 1}"
            )

    @property
    def on_levels(self) -> bool:
        return self.kind == codes.MEDIAN

    @property
    def moves(self) -> bool:
        """Masks are eroded and dilated too."""
        return self.kind in (codes.LEAST, codes.MOST)

    @property
    def mode(self) -> int:
        return codes.REFLECT if self.kind in (codes.SUM, codes.MEAN) else codes.EDGE

    @functools.cached_property
    def weights(self) -> Formula:
        """The formula of nothing but x, y and the parameters, with 0 for NaN."""
        builder = Builder()
        unknown = dict.fromkeys(set(range(FIRST_PARAMETER)) - {X, Y}, 0)
        (weight,) = builder.inlined(self.formula, unknown)
        return builder.formula([where(weight.equals(weight), weight, 0)])

    def check_size(self, size: Size) -> None:
        _check_reach((self.radius, self.radius), size)


@dataclass(frozen=True, kw_only=True)
class Unsharp(Filter):
    """Adds its first parameter times what the filter takes away, around the places where that is
    more than `threshold` levels."""

    threshold: float


@dataclass(frozen=True)
class Clahe(Step):
    """Equalises each tile with a clipped histogram, and blends the tiles' tables.

    With a limit of 0 nothing is clipped, and the darkest level becomes black.
    """

    limits: Range
    tiles: Size  # down and across
    first_only: bool  # of three channels
    op = codes.CLAHE

    @property
    def on_levels(self) -> bool:
        return True

    @property
    def is_certain(self) -> bool:
        return self.limits[0] == self.limits[1]

    @property
    def choices(self) -> np.ndarray:
        return np.array(Choice(self.op, 1.0, *self.limits), np.float64)

    def check(self, source: Form) -> None:
        source.check_colour("equalising")


@dataclass(frozen=True)
class Jpeg(Step):
    """What libjpeg's encoder and decoder leave of an image, with chroma at half its resolution."""

    qualities: tuple[int, int]
    swapped: bool = False  # the channels count as blue, green and red
    op = codes.JPEG

    @property
    def on_levels(self) -> bool:
        return True

    @property
    def is_certain(self) -> bool:
        return self.qualities[0] == self.qualities[1]

    @property
    def choices(self) -> np.ndarray:
        low, high = self.qualities
        return np.ravel([Choice(self.op, 1.0, each, each) for each in range(low, high + 1)])

    def check(self, source: Form) -> None:
        source.check_colour("JPEG")
