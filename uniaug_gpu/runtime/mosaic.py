"""Applies a `Tiles` step. Each image shows itself and three that lie a quarter of the batch apart,
so that neighbours, which `MixUp` blends, share none."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.backends.protocol import Images
from uniaug_gpu.inputs.batch import Batch, Masks, Target, blank_images, sent
from uniaug_gpu.inputs.masks import NO_PADDING_LABEL, padding_label
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.geometry import CONFINES, MAP
from uniaug_gpu.runtime import applying, mixing, segments, trails
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.operators import PASTE
from uniaug_gpu.runtime.program import Tiling
from uniaug_gpu.torch_internals import is_direct

Plans = list[tuple[Tensor, Tensor]]


def _corners(
    node: Tiling, frames: Tensor, is_tiled: Tensor, values: Tensor, shifts: list[int]
) -> Tensor:
    """(B, 4, 2): the top and left of each image's four pieces, in reading order."""
    axes = []
    for axis, side in enumerate(node.size):
        lengths = frames[:, 0, MAP.height - axis]
        centre = (values[:, 0, 1 - axis].detach().nan_to_num().clamp(0, 1).double() * side).floor()
        are_before = (True, axis == 0, axis == 1, False)
        tiled = [centre - lengths.roll(shifts[n]) if are_before[n] else centre for n in range(4)]
        outside = torch.full_like(centre, side)
        alone = [((side - lengths) / 2).floor(), outside, outside, outside]
        axes.append(torch.where(is_tiled[:, None], torch.stack(tiled, 1), torch.stack(alone, 1)))
    return torch.stack(axes, 2).int()


def _as_crops(corners: Tensor, shifts: list[int]) -> Plans:
    """For each piece, the plan of the crop that puts each image where it is that piece."""
    ops = torch.full_like(corners[:, 0, :1], codes.CROP)
    places = [-corners[:, piece, None].roll(-shifts[piece], 0).float() for piece in range(4)]
    return [(ops, torch.nn.functional.pad(place, (0, 2))) for place in places]


def _pasted(
    node: Tiling, images: Images, corners: Tensor, spread: int, label: float | None, call: Call
) -> Tensor:
    each = images if isinstance(images, list) else [images]
    backend = call.backend
    if torch.is_grad_enabled() and any(image.requires_grad for image in each):
        backend = select.with_gradients(backend)
    paste = segments.paste if backend == select.DIFFERENTIABLE or is_direct(each[0]) else PASTE
    return paste(each, corners, spread, node.draws.steps, backend, label)


def _joined_planes(
    node: Tiling, masks: Masks, batch: Batch, crops: Plans, shifts: list[int], call: Call
) -> list[Tensor]:
    masks = replace(masks, ignore_index=0)
    pieces = [applying.moved_masks(masks, node.crop, batch, *crop, call) for crop in crops]
    return [
        torch.cat([pieces[piece][(row - shifts[piece]) % batch.count] for piece in range(4)])
        for row in range(batch.count)
    ]


def _check(node: Tiling, batch: Batch) -> None:
    if batch.is_single:
        raise ValueError("Mosaic needs a batch, and got one (C, H, W) image")
    if batch.first.ndim == 5:
        raise ValueError("Mosaic takes images, and got clips")
    if batch.labels is not None and not mixing.has_labels_of_objects(batch, node.draws):
        raise ValueError("Mosaic shows four images, so their labels must be those of their boxes")
    for masks in batch.targets:
        if isinstance(masks, Masks) and isinstance(masks.data, list) and not masks.are_objects:
            if any(planes.shape[0] != masks.data[0].shape[0] for planes in masks.data):
                raise ValueError("Mosaic needs a box for each instance mask. boxes_of gives them")


def run(node: Tiling, batch: Batch, call: Call) -> Batch:
    _check(node, batch)
    frames, spread = trails.frames_of(batch, call), max(batch.count // 4, 1)
    ops, values = applying.slots(node.draws, batch, call)
    is_tiled, shifts = (
        sent(ops, frames.device)[:, 0] == codes.MOSAIC,
        [n * spread for n in range(4)],
    )
    corners = _corners(node, frames, is_tiled, sent(values, frames.device), shifts)
    crops = _as_crops(corners, shifts) if batch.points else []
    images = blank_images(batch.count, list(node.size), False, batch.device)
    if batch.has_pixels:
        images = _pasted(node, batch.images, corners, spread, None, call)

    targets: list[Target] = []
    for target in batch.targets:
        if isinstance(target, Masks) and target.are_objects:
            target = replace(target, data=_joined_planes(node, target, batch, crops, shifts, call))
        elif isinstance(target, Masks):
            dtype = target.data[0].dtype if isinstance(target.data, list) else target.data.dtype
            if (label := padding_label(target, dtype, node.draws.mask_fill)) is None:
                raise ValueError(NO_PADDING_LABEL)
            target = replace(target, data=_pasted(node, target.data, corners, spread, label, call))
        targets.append(target)
    batch = replace(batch, targets=tuple(targets))

    tables = []
    for piece, crop in enumerate(crops):
        is_shown = is_tiled.roll(-shifts[piece]) if piece else None
        table = trails.table_of(node.crop, batch, *crop, call)
        tables.append(torch.cat([trails.staying(frames, is_shown, CONFINES), table[:, 1:]], 1))
    if tables:
        batch = trails.with_copies(batch, shifts, tables, call)
    return batch.followed_by(images, batch.targets, batch.labels)
