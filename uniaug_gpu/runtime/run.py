"""Runs a program: each node takes a `Batch`, and gives a new one."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from typing import Any

import torch

from uniaug_gpu.backends import select
from uniaug_gpu.backends.protocol import Images
from uniaug_gpu.core.arguments import PILLOW
from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.core.forms import check_colour
from uniaug_gpu.core.sizes import EXACT
from uniaug_gpu.images.converting import decided
from uniaug_gpu.inputs.batch import BOXES, Batch, Masks, Points, Target
from uniaug_gpu.inputs.images import stacked_if_alike, unsupported_dtype
from uniaug_gpu.inputs.objects import goes_with
from uniaug_gpu.runtime import applying, edits, joining, mixing, mosaic, points, user_code
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.own_ops import apply_with_own_ops
from uniaug_gpu.runtime.program import (
    NO_STEPS,
    Edit,
    Fork,
    Hooked,
    Node,
    Program,
    Segment,
    Tiling,
    UserCode,
)
from uniaug_gpu.runtime.settling import before_distortion, settled
from uniaug_gpu.torch_internals import is_direct

_SMALL = 3 * 256 * 256  # values. Data sets of such images have one size, as a rule


def prepared(batch: Batch, program: Program, backend: str) -> Batch:
    """What is left of taking the arguments once the program is known."""
    first = batch.first
    if first.dtype == torch.float64 and not first.requires_grad:  # no kernel takes it
        converts_it = len(program.nodes) > 0 and isinstance(program.nodes[0], UserCode)
        if backend != select.DIFFERENTIABLE and not converts_it:
            raise unsupported_dtype(first.dtype)
    if batch.palettes is not None:
        images, palettes = decided(list(batch.images), batch.palettes, program.keeps_indices)
        batch = replace(batch, images=images[0][None] if batch.is_single else images)
        batch = replace(batch, palettes=palettes)
    if batch.is_single and first.numel() > _SMALL and _takes_any_size(batch, program):
        batch = batch.as_list()
    if program.stacks:
        batch = replace(batch, images=stacked_if_alike(batch.images))
    if batch.targets:
        if program.rearranges or program.mask_fills:
            batch = replace(
                batch, targets=tuple([_ready(t, batch, program) for t in batch.targets])
            )
        if program.rearranges or program.blends or program.cuts or program.mirroring_step:
            mixing.check_targets(batch, program)
    for target in batch.targets:
        if isinstance(target, Points) and target.kind == BOXES and is_direct(target.data):
            points.check_boxes(target.data, target.rows)  # otherwise their operator does it
    return batch


def _takes_any_size(batch: Batch, program: Program) -> bool:
    """Whether one photograph may go as a list. Each has its own size, and a list's passes serve
    all sizes, where a batch's would be made anew."""
    node = program.nodes[0] if program.nodes else None
    fixes_size = isinstance(node, Segment) and any(rule[0] == EXACT for rule in node.rules)
    return batch.first.ndim == 4 and (
        program.on_host or (fixes_size and batch.image_class == PILLOW)
    )


def _ready(target: Target, batch: Batch, program: Program) -> Target:
    """Masks with the fill that the steps name, and marked if they go with the boxes."""
    if not isinstance(target, Masks):
        return target
    if program.rearranges and goes_with(target, batch.objects, batch):
        target = replace(target, are_objects=True)
    if target.is_positional or target.ignore_index is not None or not program.mask_fills:
        return target
    if program.fills_by_step:
        return replace(target, is_positional=True)
    if len(program.mask_fills) > 1:
        fills = list(program.mask_fills)
        raise ValueError(
            f"the steps name the fills {fills} for masks, and another step that pads names none. "
            "Give them one fill, or pass ignore_index"
        )
    return replace(target, ignore_index=program.mask_fills[0])


def run_nodes(nodes: tuple[Node, ...], batch: Batch, call: Call) -> Batch | list[Batch]:
    """The result is a list once a node has made several views."""
    for number, node in enumerate(nodes):
        result: Batch | list[Batch]
        if isinstance(node, Segment):
            result = _run_segment(node, batch, call)
        elif isinstance(node, Fork):
            result = _run_fork(node, batch, call)
        elif isinstance(node, UserCode):
            result = user_code.run(node, _gathered(batch, call).stacked_if_single(), call)
        elif isinstance(node, Edit):
            result = edits.run(node, _gathered(batch, call), call)
        elif isinstance(node, Tiling):
            result = mosaic.run(node, _gathered(batch, call), call)
        elif isinstance(node, Hooked):
            result = _run_hooked(node, _gathered(batch, call).stacked_if_single(), call)
        else:
            result = [run_branch(branch, batch, call) for branch in node.branches]
        if isinstance(result, list):
            return [run_branch(nodes[number + 1 :], view, call) for view in result]
        batch = result
    return batch if batch.index is None else _gathered(batch, call)


