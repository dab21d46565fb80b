"""Takes a batch, with its targets and labels, through one segment.

Compilers and dispatch modes see the operators. Otherwise the functions behind those are called
directly, since the dispatcher would copy and hash the steps' text.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.backends.protocol import Images
from uniaug_gpu.core.forms import split
from uniaug_gpu.core.layout import read_steps
from uniaug_gpu.core.sizes import EXACT, all_resized
from uniaug_gpu.core.steps import Sized
from uniaug_gpu.inputs.batch import Batch, Masks, Target, blank_images, rows_of
from uniaug_gpu.inputs.masks import padding_label
from uniaug_gpu.runtime import labels, segments, sizing, trails
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.operators import APPLY, DRAW, MIX_LABELS, MOVE_MASKS
from uniaug_gpu.runtime.program import Segment
from uniaug_gpu.torch_internals import is_direct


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
    if segment.draws_sizes:
        ops, values = sizing.draw(segment, batch, call)
    else:
        device, backend = first.device, call.backend
        if call.on_host:
            device, backend = call.plan_place(device)
        live = live_table(segment, call.modules, device) if segment.live else None
        draw = segments.draw if is_direct(first) else DRAW
        images = batch.count, batch.sizes, isinstance(batch.images, list)
        ops, values = draw(call.state, live, segment.steps, backend, *images, first_slot, device)
    if call.drawn is not None:
        names = () if segment.own_ops is None else tuple(call.modules[segment.own_ops]._extra_ops)
        call.drawn[first_slot, ops.shape[1]] = ops, values, names
    return ops, values


def apply(segment: Segment, batch: Batch, ops: Tensor, values: Tensor, call: Call) -> Batch:
    images, trail = apply_to_images(segment, batch, ops, values, call), batch.trail
    targets: tuple[Target, ...] = ()
    has_points = False
    for target in batch.targets:
        if isinstance(target, Masks):
            data = moved_masks(target, segment, batch, ops, values, call)
            target = replace(target, data=data)
        else:
            has_points = True
        targets += (target,)
    if segment.moves and has_points:
        trail = trails.extended(trail, trails.table_of(segment, batch, ops, values, call))
    return batch.followed_by(images, targets, batch.labels, trail)


def _result_sizes(segment: Segment, sizes: list[int], values: Tensor) -> list[int]:
    if segment.draws_sizes:
        (step,) = read_steps(segment.steps)
        return cast(Sized, step).drawn_sizes(values.numpy(force=True)).ravel().tolist()
    return all_resized(segment.rules, sizes)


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
        sizes = _result_sizes(segment, batch.sizes, values)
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
    # Autograd must see the torch ops, and no operator can say a size that is drawn.
    if backend == select.DIFFERENTIABLE or segment.draws_sizes or is_direct(first):
        return segments.apply(*arguments)
    result = APPLY(*arguments)
    channels = segment.channels or first.shape[-3]
    return _listed(result, images, segment, channels, segment.channels_last)


def moved_masks(
    masks: Masks, segment: Segment, batch: Batch, ops: Tensor, values: Tensor, call: Call
) -> Images:
    def move(planes: list[Tensor], ops: Tensor, values: Tensor) -> Images:
        label = padding_label(masks, planes[0].dtype, segment.mask_fill)
        arguments = ops, values, batch.index, segment.steps, segment.widths, call.backend, label
        if segment.draws_sizes or is_direct(planes[0]):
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
    for row, (planes, count) in enumerate(zip(data, counts, strict=True)):
        part, start = moved[start : start + count], start + count
        if not count:
            size = _result_sizes(segment, list(planes.shape[1:]), values[row, None])
            results.append(planes.new_empty((0, *size)))
        else:
            results.append(part[:, 0] if isinstance(part, Tensor) else torch.cat(list(part)))
    return results


def mix_labels(segment: Segment, batch: Batch, ops: Tensor, values: Tensor, call: Call) -> Tensor:
    """The labels after a segment that has yet to be applied to the batch."""
    labels.check_labels(batch.labels, batch.count)
    given = batch.labels.to(batch.device, non_blocking=batch.device.type == "cuda")
    mix = labels.mix_labels if given.requires_grad or is_direct(given) else MIX_LABELS
    size = [] if isinstance(batch.images, list) else batch.sizes
    return mix(given, ops, values, segment.steps, segment.widths, size, call.backend)
