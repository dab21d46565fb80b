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
from uniaug_gpu.runtime import segment
from uniaug_gpu.runtime.inputs import Batch
from uniaug_gpu.runtime.seeds import refuse_recomputation
from uniaug_gpu.torch_internals import is_watched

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
    segment.apply, f"(Tensor[] images, {_PLAN}, int module, bool replayed) -> Tensor", _fake_apply
)
MOVE_MASKS = _define(
    segment.move_masks, f"(Tensor[] masks, {_PLAN}, float ignore) -> Tensor", _fake_masks
)


def is_direct(data: Tensor) -> bool:
    """Whether a call may skip the dispatcher, which would copy and hash the steps' text."""
    return not is_watched() and type(data) is Tensor and not data.is_meta


def apply_to(
    batch: Batch,
    ops: Tensor,
    values: Tensor,
    steps: str,
    widths: list[int],
    *,
    module: int = 0,
    replayed: bool = False,
) -> None:
    """Take a batch and its masks through a segment."""
    plan = ops, values, batch.index, steps, widths, batch.backend
    # Autograd must see kornia's own ops.
    apply = segment.apply if batch.backend == "kornia" or is_direct(batch.images[0]) else APPLY
    batch.images, batch.index = [apply(batch.images, *plan, module, replayed)], None
    if batch.masks:
        move = segment.move_masks if is_direct(batch.masks[0]) else MOVE_MASKS
        batch.masks = [move([mask.detach() for mask in batch.masks], *plan, batch.ignore)]
