"""Pillow images and numpy arrays as tensors, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from uniaug_gpu.core.forms import MAX_SIDE

# For each image, the (256, C) uint8 colours that its values stand for, or None if it has none.
Palettes = list[Tensor | None]
_ONE_BAND = ("1", "L", "P", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")


def is_16_bit_grey(image: Image.Image) -> bool:
    """Pillow widens some such files to its 32-bit mode."""
    if image.mode == "I" and image.format == "TIFF":
        return getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (16,)
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))


def in_8_bits(image: Image.Image) -> Image.Image:
    """As L or RGB, and on white if it is transparent."""
    if is_16_bit_grey(image):  # Pillow's conversion would clip at 255
        return Image.fromarray((np.array(image).clip(0) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("the image has 32-bit values of unknown range; save it with 8 or 16 bits")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def as_tensor(image: Image.Image) -> Tensor:
    """(C, H, W), with the channels interleaved."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def in_colour(image: Image.Image) -> Tensor:
    """(1, H, W) or (3, H, W) uint8, as it is meant to be seen."""
    return as_tensor(in_8_bits(image))


def as_plain_batch(image: Image.Image) -> Tensor | None:
    """(1, 3, H, W) from an opaque RGB image within the limits, which is what a data set's transform
    gets. On a small one this takes a third of the time of the general way."""
    width, height = image.size
    fits = 0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE
    if not fits or image.mode != "RGB" or "transparency" in image.info:
        return None
    shape, strides = (1, 3, height, width), (3 * height * width, 1, 3 * width, 3)
    return torch.from_numpy(np.ndarray(shape, np.uint8, bytearray(image.tobytes()), 0, strides))


def _palette(image: Image.Image) -> Tensor | None:
    if image.mode == "1":
        return (torch.arange(256, device="cpu")[:, None] > 0).byte() * 255
    if image.mode != "P":
        return None
    strip = image.crop((0, 0, 256, 1))  # it keeps the palette and the transparency
    strip.frombytes(bytes(range(256)))
    return in_colour(strip)[:, 0].T


def from_pillow(images: Sequence[Image.Image]) -> tuple[list[Tensor], Palettes | None]:
    """(C, H, W) tensors with one number of channels.

    Images that all have one band may be masks, so they keep their values. If those stand for
    colours, the palettes come with them, and the pipeline decides.
    """
    modes = {image.mode for image in images}
    if not modes.issubset(_ONE_BAND):
        return _with_one_depth([in_colour(image) for image in images]), None
    values = [as_tensor(image) for image in images]
    if modes.isdisjoint(("1", "P")):
        return values, None
    values = [(each != 0).byte() if each.dtype == torch.bool else each for each in values]
    return values, [_palette(image) for image in images]


def _with_one_depth(images: list[Tensor]) -> list[Tensor]:
    if len(images) == 1:
        return images
    channels = max(len(image) for image in images)
    return [image.expand(channels, -1, -1) for image in images]


def decided(
    images: Sequence[Tensor], palettes: Palettes, keeps_indices: bool = False
) -> tuple[list[Tensor], Palettes | None]:
    """(1, H, W) images of indices as colours, or as they are, with the palettes that they keep.

    A 1-bit image, whose palette has one channel, is black and white either way.
    """
    results: list[Tensor] = []
    kept: Palettes = []
    for image, palette in zip(images, palettes, strict=True):
        if palette is not None and not (keeps_indices and palette.shape[1] > 1):
            image, palette = palette.to(image.device)[image[0].long()].permute(2, 0, 1), None
        results.append(image)
        kept.append(palette)
    return _with_one_depth(results), kept if keeps_indices else None


def from_array(array: np.ndarray) -> Tensor:
    """(..., C, H, W) from (..., H, W, C) or (H, W)."""
    return torch.tensor(np.ascontiguousarray(np.atleast_3d(array))).movedim(-1, -3)


def as_labels(target: Any) -> Any:
    """A Pillow image or an array as a tensor of its stored values. Anything else stays."""
    if isinstance(target, Image.Image):
        return as_tensor(target).squeeze(0)
    if isinstance(target, np.ndarray):
        return torch.tensor(np.ascontiguousarray(target))
    return target


def to_array(image: Tensor) -> np.ndarray:
    """A copy of a (C, H, W) image as (H, W, C), or as (H, W) if it is grey."""
    return np.array(image.detach().cpu().movedim(0, -1).squeeze(-1).numpy(), order="C")
