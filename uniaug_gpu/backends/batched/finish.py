"""Conversions between floats and 8-bit levels, and lighting, normalising and erasing."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.batched.colour import box_mask
from uniaug_gpu.backends.batched.pieces import on, to_bytes
from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.host.maps import HostPlan
from uniaug_gpu.kernels.augment import codes
from uniaug_gpu.kernels.augment.runs import Finish


def to_levels(images: Tensor) -> Tensor:
    if images.dtype == torch.uint8:
        return images
    return to_bytes(images.float().clamp(0, 1).nan_to_num_().mul_(255).round_())


def from_levels(levels: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.uint8:
        return levels
    # Dividing by a tensor, since CUDA multiplies by the reciprocal of a number, and that differs.
    values = levels.float()
    return values.div_(values.new_full((1,), 255)).to(dtype)


def widened(images: Tensor) -> Tensor:
    """Images in the float dtype that arithmetic on them uses."""
    return images if images.dtype == torch.float64 else images.float()


def finished(images: Tensor, plan: HostPlan, finish: Finish) -> Tensor:
    """Apply a finish, whose slots start `plan`. A normalised result is not yet narrowed."""
    channels, height, width = images.shape[1:]
    if finish.lighting:
        offsets = (plan.values[:, 0, :3] * (plan.ops[:, :1] == codes.LIGHTING))[:, :, None, None]
        offset = on(offsets, images, np.float32)
        if images.dtype == torch.uint8:
            images = to_bytes((images.float() + (offset * 255 + 0.5).floor()).clamp_(0, 255))
        else:
            images = (widened(images) + offset).to(images.dtype)
    if finish.normalize:
        both = np.array([finish.scale, finish.shift])[:, :channels, None, None]
        scale, shift = on(both, images, np.float32)
        own = images.float() if images.dtype == torch.uint8 else None
        images = (widened(images) * scale if own is None else own.mul_(scale)).add_(shift)
    for erase in range(finish.erases):
        slot = finish.lighting + erase
        boxes = maps.whole(plan.values[:, slot]) * (plan.ops[:, slot, None] == codes.ERASE)
        fill = images.new_tensor(finish.erase_fills[3 * erase :][:channels]).view(-1, 1, 1)
        erased = box_mask(boxes, slice(0, height), width, images).view(torch.bool)
        images = torch.where(erased, fill, images)
    return images
