"""Runs the user's own ops between the built-in ones."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from uniaug_gpu.backends.tensor_steps import from_levels, to_levels, widened
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime.inputs import Batch
from uniaug_gpu.runtime.operators import apply_to


def _run_custom_op(batch: Batch, op: CustomOp, rows: Tensor, magnitudes: Tensor) -> None:
    if batch.listed:  # each image is a batch of its own
        listed, first = list(batch.images), rows.new_zeros(1)
        for number, row in enumerate(rows.tolist()):
            batch.images = [listed[row][None]]
            _run_custom_op(batch, op, first, magnitudes[number : number + 1])
            listed[row] = batch.images[0][0]
        batch.images = listed
        return
    (images,) = batch.images
    chosen = images[rows]
    frames = chosen.flatten(0, -4)
    given = from_levels(frames, torch.float32) if frames.dtype == torch.uint8 else widened(frames)
    with torch.autocast(images.device.type, enabled=False):
        result = op.function(given, magnitudes.repeat_interleave(len(frames) // len(rows)))
    if not (
        isinstance(result, Tensor) and result.shape == given.shape and result.is_floating_point()
    ):
        got = (
            f"{result.dtype} {tuple(result.shape)}" if isinstance(result, Tensor) else type(result)
        )
        raise ValueError(f"{op.name} must return floats of shape {tuple(given.shape)}, got {got}")
    if batch.backend == "kornia" and images.dtype != torch.uint8:
        result = result.clamp(0, 1).to(images.dtype).reshape(chosen.shape)
        batch.images = [images.clone().index_copy_(0, rows, result)]
    else:
        images[rows] = from_levels(to_levels(result.detach()), images.dtype).reshape(chosen.shape)


def apply_with_own_ops(
    batch: Batch, plan: Plan, extra: Mapping[str, CustomOp], steps: str, module: int, replayed: bool
) -> None:
    """Apply one policy slot by slot: its built-in ops on the back end, then the user's own."""
    for slot in range(plan.ops.shape[1]):
        ops, values = plan.ops[:, slot : slot + 1], plan.values[:, slot : slot + 1]
        own = (ops >= codes.FIRST_CUSTOM) & (ops < codes.FIRST_CUSTOM + len(plan.custom))
        apply_to(batch, ops * ~own, values, steps, [1], module=module, replayed=replayed)
        for code in [] if batch.is_blind else ops[own].unique().tolist():
            name = plan.custom[code - codes.FIRST_CUSTOM]
            if name not in extra:
                raise ValueError(f"the plan holds the op {name!r}, which is not among extra_ops")
            rows, device = (ops[:, 0] == code).nonzero()[:, 0], batch.device
            _run_custom_op(batch, extra[name], rows.to(device), values[rows, 0, 0].to(device))
