"""Steps that read other places than the one that they write."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from uniaug_gpu.core.forms import MAX_SIDE, MAX_UNMADE_SIDE, Form, Numbers, Size
from uniaug_gpu.core.sizes import EXACT, GROWN, Rule, resized
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.kernels.common import codes, samplers
from uniaug_gpu.kernels.common.samplers import Area, Box, Choice, Ranges, Sampler, Scaled

ATTEMPTS = 10  # at a box that fits, as in torchvision


def _check_result(name: str, rule: Rule, size: Size, most: int = MAX_SIDE) -> None:
    result = resized(rule, *size)
    if not (min(result) > 0 and max(result) <= most):
        raise ValueError(
            f"{name} would take an image of {size} to {result}, "
            f"and each side must be from 1 to {most}"
        )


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
    def rule(self) -> Rule:
        return EXACT, *self.size

    def in_eval(self) -> Step:
        return replace(self, centred=True)  # type: ignore[call-arg]


@dataclass(frozen=True, kw_only=True)
class Window(Step):
    """An exact map of indices: a flip, or if it has a `rule`, a crop that may reach outside."""

    mode: int = codes.CONSTANT
    fill: Numbers = (0.0,)

    @property
    def moves(self) -> bool:
        return True

    def for_labels(self) -> Step:
        return self

    def check(self, source: Form) -> None:
        source.stored(self.fill)


@dataclass(frozen=True)
class Flip(Window):
    direction: int  # HFLIP or VFLIP
    probability: float

    @property
    def is_certain(self) -> bool:
        return self.probability == 1

    @property
    def ops(self) -> frozenset[int]:
        return frozenset((self.direction,))

    @property
    def choices(self) -> np.ndarray:
        return np.array(Choice(self.direction, self.probability), np.float64)


@dataclass(frozen=True)
class Crop(_Framing, Window):
    size: Size
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # left, top, right, bottom
    pad_if_needed: bool = False
    centred: bool = False
    corner: int = 0  # from 1, in reading order, in place of the centre
    op = codes.CROP

    def samplers(self) -> tuple[Sampler, ...]:
        (height, width), (left, top, right, bottom) = self.size, self.padding
        spare = top + bottom - height, left + right - width
        return (Box(self.op, self.centred, *spare, top, left, height, width, self.corner),)

    @property
    def mirrors(self) -> bool:
        return self.mode in codes.MIRRORS and (self.pad_if_needed or any(self.padding))

    def may_pad(self, size: Size) -> bool:
        is_smaller = size[0] < self.size[0] or size[1] < self.size[1]
        return self.mode == codes.CONSTANT and (is_smaller or any(self.padding))

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        left, top, right, bottom = self.padding
        room, place = (
            sizes + np.array((top + bottom, left + right)) - self.size,
            values[:, 0, :2] + (top, left),
        )
        return ((place >= np.minimum(room, 0)) & (place <= np.maximum(room, 0))).all(1)

    def check_size(self, size: Size) -> None:
        left, top, right, bottom = self.padding
        padded = size[0] + top + bottom, size[1] + left + right
        if not self.pad_if_needed and (padded[0] < self.size[0] or padded[1] < self.size[1]):
            raise ValueError(
                f"the crop size {self.size} is larger than the padded image, {padded}. "
                "Pass pad_if_needed=True to pad it further"
            )


@dataclass(frozen=True)
class Pad(Window):
    padding: tuple[int, int, int, int]  # left, top, right, bottom
    op = codes.PAD

    @property
    def is_random(self) -> bool:
        return False

    @property
    def rule(self) -> Rule:
        left, top, right, bottom = self.padding
        return GROWN, top + bottom, left + right

    def samplers(self) -> tuple[Sampler, ...]:
        corner = -self.padding[1], -self.padding[0], 0, 0
        return (Ranges.of(self.op, [(own, own) for own in corner]),)

    @property
    def cuts_first(self) -> bool:
        """Whether it mirrors an axis that it also cuts. What is cut off must not show again."""
        left, top, right, bottom = self.padding
        return self.mirrors and (left * right < 0 or top * bottom < 0)

    @property
    def mirrors(self) -> bool:
        return self.mode in codes.MIRRORS and max(self.padding) > 0

    def may_pad(self, size: Size) -> bool:
        return self.mode == codes.CONSTANT and max(self.padding) > 0

    def check_size(self, size: Size) -> None:
        _check_result("Pad", self.rule, size)
        if self.cuts_first:
            left, top, right, bottom = (min(side, 0) for side in self.padding)
            _check_result("Pad's cut", (GROWN, top + bottom, left + right), size)


def area_sampler(op: int, chance: float, attempts: int, scale: Numbers, ratio: Numbers) -> Area:
    least, most = math.log(ratio[0]), math.log(ratio[1])
    spans = scale[0], scale[1] - scale[0], least, most - least
    return Area(op, chance, attempts, op == codes.ERASE, *spans, ratio[0], ratio[1])


@dataclass(frozen=True)
class Resample(_Framing):
    """A separable resize of a box of random area and aspect."""

    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]
    cubic: bool
    centred: bool = False  # the largest centred box of the output's aspect
    nearest: bool = False
    either: bool = False  # each image draws bilinear or bicubic
    fill: Numbers = field(default=(0.0,), kw_only=True)  # only a `ScaledCrop` reaches outside
    # torch always goes across first, and its nearest takes the pixel under a corner, not a centre.
    like_torch: bool = field(default=False, kw_only=True)
    antialias: bool = field(default=True, kw_only=True)  # only torch's can do without
    op = codes.RESIZED_CROP

    @property
    def floors(self) -> bool:
        """Whether it is torch's nearest, which its masks then take too."""
        return self.nearest and self.like_torch

    @property
    def filters(self) -> dict[int, int]:
        """The filter of each op that it draws."""
        if self.either:
            return {codes.RESIZED_CROP: codes.LINEAR, codes.BICUBIC_CROP: codes.CUBIC}
        own = codes.NEAREST if self.nearest else codes.CUBIC if self.cubic else codes.LINEAR
        return {self.op: own}

    @property
    def ops(self) -> frozenset[int]:
        return frozenset(self.filters)

    def for_labels(self) -> Step:
        return replace(self, nearest=True, cubic=False, either=False, like_torch=self.floors)

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return (values[:, 0, :2] + values[:, 0, 2:] <= sizes).all(1)

    def samplers(self) -> tuple[Sampler, ...]:
        if self.centred:
            aspect = self.size[1] / self.size[0]
            return (area_sampler(codes.RESIZED_CROP, 1, 0, self.scale, (aspect, aspect)),)
        area = area_sampler(codes.RESIZED_CROP, 1, ATTEMPTS, self.scale, self.ratio)
        return (area._replace(other_op=codes.BICUBIC_CROP * self.either),)


