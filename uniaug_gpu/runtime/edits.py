"""The steps that change only boxes and keypoints."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from uniaug_gpu.images.tv_classes import ROTATED
from uniaug_gpu.inputs.batch import BOXES, KEYPOINTS, Batch, Points, rows_of, sent
from uniaug_gpu.inputs.objects import goes_with
from uniaug_gpu.inputs.points import sides_of
from uniaug_gpu.kernels.common.geometry import MAP
from uniaug_gpu.runtime import declarations, settling, trails
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.program import Edit


def _each_changed(batch: Batch, kind: str, change: Callable[[Points], Points]) -> Batch:
    targets = [
        change(target) if isinstance(target, Points) and target.kind == kind else target
        for target in batch.targets
    ]
    return replace(batch, targets=tuple(targets))


def _are_sound(edit: Edit, target: Points, batch: Batch, call: Call) -> Tensor:
    """For each copy of each object."""
    target = replace(target, least_share=max(target.least_share, edit.min_visibility))
    data, copies = settling.caught_up(target, batch, call).detach(), len(batch.trail.shifts)
    count = copies * sum(target.counts)
    data = data.reshape(count, math.prod(data.shape[:2]) // max(count, 1), data.shape[2])
    is_clipped = target.kind == BOXES and target.clamping is not None
    are_sound = torch.ones(data.shape[:2], dtype=torch.bool, device=data.device)
    if target.kind == BOXES:
        sides = sides_of(data)
        are_sound = (sides.amin(2) >= edit.min_size) & (sides.prod(2) >= edit.min_area)
    if not is_clipped:
        frames = trails.maps_of(batch, call)[:, -1, MAP.width : MAP.frame]
        frames = sent(trails.by_object(frames, target, copies), data.device)[:, None, None]
        corners = data.unflatten(2, (-1, 2))
        are_within = corners <= frames if target.kind == BOXES else corners < frames
        are_sound &= (are_within & (corners >= 0)).flatten(2).all(2)
    return are_sound.all(1)


def _sanitised(edit: Edit, target: Points, batch: Batch, call: Call) -> Batch:
    kept, objects = _are_sound(edit, target, batch, call), batch.objects
    is_shared = goes_with(target, objects, batch)
    targets = list(batch.targets)
    for number, other in enumerate(targets):
        if isinstance(other, Points):
            if other is target or (is_shared and goes_with(other, objects, batch)):
                both = kept if other.kept is None else kept & sent(other.kept, kept.device)
                targets[number] = replace(other, kept=both)
    return replace(batch, targets=tuple(targets))


def _in_format(boxes: Points, form: str) -> Points:
    if (boxes.data.shape[2] == 8) != (form in ROTATED) and boxes.data.numel():
        raise ValueError(
            f"{'upright' if form in ROTATED else 'rotated'} boxes cannot be given as {form}"
        )
    return replace(boxes, format=form)


def _clamped_keypoints(keypoints: Points, batch: Batch) -> Points:
    """To the corner of the last pixel, as torchvision does."""
    data = keypoints.data
    frames = torch.tensor(batch.sizes, dtype=data.dtype, device="cpu").view(-1, 1, 2).flip(2)
    if keypoints.rows is not None and len(frames) > 1:
        groups = [math.prod(shape) // max(data.shape[1], 1) for shape in keypoints.shapes]
        frames = frames[rows_of(groups, frames.device)]
    return keypoints.moved_to(data.clamp(min=0).minimum(sent(frames, data.device) - 1))


def _with_clamping(batch: Batch, mode: str | None, call: Call) -> Batch:
    """The maps so far were drawn under the earlier mode."""
    if any((boxes.clamping is None) != (mode is None) for boxes in batch.points):
        batch = settling.settled(batch, call)
    return _each_changed(batch, BOXES, lambda boxes: replace(boxes, clamping=mode))


def run(edit: Edit, batch: Batch, call: Call) -> Batch:
    numbers = [n for n, target in enumerate(batch.points) if target.kind == edit.kind]
    if not numbers or call.only_maps:
        return batch
    if edit.action == declarations.SANITISE:
        for number in numbers:
            batch = _sanitised(edit, batch.points[number], batch, call)
        return batch
    if edit.action == declarations.SET_FORMAT:
        return _each_changed(batch, BOXES, lambda boxes: _in_format(boxes, str(edit.setting)))
    if edit.action == declarations.SET_CLAMPING:
        return _with_clamping(batch, edit.setting, call)
    if edit.kind == KEYPOINTS:
        settled = settling.settled(batch, call)
        return _each_changed(settled, KEYPOINTS, lambda each: _clamped_keypoints(each, settled))
    earlier = batch.points[numbers[0]].clamping
    clamped = settling.settled(_with_clamping(batch, edit.setting, call), call)
    return _with_clamping(clamped, edit.setting if earlier else None, call)
