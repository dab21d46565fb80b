"""Takes a batch, with its targets and labels, through one segment.

Compilers and dispatch modes see the operators. Otherwise the functions behind those are called
directly, since the dispatcher would copy and hash the steps' text.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.backends.protocol import Images
from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.core.forms import split
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.core.sizes import EXACT, all_resized
from uniaug_gpu.inputs.batch import BOXES, Batch, Masks, Points, Target, blank_images, rows_of
from uniaug_gpu.inputs.masks import padding_label
from uniaug_gpu.runtime import labels, points, segments
from uniaug_gpu.runtime.operators import APPLY, DRAW, MIX_LABELS, MOVE_MASKS, MOVE_POINTS
from uniaug_gpu.runtime.program import NO_STEPS, Segment
from uniaug_gpu.torch_internals import is_watched

# By first slot and width: a segment's ops and values, and the names of the user's ops among them.
Drawn = dict[tuple[int, int], tuple[Tensor, Tensor, tuple[str, ...]]]


@dataclass(frozen=True)
class Call:
    """What all the nodes of one call share."""

    modules: list[Any]  # by the numbers in the program. The first is the one that was called
    backend: str
    plan: Plan | None = None  # to replay
    state: Tensor | None = None  # the seed, and perhaps the number of calls, to draw from
    first_slot: int = 0  # of the program, in the random stream
    drawn: Drawn | None = None  # collects the draws, for `sample`
    wanted: list[bool] | None = None  # the images that will keep the branch in hand, if known


def is_direct(data: Tensor) -> bool:
    """Whether nothing needs to see the operators."""
    return not is_watched() and type(data) is Tensor and not data.is_meta


def live_table(segment: Segment, modules: list[Any], device: torch.device) -> Tensor:
    """The tables of its steps whose chains may change, joined."""
    tables = [modules[number]._live_table(device) for number in segment.live]
    return tables[0] if len(tables) == 1 else torch.cat(tables)


def slots(segment: Segment, batch: Batch, call: Call) -> tuple[Tensor, Tensor]:
    """A segment's ops and values: its columns of the given plan, or new draws."""
    if call.plan is not None:
        columns = slice(segment.first_slot, segment.first_slot + sum(segment.widths))
        return call.plan.ops[:, columns], call.plan.values[:, columns]
    first, first_slot = batch.first, call.first_slot + segment.first_slot
    live = live_table(segment, call.modules, first.device) if segment.live else None
    draw = segments.draw if is_direct(first) else DRAW
    count, sizes, is_list = batch.count, batch.sizes, isinstance(batch.images, list)
    ops, values = draw(
        call.state,
        live,
        segment.steps,
        call.backend,
        count,
        sizes,
        is_list,
        first_slot,
        first.device,
    )
    if call.drawn is not None:
        names = () if segment.own_ops is None else tuple(call.modules[segment.own_ops]._extra_ops)
        call.drawn[first_slot, ops.shape[1]] = ops, values, names
    return ops, values


def apply(segment: Segment, batch: Batch, ops: Tensor, values: Tensor, call: Call) -> Batch:
    images = apply_to_images(segment, batch, ops, values, call)
    targets: tuple[Target, ...] = ()
    for target in batch.targets:
        if isinstance(target, Masks):
            data = _moved_masks(target, segment, batch, ops, values, call)
            targets += (Masks(data, target.given, target.ignore_index, target.is_positional),)
        else:
            targets += (_moved_points(target, segment, batch, ops, values),)
    return batch.followed_by(images, targets, batch.labels)


def _listed(
    flat: Tensor, given: list[Tensor], segment: Segment, channels: int, last: bool
) -> Images:
    """An operator returns a list as one flat buffer."""
    if flat.ndim > 1:
        return flat
    sizes = all_resized(segment.rules, [side for image in given for side in image.shape[1:]])
    return split(flat, channels, sizes, last and channels > 1)


