"""Dropout. Each transform is a formula that says whether a pixel lies in a hole."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import torch

from uniaug_gpu.albumentations import arguments
from uniaug_gpu.albumentations.arguments import Fill, covered
from uniaug_gpu.albumentations.base import BuiltIn, Parts, by_channel, on_values
from uniaug_gpu.albumentations.running import Runner
from uniaug_gpu.albumentations.samples import BBOXES, KEYPOINTS, Sample
from uniaug_gpu.albumentations.targets import BboxParams, sides
from uniaug_gpu.core import steps
from uniaug_gpu.core.arguments import integer, number, per_channel, size
from uniaug_gpu.core.forms import MAX_SIDE
from uniaug_gpu.inputs.arguments import take_images
from uniaug_gpu.kernels.formulas.tracing import Pixel
from uniaug_gpu.transforms.formulas import KEY, traced

_MOST_HOLES = 64
Hole = tuple[Any, Any]  # whether a pixel lies in one, and which one that is


def _visible_parts(boxes: np.ndarray, is_hidden: np.ndarray, params: Any) -> np.ndarray:
    """Each box that enough is left of, shrunk to the whole pixels that are."""
    kept, scale = [], sides(is_hidden.shape)
    for box in boxes:
        left, top, right, bottom = (box[:4].clip(0, 1) * scale + 1e-4).astype(int)
        shown = ~is_hidden[top:bottom, left:right]
        if shown.sum() >= max(params.min_area, params.min_visibility * shown.size, 1):
            columns, rows = np.flatnonzero(shown.any(0)) + left, np.flatnonzero(shown.any(1)) + top
            corners = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
            kept.append([*corners / scale, *box[4:]])
    return np.reshape(kept, (-1, boxes.shape[1]))


class _Dropout(BuiltIn):
    _hides = BBOXES, KEYPOINTS

    def _hole(self, pixel: Pixel, key: Any) -> Hole:
        raise NotImplementedError

    def _painted(self, fill: Any) -> steps.Step:
        numbers = (0.0,) if isinstance(fill, str) else per_channel("fill", fill)

        def body(value: Any, pixel: Pixel, key: Any) -> Any:
            is_hole, which = self._hole(pixel, key)
            paint = by_channel(pixel, numbers)
            if isinstance(fill, str):
                place = (pixel.x, pixel.y) if fill == "random" else (which, 0)
                share = pixel.random(pixel.random(key, -2, pixel.channel), *place)
                paint = torch.where(pixel.top > 1, torch.floor(share * (pixel.top + 1)), share)
            return torch.where(is_hole, paint, value)

        return on_values(body, {"key": KEY}, channels=arguments.channels_for(numbers))

    def _dropout(self, fill: Any, fill_mask: Any) -> Parts:
        if fill_mask is None:
            return [self._painted(fill)]

        def outside(pixel: Pixel, key: Any) -> list[Any]:  # masks get their fill as images do
            return [torch.where(self._hole(pixel, key)[0], -9, pixel.x + 0.5), pixel.y + 0.5]

        formula = traced(outside, {"key": KEY})
        return [steps.Distort(*formula, moves_points=False, fill=per_channel("fill", fill))]

    @functools.cached_property
    def _marker(self) -> Runner:
        """It draws the same holes from the same seed."""
        return Runner(self._part(self._painted(1)))

    def _apply_to(self, sample: Sample) -> None:
        seed = self._runner(sample)
        if not any(len(sample.arrays[key]) for key in sample.keys(*self._hides)):
            return
        blank = take_images(torch.zeros(1, *sample.size, dtype=torch.uint8, device="cpu"), False)
        is_hidden = self._marker.on_batch(blank, seed).images[0][0].numpy() != 0
        for key in sample.keys(*self._hides):
            rows, params = sample.arrays[key], sample.params[sample.kinds[key]]
            if isinstance(params, BboxParams):
                sample.arrays[key] = _visible_parts(rows, is_hidden, params)
            elif params.remove_invisible:
                x, y = rows[:, :2].astype(int).clip(0, np.array(sample.size[::-1]) - 1).T
                sample.arrays[key] = rows[~is_hidden[y, x]]


def _check_fills(transform: Any) -> None:
    if isinstance(transform.fill, str):
        covered(transform, fill=("random", "random_uniform"), fill_mask=(None,))


def _between(share: Any, low: Any, high: Any) -> Any:
    """A uniform whole number, with both ends."""
    return torch.floor(share * (high - low + 1) + low)


class CoarseDropout(_Dropout):
    """Fills some boxes. Their sides are in pixels, or in fractions if the heights are below 1."""

    num_holes_range: tuple[int, int] = (1, 2)
    hole_height_range: tuple[float, float] = (0.1, 0.2)
    hole_width_range: tuple[float, float] = (0.1, 0.2)
    fill: Fill | str = 0
    fill_mask: Fill | None = None
    p: float = 0.5

    def _hole(self, pixel: Pixel, key: Any) -> Hole:
        least, most = map(
            int, arguments.pair("num_holes_range", self.num_holes_range, 1, _MOST_HOLES)
        )
        heights = arguments.pair("hole_height_range", self.hole_height_range, 0)
        widths = arguments.pair("hole_width_range", self.hole_width_range, 0)

        def within(hole: int, axis: int, place: Any, side: Any, low: float, high: float) -> Any:
            share = pixel.random(key, hole, axis)
            if heights[1] >= 1:
                length = _between(share, side.clamp(max=int(low)), side.clamp(max=int(high)))
            else:
                length = torch.floor(side * (low + share * (high - low)))
            start = _between(pixel.random(key, hole, 2 + axis), 0, side - length)
            return (place >= start) & (place < start + length)

        count, holes = _between(pixel.random(key, -1), least, most), []
        for hole in range(most):
            down = within(hole, 0, pixel.y, pixel.height, *heights) & (count > hole)
            holes.append(down & within(hole, 1, pixel.x, pixel.width, *widths))
        which = functools.reduce(torch.maximum, [flag * hole for hole, flag in enumerate(holes)])
        return functools.reduce(operator.or_, holes), which

    def _build(self) -> Parts:
        _check_fills(self)
        return self._dropout(self.fill, self.fill_mask)


class GridDropout(_Dropout):
    """Fills a part of each cell of a grid. `ratio` is a hole's side over its cell's."""

    ratio: float = 0.5
    random_offset: bool = True
    unit_size_range: tuple[int, int] | None = None
    holes_number_xy: tuple[int, int] | None = None
    shift_xy: tuple[int, int] = (0, 0)
    fill: Fill | str = 0
    fill_mask: Fill | None = None
    p: float = 0.5

    def _cells(self, pixel: Pixel, key: Any) -> list[Any]:
        """Across and down. Albumentations reads `holes_number_xy` as rows and then columns."""
        if self.holes_number_xy:
            return list(size("holes_number_xy", self.holes_number_xy)[::-1])
        lengths = pixel.width, pixel.height
        units = [torch.floor(side / 10).clamp(min=2) for side in lengths]
        if self.unit_size_range:
            low, high = arguments.pair("unit_size_range", self.unit_size_range, 2)
            units = [_between(pixel.random(key, -1), int(low), int(max(high - 1, low)))] * 2
        return [
            torch.floor(side / unit).clamp(min=1) for side, unit in zip(lengths, units, strict=True)
        ]

    def _hole(self, pixel: Pixel, key: Any) -> Hole:
        ratio = number("ratio", self.ratio, 1e-6, 1)
        right, down = (integer("shift_xy", shift, 0, MAX_SIDE) for shift in self.shift_xy)
        places = (pixel.x, pixel.y) if self.random_offset else (pixel.x - right, pixel.y - down)
        axes = list(zip(places, (pixel.width, pixel.height), self._cells(pixel, key), strict=True))
        cells = [torch.floor(place * count / side) for place, side, count in axes]
        inside = []
        for axis, (place, side, count) in enumerate(axes):
            start, end = (
                torch.ceil(cell * side / count) for cell in (cells[axis], cells[axis] + 1)
            )
            length = torch.floor(((end - start) * ratio).clamp(min=1).minimum(end - start - 1))
            if self.random_offset:
                share = pixel.random(pixel.random(key, -3, axis), *cells)
                start = start + _between(share, 0, end - start - length)
            inside.append((place >= start.clamp(min=0)) & (place < start + length))
        return inside[0] & inside[1], cells[0] + 2048 * cells[1]

    def _build(self) -> Parts:
        _check_fills(self)
        return self._dropout(self.fill, self.fill_mask)


class PixelDropout(_Dropout):
    """Fills single pixels or values. With no `drop_value`, each image draws one colour."""

    dropout_prob: float = 0.01
    per_channel: bool = False
    drop_value: Fill | None = 0
    mask_drop_value: Fill | None = None
    p: float = 0.5

    @property
    def _hides(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.per_channel else (BBOXES,)

    @property
    def fill_mask(self) -> Fill | None:
        return self.mask_drop_value

    def _hole(self, pixel: Pixel, key: Any) -> Hole:
        key = pixel.random(key, pixel.channel) if self.per_channel else key
        return pixel.random(key, pixel.x, pixel.y) < number(
            "dropout_prob", self.dropout_prob, 0, 1
        ), 0

    def _build(self) -> Parts:
        if self.per_channel or self.drop_value is None:
            covered(self, mask_drop_value=(None,))
        fill = "random_uniform" if self.drop_value is None else self.drop_value
        return self._dropout(fill, self.mask_drop_value)
