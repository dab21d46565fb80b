"""Takes a batch's points along its trail, and then joins and drops the objects that it says."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from uniaug_gpu.inputs.batch import (
    BOXES,
    NO_TRAIL,
    Batch,
    Masks,
    Origins,
    Points,
    Target,
    Trail,
    rows_of,
    sent,
)
from uniaug_gpu.kernels.common.geometry import MAP, Objects
from uniaug_gpu.runtime import distorting, points, trails
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.operators import DISTORT_POINTS, FOLLOW_MAPS
from uniaug_gpu.torch_internals import is_direct


def _copies(target: Points | None, batch: Batch) -> tuple[Tensor | None, Tensor | None]:
    """Its data and rows, once for each copy."""
    if target is None:
        return None, None
    data, rows, copies = target.data, target.rows, len(batch.trail.shifts)
    if copies > 1:
        data = data.repeat(copies, 1, 1)
        if rows is not None:
            rows = torch.cat([rows + copy * batch.count for copy in range(copies)])
    return data, rows


def _followed(
    boxes: Points | None, keypoints: Points | None, maps: Tensor, batch: Batch, call: Call
) -> list[Tensor]:
    given = [target.data for target in (boxes, keypoints) if target is not None]
    backend, device = call.backend, batch.device
    if given[0].is_cuda and device.type == "cuda":  # the maps may have stayed on the host
        maps = sent(maps, device)
    elif maps.device != device:
        backend = call.plan_place(device)[1]
    clips = boxes is None or boxes.clamping is not None
    least_share = 0.0 if boxes is None else float(boxes.least_share)
    order = () if keypoints is None else keypoints.mirrored_order
    arguments = *_copies(boxes, batch), clips, least_share, *_copies(keypoints, batch), order
    if is_direct(maps) or any(data.requires_grad for data in given):
        return points.follow_maps(maps, Objects(*arguments), backend)
    return FOLLOW_MAPS(maps, *arguments, backend)


def caught_up(target: Points, batch: Batch, call: Call) -> Tensor:
    """The data of each of its copies, where the trail ends."""
    boxes, keypoints = (target, None) if target.kind == BOXES else (None, target)
    return _followed(boxes, keypoints, trails.maps_of(batch, call), batch, call)[0]


def _all_caught_up(each: list[Points], batch: Batch, call: Call) -> list[Tensor]:
    """Boxes and the keypoints after them share a launch."""
    if len(each) == 2 and each[0].kind == BOXES and each[1].kind != BOXES:
        return _followed(each[0], each[1], trails.maps_of(batch, call), batch, call)
    return [caught_up(target, batch, call) for target in each]


def _arrangement(
    target: Points, batch: Batch, device: torch.device
) -> tuple[Tensor, Tensor, list[int]]:
    """The order of its objects' copies by the images that show them, those images, and how many
    each has."""
    counts, shifts, count = target.counts, batch.trail.shifts, batch.count
    images = rows_of(counts, device)
    rows, order = torch.cat([(images + shift) % count for shift in shifts]).sort(stable=True)
    joined = [sum([counts[(row - shift) % count] for shift in shifts]) for row in range(count)]
    return order, rows, joined


def arranged(target: Points, data: Tensor, batch: Batch) -> Points:
    """The target with data that has caught up, and with each object under its image."""
    if (len(batch.trail.shifts) == 1 and target.kept is None) or batch.count == 0:
        return target.moved_to(data)
    inner = [shape[1:] for shape in target.shapes if math.prod(shape)] or [target.shapes[0][1:]]
    if any(shape != inner[0] for shape in inner):
        raise ValueError(f"to join or drop objects, each needs as many {target.kind}, got {inner}")
    order, rows, counts = _arrangement(target, batch, data.device)
    data = data.reshape(order.shape[0], math.prod(inner[0]), data.shape[2])
    if target.kept is not None:
        kept = sent(target.kept, data.device)[order]
        order, rows = order[kept], rows[kept]
        counts = rows.bincount(minlength=batch.count).tolist()
    origins = Origins(order % max(sum(target.counts), 1), target.counts)
    if target.origins is not None:
        places = sent(target.origins.places, data.device)[origins.places]
        origins = Origins(places, target.origins.counts)
    data, shapes = data[order], [(count, *inner[0]) for count in counts]
    if target.rows is None and target.kept is None:
        dense = data.view(batch.count, math.prod(shapes[0]), data.shape[2])
        return replace(target, data=dense, shapes=shapes[:1], origins=origins)
    return replace(target, data=data, rows=rows, shapes=shapes, kept=None, origins=origins)


def _arranged_masks(masks: Masks, batch: Batch) -> Masks:
    """Their planes were joined along with the pixels."""
    objects, data = batch.objects, masks.data
    if not masks.are_objects or objects is None or batch.count == 0:
        return masks
    if objects.kept is not None:
        order, _, counts = _arrangement(objects, batch, objects.kept.device)
        places = [kept.nonzero()[:, 0] for kept in objects.kept[order].split(counts)]
        data = [
            planes if len(kept) == len(planes) else planes[sent(kept, planes.device)]
            for planes, kept in zip(data, places, strict=True)
        ]
    elif isinstance(data, list) and objects.rows is None and isinstance(batch.images, Tensor):
        data = torch.stack(data)
    return replace(masks, data=data)


def settled(batch: Batch, call: Call) -> Batch:
    """The batch with no trail, and its points on the images' device."""
    each = batch.points
    if not each:
        return batch
    moved, device, number = _all_caught_up(each, batch, call), batch.device, 0
    targets: list[Target] = []
    for target in batch.targets:
        if isinstance(target, Masks):
            targets.append(_arranged_masks(target, batch))
            continue
        target, number = arranged(target, moved[number], batch), number + 1
        if target.data.device != device:
            target = target.moved_to(sent(target.data, device))
        targets.append(target)
    return batch.followed_by(batch.images, tuple(targets), batch.labels, NO_TRAIL)


def distorted(batch: Batch, steps: str, drawn: tuple[Tensor, ...], back: bool = False) -> Batch:
    """A settled batch, with its points taken through a distortion. `drawn` has each image's ops,
    values, and width and height."""
    targets = []
    for target in batch.targets:
        if isinstance(target, Points):
            rows = slice(None) if target.rows is None else sent(target.rows, batch.device)
            ops, values, frames = (sent(each.detach(), batch.device)[rows] for each in drawn)
            is_eager = target.data.requires_grad or is_direct(target.data)
            move = distorting.distort_points if is_eager else DISTORT_POINTS
            target = target.moved_to(move(target.data, ops, values, frames, steps, back))
        targets.append(target)
    return replace(batch, targets=tuple(targets))


def before_distortion(batch: Batch, steps: str, ops: Tensor, values: Tensor, call: Call) -> Batch:
    """The batch, with its points already where a distortion will put them."""
    if call.only_maps:
        distortion = trails.maps_of(batch, call), steps, ops, values
        return replace(batch, trail=Trail(distortions=(*batch.trail.distortions, distortion)))
    frames = trails.frames_of(batch, call)[:, 0, MAP.width : MAP.frame].float()
    return distorted(settled(batch, call), steps, (ops, values, frames))
