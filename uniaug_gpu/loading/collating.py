"""Makes a batch of a `DataLoader`'s samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate

from uniaug_gpu.images import tv_classes
from uniaug_gpu.images.lists import ImageList


def _is_image(value: Any) -> bool:
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 3


def _are_fields(values: Sequence[Any]) -> bool:
    """Whether tuples or lists inside the samples hold the same things in the same places.

    A list of anything but images holds annotations, of which the next batch may have more.
    """
    if len({len(value) for value in values}) > 1:
        return False
    first = values[0]
    return isinstance(first, tuple) or (len(first) > 0 and all(map(_is_image, first)))


def _stay_arrays(arrays: Sequence[np.ndarray], leads: bool) -> bool:
    """Stacked, they would be a tensor, and a pipeline reads a tensor's channels first."""
    shape = arrays[0].shape
    if any(np.shape(array) != shape for array in arrays):
        return True
    if len(shape) == 3:
        return shape[2] in (1, 3) or shape[2] < shape[0]
    return len(shape) == 2 and leads


def _fields(samples: Sequence[Any], leads: bool) -> Any:
    columns = enumerate(zip(*samples, strict=True))
    fields = [_collated(column, leads and number == 0) for number, column in columns]
    return type(samples[0])(*fields) if hasattr(samples[0], "_fields") else fields


def _collated(values: Sequence[Any], leads: bool) -> Any:
    """`leads` says that they come first in their samples, where the image is."""
    first = values[0]
    if any(value is None for value in values):
        return list(values)
    if isinstance(first, Mapping):
        keys = dict.fromkeys(key for value in values for key in value)
        return {
            key: _collated([value.get(key) for value in values], leads and number == 0)
            for number, key in enumerate(keys)
        }
    if isinstance(first, (tuple, list)):
        return _fields(values, leads) if _are_fields(values) else list(values)
    if isinstance(first, Image.Image):
        return ImageList.of(values)
    if isinstance(first, Tensor):
        differ = any(value.shape != first.shape for value in values)
        if first.ndim == 3 or differ or hasattr(first, "canvas_size"):
            return ImageList.of(values)
        if tv_classes.name_of(first) == "Mask":
            return tv_classes.like(default_collate([*map(tv_classes.plain, values)]), first)
    if isinstance(first, np.ndarray) and _stay_arrays(values, leads):
        return list(values)
    if isinstance(first, (str, bytes)) or hasattr(first, "__fspath__"):
        return list(values)
    return default_collate(list(values))


def collate(samples: Sequence[Any]) -> Any:
    """A `DataLoader`'s `collate_fn`, for samples that are or hold images of different sizes.

    Pillow images and (C, H, W) tensors become an `ImageList`, and so do other tensors that differ
    in shape. torchvision's masks, boxes and keypoints keep their classes. These come as a list
    with each sample's own: files' bytes and paths, lists of annotations, (H, W, C) arrays, arrays
    that differ in shape, and what some samples lack, with None for those. The rest is stacked as
    usual.
    """
    if len(samples) == 0:
        raise ValueError("collate needs at least one sample")
    if isinstance(samples[0], (tuple, list)):
        return _fields(samples, leads=True)
    return _collated(samples, leads=True)
