"""Steps that draw the size of their result. The host must know it, so the host draws them.

Their draws follow torchvision's and Albumentations' transforms of the same purpose.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from uniaug_gpu.core.forms import MAX_SIDE, Size
from uniaug_gpu.core.sizes import DRAWN, Rule, resized
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.core.steps.geometry import Resize, ScaledCrop, Window
from uniaug_gpu.core.steps.warps import Turn
from uniaug_gpu.kernels.common import codes, samplers

Slot = tuple[int, float, float, float, float]  # an op and its values
_MOST_ROUNDS = 100  # of an `IoUCrop`'s search, which in torchvision may never end


class Sized(Step):
    """It takes a list of images, and is a segment by itself."""

    reads: ClassVar[str] = ""  # to draw: "boxes" or "masks"

    @property
    def rule(self) -> Rule:
        return DRAWN, 0, 0

    def draw(self, random: np.random.Generator, size: Size, seen: np.ndarray) -> list[Slot]:
        """One image's slots. `seen` is what it `reads`: (n, 4) boxes, or (K, H, W) masks."""
        raise NotImplementedError

    def drawn_sizes(self, values: np.ndarray) -> np.ndarray:
        """(B, 2) int64, from a plan's (B, slots, 4) values."""
        sizes = values[:, 0, 2:] if self.op == codes.CROP else values[:, 1, :2]
        for wrong in sizes[~((sizes >= 1) & (sizes <= MAX_SIDE)).all(1)].tolist():
            raise ValueError(
                f"a step drew the size {wrong[0]:g} x {wrong[1]:g} for an image, "
                f"and each side must be from 1 to {MAX_SIDE}"
            )
        return sizes.astype(np.int64)


def _uniform(random: np.random.Generator, ends: tuple[float, float]) -> float:
    """Of numpy's distributions, only `random` is sure to keep its numbers for a seed."""
    return ends[0] + random.random() * (ends[1] - ends[0])


def _whole(random: np.random.Generator, low: int, high: int) -> int:
    return low + int(random.random() * (high - low + 1))


@dataclass(frozen=True)
class ZoomOut(Sized, Window):
    """Puts the image at a uniform place on a larger canvas."""

    factors: tuple[float, float]
    probability: float
    op = codes.CROP

    def may_pad(self, size: Size) -> bool:
        return True

    def draw(self, random: np.random.Generator, size: Size, seen: np.ndarray) -> list[Slot]:
        factor = _uniform(random, self.factors) if random.random() < self.probability else 1
        height, width = int(size[0] * factor), int(size[1] * factor)
        top, left = (int(spare * random.random()) for spare in (height - size[0], width - size[1]))
        return [(self.op, -top, -left, height, width)]

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return (values[:, 0, :2] + values[:, 0, 2:] >= sizes).all(1)


