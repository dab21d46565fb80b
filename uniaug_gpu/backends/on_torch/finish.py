"""Conversions between floats and 8-bit levels, and lighting, normalising and erasing."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.host.maps import HostPlan
from uniaug_gpu.backends.on_torch.colour import box_mask
from uniaug_gpu.backends.on_torch.pieces import on, to_bytes
from uniaug_gpu.kernels.augment.runs import Finish
from uniaug_gpu.kernels.common import codes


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


def finish_into(out: Tensor, images: Tensor, plan: HostPlan, finish: Finish) -> None:
    result = finished(images, plan, finish, out if out.dtype == torch.float32 else None)
    if result is not out:
        out.copy_(result)


def finished(images: Tensor, plan: HostPlan, finish: Finish, room: Tensor | None = None) -> Tensor:
    """Apply a finish, whose slots start `plan`. A normalised result is not yet narrowed, and is
    worked out in the float32 `room` if that is given."""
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
        if room is None and images.dtype != torch.uint8:
            images = (widened(images) * scale).add_(shift)
        else:
            images = (
                (images.float() if room is None else room.copy_(images)).mul_(scale).add_(shift)
            )
    for erase in range(finish.erases):
        slot = finish.lighting + erase
        boxes = maps.whole(plan.values[:, slot]) * (plan.ops[:, slot, None] == codes.ERASE)
        fill = images.new_tensor(finish.erase_fills[3 * erase :][:channels]).view(-1, 1, 1)
        erased = box_mask(boxes, slice(0, height), width, images).view(torch.bool)
        images = torch.where(erased, fill, images)
    return images
