"""What a plan means, said in calls of Pillow, one image at a time.

`uniaug check`, the benchmarks and the tests compare the back ends with this.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

_ENHANCERS = {
    "contrast": ImageEnhance.Contrast,
    "color": ImageEnhance.Color,
    "brightness": ImageEnhance.Brightness,
    "sharpness": ImageEnhance.Sharpness,
}
_PLAIN: dict[str, Any] = {
    "identity": lambda image: image,
    "autocontrast": ImageOps.autocontrast,
    "invert": ImageOps.invert,
    "equalize": ImageOps.equalize,
    "hflip": ImageOps.mirror,
    "vflip": ImageOps.flip,
}


def to_pillow(image: torch.Tensor) -> Image.Image:
    """A (C, H, W) uint8 tensor as an L or RGB image."""
    return Image.fromarray(image.permute(1, 2, 0).squeeze(2).cpu().contiguous().numpy())


def from_pillow(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def _cutout(image: Image.Image, share: float, x: float, y: float) -> Image.Image:
    if share == 0:
        return image
    side = share * image.width
    left, top = int(max(0, x * image.width - side / 2)), int(max(0, y * image.height - side / 2))
    box = left, top, min(image.width, left + side), min(image.height, top + side)
    image = image.copy()
    ImageDraw.Draw(image).rectangle(box, (125, 123, 114) if image.mode == "RGB" else 123)
    return image


def _hue(image: Image.Image, turn: float) -> Image.Image:
    if image.mode == "L":
        return image
    hue, saturation, value = image.convert("HSV").split()
    turned = hue.point(lambda level: (level + int(turn * 255)) % 256)
    return Image.merge("HSV", (turned, saturation, value)).convert("RGB")


def pillow_op(
    image: Image.Image, op: Sequence[Any], *, bilinear: bool = False, fill: Any = None
) -> Image.Image:
    """Apply one entry of `Plan.tolist()`. `fill` is a level, or one for each channel."""
    name, *values = op
    if name in _PLAIN:
        return _PLAIN[name](image)
    amount = values[0]
    if name in _ENHANCERS:
        return _ENHANCERS[name](image).enhance(amount)
    if name == "solarize":
        return ImageOps.solarize(image, amount)
    if name == "posterize":  # Pillow 13 refuses zero bits
        return ImageOps.posterize(image, int(amount)) if amount >= 1 else image.point(lambda _: 0)
    if name == "cutout":
        return _cutout(image, *values)
    if name == "adjust_hue":
        return _hue(image, amount)
    resample = Image.Resampling.BILINEAR if bilinear else Image.Resampling.NEAREST
    fill = (fill,) * len(image.mode) if isinstance(fill, int) else fill
    if name == "rotate":
        return image.rotate(amount, resample, fillcolor=fill)
    matrix = {
        "shear_x": (1, amount, 0, 0, 1, 0),
        "shear_y": (1, 0, 0, amount, 1, 0),
        "translate_x": (1, 0, amount * image.width, 0, 1, 0),
        "translate_y": (1, 0, 0, 0, 1, amount * image.height),
    }[name]
    return image.transform(image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=fill)


def pillow_batch(
    images: torch.Tensor, rows: Sequence[Sequence[Any]], *, bilinear: bool = False, fill: Any = None
) -> torch.Tensor:
    """Apply `Plan.tolist()` to (B, C, H, W) uint8 images. The result is on the CPU."""
    results = []
    for image, row in zip(images.cpu(), rows, strict=True):
        picture = to_pillow(image)
        for op in row:
            picture = pillow_op(picture, op, bilinear=bilinear, fill=fill)
        results.append(from_pillow(picture))
    return torch.stack(results)
