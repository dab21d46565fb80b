"""Fitting a given plan to a batch and to a pipeline's steps."""

from __future__ import annotations

from collections.abc import Iterable

from uniaug_gpu.core.ops import NAMES
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.runtime.inputs import Batch
from uniaug_gpu.runtime.parts import Part, special_ops


def check_plan(plan: Plan, batch: Batch, special: Iterable[int]) -> None:
    """Raise unless the plan is for this many images, and holds no special op but these."""
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must be a Plan, got {type(plan).__name__}; use Plan.from_list(rows)")
    plan.check_layout()
    if plan.ops.shape[0] != batch.count:
        raise ValueError(
            f"the plan's length is {plan.ops.shape[0]}, and the batch has {batch.count} images"
        )
    for code in plan.special:
        if code not in special:
            raise ValueError(
                f"the plan holds {NAMES.get(code, code)}, "
                "which only the module that drew it applies"
            )


def fitted(plan: Plan, batch: Batch, parts: list[Part]) -> tuple[Plan, list[int]]:
    """The plan to replay, and how many of its slots each part gets."""
    check_plan(plan, batch, special_ops(parts))
    most = [0 if part.facts is None else part.facts.most_slots for part in parts]
    if plan.widths is None and sum([own > 0 for own in most]) <= 1:
        widths = [plan.ops.shape[1] if own else 0 for own in most]
    elif plan.widths is None or len(plan.widths) != len(parts):
        given = "one step" if plan.widths is None else f"{len(plan.widths)} steps"
        raise ValueError(f"the plan is for {given}, and this module has {len(parts)}")
    else:
        widths = list(plan.widths)
    for part, width, own in zip(parts, widths, most, strict=True):
        least = int(part.facts is not None and part.facts.resizes and not part.is_optional)
        if not least <= width <= own:
            raise ValueError(f"the plan has {width} op(s) for {part.module!r}, which takes {own}")
    drawn = []
    for part, width, own in zip(parts, widths, most, strict=True):
        if plan.trimmed:  # a policy rounds floats even where every image skipped its ops
            width = width or min(part.drawn_slots, 1)
        drawn.append(width if width == 0 or part.facts is None or part.facts.rounds else own)
    if drawn != widths:
        return plan.padded([sum(drawn)] if plan.widths is None else drawn), drawn
    return plan, widths
