"""The ops that move pixels, and crops and flips. See `colour` for the form of an op."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.host.maps import HostPlan
from uniaug_gpu.backends.on_torch.colour import Band
from uniaug_gpu.backends.on_torch.pieces import on, put_rows, to_bytes
from uniaug_gpu.kernels.augment.runs import Size, View
from uniaug_gpu.kernels.common import codes


def framed(images: Tensor, fill: Tensor, left: int = 1, right: int = 1) -> Tensor:
    """Images inside a frame of (C, 1, 1) fill, one pixel thick at the top and bottom."""
    count, channels, height, width = images.shape
    out = fill.expand(count, channels, height + 2, left + width + right).clone(
        memory_format=torch.contiguous_format
    )
    out[:, :, 1:-1, left : left + width] = images
    return out


def _windows(images: Tensor, y: np.ndarray, x: np.ndarray, width: int, fill: Tensor) -> Tensor:
    """Rows of `width` pixels that start at (n, rows) places. A CPU copies these 10 times as fast
    as it gathers single pixels."""
    count, channels, tall, wide = images.shape
    x = x.clip(-width, wide)
    left, right = max(0, -int(x.min())), max(0, int(x.max()) + width - wide)
    if left or right or y.min() < 0 or y.max() >= tall:
        images, y, x = framed(images, fill, left, right), y.clip(-1, tall) + 1, x + left
    tall, wide = images.shape[2:]
    planes = np.arange(count * channels).reshape(count, channels, 1) * (tall * wide)
    starts = torch.from_numpy((planes + (y * wide + x)[:, None]).ravel())
    rows = images.reshape(-1).unfold(0, width, 1).index_select(0, starts)
    return rows.view(count, channels, -1, width)


def _gathered(planes: Tensor, places: Tensor) -> Tensor:
    """(n, C, rows, W), from flat (n, rows, W) places in each image."""
    count, channels = planes.shape[:2]
    flat = places.view(count, 1, -1).long().expand(-1, channels, -1)
    return planes.flatten(2).gather(2, flat).view(count, channels, *places.shape[1:])


def nearest(images: Tensor, op: int, values: np.ndarray, fill: Tensor, whole: bool) -> Band:
    """`whole` says that there is only one band."""
    height, width = images.shape[2:]
    a, b, c, d, e, f = maps.fixed_affine(op, values[:, 0], (height, width))[:, :, None]
    y, x = np.arange(height, dtype=np.int32), np.arange(width, dtype=np.int32)
    if whole and images.is_cpu and op in (codes.SHEAR_X, codes.TRANSLATE_X, codes.TRANSLATE_Y):
        return lambda _: _windows(images, (e * y + f) >> 16, (b * y + c) >> 16, width, fill)
    source = framed(images, fill) if whole else images  # a frame would copy a huge image
    x_across, y_across = on(a * x, images)[:, None], on(d * x, images)[:, None]
    x_down, y_down = on(b * y + c, images)[:, :, None], on(e * y + f, images)[:, :, None]

    def band(rows: slice) -> Tensor:
        from_x = (x_down[:, rows] + x_across).bitwise_right_shift_(16).clamp_(-1, width)
        from_y = (y_down[:, rows] + y_across).bitwise_right_shift_(16).clamp_(-1, height)
        if whole:
            return _gathered(source, from_x.add_(from_y, alpha=width + 2).add_(width + 3))
        inside = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height)
        places = from_x.add_(from_y, alpha=width).mul_(inside)
        return torch.where(inside[:, None], _gathered(source, places), fill)

    return band


def _neighbours(position: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    inside = (position >= 0) & (position < side)
    centred = position.clamp_(0, side).sub_(0.5)
    floor = centred.floor()
    first = floor.int()
    return first.clamp(0, side - 1), (first + 1).clamp_(0, side - 1), centred.sub_(floor), inside


def bilinear(images: Tensor, op: int, values: np.ndarray, fill: Tensor, whole: bool) -> Band:
    height, width = images.shape[2:]
    matrix = maps.affine(op, values[:, 0], (height, width), True)
    a, b, c, d, e, f = on(matrix[:, :, None, None], images)
    y, x = on(np.arange(height)[:, None] + 0.5, images), on(np.arange(width) + 0.5, images)

    def band(rows: slice) -> Tensor:
        left, right, across, x_inside = _neighbours((a * x + b * y[rows]).add_(c), width)
        top, bottom, down, y_inside = _neighbours((d * x + e * y[rows]).add_(f), height)

        def along(row: Tensor) -> Tensor:
            near, far = (_gathered(images, row * width + side).double() for side in (left, right))
            return far.sub_(near).mul_(across[:, None]).add_(near)

        upper = along(top)
        mixed = to_bytes(along(bottom).sub_(upper).mul_(down[:, None]).add_(upper))
        return torch.where((x_inside & y_inside)[:, None], mixed, fill)

    return band


def padded(places: np.ndarray, side: int, padding: int) -> np.ndarray:
    """Bring positions into the image, by reflection if `padding` asks for it."""
    if padding >= codes.REFLECT:
        repeat = padding - codes.REFLECT
        places = np.where(places < 0, -places - repeat, places)
        places = np.where(places >= side, 2 * side - 2 + repeat - places, places)
    return places.clip(0, side - 1)


def viewed(images: Tensor, plan: HostPlan, view: View, size: Size) -> Tensor:
    """Crop and flip images of any dtype. `plan` starts at the view's slots. Differentiable."""
    if not view.slots:
        return images
    _, channels, height, width = images.shape
    y = maps.view_axis(plan, view, 0, height, size[0])
    x = maps.view_axis(plan, view, 1, width, size[1])
    fill = images.new_tensor(view.fill[:channels]).view(-1, 1, 1)  # one number will do for all
    if view.padding != codes.CONSTANT:
        y, x = padded(y, height, view.padding), padded(x, width, view.padding)
    elif images.is_cpu and not images.requires_grad:
        out = _windows(images, y, np.minimum(x[:, :1], x[:, -1:]), size[1], fill)
        mirrored = torch.from_numpy(np.flatnonzero(x[:, 0] > x[:, -1]))
        if len(mirrored):
            put_rows(out, mirrored, out.index_select(0, mirrored).flip(3))
        return out
    else:
        images, y, x = framed(images, fill), y.clip(-1, height) + 1, x.clip(-1, width) + 1
    return _gathered(images, on(y * images.shape[3], images)[:, :, None] + on(x, images)[:, None])
