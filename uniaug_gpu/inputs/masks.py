"""Masks: from the forms in which they come to a `Batch`'s, and back."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.images import converting, tv_classes
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs.batch import Batch, Masks

NO_PADDING_LABEL = (
    "a step can pad these images, and the masks have no label for that padding. Pass ignore_index: "
    "the label that your loss ignores, often 255, or 0 for yes-or-no masks"
)


def _planes(masks: Any, images: Tensor, batch_axes: int) -> Tensor:
    """Masks for these images, with all axes between the batch's and the rows as one."""
    if type(masks) is not Tensor:
        masks = tv_classes.plain(masks)
    if not isinstance(masks, Tensor):
        raise TypeError(f"masks must be a tensor or a list of them, got {type(masks).__name__}")
    shape, expected = masks.shape, images.shape
    fits = shape[:batch_axes] == expected[:batch_axes] and shape[-2:] == expected[-2:]
    if not (fits and batch_axes + 2 <= len(shape) <= len(expected)):
        raise ValueError(
            f"masks must have the images' shape {tuple(expected)}, with any number of "
            f"channels or no channel axis, got {tuple(shape)}"
        )
    if masks.device != images.device:
        raise ValueError(f"masks are on {masks.device}, and the images on {images.device}")
    if masks.is_complex():
        raise TypeError(f"masks must be integers, bools or floats, got {masks.dtype}")
    return masks.reshape(*shape[:batch_axes], math.prod(shape[batch_axes:-2]), *shape[-2:])


def take_masks(given: Any, batch: Batch, ignore_index: float | None, is_positional: bool) -> Masks:
    images = batch.images
    if isinstance(given, (list, tuple, ImageList)):
        given = [mask if isinstance(mask, Tensor) else converting.as_labels(mask) for mask in given]
    elif not isinstance(given, Tensor):
        given = converting.as_labels(given)
    if batch.is_single:
        if isinstance(given, list):
            raise TypeError("the masks of a single image must be one (H, W) or (K, H, W) tensor")
        return Masks(_planes(given, images[0], 0)[None], given, ignore_index, is_positional)
    if isinstance(images, Tensor) and not isinstance(given, list):
        return Masks(_planes(given, images, 1), given, ignore_index, is_positional)

    if isinstance(given, Tensor) and given.ndim > 2:
        given = [tv_classes.row_of(given, row) for row in range(len(given))]
    count = len(given) if isinstance(given, list) else 1
    if count != len(images) or not isinstance(given, list):
        raise ValueError(f"{len(images)} images need a list of as many masks, got {count}")
    data = [_planes(mask, images[row], 0) for row, mask in enumerate(given)]
    dtypes = [planes.dtype for planes in data if len(planes)]  # an empty one may have any
    if len(set(dtypes)) > 1:
        raise ValueError(f"a list's masks must agree in dtype, got {sorted(set(map(str, dtypes)))}")
    if 0 < len(dtypes) < len(data):
        data = [planes.to(dtypes[0]) for planes in data]
    return Masks(data, given, ignore_index, is_positional)


def _shaped_like(
    planes: Tensor, given: Tensor, batch_shape: tuple[int, ...], skipped: int
) -> Tensor:
    """`skipped` axes at the start of `given` give way to `batch_shape`."""
    masks = planes.reshape(*batch_shape, *given.shape[skipped:-2], *planes.shape[-2:])
    return masks if type(given) is Tensor else tv_classes.like(masks, given)


def give_masks(masks: Masks, batch: Batch) -> Tensor | list[Tensor]:
    """A list of masks that are alike comes back as one tensor once a step has fixed their size."""
    data, given = masks.data, masks.given
    if masks.are_objects:  # of which there may now be more or fewer
        like = given if isinstance(given, Tensor) else given[0]
        if batch.is_single:
            return tv_classes.like(data[0], like)
        if isinstance(data, Tensor):
            return tv_classes.like(data, like)
        return [tv_classes.like(planes, like) for planes in data]
    if batch.is_single:
        assert isinstance(given, Tensor)
        return _shaped_like(data[0], given, (), 0)
    if isinstance(data, Tensor):
        if isinstance(given, Tensor):
            return _shaped_like(data, given, (data.shape[0],), 1)
        if len({mask.ndim for mask in given}) == 1:
            return _shaped_like(data, given[0], (data.shape[0],), 0)
    if isinstance(given, Tensor):  # a branch has given the images different sizes
        return [_shaped_like(planes, given, (), 1) for planes in data]
    return [_shaped_like(data[row], mask, (), 0) for row, mask in enumerate(given)]


def padding_label(masks: Masks, dtype: torch.dtype, step_fill: float | None) -> float | None:
    """What the pixels from outside get. Integers have no default, since any may be a class."""
    if masks.ignore_index is not None:
        return 0.0 if dtype == torch.bool and masks.ignore_index == 255 else masks.ignore_index
    if masks.is_positional and step_fill is not None:  # cast as torchvision casts it
        if dtype == torch.bool:
            return float(step_fill != 0)
        return step_fill if dtype.is_floating_point else float(int(step_fill))
    return 0.0 if dtype == torch.bool or dtype.is_floating_point else None
