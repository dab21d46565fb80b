"""Flips, quarter turns and warps by a matrix."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from uniaug_gpu.albumentations import arguments
from uniaug_gpu.albumentations.arguments import CONSTANT, LINEAR, NEAREST, Fill, Limit, covered
from uniaug_gpu.albumentations.base import BuiltIn, Parts, any_of, joined
from uniaug_gpu.albumentations.running import Offsets
from uniaug_gpu.core import steps
from uniaug_gpu.core.steps.warps import Range
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import declarations

ByAxis = Limit | dict[str, Limit]
_QUARTERS = 0, 90, 180, 270


class NoOp(BuiltIn):
    """Changes nothing."""

    p: float = 0.5

    def _build(self) -> Parts:
        return [steps.Flip(codes.HFLIP, 0)]  # it has a slot, whose numbers `SomeOf` draws from


class HorizontalFlip(BuiltIn):
    """Mirrors left and right."""

    p: float = 0.5

    def _build(self) -> Parts:
        return [steps.Flip(codes.HFLIP, 1)]


class VerticalFlip(BuiltIn):
    """Mirrors top and bottom."""

    p: float = 0.5

    def _build(self) -> Parts:
        return [steps.Flip(codes.VFLIP, 1)]


def _turned(transform: BuiltIn, angles: Sequence[float], *then: steps.Step) -> Parts:
    """Images that are not square change their size, and so become a list."""
    ranges = tuple((angle, angle) for angle in angles)
    turns = steps.Turn(ranges, square=True), steps.TurnWhole(ranges)
    return [joined(declarations.BY_SHAPE, [*map(transform._part, turns)]), *then]


class Transpose(BuiltIn):
    """Swaps rows and columns."""

    p: float = 0.5

    def _build(self) -> Parts:
        return _turned(self, [90], steps.Flip(codes.VFLIP, 1))


class RandomRotate90(BuiltIn):
    """Turns by 0, 90, 180 or 270 degrees."""

    p: float = 1

    def _build(self) -> Parts:
        return _turned(self, _QUARTERS)


class D4(BuiltIn):
    """One of the eight ways to turn and mirror a square."""

    p: float = 1

    def _build(self) -> Parts:
        return _turned(self, _QUARTERS, steps.Flip(codes.HFLIP, 0.5))


def _by_axis(name: str, value: Any, default: float, *limits: float) -> list[Range]:
    """The ranges along x and y."""
    if not isinstance(value, dict):
        return [arguments.pair(name, value, *limits)] * 2
    if not value or value.keys() - {"x", "y"}:
        raise ValueError(f'{name} may have the keys "x" and "y", got {list(value)}')
    return [arguments.pair(name, value.get(axis, default), *limits) for axis in "xy"]


def _stretch(
    transform: Any,
    angle: Range,
    scales: Sequence[Range] = ((1, 1), (1, 1)),
    shifts: Sequence[Range] = ((0, 0), (0, 0)),
    shears: Sequence[Range] = ((0, 0), (0, 0)),
    in_pixels: bool = False,
) -> steps.Step:
    covered(transform, rotate_method=("largest_box",))
    unit = (0, 0) if in_pixels else (1, 1)
    return steps.Stretch((angle, *scales, unit, *shifts, *shears), **arguments.warping(transform))


class Rotate(BuiltIn):
    """Turns anticlockwise by an angle in degrees."""

    limit: Limit = (-90, 90)
    interpolation: int = LINEAR
    border_mode: int = CONSTANT
    rotate_method: str = "largest_box"
    crop_border: bool = False
    mask_interpolation: int = NEAREST
    fill: Fill = 0
    fill_mask: Fill = 0
    p: float = 0.5

    def _build(self) -> Parts:
        covered(self, crop_border=(False,))
        return [_stretch(self, arguments.symmetric("limit", self.limit))]


def _on_each_side_of_one(scale: Range) -> list[Range]:
    halves = [(scale[0], 1.0)] if scale[0] < 1 else []
    halves += [(1.0, scale[1])] if scale[1] > 1 else []
    return halves or [(1.0, 1.0)]


class Affine(BuiltIn):
    """Scales, turns, shears and shifts. A dict gives "x" and "y" their own ranges."""

    scale: ByAxis = (1.0, 1.0)
    translate_percent: ByAxis | None = None
    translate_px: ByAxis | None = None
    rotate: Limit = 0.0
    shear: ByAxis = (0.0, 0.0)
    interpolation: int = LINEAR
    mask_interpolation: int = NEAREST
    fit_output: bool = False
    keep_ratio: bool = False
    rotate_method: str = "largest_box"
    balanced_scale: bool = False
    border_mode: int = CONSTANT
    fill: Fill = 0
    fill_mask: Fill = 0
    p: float = 0.5

    def _shifts(self) -> list[Range]:
        if self.translate_px is None:
            return _by_axis("translate_percent", self.translate_percent or 0, 0, -1e4, 1e4)
        if self.translate_percent is not None:
            raise ValueError("give translate_percent or translate_px, and not both")
        return [*map(arguments.whole, _by_axis("translate_px", self.translate_px, 0, -6e4, 6e4))]

    def _build(self) -> Parts:
        covered(self, fit_output=(False,))
        scales = _by_axis("scale", self.scale, 1, 1e-4, 1e4)
        if self.keep_ratio and scales[0] != scales[1]:
            raise ValueError(f"with keep_ratio, x and y need one range of scales, got {self.scale}")
        across, down = ([x] if not self.balanced_scale else _on_each_side_of_one(x) for x in scales)
        angle, shears = arguments.pair("rotate", self.rotate), _by_axis("shear", self.shear, 1)
        ways = [
            _stretch(self, angle, scales, self._shifts(), shears, self.translate_px is not None)
            for scales in itertools.product(across, [(0.0, 0.0)] if self.keep_ratio else down)
        ]
        return [any_of([*map(self._part, ways)])]


class ShiftScaleRotate(BuiltIn):
    """An `Affine` with no shear. `scale_limit` is added to 1, and each axis draws its own."""

    shift_limit: Limit = (-0.0625, 0.0625)
    scale_limit: Limit = (-0.1, 0.1)
    rotate_limit: Limit = (-45, 45)
    interpolation: int = LINEAR
    border_mode: int = CONSTANT
    shift_limit_x: Limit | None = None
    shift_limit_y: Limit | None = None
    rotate_method: str = "largest_box"
    mask_interpolation: int = NEAREST
    fill: Fill = 0
    fill_mask: Fill = 0
    p: float = 0.5

    def _build(self) -> Parts:
        shifts = [
            arguments.symmetric("shift_limit", self.shift_limit if limit is None else limit, 1)
            for limit in (self.shift_limit_x, self.shift_limit_y)
        ]
        low, high = arguments.symmetric("scale_limit", self.scale_limit)
        scale = arguments.pair("1 + scale_limit", (1 + low, 1 + high), 1e-4, 1e4)
        angle = arguments.symmetric("rotate_limit", self.rotate_limit)
        return [_stretch(self, angle, [scale, scale], shifts)]


class Perspective(BuiltIn):
    """Moves the corners inward by normal deviates, and fills the image with what they enclose."""

    scale: Limit = (0.05, 0.1)
    keep_size: bool = True
    fit_output: bool = False
    interpolation: int = LINEAR
    mask_interpolation: int = NEAREST
    border_mode: int = CONSTANT
    fill: Fill = 0
    fill_mask: Fill = 0
    p: float = 0.5
    _offsets = Offsets(boxes=0.5)

    def _build(self) -> Parts:
        covered(self, keep_size=(True,), fit_output=(False,))
        return [steps.ZoomIn(arguments.up_to("scale", self.scale, 0), **arguments.warping(self))]
