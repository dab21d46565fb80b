"""Runs a program: each node takes a `Batch`, and gives a new one."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.core.forms import check_colour
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.images.converting import Palettes, looked_up
from uniaug_gpu.inputs.batch import Batch, Masks, Target, blank_images
from uniaug_gpu.inputs.images import check_images, stacked_if_alike, unsupported_dtype
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import joining, operators
from uniaug_gpu.runtime.operators import Call
from uniaug_gpu.runtime.own_ops import apply_with_own_ops
from uniaug_gpu.runtime.program import NO_STEPS, Fork, Hooked, Node, Program, Segment, UserCode


def prepared(batch: Batch, program: Program, backend: str) -> Batch:
    """What is left of taking the arguments once the program is known."""
    first = batch.images[0] if isinstance(batch.images, list) else batch.images
    if first.dtype == torch.float64 and not first.requires_grad:  # no kernel takes it
        converts_it = len(program.nodes) > 0 and isinstance(program.nodes[0], UserCode)
        if backend != select.DIFFERENTIABLE and not converts_it:
            raise unsupported_dtype(first.dtype)
    if batch.palettes is not None:
        batch = _with_palettes_decided(batch, program.keeps_indices)
    if program.stacks:
        batch = replace(batch, images=stacked_if_alike(batch.images))
    if batch.targets:
        batch = replace(batch, targets=tuple([_started(t, batch, program) for t in batch.targets]))
    return batch


def _started(target: Target, batch: Batch, program: Program) -> Target:
    if not isinstance(target, Masks):
        return operators.started(target, batch)
    if target.is_positional or target.ignore_index is not None or not program.mask_fills:
        return target
    if len(program.mask_fills) > 1:
        fills = list(program.mask_fills)
        raise ValueError(f"masks have one fill in a call, and the steps name {fills}")
    return replace(target, ignore_index=program.mask_fills[0])


def _with_palettes_decided(batch: Batch, keeps_indices: bool) -> Batch:
    """A 1-bit image, whose palette has one channel, is black and white either way."""
    kept: Palettes = []
    used: Palettes = []
    for palette in batch.palettes or []:
        stays = keeps_indices and palette is not None and palette.shape[1] > 1
        kept.append(palette if stays else None)
        used.append(None if stays else palette)
    images = looked_up(list(batch.images), used)
    batch = replace(batch, images=images[0][None] if batch.is_single else images)
    return replace(batch, palettes=kept if keeps_indices else None)


def run_nodes(nodes: tuple[Node, ...], batch: Batch, call: Call) -> Batch | list[Batch]:
    """The result is a list once a node has made several views."""
    for number, node in enumerate(nodes):
        result: Batch | list[Batch]
        if isinstance(node, Segment):
            result = _run_segment(node, batch, call)
        elif isinstance(node, Fork):
            result = _run_fork(node, batch, call)
        elif isinstance(node, UserCode):
            result = _run_user_code(node, _gathered(batch, call), call)
        elif isinstance(node, Hooked):
            result = _run_hooked(node, _gathered(batch, call), call)
        else:
            result = [run_branch(branch, batch, call) for branch in node.branches]
        if isinstance(result, list):
            return [run_branch(nodes[number + 1 :], view, call) for view in result]
        batch = result
    return batch if batch.index is None else _gathered(batch, call)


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
    return operators.apply(NO_STEPS, batch, *empty_plan(batch.count, 0, batch.device), call)


def _slots(segment: Segment, batch: Batch, call: Call) -> tuple[Tensor, Tensor]:
    """A segment's columns of the plan, drawn or replayed."""
    if call.plan is not None:
        columns = slice(segment.first_slot, segment.first_slot + sum(segment.widths))
        return call.plan.ops[:, columns], call.plan.values[:, columns]
    ops, values = operators.draw(segment, batch, call)
    if call.drawn is not None:
        names = () if segment.own_ops is None else tuple(call.modules[segment.own_ops]._extra_ops)
        call.drawn[call.first_slot + segment.first_slot, ops.shape[1]] = ops, values, names
    return ops, values


def _blended(batch: Batch) -> ValueError:
    names = batch.target_names()
    return ValueError(f"MixUp, CutMix and AugMix blend images, so {names} cannot follow them")


def _run_segment(segment: Segment, batch: Batch, call: Call) -> Batch:
    if segment.blends and batch.targets:
        raise _blended(batch)
    if segment.mixes and not segment.starts_with_resize and isinstance(batch.images, list):
        batch = replace(batch, images=stacked_if_alike(batch.images))  # after the user's code
    ops, values = _slots(segment, batch, call)
    if segment.mixes:
        if batch.is_single:
            raise ValueError("MixUp and CutMix need a batch, and got one (C, H, W) image")
        if batch.labels is not None:
            batch = replace(batch, labels=operators.mix_labels(segment, batch, ops, values, call))
        elif segment.needs_labels and call.drawn is None:
            raise ValueError(
                "MixUp or CutMix has num_classes, and the call has no labels: pass labels=. "
                "To mix images alone, leave num_classes out"
            )
    if segment.colour_step and batch.has_pixels:  # the operator checks this too, but has no names
        first = batch.images[0] if isinstance(batch.images, list) else batch.images
        dtype = torch.float32 if segment.converts_first else first.dtype
        check_colour(segment.colour_step, first.shape[-3], dtype)
    if segment.own_ops is not None and batch.has_pixels:
        return apply_with_own_ops(segment, batch, ops, values, call)
    return operators.apply(segment, batch, ops, values, call)