def _best_overlaps(crops: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Each crop's greatest IoU with a box whose centre it holds, or -1. Both are (n, 4) corners."""
    low, high, first, last = crops[:, None, :2], crops[:, None, 2:], boxes[:, :2], boxes[:, 2:]
    centres = (first + last) / 2
    holds_centre = ((low < centres) & (centres < high)).all(2)
    shared = (np.minimum(high, last) - np.maximum(low, first)).prod(2)
    union = (high - low).prod(2) + (last - first).prod(1) - shared
    return np.where(holds_centre, shared / np.maximum(union, 1), -1).max(1)


class _CropWithin(Sized, Window):
    op = codes.CROP

    def _anywhere(self, random: np.random.Generator, size: Size, crop: Size) -> list[Slot]:
        height, width = (min(max(wanted, 1), side) for wanted, side in zip(crop, size, strict=True))
        top, left = _whole(random, 0, size[0] - height), _whole(random, 0, size[1] - width)
        return [(self.op, top, left, height, width)]

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        corners = values[:, 0, :2]
        return ((corners >= 0) & (corners + values[:, 0, 2:] <= sizes)).all(1)


@dataclass(frozen=True)
class SizedCrop(_CropWithin):
    heights: tuple[int, int]
    ratio: float  # of the width to the height

    def draw(self, random: np.random.Generator, size: Size, seen: np.ndarray) -> list[Slot]:
        height = _whole(random, *self.heights)
        return self._anywhere(random, size, (height, int(height * self.ratio)))


@dataclass(frozen=True)
class SafeCrop(_CropWithin):
    """It holds the hull of the boxes. If there are several, that loses a fraction, `erosion`."""

    erosion: float
    reads = "boxes"

    def draw(self, random: np.random.Generator, size: Size, seen: np.ndarray) -> list[Slot]:
        if len(seen) == 0 or self.erosion == 1:
            height = _whole(random, int(size[0] * (1 - self.erosion)), size[0])
            return self._anywhere(random, size, (height, int(height * size[1] / size[0])))
        sides, low, high = np.array(size[::-1]), seen[:, :2].min(0), seen[:, 2:].max(0)
        margin = (high - low) * self.erosion / 2 if len(seen) > 1 else 0
        low, high = (low + margin).clip(0, sides - 1), (high - margin).clip(0, sides)
        first, end = np.floor(low * random.random(2)), high + (sides - high) * random.random(2)
        width, height = np.maximum(np.floor(end) - first, 1)
        return [(self.op, first[1], first[0], height, width)]


@dataclass(frozen=True)
class MaskCrop(_CropWithin):
    """It holds a uniform pixel of those that a mask marks, if there is one."""

    size: Size
    ignored_labels: tuple[float, ...]
    ignored_planes: tuple[int, ...]
    reads = "masks"

    def draw(self, random: np.random.Generator, size: Size, seen: np.ndarray) -> list[Slot]:
        if self.size[0] > size[0] or self.size[1] > size[1]:
            raise ValueError(f"the crop size {self.size} is larger than the image, {size}")
        planes = [n for n in range(len(seen)) if n not in self.ignored_planes]
        is_marked = seen[planes] != 0
        if self.ignored_labels:
            is_marked &= ~np.isin(seen[planes], self.ignored_labels)
        marked = np.flatnonzero(is_marked.any(0))
        if len(marked) == 0:
            return self._anywhere(random, size, self.size)
        pixel = divmod(int(marked[_whole(random, 0, len(marked) - 1)]), size[1])
        top, left = (
            min(max(place - _whole(random, 0, length - 1), 0), side - length)
            for place, length, side in zip(pixel, self.size, size, strict=True)
        )
        return [(self.op, top, left, *self.size)]


@dataclass(frozen=True)
class IoUCrop(_CropWithin):
    """SSD's crop. The boxes whose centres it does not hold become empty."""

    scale: tuple[float, float]  # of each side
    ratio: tuple[float, float]
    overlaps: tuple[float, ...]  # of which it picks the least that will do. 1 keeps the image
    trials: int
    reads = "boxes"

    def draw(self, random: np.random.Generator, size: Size, seen: np.ndarray) -> list[Slot]:
        sides, (least, most) = np.array(size[::-1]), self.scale
        for _ in range(_MOST_ROUNDS if len(seen) else 0):
            overlap = self.overlaps[int(random.random() * len(self.overlaps))]
            if overlap >= 1:
                break
            scales, places = random.random((2, self.trials, 2))
            tried = np.floor(sides * (least + scales * (most - least)))
            corners = np.floor((sides - tried) * places)
            ratios = tried[:, 0] / np.maximum(tried[:, 1], 1)
            fits = _best_overlaps(np.hstack([corners, corners + tried]), seen) >= overlap
            fits &= (self.ratio[0] <= ratios) & (ratios <= self.ratio[1])
            if fits.any():
                (left, top), (width, height) = corners[fits.argmax()], tried[fits.argmax()]
                return [(self.op, top, left, height, width)]
        return [(self.op, 0, 0, *size)]


@dataclass(frozen=True)
class Rescale(Sized, Resize):
    """Resizes the whole image by a factor, as a `ScaledCrop` does, or to one of `short_sides`."""

    size: Size = (0, 0)  # into which a factor of 1 fits the image. Without it, `scale` is in pixels
    centred: bool = False
    short_sides: tuple[int, ...] = ()
    longest: int = 0  # if it is not 0, the most that `short_sides` may make the other side
    of_own_size: bool = False  # `scale` is a plain factor

    @property
    def slots(self) -> int:
        return 2

    @property
    def ops(self) -> frozenset[int]:
        return frozenset((self.op, codes.SIZE))

    def draw(self, random: np.random.Generator, size: Size, seen: np.ndarray) -> list[Slot]:
        (height, width), (low, high) = size, self.scale
        if self.short_sides:
            side = self.short_sides[int(random.random() * len(self.short_sides))]
            factor = (max(self.short_sides) if self.centred else side) / min(size)
            factor = min(factor, self.longest / max(size)) if self.longest else factor
            result = int(height * factor), int(width * factor)
        elif any(self.size) or self.of_own_size:
            factor = min(max(1, low), high) if self.centred else _uniform(random, self.scale)
            if not self.of_own_size:
                factor *= min(self.size[0] / height, self.size[1] / width)
            result = int(height * factor), int(width * factor)
        else:
            side = int((low + high) / 2 if self.centred else _uniform(random, self.scale))
            result = resized(("short", side, 0), height, width)
        return [(self.op, 0, 0, *size), (codes.SIZE, max(result[0], 1), max(result[1], 1), 0, 0)]

    def check_drawn(self, ops: np.ndarray, values: np.ndarray) -> None:
        if (ops != (self.op, codes.SIZE)).any():
            raise ValueError("the plan must hold resized_crop and then size")

    def cropped_to(self, size: Size) -> ScaledCrop:
        """One step that does this and a random crop. It must have no `short_sides`."""
        of = samplers.FITTED if any(self.size) else samplers.SHORT_SIDE
        return ScaledCrop(
            size,
            self.scale,
            cubic=self.cubic,
            nearest=self.nearest,
            like_torch=self.like_torch,
            antialias=self.antialias,
            masks_floor=self.masks_floor,
            of=samplers.OWN_SIZE if self.of_own_size else of,
            fit=self.size,
        )


@dataclass(frozen=True)
class TurnWhole(Sized, Turn):
    """Pillow's `rotate` with `expand`."""

    more = (codes.SIZE,)

    def may_pad(self, size: Size) -> bool:
        are_quarters = all(low == high and low % 90 == 0 for low, high in self.ranges)
        return super().may_pad(size) and not (are_quarters and self.centre is None)

    def draw(self, random: np.random.Generator, size: Size, seen: np.ndarray) -> list[Slot]:
        number = _whole(random, 0, len(self.ranges) - 1) if len(self.ranges) > 1 else 0
        degrees = float(np.float32(_uniform(random, self.ranges[number])))
        return [(self.op, degrees, 0, 0, 0), (codes.SIZE, *self._hull(degrees, size), 0, 0)]

    def _hull(self, degrees: float, size: Size) -> Size:
        if degrees % 180 == 90 and self.centre is None:
            return size[1], size[0]
        angle = -math.radians(degrees % 360)
        cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
        centre_x, centre_y = self.centre or (size[1] / 2, size[0] / 2)
        sides = []
        for a, b, centre in ((-sin, cos, centre_y), (cos, sin, centre_x)):
            offset = a * -centre_x + b * -centre_y + centre
            ends = [a * x + b * y + offset for x in (0, size[1]) for y in (0, size[0])]
            sides.append(math.ceil(max(ends)) - math.floor(min(ends)))
        return sides[0], sides[1]
