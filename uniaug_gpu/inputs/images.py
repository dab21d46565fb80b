"""Checks a call's images, and makes tensors of them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uniaug_gpu.backends.protocol import Images
from uniaug_gpu.core import arguments
from uniaug_gpu.core.forms import DTYPES, MAX_CHANNELS, MAX_SIDE
from uniaug_gpu.images import converting, tv_classes
from uniaug_gpu.images.converting import Palettes
from uniaug_gpu.images.lists import ImageList


def _check_tensor(images: Any) -> None:
    if not isinstance(images, Tensor):
        hint = ""
        if isinstance(images, np.ndarray):
            hint = (
                " Convert (..., H, W, C) arrays with torch.from_numpy(images).movedim(-1, -3), "
                "or start the pipeline with ToImage()."
            )
        raise TypeError(
            "images must be a (B, C, H, W) tensor, a Pillow image or a list of images, "
            f"got {type(images).__name__}.{hint}"
        )
    shape = tuple(images.shape)
    if not 3 <= len(shape) <= 5:
        hint = ". Give a grey image its channel with images[None]" if len(shape) == 2 else ""
        raise ValueError(
            f"images must be (C, H, W), (B, C, H, W) or (B, T, C, H, W), got {shape}{hint}"
        )
    channels, height, width = shape[-3:]
    # No image of many channels is one or three pixels wide.
    if not 0 < channels <= MAX_CHANNELS or (channels > 3 and (width == 1 or width == 3)):
        order = ("2, 0, 1", "0, 3, 1, 2", "0, 1, 4, 2, 3")[len(shape) - 3]
        hint = f". The channels seem to come last: pass images.permute({order})"
        raise ValueError(
            f"images must have 1 to {MAX_CHANNELS} channels before their height and width, "
            f"got shape {shape}{hint if 0 < width <= 4 else ''}"
        )
    if images.dtype not in DTYPES and images.dtype != torch.float64:
        raise unsupported_dtype(images.dtype)
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise ValueError(
            f"each side of an image must be from 1 to {MAX_SIDE}, got {height} x {width}"
        )


def unsupported_dtype(dtype: torch.dtype) -> TypeError:
    return TypeError(
        "images must have dtype uint8, uint16, int16, float32, float16 or bfloat16, "
        f"got {dtype}. Convert them before the pipeline, as with images.float()"
    )


def check_images(images: Images) -> None:
    if not isinstance(images, list):
        _check_tensor(images)
        return
    if not images:
        raise ValueError("images is an empty list; pass an empty (0, C, H, W) tensor instead")
    first = images[0]
    _check_tensor(first)
    form = first.shape[0], first.dtype, first.device
    for number, image in enumerate(images):
        shape = image.shape if isinstance(image, Tensor) else ()
        if len(shape) == 3 and (shape[0], image.dtype, image.device) == form:
            if 0 < shape[1] <= MAX_SIDE and 0 < shape[2] <= MAX_SIDE:
                continue
        _check_tensor(image)
        if len(shape) == 4:
            raise ValueError(
                f"a list's images must be (C, H, W), and image {number} is {tuple(shape)}. "
                "Clips go in one (B, T, C, H, W) tensor, so they must keep one size"
            )
        raise ValueError(
            "a list's images must be (C, H, W) and agree in channels, dtype and device: "
            f"image {number} is {tuple(image.shape)}, {image.dtype} on {image.device}, "
            f"and the first is {tuple(first.shape)}, {first.dtype} on {first.device}"
        )


def as_tensors(given: Any, takes_arrays: bool) -> tuple[Any, str, Palettes | None]:
    """An image, a batch or a list as plain tensors, with their class and any palettes.

    What is no image stays as it is, for `check_images` to name.
    """
    if isinstance(given, ImageList):
        return given.unbind(), given.image_class, given.palettes
    if not isinstance(given, (list, tuple)):
        (image,), image_class, palettes = as_tensors([given], takes_arrays)
        return image, image_class, palettes
    classes = {type(image) for image in given}
    if classes <= {Tensor}:
        return list(given), arguments.TENSOR, None
    if all(issubclass(kind, Image.Image) for kind in classes):
        images, palettes = converting.from_pillow(given)
        return images, arguments.PILLOW, palettes
    images = []
    for image in given:
        if isinstance(image, Image.Image):
            image = converting.in_colour(image)
        elif takes_arrays and isinstance(image, np.ndarray) and image.ndim >= 2:
            image = converting.from_array(image)
        images.append(tv_classes.plain(image))
    if isinstance(given[0], np.ndarray):
        return images, arguments.ARRAY, None
    return images, tv_classes.name_of(given[0]) or arguments.TENSOR, None


def stacked_if_alike(images: Images) -> Images:
    if isinstance(images, list) and all(image.shape == images[0].shape for image in images):
        return torch.stack(images)
    return images
