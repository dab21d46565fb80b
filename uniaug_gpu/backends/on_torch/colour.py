"""The ops that leave pixels in place, on (n, C, H, W) uint8 images that all drew the same op.

Each takes (n, 4) values and returns a function from a band of rows to its result, so that even one
huge image needs little scratch. Comparisons and `where` are avoided: on a CPU they are many times
slower than arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.on_torch.pieces import on, per_image, to_bytes
from uniaug_gpu.kernels.common import codes

Band = Callable[[slice], Tensor]


def _luma(images: Tensor) -> Tensor:
    """(n, 1, H, W) int32."""
    if images.shape[1] == 1:
        return images.int()
    red, green, blue = images.int().split(1, 1)
    grey = (red * 19595).add_(green, alpha=38470).add_(blue, alpha=7471)
    return grey.add_(32768).bitwise_right_shift_(16)


def _blend(base: Tensor | None, images: Tensor, factor: Tensor) -> Tensor:
    mixed = images.float()
    mixed = mixed.mul_(factor) if base is None else mixed.sub_(base).mul_(factor).add_(base)
    return to_bytes(mixed.clamp_(0, 255))


def _places(images: Tensor) -> Tensor:
    """Each value's flat place in the (n, C, 256) tables of its images."""
    count, channels = images.shape[:2]
    first = torch.arange(0, count * channels * 256, 256, dtype=torch.int32, device=images.device)
    return images.int().add_(first.view(count, channels, 1, 1)).view(-1)


def _looked_up(images: Tensor, tables: np.ndarray) -> Band:
    flat = on(tables.ravel(), images, np.uint8)

    def band(rows: slice) -> Tensor:
        part = images[:, :, rows]
        return flat.index_select(0, _places(part)).view(part.shape)

    return band


