"""The kornia back end: our ops on floats, with no rounding between them, and with gradients.

kornia's namesakes often mean something else (its `adjust_brightness` adds, and its shear is
centred), so each op names the kornia function that matches Pillow's definition.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from kornia import enhance
from kornia.geometry.transform import remap
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.on_torch import colour, engine
from uniaug_gpu.backends.on_torch.finish import finished, from_levels, to_levels, widened
from uniaug_gpu.backends.on_torch.geometry import viewed
from uniaug_gpu.backends.on_torch.pieces import on
from uniaug_gpu.kernels.augment.runs import Recipe, Run
from uniaug_gpu.kernels.common import codes

place, resize = engine.place, engine.resize


def _colour(packed: int, like: Tensor) -> Tensor:
    return colour.channel_levels(packed, like).to(like.dtype) / 255


def _warp(images: Tensor, op: int, amount: np.ndarray, recipe: Recipe) -> Tensor:
    size = height, width = images.shape[2], images.shape[3]
    y, x = np.arange(height)[:, None], np.arange(width)
    if recipe.bilinear:
        a, b, c, d, e, f = maps.affine(op, amount, size, True)[:, :, None, None]
        u, v = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
    else:  # the centre of the very pixel that Pillow picks
        a, b, c, d, e, f = maps.fixed_affine(op, amount, size)[:, :, None, None]
        u, v = ((a * x + b * y + c) >> 16) + 0.5, ((d * x + e * y + f) >> 16) + 0.5
    inside = on((u >= 0) & (u < width) & (v >= 0) & (v < height), images)[:, None]
    grid = [
        torch.from_numpy(2 * at / side - 1).to(images) for at, side in ((u, width), (v, height))
    ]
    mode = "bilinear" if recipe.bilinear else "nearest"
    warped = remap(images, *grid, mode, "border", align_corners=False, normalized_coordinates=True)
    return torch.where(inside, warped, _colour(recipe.fill, images))


def _stepwise(images: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """An op that is defined on 8-bit levels. The gradient passes straight through."""
    levels = (images.detach() * 255).round()
    # kornia truncates to a level, so it is given the middle of each.
    result = (function(((levels + 0.5) / 255).clamp(max=1)) * 255 + 0.25).floor() / 255
    return result + (images - images.detach())


def _autocontrast(images: Tensor) -> Tensor:
    flat = images.amax((2, 3), keepdim=True) - images.amin((2, 3), keepdim=True) < 0.5 / 255
    return torch.where(flat, images, enhance.normalize_min_max(images.contiguous()))


def _apply_op(images: Tensor, op: int, values: np.ndarray, recipe: Recipe) -> Tensor:
    amount, (height, width) = torch.from_numpy(values[:, 0].copy()).to(images), images.shape[2:]
    match op:
        case codes.INVERT:
            return enhance.invert(images)
        case codes.SOLARIZE:  # cut halfway between the last level kept and the first inverted
            return enhance.solarize(images, (amount.ceil() - 0.5) / 255)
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
        case codes.HUE:
            return enhance.adjust_hue(images, (amount * 255).trunc() * (2 * torch.pi / 255))
        case codes.CUTOUT:
            boxes = maps.cutout_boxes(values, (height, width))
            covered = colour.box_mask(boxes, slice(0, height), width, images).bool()
            paint = codes.CUTOUT_RGB if recipe.channels == 3 else codes.CUTOUT_GREY
            return torch.where(covered, _colour(paint, images), images)
    return _warp(images, op, values[:, 0], recipe)


def run(images: Tensor, index: Tensor | None, ops: Tensor, values: Tensor, run: Run) -> Tensor:
    recipe, dtype = run.recipe, images.dtype
    plan, every = maps.host_plan(ops, values).part(slice(None), run.first), slice(None)
    images = engine.selected(images, index, every)
    if run.op_slots:
        images = from_levels(images, torch.float32) if dtype == torch.uint8 else widened(images)
        red, green, blue = (level / 255 for level in recipe.before.fill)
        before = recipe.before._replace(fill=(red, green, blue))
        images = viewed(images.clamp(0, 1), plan, before, run.size)
        plan = plan.part(every, before.slots)
        with torch.autocast(images.device.type, enabled=False):
            for op, rows, own in engine.groups(plan, run.op_slots, recipe.hue):
                chosen = on(rows, images)
                images = images.index_copy(0, chosen, _apply_op(images[chosen], op, own, recipe))
        images = to_levels(images) if dtype == torch.uint8 else images.to(dtype)
        plan = plan.part(every, run.op_slots)
    images = viewed(images, plan, recipe.after, run.out_size)
    images = finished(images, plan.part(every, recipe.after.slots), recipe.finish)
    layout = torch.channels_last if recipe.channels_last else torch.contiguous_format
    return images.to(run.out_dtype, memory_format=layout, copy=True)
