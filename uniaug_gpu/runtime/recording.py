"""Runs a program of one segment through the back end's `Recorder`, which can repeat it quickly."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import Tensor

from uniaug_gpu.backends.protocol import Images, Inputs, Job
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.inputs.batch import Batch, Masks
from uniaug_gpu.runtime import applying, seeds
from uniaug_gpu.runtime.applying import Call
from uniaug_gpu.runtime.program import Program, Segment
from uniaug_gpu.runtime.run import run_branch


def suits(program: Program, batch: Batch) -> bool:
    """Whether the call's work may be nothing but launches, which depend on no image's size."""
    segment = program.nodes[0] if len(program.nodes) == 1 else None
    if not isinstance(segment, Segment) or segment.own_ops is not None or len(segment.live) > 1:
        return False
    if segment.mixes and not isinstance(batch.labels, Tensor | None):
        return False
    if not batch.has_pixels or len(batch.targets) > 1:
        return False
    if isinstance(batch.images, list):
        return segment.starts_with_resize and not batch.targets
    target = batch.targets[0] if batch.targets else None
    return target is None or (isinstance(target, Masks) and isinstance(target.data, Tensor))


def run(program: Program, batch: Batch, modules: list[Any], plan: Plan | None) -> Batch:
    module, segment = modules[0], program.nodes[0]
    assert isinstance(segment, Segment)
    recorder, device = module._recorder, batch.first.device
    masks: Any = batch.targets[0] if batch.targets else None
    labels = batch.labels if segment.mixes else None

    def job(state: Tensor | None) -> list[Images]:
        result = run_branch(program.nodes, batch, Call(modules, module.backend, plan, state))
        outputs = [result.images, *(target.data for target in result.targets)]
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
    inputs = Inputs(batch.images, batch.index, mask_data, labels, drawn, live)
    padding = None if masks is None else (masks.ignore_index, masks.is_positional)
    stream = program.is_random, module.seed is None, seeds.worker_and_rank()
    outputs = recorder.run((segment, batch.is_single, padding, stream), inputs, job, with_state)
    targets = () if masks is None else (replace(masks, data=outputs[1]),)
    return batch.followed_by(outputs[0], targets, batch.labels if labels is None else outputs[-1])
