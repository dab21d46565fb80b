"""Transforms that are several steps: letterbox, mosaic, and the crops of test-time augmentation."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.core.forms import Size
from uniaug_gpu.runtime import declarations
from uniaug_gpu.transforms.base import Recipe, Transform
from uniaug_gpu.transforms.containers import Compose, RandomApply
from uniaug_gpu.transforms.geometry import RandomHorizontalFlip, RandomVerticalFlip, filter_fields


def _padding(fill: Fill) -> dict[str, Any]:
    """The fields of a step. Integers are 8-bit levels, whatever the images' dtype."""
    given = arguments.listed(arguments.for_images(fill))
    are_levels = all(
        isinstance(value, numbers.Integral) and 0 <= int(value) <= 255 for value in given
    )
    return {"fill": arguments.per_channel("fill", fill), "fill_in_levels": are_levels}


def _padded(step: steps.Step, fill: Fill) -> Transform:
    """Only a dict of fills says anything of masks."""
    return Transform(step, {"fill": fill} if isinstance(fill, dict) else {}, None, "auto")


def _fitted(size: Size, sampling: str) -> Transform:
    return Transform(steps.Resize(size, how="fit", **filter_fields(sampling)), {}, None, "auto")


def _centred(size: Size, fill: Fill) -> Transform:
    return _padded(steps.Crop(size, pad_if_needed=True, centred=True, **_padding(fill)), fill)


class Letterbox(Recipe):
    """Resizes each image to fit into `size`, keeping its aspect, and centres it there.

    An integer `fill` is an 8-bit level, so 114 is YOLO's grey for floats too.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        fill: Fill = 114,
        *,
        interpolation: Any = "bilinear",
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        size, sampling = arguments.size("size", size), arguments.interpolation(interpolation)
        shown = {"size": size, "fill": fill, "interpolation": sampling}
        super().__init__([_fitted(size, sampling), _centred(size, fill)], shown, seed, backend)


class Mosaic(Recipe):
    """With probability `p`, shows four images of the batch about a point that is uniform in the
    middle half of `size`. Otherwise, and in `.eval()`, it centres the image alone.

    Each image gets the boxes, keypoints, instance masks and labels of all four. Those that it does
    not show are empty, for `SanitizeBoundingBoxes` to drop. `fill` is as for `Letterbox`.

    Args:
        fit: the size into which each image is first fitted. By default it is `size`.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        p: float = 1.0,
        fill: Fill = 114,
        *,
        fit: int | Sequence[int] | None = None,
        interpolation: Any = "bilinear",
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        size, sampling = arguments.size("size", size), arguments.interpolation(interpolation)
        fit = size if fit is None else arguments.size("fit", fit)
        if fit[0] > size[0] or fit[1] > size[1]:
            raise ValueError(f"fit must be at most the size {size}, got {fit}")
        tiles = RandomApply([_padded(steps.Tiles(size, **_padding(fill)), fill)], p)
        shown = {"size": size, "p": p, "fill": fill, "fit": fit, "interpolation": sampling}
        super().__init__(
            [_fitted(fit, sampling), tiles, _centred(size, fill)], shown, seed, backend
        )


def _five_crops(size: Size) -> list[Transform]:
    crops = [steps.Crop(size, centred=True, corner=corner) for corner in (1, 2, 3, 4)]
    return [Transform(crop, {}, None, "auto") for crop in (*crops, steps.Crop(size, centred=True))]


class FiveCrop(Recipe):
    """Gives five views, as `MultiView` does: the four corners in reading order, and the centre."""

    _kind = declarations.VIEWS

    def __init__(
        self, size: int | Sequence[int], *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        size = arguments.size("size", size)
        super().__init__(_five_crops(size), {"size": size}, seed, backend)


class TenCrop(Recipe):
    """Gives `FiveCrop`'s views, and then those of the mirrored image."""

    _kind = declarations.VIEWS

    def __init__(
        self,
        size: int | Sequence[int],
        vertical_flip: bool = False,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        size = arguments.size("size", size)
        flip = RandomVerticalFlip(1) if vertical_flip else RandomHorizontalFlip(1)
        views = [*_five_crops(size), *(Compose([flip, crop]) for crop in _five_crops(size))]
        super().__init__(views, {"size": size, "vertical_flip": vertical_flip}, seed, backend)
