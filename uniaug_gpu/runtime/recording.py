"""Runs a program of one segment through the back end's `Recorder`, which can repeat it quickly."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from torch import Tensor

from uniaug_gpu.backends.protocol import Images, Inputs, Job
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.inputs.batch import Batch, Masks, Trail
from uniaug_gpu.runtime import applying, seeds, trails
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.program import Program, Segment
from uniaug_gpu.runtime.run import run_branch
from uniaug_gpu.runtime.settling import settled


def suits(program: Program, batch: Batch) -> bool:
    """Whether the call's work may be nothing but launches, which depend on no image's size."""
    segment = program.nodes[0] if len(program.nodes) == 1 else None
    if not isinstance(segment, Segment) or segment.own_ops is not None or len(segment.live) > 1:
        return False
    if segment.mixes and not isinstance(batch.labels, Tensor | None):
        return False
    if not batch.has_pixels or program.on_host or segment.distorts:
        return False
    if segment.mixes and batch.targets:
        return False
    masks = [target.data for target in batch.targets if isinstance(target, Masks)]
    if isinstance(batch.images, list):
        return segment.starts_with_resize and not masks
    return not masks or (len(masks) == 1 and isinstance(masks[0], Tensor))


def run(program: Program, batch: Batch, modules: list[Any], plan: Plan | None) -> Batch:
    module, segment = modules[0], program.nodes[0]
    assert isinstance(segment, Segment)
    recorder, device = module._recorder, batch.first.device
    masks: Any = next((target for target in batch.targets if isinstance(target, Masks)), None)
    has_points = len(batch.targets) > (masks is not None)
    gives_plan = has_points and segment.moves and plan is None
    labels = batch.labels if segment.mixes else None

    def job(state: Tensor | None) -> list[Images]:
        call = Call(modules, module.backend, plan, state, drawn={} if gives_plan else None)
        pixels = replace(batch, targets=() if masks is None else (masks,)) if has_points else batch
        result = run_branch(program.nodes, pixels, call)
        outputs = [result.images, *(target.data for target in result.targets)]
        for ops, values, _ in (call.drawn or {}).values():
            outputs += ops, values
        return outputs if labels is None else [*outputs, result.labels]

    def with_state(job: Job, counts_call: bool) -> list[Images]:
        if not program.is_random:
            return job(None)
        only_queues = recorder.only_queues
        return seeds.with_state(
            module, device, job, only_queues=only_queues, counts_call=counts_call
        )

    live = applying.live_table(segment, modules, device) if segment.live else None
    drawn = None if plan is None else (plan.ops, plan.values)
    mask_data = None if masks is None else masks.data
    inputs = Inputs(batch.images, batch.index, mask_data, labels, drawn, live, gives_plan)
    padding = None if masks is None else (masks.ignore_index, masks.is_positional)
    stream = program.is_random, module.seed is None, seeds.worker_and_rank()
    key = segment, batch.is_single, padding, stream, gives_plan
    outputs = recorder.run(key, inputs, job, with_state)
    targets = batch.targets
    if masks is not None:
        moved = replace(masks, data=outputs[1])
        targets = tuple([moved if target is masks else target for target in targets])
    if not has_points:
        return batch.followed_by(
            outputs[0], targets, batch.labels if labels is None else outputs[-1]
        )

    call, maps = Call(modules, module.backend), None
    if segment.moves:
        ops, values = drawn or cast(list[Tensor], outputs[-2:])
        maps = trails.table_of(segment, batch, ops, values, call)
    return settled(batch.followed_by(outputs[0], targets, batch.labels, Trail(maps)), call)
