"""The torch back end's kornia mode: our ops on floats, unrounded and with gradients.

Drawing and masks have no gradient, so it leaves them to the back end that "auto" picks.

kornia's namesakes often mean something else (its `adjust_brightness` adds, and its shear is
centred), so each op names the kornia function that matches Pillow's definition.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from kornia import enhance
from kornia.geometry.transform import remap
from torch import Tensor

from uniaug_gpu.backends import tensor_filters, tensor_steps, tensor_warps
from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.protocol import Pass
from uniaug_gpu.backends.tensor_steps import beside, from_levels, per_channel, to_levels, widened
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.steps import LevelOps, Warp
from uniaug_gpu.kernels.common import codes

place = tensor_steps.place


def _colour(images: Tensor, levels: Sequence[int]) -> Tensor:
    return per_channel(images, tuple(levels)) / 255


def _warp(images: Tensor, op: int, amount: np.ndarray, node: Node) -> Tensor:
    assert isinstance(node.step, LevelOps)
    bilinear, fill = node.step.sampling != codes.NEAREST, node.source.levels(node.step.fill or (0,))
    size = height, width = images.shape[2], images.shape[3]
    y, x = np.arange(height)[:, None], np.arange(width)
    if bilinear:
        a, b, c, d, e, f = maps.affine(op, amount, size, True)[:, :, None, None]
        u, v = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
    else:  # the centre of the very pixel that Pillow picks
        a, b, c, d, e, f = maps.in_bits(maps.affine(op, amount, size, False), 16)[:, :, None, None]
        u, v = ((a * x + b * y + c) >> 16) + 0.5, ((d * x + e * y + f) >> 16) + 0.5
    inside = beside(images, (u >= 0) & (u < width) & (v >= 0) & (v < height))[:, None]
    grid = [
        torch.from_numpy(2 * at / side - 1).to(images) for at, side in ((u, width), (v, height))
    ]
    mode = "bicubic" if node.step.bicubic else "bilinear" if bilinear else "nearest"
    warped = remap(images, *grid, mode, "border", align_corners=False, normalized_coordinates=True)
    return torch.where(
        inside, warped.clamp(0, 1) if node.step.bicubic else warped, _colour(images, fill)
    )


def _stepwise(images: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """An op that is defined on 8-bit levels. The gradient passes straight through."""
    levels = (images.detach() * 255).round()
    # kornia truncates to a level, so it is given the middle of each.
    result = (function(((levels + 0.5) / 255).clamp(max=1)) * 255 + 0.25).floor() / 255
    return result + (images - images.detach())


def _autocontrast(images: Tensor) -> Tensor:
    flat = images.amax((2, 3), keepdim=True) - images.amin((2, 3), keepdim=True) < 0.5 / 255
    return torch.where(flat, images, enhance.normalize_min_max(images.contiguous()))


def _apply_op(images: Tensor, op: int, values: np.ndarray) -> Tensor:
    amount, (height, width) = torch.from_numpy(values[:, 0].copy()).to(images), images.shape[2:]
    match op:
        case codes.INVERT:
            return enhance.invert(images)
        case codes.SOLARIZE:  # cut halfway between the last level kept and the first inverted
            return enhance.solarize(images, (amount.ceil() - 0.5) / 255)
        case codes.SOLARIZE_ADD:
            return images + amount.floor().view(-1, 1, 1, 1) / 255 * (images < 127.5 / 255)
        case codes.POSTERIZE:
            return _stepwise(images, lambda x: enhance.posterize(x, amount.clamp(0, 8).long()))
        case codes.AUTOCONTRAST:
            return _autocontrast(images)
        case codes.EQUALIZE:
            return _stepwise(images, enhance.equalize)
        case codes.CONTRAST:
            return enhance.adjust_contrast_with_mean_subtraction(images, amount)
        case codes.COLOR:
            return enhance.adjust_saturation_with_gray_subtraction(images, amount)
        case codes.BRIGHTNESS:
            return enhance.adjust_brightness_accumulative(images, amount)
        case codes.SHARPNESS:
            return enhance.sharpness(images, amount) if min(height, width) >= 3 else images
        case codes.HUE if images.shape[1] == 1:
            return images
        case codes.HUE:
            return enhance.adjust_hue(images, (amount * 255).trunc() * (2 * torch.pi / 255))
        case codes.CUTOUT:
            covered = tensor_steps.box_mask(images, maps.cutout_boxes(values, (height, width)))
            paint = codes.CUTOUT_RGB if images.shape[1] == 3 else codes.CUTOUT_GREY
            return torch.where(covered, _colour(images, paint.to_bytes(3, "little")), images)
    raise NotImplementedError(f'backend="kornia" cannot run {codes.TABLE[op].name}')


def _level_ops(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    given, in_bytes = images, images.dtype == torch.uint8
    images = (from_levels(images, torch.float32) if in_bytes else widened(images)).clamp(0, 1)
    with torch.autocast(images.device.type, enabled=False):
        for slot, op, rows in tensor_steps.by_op(ops, node.step.ops):
            chosen, own = beside(images, rows), values[rows, slot]
            if op in codes.MOVES:
                changed = _warp(images[chosen], op, own[:, 0], node)
            else:
                changed = _apply_op(images[chosen], op, own)
            images = images.index_copy(0, chosen, changed)
    return (
        to_levels(images)
        if in_bytes
        else images.where(beside(images, tensor_steps.changes(ops)), given)
    )


def lower(nodes: tuple[Node, ...]) -> tuple[Pass, ...]:
    functions = (
        tensor_steps.FUNCTIONS
        | tensor_filters.FUNCTIONS
        | {LevelOps: _level_ops, Warp: tensor_warps.warp}
    )
    return tensor_steps.passes(nodes, functions, "kornia")
