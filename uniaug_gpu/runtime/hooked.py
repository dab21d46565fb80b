"""What one of our modules does when its pipeline calls it, because the user gave it hooks or a
`forward`. It goes on with the pipeline's seed, plan, back end and targets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from uniaug_gpu.backends.protocol import Images
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.inputs.arguments import take_images
from uniaug_gpu.inputs.batch import Batch
from uniaug_gpu.runtime import run
from uniaug_gpu.runtime.applying import Call, Drawn
from uniaug_gpu.runtime.find import find_program
from uniaug_gpu.runtime.program import Program
from uniaug_gpu.runtime.sampling import draw_plan
from uniaug_gpu.runtime.user_code import check_targets_fit

_SLOTS_A_DRAW = 1 << 16  # of the random stream, between two draws of one module in one call


def _found(outer: run.HookedCall, batch: Batch, plan: Plan | None) -> tuple[Program, Call]:
    """The module's first draw has its place in the pipeline's plan. Later ones have none."""
    node, call, earlier_draws = outer.node, outer.call, outer.draws
    if plan is None:
        outer.draws += 1
    if plan is None and call.plan is not None:
        if earlier_draws:
            name = type(outer.module).__name__
            raise ValueError(f"{name} draws more than once a call, so no plan can replay it")
        columns = slice(node.first_slot, node.first_slot + sum(node.widths))
        ops, values = call.plan.ops[:, columns], call.plan.values[:, columns]
        plan = Plan(ops, values, custom=call.plan.custom, widths=node.widths)
    modules: list[Any] = []
    program, plan = find_program(outer.module._outline(modules, node.training), batch, plan)
    if plan is not None and program.is_one_step:
        plan = Plan(plan.ops, plan.values, custom=plan.custom)
    first_slot = call.first_slot + node.first_slot + earlier_draws * _SLOTS_A_DRAW
    drawn = None if earlier_draws else call.drawn
    return program, Call(modules, call.backend, plan, call.state, first_slot, drawn)


def forward(outer: run.HookedCall, images: Any, plan: Plan | None) -> Images:
    before = outer.batch
    is_single = before.is_single and getattr(images, "ndim", 0) == before.images[0].ndim
    given = take_images(images, False, is_single)
    check_targets_fit(before, given, outer.module)
    batch = replace(before, images=given.images, is_single=given.is_single)
    program, call = _found(outer, batch, plan)
    outer.batch = run.run_branch(program.nodes, batch, call)
    return outer.batch.given_images()


def sample(outer: run.HookedCall, batch: Batch) -> Plan:
    program, call = _found(outer, batch, None)
    if call.plan is not None:
        return call.plan
    drawn: Drawn = {}
    plan = draw_plan(program, batch, replace(call, drawn=drawn))
    if call.drawn is not None:
        call.drawn.update(drawn)
    return plan