def apply_to_images(
    segment: Segment,
    batch: Batch,
    ops: Tensor,
    values: Tensor,
    call: Call,
    partners: Images | None = None,
) -> Images:
    if not batch.has_pixels:
        is_list = isinstance(batch.images, list) and all(rule[0] != EXACT for rule in segment.rules)
        sizes = all_resized(segment.rules, batch.sizes)
        return blank_images(batch.count, sizes, is_list, batch.device)
    images = batch.images if isinstance(batch.images, list) else [batch.images]
    others = [partners] if isinstance(partners, Tensor) else partners
    backend, first = call.backend, images[0]
    if torch.is_grad_enabled():
        for image in images + (others or []):
            backend = select.with_gradients(backend) if image.requires_grad else backend
    # Only floats on a GPU need the module's identity, which costs compiled code a guard.
    identity = 0 if first.is_cpu or first.dtype == torch.uint8 else call.modules[0]._identity
    steps, widths, replayed = segment.steps, segment.widths, call.plan is not None
    arguments = images, ops, values, batch.index, steps, widths, backend, identity, replayed, others
    if backend == select.DIFFERENTIABLE or is_direct(first):  # autograd must see the torch ops
        return segments.apply(*arguments)
    result = APPLY(*arguments)
    channels = segment.channels or first.shape[-3]
    return _listed(result, images, segment, channels, segment.channels_last)


def _moved_masks(
    masks: Masks, segment: Segment, batch: Batch, ops: Tensor, values: Tensor, call: Call
) -> Images:
    def move(planes: list[Tensor], ops: Tensor, values: Tensor) -> Images:
        label = padding_label(masks, planes[0].dtype, segment.mask_fill)
        arguments = ops, values, batch.index, segment.steps, segment.widths, call.backend, label
        if is_direct(planes[0]):
            return segments.move_masks(planes, *arguments)
        moved = MOVE_MASKS([each.detach() for each in planes], *arguments)
        return _listed(moved, planes, segment, planes[0].shape[-3], False)

    data = masks.data
    if isinstance(data, Tensor):
        return move([data], ops, values)
    counts, is_list = [planes.shape[0] for planes in data], isinstance(batch.images, list)
    if is_list and min(counts) == max(counts) > 0:
        return move(data, ops, values)

    # Each plane goes by itself, with its image's row of the plan.
    moved: Sequence[Tensor] | Tensor = []
    if sum(counts):
        rows = rows_of(counts, ops.device)
        if is_list:
            singly = [plane[None] for planes in data for plane in planes]
        else:
            singly = [torch.cat(data)[:, None]]
        moved = move(singly, ops[rows], values[rows])
    results, start = [], 0
    for planes, count in zip(data, counts, strict=True):
        part, start = moved[start : start + count], start + count
        if not count:
            size = all_resized(segment.rules, list(planes.shape[1:]))
            results.append(planes.new_empty((0, *size)))
        else:
            results.append(part[:, 0] if isinstance(part, Tensor) else torch.cat(list(part)))
    return results


def _moved_points(
    target: Points, segment: Segment, batch: Batch, ops: Tensor, values: Tensor
) -> Points:
    is_eager = target.data.requires_grad or is_direct(target.data)
    move = points.move_points if is_eager else MOVE_POINTS
    steps, widths, order = segment.steps, segment.widths, target.mirrored_order
    data = move(
        target.data, target.rows, ops, values, steps, widths, batch.sizes, order, target.clips
    )
    return replace(target, data=data)


def checked_on_device(target: Points, batch: Batch) -> Points:
    """Check and clip boxes where they lie, and bring any points to the images' device."""
    if target.kind == BOXES:
        target = _moved_points(target, NO_STEPS, batch, *empty_plan(0, 0, target.data.device))
    device, queued = batch.device, batch.device.type == "cuda"
    rows = None if target.rows is None else target.rows.to(device, non_blocking=queued)
    return replace(target, data=target.data.to(device, non_blocking=queued), rows=rows)


def mix_labels(segment: Segment, batch: Batch, ops: Tensor, values: Tensor, call: Call) -> Tensor:
    """The labels after a segment that has yet to be applied to the batch."""
    labels.check_labels(batch.labels, batch.count)
    given = batch.labels.to(batch.device, non_blocking=batch.device.type == "cuda")
    mix = labels.mix_labels if given.requires_grad or is_direct(given) else MIX_LABELS
    size = [] if isinstance(batch.images, list) else batch.sizes
    return mix(given, ops, values, segment.steps, segment.widths, size, call.backend)
