"""Steps that read other places than the one that they write."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from uniaug_gpu.core.forms import MAX_SIDE, MAX_UNMADE_SIDE, Form, Numbers, Size
from uniaug_gpu.core.sizes import AT_LEAST, EXACT, GROWN, MULTIPLE, Rule, resized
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
    rounds_down: bool = False  # a centre that falls between two pixels
    op = codes.CROP

    def samplers(self) -> tuple[Sampler, ...]:
        (height, width), (left, top, right, bottom) = self.size, self.padding
        spare = top + bottom - height, left + right - width
        centred = samplers.DOWNWARD if self.centred and self.rounds_down else self.centred
        return (Box(self.op, centred, *spare, top, left, height, width, self.corner),)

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


@dataclass(frozen=True, kw_only=True)
class CropAt(Crop):
    """A crop at one place, which must lie in the image."""

    top: int
    left: int
    centred: bool = True

    def samplers(self) -> tuple[Sampler, ...]:
        return (Ranges.of(self.op, [(x, x) for x in (self.top, self.left, *self.size)]),)

    def check_size(self, size: Size) -> None:
        end = self.top + self.size[0], self.left + self.size[1]
        if end[0] > size[0] or end[1] > size[1]:
            raise ValueError(f"the crop ends at the row and column {end}, in an image of {size}")


@dataclass(frozen=True)
class PadTo(Window):
    """Pads each side to at least its length in `size`, or to a multiple of that."""

    size: Size
    multiple: bool
    centred: bool
    corner: int = 0  # of the result, in which the image lies. With neither, it lies anywhere
    op = codes.PAD

    @property
    def is_random(self) -> bool:
        return not (self.centred or self.corner)

    @property
    def rule(self) -> Rule:
        return MULTIPLE if self.multiple else AT_LEAST, *self.size

    @property
    def mirrors(self) -> bool:
        return self.mode in codes.MIRRORS

    def in_eval(self) -> Step:
        return replace(self, centred=True) if self.is_random else self

    def samplers(self) -> tuple[Sampler, ...]:
        box = Box(self.op, self.centred, -self.size[0], -self.size[1], 0, 0, 0, 0)
        padding = samplers.TO_MULTIPLE if self.multiple else samplers.TO_SIZE
        return (box._replace(corner=self.corner and 5 - self.corner, padding=padding),)

    def may_pad(self, size: Size) -> bool:
        return self.mode == codes.CONSTANT and (self.multiple or resized(self.rule, *size) != size)

    def check_size(self, size: Size) -> None:
        _check_result("padding", self.rule, size)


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
    masks_floor: bool = field(default=False, kw_only=True)  # whatever the filter, as in OpenCV
    op = codes.RESIZED_CROP

    @property
    def floors(self) -> bool:
        """Whether its masks take torch's nearest."""
        return (self.nearest or self.masks_floor) and self.like_torch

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
