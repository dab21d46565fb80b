"""`segment`'s functions as torch operators, which a compiler treats as opaque.

An operator carries its steps and the back end's name, so an exported program needs only this
library. They use the low-level registration, whose calls cost a third of `custom_op`'s.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.core.forms import Form, buffer_of, split
from uniaug_gpu.core.layout import lay_out, segment_text
from uniaug_gpu.core.sizes import Rule, all_resized
from uniaug_gpu.runtime import labels, points, segment
from uniaug_gpu.runtime.inputs import Batch
from uniaug_gpu.runtime.seeds import refuse_recomputation
from uniaug_gpu.runtime.targets import BOXES, MASKS, Target
from uniaug_gpu.torch_internals import constant_when_traced, is_watched

_LIBRARY = torch.library.Library("uniaug", "FRAGMENT")
_PLAN = "Tensor ops, Tensor values, Tensor? index, str steps, int[] widths, str backend"


def _define(real: Callable[..., Any], schema: str, fake: Callable[..., Any]) -> Any:
    name = real.__name__
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"uniaug::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.uniaug, name).default


def draw(state: Tensor | None, *rest: Any) -> Any:
    if state is not None and len(state) == 2:  # compiled code counts its calls out of sight
        refuse_recomputation()
    return segment.draw(state, *rest)


def apply(*arguments: Any) -> Tensor:
    out = segment.apply(*arguments)
    return out if isinstance(out, Tensor) else buffer_of(out)


def move_masks(*arguments: Any) -> Tensor:
    out = segment.move_masks(*arguments)
    return out if isinstance(out, Tensor) else buffer_of(out)


def _fake_labels(given: Tensor, ops: Any, values: Any, steps: str, *_: Any) -> Tensor:
    return labels.empty_labels(given, steps)


def _fake_draw(state: Any, live: Any, steps: str, backend: str, batch: int, *rest: Any) -> Any:
    return empty_plan(batch, segment.slots_of(steps), rest[-1])


def _fake_apply(images: Any, ops: Tensor, values: Any, index: Any, steps: str, *_: Any) -> Tensor:
    return segment.empty_result(images, ops.shape[0], steps)


def _fake_masks(masks: Any, ops: Tensor, values: Any, index: Any, steps: str, *_: Any) -> Tensor:
    return segment.empty_result(masks, ops.shape[0], steps, masks=True)


DRAW = _define(
    draw,
    "(Tensor? state, Tensor? live, str steps, str backend, SymInt batch, SymInt[] sizes, "
    "bool listed, int first_slot, Device device) -> (Tensor, Tensor)",
    _fake_draw,
)
APPLY = _define(
    apply,
    f"(Tensor[] images, {_PLAN}, int module, bool replayed, Tensor[]? others=None) -> Tensor",
    _fake_apply,
)
MOVE_MASKS = _define(move_masks, f"(Tensor[] masks, {_PLAN}, float ignore) -> Tensor", _fake_masks)
MIX_LABELS = _define(
    labels.mix_labels,
    "(Tensor labels, Tensor ops, Tensor values, str steps, int[] widths, SymInt[] size, "
    "str backend) -> Tensor",
    _fake_labels,
)
MOVE_POINTS = _define(
    points.move_points,
    "(Tensor points, Tensor? rows, Tensor ops, Tensor values, str steps, int[] widths, "
    "SymInt[] sizes, int[] order) -> Tensor",
    lambda given, *_: points.empty_points(given),
)


def is_direct(data: Tensor) -> bool:
    """Whether a call may skip the dispatcher, which would copy and hash the steps' text."""
    return not is_watched() and type(data) is Tensor and not data.is_meta


@constant_when_traced
def effects(steps: str) -> tuple[tuple[Rule, ...], int, bool]:
    """A segment's rules of size, its channels if it sets them, and whether it interleaves them."""
    nodes = lay_out(steps, None, Form(2, None, torch.uint8, False))  # no step gives two
    result = nodes[-1].result if nodes else Form(2, None, torch.uint8, False)
    rules = tuple(node.step.rule for node in nodes if node.step.rule)
    return rules, 0 if result.channels == 2 else result.channels, result.channels_last


def _listed(out: Any, given: list[Tensor], steps: str, *, masks: bool = False) -> list[Tensor]:
    """An operator's result as a `Batch` holds it."""
    if isinstance(out, list) or out.ndim > 1:
        return out if isinstance(out, list) else [out]
    rules, channels, last = effects(steps)
    sizes = all_resized(rules, [side for own in given for side in (own.shape[1], own.shape[2])])
    channels = given[0].shape[0] if masks or not channels else channels
    return split(out, channels, sizes, last and not masks and channels > 1)


def mix_labels(batch: Batch, ops: Tensor, values: Tensor, steps: str, widths: list[int]) -> None:
    """Take a batch's labels through a segment, before its images."""
    labels.check_labels(batch.labels, batch.count)
    given = batch.labels.to(batch.device, non_blocking=batch.device.type == "cuda")
    mix = labels.mix_labels if given.requires_grad or is_direct(given) else MIX_LABELS
    size = [] if batch.listed else batch.sizes
    batch.labels = mix(given, ops, values, steps, widths, size, batch.backend)


def _moved(
    target: Target, batch: Batch, ops: Tensor, values: Tensor, steps: str, widths: list[int]
) -> list[Tensor]:
    held, rows = target.held, target.rows
    if target.kind != MASKS:
        move = points.move_points if held[0].requires_grad or is_direct(held[0]) else MOVE_POINTS
        return [move(held[0], rows, ops, values, steps, widths, target.sizes, list(target.order))]
    if not held:
        return held
    if rows is not None:
        ops, values = (
            own.to(rows.device, non_blocking=rows.is_cuda)[rows] for own in (ops, values)
        )
    move = segment.move_masks if is_direct(held[0]) else MOVE_MASKS
    plan = ops, values, batch.index, steps, widths, batch.backend
    return _listed(
        move([own.detach() for own in held], *plan, target.ignore), held, steps, masks=True
    )


def start_targets(batch: Batch) -> None:
    """Check and clip the boxes where they lie, and bring all points to the images' device."""
    device = batch.device
    for number, own in enumerate(batch.targets):
        held, rows = own.held, own.rows
        if own.kind == BOXES:
            nothing = empty_plan(0, 0, held[0].device)
            held = _moved(own, batch, *nothing, segment_text([]), [])
        if own.kind != MASKS:
            held = [held[0].to(device, non_blocking=device.type == "cuda")]
            rows = None if rows is None else rows.to(device, non_blocking=device.type == "cuda")
            batch.targets[number] = own._replace(held=held, rows=rows)


def apply_to(
    batch: Batch,
    ops: Tensor,
    values: Tensor,
    steps: str,
    widths: list[int],
    *,
    module: int = 0,
    replayed: bool = False,
    others: list[Tensor] | None = None,
) -> None:
    """Take a batch and its targets through a segment."""
    plan = ops, values, batch.index, steps, widths, batch.backend
    # Autograd must see kornia's own ops.
    run = segment.apply if batch.backend == "kornia" or is_direct(batch.images[0]) else APPLY
    if batch.is_blind:
        out: Any = segment.empty_result(batch.images, ops.shape[0], steps)
    else:
        out = run(batch.images, *plan, module, replayed, others)
    batch.images = _listed(out, batch.images, steps)
    if batch.targets and others is None:
        batch.targets = [
            own._replace(held=_moved(own, batch, ops, values, steps, widths), sizes=batch.sizes)
            for own in batch.targets
        ]
    batch.index = None
