"""What one of our modules does when its pipeline calls it, because the user gave it hooks or a
`forward`. It goes on with the pipeline's seed, plan, back end and targets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from uniaug_gpu.core.plan import Plan
from uniaug_gpu.inputs.arguments import Returns
from uniaug_gpu.inputs.batch import Batch
from uniaug_gpu.runtime import run
from uniaug_gpu.runtime.call import Call, Drawn
from uniaug_gpu.runtime.find import find_program
from uniaug_gpu.runtime.program import Program
from uniaug_gpu.runtime.sampling import draw_plan
from uniaug_gpu.runtime.settling import settled
from uniaug_gpu.runtime.user_code import check_targets_fit

_SLOTS_A_DRAW = 1 << 16  # of the random stream, between two draws of one module in one call


def _program_and_call(
    outer: run.HookedCall, batch: Batch, plan: Plan | None
) -> tuple[Program, Call]:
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
    first_slot = call.first_slot + node.first_slot + earlier_draws * _SLOTS_A_DRAW
    drawn = None if earlier_draws else call.drawn
    inner = Call(modules, call.backend, plan, call.state, first_slot, drawn, on_host=call.on_host)
    return program, inner


def forward(
    outer: run.HookedCall, images: Any, given: Batch, plan: Plan | None
) -> tuple[Batch, Returns]:
    """Run the batch that the module's `forward` took from `images`. The pipeline's own targets and
    labels go along unseen."""
    source = outer.batch_of(images)
    if source.is_single and source.first.ndim == given.first.ndim + 1:  # one clip
        given = replace(given, images=given.first[None], is_single=True)
    check_targets_fit(source, given, outer.module)
    given = replace(given, image_class=source.image_class, palettes=source.palettes)
    labels = source.labels if given.labels is None else given.labels
    if given.points:  # which have no part in the trail so far
        source = settled(source, outer.call)
    batch = replace(
        given, targets=given.targets + source.targets, labels=labels, trail=source.trail
    )
    program, call = _program_and_call(outer, batch, plan)
    result = run.run_branch(program.nodes, batch, call)
    result = settled(result, call) if given.points else result

    seen, unseen = result.targets[: len(given.targets)], result.targets[len(given.targets) :]
    labels, seen_labels = (
        (result.labels, None) if given.labels is None else (source.labels, result.labels)
    )
    result = result.stacked_if_single()
    outer.latest = replace(result, targets=unseen, labels=labels)
    return replace(result, targets=seen, labels=seen_labels), program.returns


def sample(outer: run.HookedCall, batch: Batch) -> Plan:
    program, call = _program_and_call(outer, batch, None)
    if call.plan is not None:
        return call.plan
    drawn: Drawn = {}
    plan = draw_plan(program, batch, call._replace(drawn=drawn))
    if call.drawn is not None:
        call.drawn.update(drawn)
    return plan
