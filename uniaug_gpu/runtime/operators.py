"""The torch operators, which `torch.compile` and `torch.export` treat as opaque.

An operator carries its steps and the back end's name, so an exported program needs only this
library.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends.protocol import Images
from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.core.forms import buffer_of
from uniaug_gpu.core.layout import read_steps
from uniaug_gpu.runtime import distorting, labels, points, segments
from uniaug_gpu.runtime.seeds import refuse_recomputation

_LIBRARY = torch.library.Library("uniaug", "FRAGMENT")
_PLAN = "Tensor ops, Tensor values, Tensor? index, str steps, int[] widths, str backend"


def _define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """The low-level registration's calls cost a third of `custom_op`'s. Exported programs hold
    these schemas, so one only ever gains arguments that have defaults."""
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"uniaug::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.uniaug, name).default


def _draw_unless_recomputed(state: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor]:
    if state is not None and len(state) == 2:  # compiled code counts its calls out of sight
        refuse_recomputation()
    return segments.draw(state, *rest)


def _as_one_tensor(images: Images) -> Tensor:
    return images if isinstance(images, Tensor) else buffer_of(images)


DRAW = _define(
    "draw",
    "(Tensor? state, Tensor? live, str steps, str backend, SymInt batch, SymInt[] sizes, "
    "bool listed, int first_slot, Device device) -> (Tensor, Tensor)",
    _draw_unless_recomputed,
    lambda state, live, steps, backend, batch, sizes, listed, first_slot, device: empty_plan(
        batch, sum(step.slots for step in read_steps(steps)), device
    ),
)
APPLY = _define(
    "apply",
    f"(Tensor[] images, {_PLAN}, int module, bool replayed, Tensor[]? others=None) -> Tensor",
    lambda *arguments: _as_one_tensor(segments.apply(*arguments)),
    lambda images, ops, values, index, steps, *_: segments.empty_result(
        images, ops.shape[0], steps
    ),
)
MOVE_MASKS = _define(
    "move_masks",
    f"(Tensor[] masks, {_PLAN}, float? ignore) -> Tensor",
    lambda *arguments: _as_one_tensor(segments.move_masks(*arguments)),
    lambda masks, ops, values, index, steps, *_: segments.empty_result(
        masks, ops.shape[0], steps, masks=True
    ),
)
MIX_LABELS = _define(
    "mix_labels",
    "(Tensor labels, Tensor ops, Tensor values, str steps, int[] widths, SymInt[] size, "
    "str backend) -> Tensor",
    labels.mix_labels,
    lambda given, ops, values, steps, *_: labels.empty_labels(given, steps),
)
PASTE = _define(
    "paste",
    "(Tensor[] images, Tensor corners, SymInt spread, str steps, str backend, float? label) "
    "-> Tensor",
    segments.paste,
    lambda images, corners, spread, steps, *_: segments.empty_canvas(
        images, corners.shape[0], steps
    ),
)
MAP_TABLE = _define(
    "map_table",
    "(Tensor ops, Tensor values, str steps, int[] widths, SymInt[] sizes, bool listed, "
    "str backend) -> Tensor",
    points.map_table,
    lambda ops, values, steps, widths, *_: points.empty_table(ops, steps, widths),
)
FOLLOW_MAPS = _define(
    "follow_maps",
    "(Tensor table, Tensor? boxes, Tensor? box_rows, bool clips, float least_share, "
    "Tensor? keypoints, Tensor? keypoint_rows, int[] order, str backend) -> Tensor[]",
    points.follow_unchecked_maps,
    lambda table, boxes, box_rows, clips, least_share, keypoints, *_: [
        table.new_empty(each.shape, dtype=each.dtype)
        for each in (boxes, keypoints)
        if each is not None
    ],
)
DISTORT_POINTS = _define(
    "distort_points",
    "(Tensor points, Tensor ops, Tensor values, Tensor frames, str steps, bool back) -> Tensor",
    distorting.distort_points,
    lambda given, *_: given.new_empty(given.shape),
)
_define(
    "move_points",
    "(Tensor points, Tensor? rows, Tensor ops, Tensor values, str steps, int[] widths, "
    "SymInt[] sizes, int[] order, bool clips=True) -> Tensor",
    points.move_points,
    lambda given, *_: given.new_empty((*given.shape[:2], 2 if given.shape[2] == 2 else 16)),
)