@dataclass(frozen=True)
class Resize(Resample):
    """The box is the whole image, and `size` holds the two numbers of a `sizes.Rule`."""

    scale: tuple[float, float] = (1.0, 1.0)
    ratio: tuple[float, float] = (1e-9, 1e9)
    cubic: bool = False
    centred: bool = True
    how: str = EXACT

    @property
    def rule(self) -> Rule:
        return self.how, *self.size

    def samplers(self) -> tuple[Sampler, ...]:
        return (area_sampler(codes.RESIZED_CROP, 1, 0, self.scale, self.ratio),)

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return (values[:, 0, 2:] == sizes).all(1)

    def check_size(self, size: Size, most: int = MAX_SIDE) -> None:
        _check_result("Resize", self.rule, size, most)


@dataclass(frozen=True)
class ScaledCrop(Resample):
    """Resizes the whole image by a factor from `scale`, and crops that, which may reach outside."""

    ratio: tuple[float, float] = (1.0, 1.0)
    cubic: bool = False
    of: int = samplers.OWN_SIZE
    fit: Size = (0, 0)
    middle: bool = False  # its crop is centred while training too
    op = codes.SCALED_CROP

    def samplers(self) -> tuple[Sampler, ...]:
        low, high = self.scale
        if self.centred:
            usual = (low + high) // 2 if self.of == samplers.SHORT_SIDE else 1.0
            low = high = min(max(usual, low), high)
        centred = self.centred or self.middle
        return (Scaled(self.op, centred, *self.size, low, high - low, self.of, *self.fit),)

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """One factor must give both of the scaled sides, which were rounded down."""
        scaled = values[:, 0, 2:]
        least, most = np.where(scaled > 1, scaled, 0) / sizes, (scaled + 1) / sizes
        return (least.max(1) <= most.min(1)) | (scaled.max(1) == MAX_UNMADE_SIDE)

    def may_pad(self, size: Size) -> bool:
        (sampler,) = self.samplers()
        assert isinstance(sampler, Scaled)
        factor = sampler.least
        if self.of == samplers.FITTED:
            factor *= min(self.fit[0] / size[0], self.fit[1] / size[1])
        elif self.of == samplers.SHORT_SIDE:
            factor = math.floor(factor) / min(size)
        return size[0] * factor + 1e-9 < self.size[0] or size[1] * factor + 1e-9 < self.size[1]

    def check(self, source: Form) -> None:
        source.stored(self.fill)


@dataclass(frozen=True)
class Blur(Step):
    """A separable Gaussian filter, across and then down, over reflected borders."""

    radii: Size  # down and across
    sigma: tuple[float, float]
    op = codes.BLUR

    @property
    def is_random(self) -> bool:
        return self.sigma[0] < self.sigma[1]

    @property
    def choices(self) -> np.ndarray:
        return np.array(Choice(self.op, 1.0, *self.sigma), np.float64)

    def check_size(self, size: Size) -> None:
        if self.radii[0] >= size[0] or self.radii[1] >= size[1]:
            raise RuntimeError(  # as torchvision does
                f"GaussianBlur reaches {self.radii} pixels down and across, so it needs an image "
                f"that is larger than that, and got {size}"
            )