def invert(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    return lambda rows: ~images[:, :, rows]


def solarize(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    last_kept = per_image(np.ceil(values[:, 0].clip(0, 256)) - 1, images, np.int16)

    def band(rows: slice) -> Tensor:
        part = images[:, :, rows]
        return (last_kept - part.short()).bitwise_right_shift_(15).byte().bitwise_xor_(part)

    return band


def posterize(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    keep = per_image(0xFF00 >> values[:, 0].clip(0, 8).astype(int) & 255, images, np.uint8)
    return lambda rows: images[:, :, rows] & keep


def autocontrast(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    planes = images.flatten(2)
    low, high = (end(2, keepdim=True).cpu().numpy() * 1.0 for end in (planes.amin, planes.amax))
    scale = np.where(high > low, 255 / np.maximum(high - low, 1), 1)
    return _looked_up(images, (np.arange(256) * scale - low * (high > low) * scale).clip(0, 255))


def equalize(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    bins = images.shape[0] * images.shape[1] * 256
    parts = (_places(images[:, :, rows]).bincount(minlength=bins).cpu().numpy() for rows in bands)
    counts = sum(parts, np.zeros(bins, np.int64)).reshape(-1, 256)
    below = counts.cumsum(1) - counts
    step = (below * (counts > 0)).max(1, keepdims=True) // 255
    spread = np.minimum((step // 2 + below) / np.maximum(step, 1), 255)
    return _looked_up(images, np.where(step > 0, spread, np.arange(256)))


def brightness(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    factor = per_image(values[:, 0], images, np.float32)
    return lambda rows: _blend(None, images[:, :, rows], factor)


def color(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    factor = per_image(values[:, 0], images, np.float32)
    return lambda rows: _blend(_luma(images[:, :, rows]).float(), images[:, :, rows], factor)


def contrast(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    pixels = images.shape[2] * images.shape[3]
    by_row = [_luma(images[:, :, rows]).sum(3, dtype=torch.int32) for rows in bands]
    total = torch.cat(by_row, 2).sum(2).cpu().numpy()
    mean = per_image((total + pixels // 2) // pixels, images, np.float32)
    factor = per_image(values[:, 0], images, np.float32)
    return lambda rows: _blend(mean, images[:, :, rows], factor)


def sharpness(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    factor, (height, width) = per_image(values[:, 0], images, np.float32), images.shape[2:]

    def band(rows: slice) -> Tensor:
        out = images[:, :, rows].clone()
        top, bottom = max(rows.start, 1), min(rows.stop, height - 1)
        if top < bottom and width >= 3:
            near = images[:, :, top - 1 : bottom + 1].short()
            columns = (near[:, :, :-2] + near[:, :, 1:-1]).add_(near[:, :, 2:])
            total = (columns[..., :-2] + columns[..., 1:-1]).add_(columns[..., 2:])
            total.add_(near[:, :, 1:-1, 1:-1], alpha=4)
            # (total + 6) // 13: the extra half keeps the float32 product clear of whole numbers.
            base = total.float().add_(6.5).mul_(1 / 13).floor_()
            inner = out[:, :, top - rows.start : bottom - rows.start, 1:-1]
            inner.copy_(_blend(base, inner, factor))
        return out

    return band


def box_mask(boxes: np.ndarray, rows: slice, width: int, like: Tensor) -> Tensor:
    """(n, 1, rows, width) uint8, 1 inside each (top, left, height, width) box."""
    top, left, tall, wide = boxes.T[:, :, None]
    y, x = np.arange(rows.start, rows.stop) - top, np.arange(width) - left
    down = on((y >= 0) & (y < tall), like, np.uint8)[:, None, :, None]
    return down & on((x >= 0) & (x < wide), like, np.uint8)[:, None, None, :]


def channel_levels(packed: int, like: Tensor) -> Tensor:
    """(C, 1, 1) uint8, from red | green << 8 | blue << 16."""
    return on(packed >> 8 * np.arange(like.shape[1])[:, None, None] & 255, like, np.uint8)


def cutout(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    boxes = maps.cutout_boxes(values, (images.shape[2], images.shape[3]))
    paint = channel_levels(codes.CUTOUT_RGB if images.shape[1] == 3 else codes.CUTOUT_GREY, images)

    def band(rows: slice) -> Tensor:
        part, covered = images[:, :, rows], box_mask(boxes, rows, images.shape[3], images).neg_()
        return (part ^ paint).bitwise_and_(covered).bitwise_xor_(part)

    return band


def hue(images: Tensor, values: np.ndarray, bands: Sequence[slice]) -> Band:
    steps = per_image(np.trunc(values[:, 0].clip(-0.5, 0.5) * 255), images, np.int32)
    # For each sixth of the circle: which of (high, middle, low) red, green and blue are.
    roles = on(
        np.array([[0, 1, 2, 2, 1, 0, 0], [1, 0, 0, 1, 2, 2, 1], [2, 2, 1, 0, 0, 1, 2]]), images
    )

    def band(rows: slice) -> Tensor:
        if images.shape[1] == 1:
            return images[:, :, rows]
        red, green, blue = images[:, :, rows].int().split(1, 1)
        high = red.maximum(green).maximum(blue)
        chroma = high - red.minimum(green).minimum(blue)
        span = chroma.clamp(min=1).float()
        r, g, b = (((high - level) / span).double() for level in (red, green, blue))
        sextant = torch.where(red == high, b - g, torch.where(green == high, 2 + r - b, 4 + g - r))
        # Dividing by a tensor, since CUDA multiplies by the reciprocal of a number.
        share = (sextant.float().double() / sextant.new_full((1,), 6) + 1).frac_().float().double()
        sixths = ((share * 255).int() + steps).bitwise_and_(255) * 6
        saturation = chroma * 255 // high.clamp(min=1)
        part = sixths // 255
        into = sixths - part * 255
        slope = 255 - into + (part & 1) * (2 * into - 255)
        middle = (high * (65025 - saturation * slope) + 32512) // 65025
        levels = torch.cat([high, middle, (high * (255 - saturation) + 127) // 255], 1).byte()
        return levels.gather(1, roles[:, part[:, 0].long()].transpose(0, 1))

    return band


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
}
