"""How masks, boxes and keypoints follow `MixUp` and `CutMix`. Those are then a segment alone."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from uniaug_gpu.inputs.batch import Batch, Masks, Target, sent
from uniaug_gpu.inputs.images import stacked_if_alike
from uniaug_gpu.inputs.objects import of_each_object
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import trails
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.program import Program, Segment


def check_targets(batch: Batch, program: Program) -> None:
    """Raise if a step would leave an object unlabelled, or a label where two images show."""
    names = batch.target_names()
    has_maps = any(isinstance(each, Masks) and not each.are_objects for each in batch.targets)
    if program.blends:
        raise ValueError(f"AugMix blends images, so {names} cannot follow it")
    if program.mixes_up and has_maps:
        raise ValueError(
            "MixUp blends images, so masks cannot follow it, unless they are instance masks with a "
            "box for each. CutMix takes any masks"
        )
    if program.cuts and batch.points:
        raise ValueError(
            f"CutMix hides parts of objects, so {batch.points[0].kind} cannot follow it. MixUp and "
            "Mosaic take them"
        )
    if program.mirroring_step and batch.points:
        raise ValueError(
            f"the reflected border of {program.mirroring_step} would show copies of objects with "
            f'no {batch.points[0].kind}. Use padding_mode="constant" or "edge"'
        )
    if program.rearranges and batch.first.ndim == 5 and batch.points:
        raise ValueError("objects cannot be joined or dropped where a sample has several frames")


def has_labels_of_objects(batch: Batch, segment: Segment) -> bool:
    """Whether the labels go with the boxes or keypoints, and are no classes of whole images."""
    labels, objects = batch.labels, batch.objects
    if objects is None or of_each_object(labels, batch) is None:
        return False
    if isinstance(labels, Tensor) and labels.is_floating_point():
        counts = objects.counts if objects.origins is None else objects.origins.counts
        return not segment.needs_labels and counts == [labels.shape[1]] * batch.count
    return True


def _pasted_boxes(ops: Tensor, values: Tensor, size: list[int]) -> Tensor:
    """(B, 1, H, W) bool: where CutMix shows the partner."""
    drawn = (values.detach().nan_to_num() * (ops == codes.CUTMIX)[..., None]).sum(1).double()
    axes = []
    for side, centre in zip(size, (drawn[:, 2:3], drawn[:, 1:2]), strict=True):
        half = (0.5 * drawn[:, :1].clamp(0, 1) * side).floor()
        places = torch.arange(side, device=ops.device) - (centre * side).floor().clamp(0, side - 1)
        axes.append((places >= -half) & (places < half))
    return axes[0][:, None, :, None] & axes[1][:, None, None, :]


def _mixed_masks(masks: Masks, batch: Batch, ops: Tensor, values: Tensor) -> Masks:
    if masks.are_objects:
        is_alone = sent((ops != codes.MIXUP).all(1), batch.device)
        return replace(
            masks,
            data=[
                torch.cat([masks.data[row], masks.data[row - 1].masked_fill(is_alone[row], 0)])
                for row in range(batch.count)
            ],
        )
    data = stacked_if_alike(masks.data)
    if isinstance(data, list):
        raise ValueError("CutMix needs masks with as many planes for each image")
    is_pasted = sent(_pasted_boxes(ops, values, batch.sizes), batch.device)
    return replace(masks, data=torch.where(is_pasted, data.roll(1, 0), data))


def with_mixed_targets(batch: Batch, ops: Tensor, values: Tensor, call: Call) -> Batch:
    """For a batch whose images have been mixed."""
    device = call.plan_place(batch.device)[0]
    ops, values = sent(ops, device), sent(values, device)
    targets: list[Target] = [
        _mixed_masks(target, batch, ops, values) if isinstance(target, Masks) else target
        for target in batch.targets
    ]
    batch = replace(batch, targets=tuple(targets))
    if not batch.points:
        return batch
    frames, is_shown = trails.frames_of(batch, call), (ops == codes.MIXUP).any(1).roll(-1)
    return trails.with_copies(batch, [0, 1], [frames, trails.staying(frames, is_shown)], call)