def run_whole(nodes: tuple[Node, ...], batch: Batch, call: Call) -> Batch | list[Batch]:
    """With the points settled."""
    result = run_nodes(nodes, batch, call)
    if isinstance(result, list):
        return [settled(view, call) for view in result]
    for target in result.targets:
        if isinstance(target, Points):
            return settled(result, call)
    return result


def run_branch(nodes: tuple[Node, ...], batch: Batch, call: Call) -> Batch:
    result = run_nodes(nodes, batch, call)
    if isinstance(result, list):
        raise ValueError(
            "a step that returns several views can stand only in a plain Compose, once"
        )
    return result


def _gathered(batch: Batch, call: Call) -> Batch:
    if batch.index is None:
        return batch
    return applying.apply(NO_STEPS, batch, *empty_plan(batch.count, 0, batch.device), call)


def _run_segment(segment: Segment, batch: Batch, call: Call) -> Batch:
    if segment.draws_sizes or segment.distorts or (segment.mixes and batch.targets):
        batch = _gathered(batch, call)
    if segment.draws_sizes and batch.first.ndim == 5:
        raise ValueError("a step draws a size for each image, and clips must keep one size")
    ops, values = applying.slots(segment, batch, call)
    if segment.draws_sizes and batch.count == 0:
        return batch
    if segment.draws_sizes and not isinstance(batch.images, list):
        batch = batch.as_list()
    if segment.mixes:
        if batch.is_single:
            raise ValueError("MixUp and CutMix need a batch, and got one (C, H, W) image")
        if batch.labels is not None and not mixing.has_labels_of_objects(batch, segment):
            batch = replace(batch, labels=applying.mix_labels(segment, batch, ops, values, call))
        elif segment.needs_labels and batch.labels is None and call.drawn is None:
            raise ValueError(
                "MixUp or CutMix has num_classes, and the call has no labels: pass labels=. "
                "To mix images alone, leave num_classes out"
            )
    if segment.distorts:
        batch = before_distortion(batch, segment.steps, ops, values, call)
    if segment.colour_step and batch.has_pixels:  # the operator checks this too, but has no names
        first = batch.first
        dtype = torch.float32 if segment.converts_first else first.dtype
        check_colour(segment.colour_step, first.shape[-3], dtype)
    if segment.own_ops is not None and batch.has_pixels:
        return apply_with_own_ops(segment, batch, ops, values, call)
    if segment.mixes and batch.targets:
        images = applying.apply_to_images(segment, batch, ops, values, call)
        batch = batch.followed_by(images, batch.targets, batch.labels)
        return mixing.with_mixed_targets(batch, ops, values, call)
    return applying.apply(segment, batch, ops, values, call)


def _run_fork(fork: Fork, source: Batch, call: Call) -> Batch:
    result = run_branch(fork.branches[0].nodes, source, call)
    for number in range(1, len(fork.branches)):  # torch 2.11 cannot trace a loop over them
        nodes, join = fork.branches[number].nodes, fork.branches[number].join
        assert join is not None
        ops, values = applying.slots(join, source, call)
        if len(nodes) == 1 and isinstance(nodes[0], UserCode) and nodes[0].is_per_image:
            wanted = joining.takes_later(ops, values).tolist()  # such code is slow
            later = run_branch(nodes, source, call._replace(wanted=wanted))
        else:
            later = run_branch(nodes, source, call)
        result = joining.joined(fork, join, source, (result, later), (ops, values), call)
    return result


@dataclass
class HookedCall:
    """A call of a hooked module. Its own `forward` and `sample` go on from here, and so keep the
    pipeline's seed, plan, back end and targets."""

    module: Any
    node: Hooked
    call: Call
    given: Images  # as it got them
    first: Batch
    latest: Batch  # as its last `forward` left it
    draws: int = 0

    def batch_of(self, images: Any) -> Batch:
        """The batch whose targets belong to images that the module has in hand."""
        return self.first if images is self.given else self.latest


class _Running(threading.local):
    hooked: HookedCall | None = None


running = _Running()


def _run_hooked(node: Hooked, batch: Batch, call: Call) -> Batch:
    if not batch.has_pixels:
        return run_branch(node.nodes, batch, call)
    module, outer = call.modules[node.module], running.hooked
    hooked = running.hooked = HookedCall(module, node, call, batch.given_images(), batch, batch)
    try:
        images = module(hooked.given)
    finally:
        running.hooked = outer
    if call.drawn is not None and not hooked.draws:  # its slots are in the plan all the same
        run_branch(node.nodes, batch.without_pixels(), call)
    return user_code.with_images(
        replace(hooked.batch_of(images), is_single=batch.is_single), images, module
    )
