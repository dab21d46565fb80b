"""Adds each step's maps to a batch's `Trail`. `settling.py` takes the points along it."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.inputs.batch import Batch, Points, Trail, rows_of, sent
from uniaug_gpu.kernels.common.geometry import CLIPS, CONFINES, MAP
from uniaug_gpu.runtime import points
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.operators import MAP_TABLE
from uniaug_gpu.runtime.program import NO_STEPS, Segment
from uniaug_gpu.torch_internals import is_direct

_WIDTH, _FRAME = MAP.width, MAP.frame  # with the height between them


def table_of(segment: Segment, batch: Batch, ops: Tensor, values: Tensor, call: Call) -> Tensor:
    """(B, moves, MAP_WIDTH), for a segment that has yet to be applied to the batch."""
    device, backend = call.plan_place(batch.device)
    make = points.map_table if is_direct(batch.first) else MAP_TABLE
    plan, is_list = (
        (sent(ops, device), sent(values, device).detach()),
        isinstance(batch.images, list),
    )
    return make(*plan, segment.steps, segment.widths, batch.sizes, is_list, backend)


def frames_of(batch: Batch, call: Call) -> Tensor:
    """(B, 1, MAP_WIDTH): maps that stay, with the images' sizes."""
    plan = empty_plan(batch.count, 0, call.plan_place(batch.device)[0])
    return table_of(NO_STEPS, batch, *plan, call)


def maps_of(batch: Batch, call: Call) -> Tensor:
    return frames_of(batch, call) if batch.trail.maps is None else batch.trail.maps


def by_copy(each_image: Tensor, shifts: tuple[int, ...]) -> Tensor:
    """For each row of a trail's maps, the entry of the image that shows that copy."""
    if len(shifts) == 1:
        return each_image
    return torch.cat([each_image.roll(-shift, 0) for shift in shifts])


def by_object(each_row: Tensor, target: Points, copies: int) -> Tensor:
    """For each copy of each of a target's objects, the entry of its row of the maps."""
    rows = rows_of(target.counts, each_row.device)
    return each_row.unflatten(0, (copies, len(target.counts)))[:, rows].flatten(0, 1)


def extended(trail: Trail, table: Tensor) -> Trail:
    rows = by_copy(table, trail.shifts)
    maps = rows if trail.maps is None else torch.cat([trail.maps, rows], 1)
    return Trail(maps, trail.shifts, trail.distortions)


def staying(maps: Tensor, shown: Tensor | None = None, frame: int = CLIPS) -> Tensor:
    """One more map for each row, which moves nothing. It empties the objects that are not shown."""
    row = torch.zeros_like(maps[:, -1])
    row[:, 0:9:4], row[:, _WIDTH:_FRAME], row[:, _FRAME] = 1, maps[:, -1, _WIDTH:_FRAME], frame
    if shown is not None:
        shown = sent(shown, maps.device)
        row[:, _WIDTH:_FRAME] *= shown[:, None]
        row[:, _FRAME] = torch.where(shown, frame, CONFINES)
    return row[:, None]


def with_copies(batch: Batch, shifts: list[int], tables: list[Tensor], call: Call) -> Batch:
    """Each image's objects also go to the images so far on, through the maps of a table each."""
    trail = Trail(maps_of(batch, call), batch.trail.shifts)
    maps = torch.cat([extended(trail, table).maps for table in tables])  # type: ignore[misc]
    targets = [
        replace(target, kept=target.kept.repeat(len(shifts)))
        if isinstance(target, Points) and target.kept is not None
        else target
        for target in batch.targets
    ]
    all_shifts = tuple([earlier + shift for shift in shifts for earlier in trail.shifts])
    return replace(batch, targets=tuple(targets), trail=Trail(maps, all_shifts))


def _lengthened(maps: Tensor, length: int) -> Tensor:
    if maps.shape[1] == length:
        return maps
    return torch.cat([maps, staying(maps).expand(-1, length - maps.shape[1], -1)], 1)


def chosen(takes: Tensor, earlier: Batch, later: Batch, call: Call) -> Trail:
    """Each image keeps the maps of one branch. If the branches make different copies, it has those
    of both, and the other branch's are empty."""
    if earlier.trail is later.trail:
        return later.trail
    if earlier.trail.distortions is not later.trail.distortions:
        raise ValueError(
            "a distortion cannot be inverted in a branch that also sets a size or a dtype, "
            "or holds a step of your own"
        )
    first, second = maps_of(earlier, call), maps_of(later, call)
    takes, shifts = sent(takes, first.device), (earlier.trail.shifts, later.trail.shifts)
    length = max(first.shape[1], second.shape[1])
    first, second = _lengthened(first, length), _lengthened(second, length)
    if shifts[0] == shifts[1]:
        maps = torch.where(by_copy(takes, shifts[0])[:, None, None], second, first)
        return Trail(maps, shifts[0], later.trail.distortions)
    first = torch.cat([first, staying(first, by_copy(~takes, shifts[0]))], 1)
    second = torch.cat([second, staying(second, by_copy(takes, shifts[1]))], 1)
    return Trail(torch.cat([first, second]), shifts[0] + shifts[1])


def inverted(maps: Tensor) -> Tensor:
    """The table that leads back from the last frame to the first."""
    rows = maps[:, 1:, :_WIDTH].unflatten(2, (3, 3))
    cofactors = torch.linalg.cross(rows.roll(-1, 2), rows.roll(-2, 2))
    determinants = (rows[:, :, 0] * cofactors[:, :, 0]).sum(2, keepdim=True)
    sizes = maps[:, :-1, _WIDTH:_FRAME]
    frames = torch.full_like(determinants, CLIPS)
    back = torch.cat([cofactors.mT.flatten(2) / determinants, sizes, frames], 2)
    return torch.cat([staying(maps), back.flip(1)], 1)