def _run_fork(fork: Fork, source: Batch, call: Call) -> Batch:
    if source.targets and any(join is not None and join.blends for _, join in fork.branches):
        raise _blended(source)
    result = run_branch(fork.branches[0].nodes, source, call)
    for nodes, join in fork.branches[1:]:
        assert join is not None
        ops, values = _slots(join, source, call)
        if len(nodes) == 1 and isinstance(nodes[0], UserCode) and nodes[0].is_per_image:
            wanted = joining.takes_later(ops, values).tolist()  # such code is slow
            later = run_branch(nodes, source, replace(call, wanted=wanted))
        else:
            later = run_branch(nodes, source, call)
        result = joining.joined(fork, join, source, (result, later), (ops, values), call)
    return result


def with_images(batch: Batch, images: Any, step: object) -> Batch:
    """The batch with what the user's code returned for its images."""
    check_images(images)
    images = images[None] if batch.is_single else images
    changed = batch.followed_by(images, batch.targets, batch.labels)
    check_targets_fit(batch, changed, step)
    return changed


def check_targets_fit(before: Batch, after: Batch, step: object) -> None:
    if before.targets and (after.count != before.count or after.sizes != before.sizes):
        names = before.target_names()
        raise ValueError(f"{step!r} changes the images' size, and {names} cannot follow it")


def check_declared(step: object, moves: bool | None, batch: Batch) -> None:
    if batch.targets and moves is not False:
        raise ValueError(
            f"the step {step!r} gets only the images, so the {batch.target_names()} cannot follow "
            "what it moves. If it moves no pixel, wrap it in Lambda(step, moves=False), or in "
            "PerImage(step, moves=False). If it does, write it as a torchvision v2.Transform"
        )


def _run_user_code(node: UserCode, batch: Batch, call: Call) -> Batch | list[Batch]:
    step = call.modules[node.module]
    if node.is_per_image:
        return step._run_on_each(batch, node, call.wanted)
    if type(step) is not torch.nn.Identity:
        check_declared(step, getattr(step, "_moves", None), batch)
    if not batch.has_pixels:
        return batch
    if isinstance(batch.images, list):
        return with_images(batch, [step(image) for image in batch.images], step)
    return with_images(batch, step(batch.given_images()), step)


@dataclass
class HookedCall:
    """A call of a hooked module. Its own `forward` and `sample` go on from here, and so keep the
    pipeline's seed, plan, back end and targets."""

    module: Any
    node: Hooked
    call: Call
    batch: Batch  # as its last `forward` left it
    draws: int = 0


class _Running(threading.local):
    hooked: HookedCall | None = None


running = _Running()


def _run_hooked(node: Hooked, batch: Batch, call: Call) -> Batch:
    if not batch.has_pixels:
        return run_branch(node.nodes, batch, call)
    module, outer = call.modules[node.module], running.hooked
    hooked = running.hooked = HookedCall(module, node, call, batch)
    try:
        images = module(batch.given_images())
    finally:
        running.hooked = outer
    if call.drawn is not None and not hooked.draws:  # its slots are in the plan all the same
        run_branch(node.nodes, _without_pixels(batch), call)
    return with_images(replace(hooked.batch, is_single=batch.is_single), images, module)


def _without_pixels(batch: Batch) -> Batch:
    images = blank_images(batch.count, batch.sizes, isinstance(batch.images, list), batch.device)
    return Batch(images, batch.image_class, batch.is_single, has_pixels=False)


def draw_plan(program: Program, batch: Batch, call: Call) -> Plan:
    """Run a program for its draws. Pixels are needed only to learn what the user's code returns."""
    assert call.drawn is not None
    count, device = batch.count, batch.device
    first = program.nodes[: program.nodes_needing_pixels]
    rest = program.nodes[len(first) :]
    if first:
        with torch.no_grad():
            result = run_nodes(first, batch, call)
        batch = result[0] if isinstance(result, list) else result
    run_nodes(rest, _without_pixels(batch), call)

    all_ops, all_values = ([empty] for empty in empty_plan(count, 0, device))
    custom: tuple[str, ...] = ()
    for _, (ops, values, names) in sorted(call.drawn.items(), key=lambda item: item[0]):
        all_ops.append(ops + len(custom) * (ops >= codes.FIRST_CUSTOM).int() if names else ops)
        all_values.append(values)
        custom += names
    is_whole = len(all_ops) == 2
    return Plan(
        all_ops[1] if is_whole else torch.cat(all_ops, 1),
        all_values[1] if is_whole else torch.cat(all_values, 1),
        custom=custom,
        widths=None if program.is_one_step else program.widths,
        special=program.special_ops,
    )
