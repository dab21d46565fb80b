"""Resizing, padding and cropping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from uniaug_gpu.albumentations import arguments
from uniaug_gpu.albumentations.arguments import CONSTANT, LINEAR, NEAREST, Fill, Limit, covered
from uniaug_gpu.albumentations.base import BasicTransform, BuiltIn, Parts, any_of
from uniaug_gpu.albumentations.running import Offsets
from uniaug_gpu.core import steps
from uniaug_gpu.core.arguments import integer, listed, number, size
from uniaug_gpu.core.forms import MAX_SIDE, Size

_CORNERS = {"top_left": 1, "top_right": 2, "bottom_left": 3, "bottom_right": 4}
_POSITIONS = "center", *_CORNERS, "random"
_MOST_SIZES = 32  # each is a branch, which all images go through


def _size_of(transform: Any) -> Size:
    return size("height and width", (transform.height, transform.width))


class _Resizing(BuiltIn):
    _offsets = Offsets(keypoints=0)  # Albumentations scales them about the first pixel's centre


class Resize(_Resizing):
    """Resizes without antialiasing, as OpenCV does."""

    height: int
    width: int
    interpolation: int = LINEAR
    mask_interpolation: int = NEAREST
    area_for_downscale: str | None = None
    p: float = 1

    def _build(self) -> Parts:
        return [steps.Resize(_size_of(self), **arguments.resizing(self))]


class _MaxSize(_Resizing):
    max_size: int | Sequence[int] | None = None
    max_size_hw: tuple[int | None, int | None] | None = None
    interpolation: int = LINEAR
    mask_interpolation: int = NEAREST
    area_for_downscale: str | None = None
    p: float = 1

    def _sizes(self, unlimited: int) -> list[Size]:
        if (self.max_size is None) == (self.max_size_hw is None):
            raise ValueError("give either max_size or max_size_hw")
        if self.max_size is None:
            sides = [unlimited if side is None else side for side in listed(self.max_size_hw)]
            return [size("max_size_hw", sides)]
        integer("the number of sizes", len(listed(self.max_size)), 1, _MOST_SIZES)
        return [size("max_size", side) for side in listed(self.max_size)]

    def _resizes(self, how: str, unlimited: int) -> Parts:
        options = arguments.resizing(self)
        each = [steps.Resize(limit, how=how, **options) for limit in self._sizes(unlimited)]
        return [any_of([*map(self._part, each)])]


class LongestMaxSize(_MaxSize):
    """Resizes so that the longer side is `max_size`, or one of a list."""

    def _build(self) -> Parts:
        return self._resizes("fit", MAX_SIDE)


class SmallestMaxSize(_MaxSize):
    """Resizes so that the shorter side is `max_size`, or one of a list."""

    def _build(self) -> Parts:
        return self._resizes("cover", 1)


class RandomScale(_Resizing):
    """Resizes by 1 plus a number from `scale_limit`."""

    scale_limit: Limit = (-0.1, 0.1)
    interpolation: int = LINEAR
    mask_interpolation: int = NEAREST
    area_for_downscale: str | None = None
    p: float = 0.5

    def _build(self) -> Parts:
        low, high = arguments.symmetric("scale_limit", self.scale_limit)
        scale = arguments.pair("1 + scale_limit", (1 + low, 1 + high), 0, MAX_SIDE)
        return [steps.Rescale(scale=scale, of_own_size=True, **arguments.resizing(self))]


class Pad(BuiltIn):
    """`padding` is one number, (x, y), or (left, top, right, bottom)."""

    padding: int | Sequence[int] = 0
    fill: Fill = 0
    fill_mask: Fill = 0
    border_mode: int = CONSTANT
    p: float = 1.0

    def _build(self) -> Parts:
        sides = [integer("padding", side, 0, MAX_SIDE) for side in listed(self.padding)]
        if len(sides) not in (1, 2, 4):
            raise ValueError(f"padding must be one number, two or four, got {self.padding}")
        left, top, right, bottom = (sides * 4)[:4]
        return [steps.Pad((left, top, right, bottom), **arguments.border(self))]


def _pad_to(transform: Any, least: Size, position: str, multiple: bool = False) -> steps.Step:
    where = position == "center", _CORNERS.get(position, 0)
    return steps.PadTo(least, multiple, *where, **arguments.border(transform))


class PadIfNeeded(BuiltIn):
    """Pads each side to a least length, or to a multiple of a divisor."""

    min_height: int | None = 1024
    min_width: int | None = 1024
    pad_height_divisor: int | None = None
    pad_width_divisor: int | None = None
    position: str = "center"
    border_mode: int = CONSTANT
    fill: Fill = 0
    fill_mask: Fill = 0
    p: float = 1.0

    def _build(self) -> Parts:
        covered(self, position=_POSITIONS)
        least = self.min_height, self.min_width
        divisors = self.pad_height_divisor, self.pad_width_divisor
        if any((a is None) == (b is None) for a, b in zip(least, divisors, strict=True)):
            raise ValueError("each side needs a least length or a divisor. Set the other to None")
        return [
            _pad_to(
                self,
                size("a side", [1 if x is None else x for x in sides]),
                self.position,
                multiple,
            )
            for sides, multiple in ((least, False), (divisors, True))
            if sides != (None, None)
        ]


class PadToSize(PadIfNeeded):
    """For images that are known to fit. All get one size, and so become one batch."""

    def _build(self) -> Parts:
        corner = 5 - _CORNERS[self.position] if self.position in _CORNERS else 0
        where: dict[str, Any] = {"centred": self.position != "random", "corner": corner}
        least = size("a side", (self.min_height, self.min_width))
        return [steps.Crop(least, pad_if_needed=True, **where, **arguments.border(self))]


def is_letterbox(resize: BasicTransform | None, pad: BasicTransform) -> bool:
    if not (isinstance(resize, LongestMaxSize) and isinstance(pad, PadIfNeeded)):
        return False
    height, width = pad.min_height or 0, pad.min_width or 0
    fits = all(most[0] <= height and most[1] <= width for most in resize._sizes(MAX_SIDE))
    return fits and resize.p == pad.p == 1


class Crop(BuiltIn):
    """Keeps one box, which must lie in the image."""

    x_min: int = 0
    y_min: int = 0
    x_max: int = 1024
    y_max: int = 1024
    pad_if_needed: bool = False
    pad_position: str = "center"
    border_mode: int = CONSTANT
    fill: Fill = 0
    fill_mask: Fill = 0
    p: float = 1.0

    def _build(self) -> Parts:
        covered(self, pad_if_needed=(False,))
        top, left = (
            integer("y_min", self.y_min, 0, MAX_SIDE),
            integer("x_min", self.x_min, 0, MAX_SIDE),
        )
        bottom = integer("y_max", self.y_max, top + 1, MAX_SIDE)
        right = integer("x_max", self.x_max, left + 1, MAX_SIDE)
        return [steps.CropAt((bottom - top, right - left), top=top, left=left)]


class _PaddedCrop(BuiltIn):
    height: int
    width: int
    pad_if_needed: bool = False
    pad_position: str = "center"
    border_mode: int = CONSTANT
    fill: Fill = 0.0
    fill_mask: Fill = 0.0
    p: float = 1.0

    def _crop(self, centred: bool) -> Parts:
        covered(self, pad_position=_POSITIONS)
        crop = steps.Crop(_size_of(self), centred=centred, rounds_down=True)
        return [_pad_to(self, crop.size, self.pad_position), crop] if self.pad_if_needed else [crop]


class CenterCrop(_PaddedCrop):
    """Keeps the middle."""

    def _build(self) -> Parts:
        return self._crop(centred=True)


class RandomCrop(_PaddedCrop):
    """Keeps a box at a uniform place."""

    def _build(self) -> Parts:
        return self._crop(centred=False)


class RandomResizedCrop(_Resizing):
    """Resizes a box of random area and aspect to `size`."""

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (0.75, 1.3333333333333333)
    interpolation: int = LINEAR
    mask_interpolation: int = NEAREST
    area_for_downscale: str | None = None
    p: float = 1.0

    def _build(self) -> Parts:
        ranges = (
            arguments.pair("scale", self.scale, 0, 1),
            arguments.pair("ratio", self.ratio, 1e-6),
        )
        return [steps.Resample(size("size", self.size), *ranges, **arguments.resizing(self))]


class RandomSizedCrop(_Resizing):
    """Resizes a box of random height and fixed aspect to `size`."""

    min_max_height: tuple[int, int]
    size: Size
    w2h_ratio: float = 1.0
    interpolation: int = LINEAR
    mask_interpolation: int = NEAREST
    area_for_downscale: str | None = None
    p: float = 1.0

    def _build(self) -> Parts:
        low, high = arguments.up_to("min_max_height", self.min_max_height, 1)
        crop = steps.SizedCrop(
            (int(low), int(high)), number("w2h_ratio", self.w2h_ratio, 1e-6, 1e6)
        )
        return [crop, steps.Resize(size("size", self.size), **arguments.resizing(self))]


class BBoxSafeRandomCrop(BuiltIn):
    """Keeps a random box that holds all of the `bboxes`."""

    erosion_rate: float = 0.0
    p: float = 1.0

    def _build(self) -> Parts:
        return [steps.SafeCrop(number("erosion_rate", self.erosion_rate, 0, 1))]


class RandomSizedBBoxSafeCrop(_Resizing):
    """`BBoxSafeRandomCrop`, and then `Resize`."""

    height: int
    width: int
    erosion_rate: float = 0.0
    interpolation: int = LINEAR
    mask_interpolation: int = NEAREST
    p: float = 1.0

    def _build(self) -> Parts:
        resize = steps.Resize(_size_of(self), **arguments.resizing(self))
        return [*BBoxSafeRandomCrop(self.erosion_rate)._build(), resize]


class CropNonEmptyMaskIfExists(BuiltIn):
    """Keeps a box that holds a pixel of the mask's, or any box if the mask is empty."""

    height: int
    width: int
    ignore_values: Sequence[int] | None = None
    ignore_channels: Sequence[int] | None = None
    p: float = 1.0

    def _build(self) -> Parts:
        labels = tuple(number("ignore_values", x, -1e18, 1e18) for x in self.ignore_values or ())
        planes = tuple(
            integer("ignore_channels", x, 0, MAX_SIDE) for x in self.ignore_channels or ()
        )
        # The second crop changes nothing, and makes one batch of the first one's list.
        return [
            steps.MaskCrop(_size_of(self), labels, planes),
            steps.Crop(_size_of(self), centred=True),
        ]
