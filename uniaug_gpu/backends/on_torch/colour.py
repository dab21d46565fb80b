"""The ops that leave pixels in place. Each takes (n, C, H, W) uint8 images and (n, 4) values."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.tensor_steps import beside, box_mask, per_channel
from uniaug_gpu.kernels.common import codes

# For each sixth of the circle of hues: which of (high, middle, low) red, green and blue are.
_ROLES = (0, 1, 2, 2, 1, 0, 0), (1, 0, 0, 1, 2, 2, 1), (2, 2, 1, 0, 0, 1, 2)


def _per_image(images: Tensor, numbers: np.ndarray, dtype: type) -> Tensor:
    return beside(images, numbers.reshape(-1, 1, 1, 1), dtype)


def _luma(images: Tensor) -> Tensor:
    """(n, 1, H, W) int32."""
    if images.shape[1] == 1:
        return images.int()
    red, green, blue = images.int().split(1, 1)
    return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16


def _blend(base: Tensor | int, images: Tensor, values: np.ndarray) -> Tensor:
    factor = _per_image(images, values[:, 0], np.float32)
    return images.float().sub_(base).mul_(factor).add_(base).clamp_(0, 255).byte()


def _places(images: Tensor) -> Tensor:
    """Each value's flat place in the (n, C, 256) tables of its images."""
    first = 256 * np.arange(images.shape[0] * images.shape[1]).reshape(*images.shape[:2], 1, 1)
    return (images + beside(images, first, np.int32)).flatten()


def _looked_up(images: Tensor, tables: np.ndarray) -> Tensor:
    flat = beside(images, tables.ravel(), np.uint8)
    return flat.index_select(0, _places(images)).view(images.shape)


def invert(images: Tensor, values: np.ndarray) -> Tensor:
    return ~images


def solarize(images: Tensor, values: np.ndarray) -> Tensor:
    threshold = _per_image(images, np.ceil(values[:, 0].clip(0, 256)), np.int16)
    return torch.where(images >= threshold, ~images, images)


def solarize_add(images: Tensor, values: np.ndarray) -> Tensor:
    return images + _per_image(images, values[:, 0].clip(0, 128), np.uint8) * (images < 128)


def posterize(images: Tensor, values: np.ndarray) -> Tensor:
    bits = values[:, 0].clip(0, 8).astype(int)
    return images & _per_image(images, 0xFF00 >> bits & 255, np.uint8)


def autocontrast(images: Tensor, values: np.ndarray) -> Tensor:
    planes = images.flatten(2)
    low, high = (end(2, keepdim=True).cpu().numpy() * 1.0 for end in (planes.amin, planes.amax))
    scale = np.where(high > low, 255 / np.maximum(high - low, 1), 1)
    return _looked_up(images, (np.arange(256) * scale - low * (high > low) * scale).clip(0, 255))


def equalize(images: Tensor, values: np.ndarray) -> Tensor:
    bins = images.shape[0] * images.shape[1] * 256
    counts = _places(images).bincount(minlength=bins).cpu().numpy().reshape(-1, 256)
    below = counts.cumsum(1) - counts
    step = (below * (counts > 0)).max(1, keepdims=True) // 255
    spread = np.minimum((step // 2 + below) // np.maximum(step, 1), 255)
    return _looked_up(images, np.where(step > 0, spread, np.arange(256)))


def brightness(images: Tensor, values: np.ndarray) -> Tensor:
    return _blend(0, images, values)


def color(images: Tensor, values: np.ndarray) -> Tensor:
    return _blend(_luma(images), images, values)


def contrast(images: Tensor, values: np.ndarray) -> Tensor:
    pixels = images.shape[2] * images.shape[3]
    return _blend((_luma(images).sum((2, 3), keepdim=True) + pixels // 2) // pixels, images, values)


def sharpness(images: Tensor, values: np.ndarray) -> Tensor:
    """Blends with Pillow's SMOOTH filter, which leaves the outer ring as it is."""
    base = images.short()
    columns = base[:, :, :-2] + base[:, :, 1:-1] + base[:, :, 2:]
    total = columns[..., :-2] + columns[..., 1:-1] + columns[..., 2:]
    base[:, :, 1:-1, 1:-1] = (total + 4 * base[:, :, 1:-1, 1:-1] + 6) // 13
    return _blend(base, images, values)


def cutout(images: Tensor, values: np.ndarray) -> Tensor:
    covered = box_mask(images, maps.cutout_boxes(values, (images.shape[2], images.shape[3])))
    paint = codes.CUTOUT_RGB if images.shape[1] == 3 else codes.CUTOUT_GREY
    return torch.where(covered, per_channel(images, tuple(paint.to_bytes(3, "little"))), images)


def hue(images: Tensor, values: np.ndarray) -> Tensor:
    """Pillow's round trip through 8-bit HSV, with its mix of float32 and float64."""
    if images.shape[1] == 1:
        return images
    steps = _per_image(images, np.trunc(values[:, 0].clip(-0.5, 0.5) * 255), np.int32)
    red, green, blue = images.int().split(1, 1)
    high = red.maximum(green).maximum(blue)
    chroma = high - red.minimum(green).minimum(blue)
    span = chroma.clamp(min=1).float()
    r, g, b = (((high - level) / span).double() for level in (red, green, blue))
    sextant = torch.where(red == high, b - g, torch.where(green == high, 2 + r - b, 4 + g - r))
    # Dividing by a tensor, since CUDA multiplies by the reciprocal of a number.
    share = (sextant.float().double() / sextant.new_full((1,), 6) + 1).frac().float().double()
    sixths = (((share * 255).int() + steps) & 255) * 6
    saturation, part = chroma * 255 // high.clamp(min=1), sixths // 255
    slope = torch.where(part % 2 == 1, sixths % 255, 255 - sixths % 255)
    middle = (high * (65025 - saturation * slope) + 32512) // 65025
    levels = torch.cat([high, middle, (high * (255 - saturation) + 127) // 255], 1).byte()
    return levels.gather(1, beside(images, _ROLES)[:, part[:, 0].long()].transpose(0, 1))


BY_CODE = {
    codes.INVERT: invert,
    codes.SOLARIZE: solarize,
    codes.POSTERIZE: posterize,
    codes.AUTOCONTRAST: autocontrast,
    codes.EQUALIZE: equalize,
    codes.CONTRAST: contrast,
    codes.COLOR: color,
    codes.BRIGHTNESS: brightness,
    codes.SHARPNESS: sharpness,
    codes.CUTOUT: cutout,
    codes.HUE: hue,
    codes.SOLARIZE_ADD: solarize_add,
}
