"""Runs a policy that holds the user's own ops, between the built-in ones."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.backends.tensor_steps import from_levels, to_levels, widened
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.inputs.batch import Batch
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import applying
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.program import Segment


def _with_op(
    images: Tensor, op: CustomOp, rows: Tensor, magnitudes: Tensor, backend: str
) -> Tensor:
    """The images, which are ours to write to, with the op applied to some rows."""
    chosen = images[rows]
    frames = chosen.flatten(0, -4)
    given = from_levels(frames, torch.float32) if frames.dtype == torch.uint8 else widened(frames)
    with torch.autocast(images.device.type, enabled=False):
        result = op.function(given, magnitudes.repeat_interleave(len(frames) // len(rows)))
    is_tensor = isinstance(result, Tensor)
    if not (is_tensor and result.shape == given.shape and result.is_floating_point()):
        got = f"{result.dtype} {tuple(result.shape)}" if is_tensor else type(result)
        raise ValueError(f"{op.name} must return floats of shape {tuple(given.shape)}, got {got}")
    if images.requires_grad or (backend == select.DIFFERENTIABLE and images.dtype != torch.uint8):
        result = result.clamp(0, 1).to(images.dtype).reshape(chosen.shape)
        return images.clone().index_copy_(0, rows, result)
    images[rows] = from_levels(to_levels(result.detach()), images.dtype).reshape(chosen.shape)
    return images


def apply_with_own_ops(
    segment: Segment, batch: Batch, all_ops: Tensor, all_values: Tensor, call: Call
) -> Batch:
    """Slot by slot: the built-in ops on the back end, and then the user's."""
    assert segment.own_ops is not None
    extra_ops = call.modules[segment.own_ops]._extra_ops
    for op in extra_ops.values() if batch.targets else ():
        if op.moves is not False:
            raise ValueError(
                f"the op {op.name!r} gets only the images, so the {batch.target_names()} cannot "
                "follow what it moves. If it moves no pixel, give its CustomOp moves=False"
            )
    one_slot = Segment(segment.steps, widths=(1,), mask_fill=segment.mask_fill, moves=segment.moves)
    names = tuple(extra_ops) if call.plan is None else call.plan.custom
    for ops, values in zip(all_ops.split(1, 1), all_values.split(1, 1), strict=True):
        is_own = (ops >= codes.FIRST_CUSTOM) & (ops < codes.FIRST_CUSTOM + len(names))
        batch = applying.apply(one_slot, batch, ops.masked_fill(is_own, codes.SKIP), values, call)
        for number, name in enumerate(names):
            if name in extra_ops and extra_ops[name].formula:
                is_drawn = ops == codes.FIRST_CUSTOM + number
                formula, is_own = Segment(extra_ops[name].formula, widths=(1,)), is_own & ~is_drawn
                batch = applying.apply(formula, batch, is_drawn.int() * codes.FORMULA, values, call)
        if all(name in extra_ops and extra_ops[name].formula for name in names):
            continue
        images, device = batch.images, batch.device
        for code in ops[is_own].unique().tolist():  # which waits for a GPU
            name = names[code - codes.FIRST_CUSTOM]
            if name not in extra_ops:
                raise ValueError(f"the plan holds the op {name!r}, which is not among extra_ops")
            op, rows = extra_ops[name], (ops[:, 0] == code).nonzero()[:, 0]
            magnitudes = values[:, 0, 0].to(device)
            if isinstance(images, Tensor):
                images = _with_op(images, op, rows.to(device), magnitudes[rows], call.backend)
                continue
            images, first = list(images), rows.new_zeros(1, device=device)
            for row in rows.tolist():  # each image is a batch of its own
                alone = _with_op(images[row][None], op, first, magnitudes[row, None], call.backend)
                images[row] = alone[0]
        batch = replace(batch, images=images)
    return batch
