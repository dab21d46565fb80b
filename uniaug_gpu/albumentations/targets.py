"""The formats of boxes and keypoints, and which of them stay.

Between transforms they lie as Albumentations has them. A box is its corners as fractions of the
image, and a keypoint is x, y, z, an angle and a scale. Any further columns follow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from uniaug_gpu.albumentations.arguments import covered
from uniaug_gpu.core import arguments
from uniaug_gpu.core.forms import Size

_SLACK = 1e-5  # by which a fraction may pass 0 or 1


def sides(size: Size) -> np.ndarray:
    """What a box's fractions are of."""
    return np.array(size[::-1] * 2, np.float64)


def _rows(name: str, given: Any, least: int) -> np.ndarray:
    try:
        rows = np.array(given, np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be rows of as many numbers each. Put other labels in a label field"
        ) from None
    rows = rows.reshape(0, least) if rows.shape == (0,) else rows
    if rows.ndim != 2 or rows.shape[1] < least:
        raise ValueError(f"{name} must be rows of at least {least} numbers, got {rows.shape}")
    return rows


def _check_fields(fields: Any) -> None:
    is_list = isinstance(fields, (list, tuple)) and all(isinstance(x, str) for x in fields)
    if not (fields is None or is_list):
        raise TypeError(f"label_fields must be a list of names, got {fields!r}")


@dataclass(frozen=True)
class BboxParams:
    """`format` is "pascal_voc", "coco", "yolo" or "albumentations". A box is dropped, with its
    entries of the `label_fields`, once it falls below one of the limits."""

    format: str
    label_fields: Sequence[str] | None = None
    min_area: float = 0.0
    min_visibility: float = 0.0
    min_width: float = 0.0
    min_height: float = 0.0
    check_each_transform: bool = True
    clip: bool = False
    filter_invalid_bboxes: bool = False
    max_accept_ratio: float | None = None

    def __post_init__(self) -> None:
        arguments.one_of("format", self.format, ("pascal_voc", "coco", "yolo", "albumentations"))
        _check_fields(self.label_fields)
        for name in ("min_area", "min_visibility", "min_width", "min_height"):
            arguments.number(name, getattr(self, name), 0, 1e18)
        if self.max_accept_ratio is not None:
            arguments.number("max_accept_ratio", self.max_accept_ratio, 1, 1e18)

    @property
    def in_pixels(self) -> bool:
        return self.format in ("pascal_voc", "coco")

    def from_format(self, given: Any, size: Size) -> np.ndarray:
        boxes = _rows("bboxes", given, 4)
        if self.format == "yolo":
            boxes[:, :2] -= boxes[:, 2:4] / 2
        if self.format in ("coco", "yolo"):
            boxes[:, 2:4] += boxes[:, :2]
        if self.in_pixels:
            boxes[:, :4] /= sides(size)
        return boxes

    def checked(self, boxes: np.ndarray, size: Size) -> np.ndarray:
        if self.clip or self.filter_invalid_bboxes:
            boxes[:, :4] = boxes[:, :4].clip(0, 1)
        has_area = (boxes[:, 2:4] > boxes[:, :2]).all(1)
        if self.filter_invalid_bboxes:
            return boxes[has_area]
        is_inside = (abs(boxes[:, :4] - 0.5) <= 0.5 + _SLACK).all(1)
        for row in np.flatnonzero(~(has_area & is_inside)):
            raise ValueError(
                f"box {row}, {self.in_format(boxes, size)[row, :4].tolist()}, must have an area "
                f"and lie in the image of {size}. Is its format {self.format!r}? BboxParams has "
                "clip and filter_invalid_bboxes for such boxes"
            )
        return boxes

    def kept(self, boxes: np.ndarray, size: Size) -> np.ndarray:
        """Clipped to the image, and without those that are then too small."""
        clipped = boxes.copy()
        clipped[:, :4] = boxes[:, :4].clip(0, 1)
        whole_area = ((boxes[:, 2:4] - boxes[:, :2]) * size[::-1]).prod(1)
        width, height = ((clipped[:, 2:4] - clipped[:, :2]) * size[::-1]).T + 1e-7
        stays = (width > 1e-6) & (height > 1e-6) & (width * height >= self.min_area)
        stays &= width * height >= self.min_visibility * whole_area
        stays &= (width >= self.min_width) & (height >= self.min_height)
        if self.max_accept_ratio is not None:
            stays &= np.maximum(width, height) <= self.max_accept_ratio * np.minimum(width, height)
        return clipped[stays]

    def in_format(self, boxes: np.ndarray, size: Size) -> np.ndarray:
        boxes = boxes.copy()
        if self.in_pixels:
            boxes[:, :4] *= sides(size)
        if self.format in ("coco", "yolo"):
            boxes[:, 2:4] -= boxes[:, :2]
        if self.format == "yolo":
            boxes[:, :2] += boxes[:, 2:4] / 2
        return boxes

    def as_ours(self, boxes: Tensor, size: Size) -> Tensor:
        """(n, 4) in this format as x1, y1, x2, y2 in pixels."""
        return boxes.new_tensor(self.from_format(boxes.numpy(force=True), size) * sides(size))

    def from_ours(self, boxes: Tensor, size: Size) -> Tensor:
        return boxes.new_tensor(self.in_format(boxes.numpy(force=True) / sides(size), size))


@dataclass(frozen=True)
class KeypointParams:
    """`format` is "xy", "yx" or "xyz", in pixel indices. With `remove_invisible`, a keypoint that
    leaves the image is dropped, with its entries of the `label_fields`."""

    format: str
    label_fields: Sequence[str] | None = None
    remove_invisible: bool = True
    angle_in_degrees: bool = True
    check_each_transform: bool = True

    def __post_init__(self) -> None:
        covered(self, format=("xy", "yx", "xyz"))
        _check_fields(self.label_fields)

    @property
    def _columns(self) -> list[int]:
        return ["xyz".index(axis) for axis in self.format]

    def from_format(self, given: Any, size: Size) -> np.ndarray:
        rows, count = _rows("keypoints", given, len(self.format)), len(self.format)
        points = np.hstack([np.zeros((len(rows), 5)), rows[:, count:]])
        points[:, self._columns] = rows[:, :count]
        return points

    def checked(self, points: np.ndarray, size: Size) -> np.ndarray:
        if len(self.kept(points, size)) < len(points):
            raise ValueError(
                f"keypoints must lie in the image of {size}, unless remove_invisible is False"
            )
        return points

    def kept(self, points: np.ndarray, size: Size) -> np.ndarray:
        if not self.remove_invisible:
            return points
        places = points[:, :2].round(6)  # a quarter turn leaves some 1e-15
        return points[((places >= 0) & (places < size[::-1])).all(1)]

    def in_format(self, points: np.ndarray, size: Size) -> np.ndarray:
        return np.hstack([points[:, self._columns], points[:, 5:]])
