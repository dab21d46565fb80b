"""Finds a call's program, by the pipeline's outline and the few facts of the call that matter."""

from __future__ import annotations

import operator

from uniaug_gpu.core.ops import NAMES
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.inputs.batch import Batch, Masks
from uniaug_gpu.runtime.compiler import PlanLayout, Usage, compile_program
from uniaug_gpu.runtime.declarations import Outline
from uniaug_gpu.runtime.program import Program
from uniaug_gpu.torch_internals import constant_when_traced


@constant_when_traced
def _compiled(outline: Outline, usage: Usage, plan: PlanLayout | None, are_square: bool) -> Program:
    return compile_program(outline, usage, plan, are_square)


def _for_shape(outline: Outline, usage: Usage, plan: PlanLayout | None, batch: Batch) -> Program:
    program = _compiled(outline, usage, plan, True)
    if program.asks_for_shape and batch.sizes[::2] != batch.sizes[1::2]:
        return _compiled(outline, usage, plan, False)
    return program


def find_program(outline: Outline, batch: Batch, plan: Plan | None) -> tuple[Program, Plan | None]:
    """The program for this call, and the plan with the slots that the program expects."""
    has_positional_masks = has_points = False
    for target in batch.targets:
        has_positional_masks |= isinstance(target, Masks) and target.is_positional
        has_points |= not isinstance(target, Masks)
    usage = (
        batch.image_class,
        batch.palettes is not None,
        has_positional_masks,
        len(batch.targets) > 0,
        has_points,
    )
    if plan is None:
        return _for_shape(outline, usage, None, batch), None

    if not isinstance(plan, Plan):
        raise TypeError(f"plan must be a Plan, got {type(plan).__name__}; use Plan.from_list(rows)")
    plan.check_layout()
    if plan.ops.shape[0] != batch.count:
        length = plan.ops.shape[0]
        raise ValueError(f"the plan's length is {length}, and the batch has {batch.count} images")
    # `index` makes constants of the sizes that `torch.compile` treats as symbols.
    widths = None if plan.widths is None else tuple([operator.index(w) for w in plan.widths])
    slots = operator.index(plan.ops.shape[1])
    program = _for_shape(outline, usage, (widths, slots, len(plan.custom) > 0), batch)
    for code in plan.special:
        if code not in program.special_ops:
            name = NAMES.get(code, code)
            raise ValueError(f"the plan holds {name}, which only the module that drew it applies")
    if widths is None and slots != sum(program.widths):
        plan = plan.padded([sum(program.widths)])
    elif widths is not None and widths != (*program.widths,):  # copied for torch 2.11's Dynamo
        plan = plan.padded(program.widths)
    return program, plan
