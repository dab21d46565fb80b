"""Draws a whole plan, for `sample`."""

from __future__ import annotations

import torch

from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.inputs.batch import Batch
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime.call import HOST, Call
from uniaug_gpu.runtime.program import Program
from uniaug_gpu.runtime.run import run_nodes


def draw_plan(program: Program, batch: Batch, call: Call) -> Plan:
    """Run a program for its draws. Pixels are needed only to learn what the user's code returns."""
    assert call.drawn is not None
    count, device = batch.count, HOST if call.on_host else batch.device
    first = program.nodes[: program.nodes_needing_pixels]
    rest = program.nodes[len(first) :]
    if first:
        with torch.no_grad():
            result = run_nodes(first, batch, call)
        batch = result[0] if isinstance(result, list) else result
    run_nodes(rest, batch.without_pixels(), call)

    all_ops, all_values = [], []
    custom: tuple[str, ...] = ()
    for place in sorted(call.drawn):
        ops, values, names = call.drawn[place]
        # The codes of each policy's own ops follow those of the policies before it.
        if names:
            ops = torch.where(ops >= codes.FIRST_CUSTOM, ops + len(custom), ops)
        all_ops.append(ops)
        all_values.append(values)
        custom += names
    if len(all_ops) > 1:
        ops, values = torch.cat(all_ops, 1), torch.cat(all_values, 1)
    elif not all_ops:
        ops, values = empty_plan(count, 0, device)
    widths = None if program.is_one_step else program.widths
    return Plan(ops, values, custom=custom, widths=widths, special=program.special_ops)
