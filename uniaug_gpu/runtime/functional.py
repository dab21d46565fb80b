"""Applying plans: picks a back end, and runs the user's own ops between the built-in ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends.on_torch.finish import from_levels, to_levels, widened
from uniaug_gpu.backends.select import uses_triton
from uniaug_gpu.core import arguments
from uniaug_gpu.core.ops import NAMES
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.core.spaces import custom_ops as named_ops
from uniaug_gpu.core.steps import Ops, register
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import operators, segment
from uniaug_gpu.runtime.inputs import Batch

Fill = float | Sequence[float] | None


def chosen_backend(images: Tensor, backend: str = "auto") -> str:
    """The back end that would augment these images: "triton", "torch" or "kornia"."""
    backend = arguments.one_of("backend", backend, arguments.BACKENDS)
    if Batch(images, None, None, 0, backend, False).differentiable:
        return "kornia"
    return "triton" if uses_triton(backend, images.device.type) else "torch"


def on_triton(backend: str, device: torch.device) -> bool:
    """Whether Triton draws and moves masks, which kornia leaves to the other two."""
    return uses_triton("auto" if backend == "kornia" else backend, device.type)


def run_segment(
    batch: Batch,
    ops: Tensor,
    values: Tensor,
    key: str,
    widths: list[int],
    backend: str,
    module: int,
    replayed: bool,
) -> None:
    """Take a batch through built-in steps. `module` names the caller of the float-range check."""
    triton = on_triton(backend, batch.images.device)
    plan = ops, values, batch.index, batch.sizes, key, widths
    if batch.differentiable:
        from uniaug_gpu.backends import on_kornia

        images = segment.apply_segment(on_kornia, batch.images, *plan, module, replayed)  # type: ignore[arg-type]
    else:
        images = operators.APPLY[triton](batch.images, *plan, module, replayed)
    if batch.masks is not None:
        batch.masks = operators.MASKS[triton](batch.masks.detach(), *plan, batch.ignore_index)
    batch.images, batch.index, batch.sizes = images, None, None


def _run_custom_op(batch: Batch, op: CustomOp, rows: Tensor, magnitudes: Tensor) -> None:
    images = batch.images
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
    if batch.differentiable and images.dtype != torch.uint8:
        result = result.clamp(0, 1).to(images.dtype).reshape(chosen.shape)
        batch.images = images.clone().index_copy_(0, rows, result)
    else:
        images[rows] = from_levels(to_levels(result.detach()), images.dtype).reshape(chosen.shape)


def run_with_custom_ops(
    batch: Batch,
    plan: Plan,
    extra: Mapping[str, CustomOp],
    key: str,
    backend: str,
    module: int,
    replayed: bool,
) -> None:
    """Apply one policy slot by slot: its built-in ops on the back end, then the user's own."""
    for slot in range(plan.ops.shape[1]):
        ops, values = plan.ops[:, slot : slot + 1], plan.values[:, slot : slot + 1]
        own = (ops >= codes.FIRST_CUSTOM) & (ops < codes.FIRST_CUSTOM + len(plan.custom))
        run_segment(batch, ops * ~own, values, key, [1], backend, module, replayed)
        for code in ops[own].unique().tolist():
            name = plan.custom[code - codes.FIRST_CUSTOM]
            if name not in extra:
                raise ValueError(f"the plan holds the op {name!r}, which is not among extra_ops")
            rows = (ops[:, 0] == code).nonzero()[:, 0]
            device = batch.images.device
            _run_custom_op(batch, extra[name], rows.to(device), values[rows, 0, 0].to(device))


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


def _key(interpolation: Any, fill: Any, hue: bool, backend: str) -> str:
    arguments.one_of("backend", backend, arguments.BACKENDS)
    bilinear = arguments.interpolation(interpolation, ("nearest", "bilinear")) == "bilinear"
    return register(Ops(bilinear=bilinear, fill=arguments.per_channel("fill", fill), hue=hue))


_key._dynamo_marked_constant = True  # type: ignore[attr-defined]


def apply(
    images: Tensor,
    plan: Plan,
    *,
    backend: str = "auto",
    interpolation: Any = "nearest",
    fill: Fill = None,
    masks: Tensor | None = None,
    ignore_index: float = 255,
    index: Tensor | None = None,
    extra_ops: Iterable[CustomOp] = (),
) -> Any:
    """Apply a policy's plan, and return new images, or (images, masks).

    Args:
        images: (B, C, H, W), (C, H, W) or (B, T, C, H, W), with 1 or 3 channels; uint8, or
            float32, float16 or bfloat16 in [0, 1].
        plan: one row for each image or clip, on any device.
        backend: "auto", "triton", "torch" or "kornia".
        interpolation: "nearest" or "bilinear", or torchvision's or Pillow's name for one.
        fill: for pixels that come from outside the image, in the image's own units.
        masks: (B, H, W) or (B, K, H, W) labels, which follow the geometry.
        ignore_index: the label of pixels that come from outside the mask.
        index: rows of `images` to gather first.
        extra_ops: the user's own ops, if the plan holds any.
    """
    batch = Batch(images, masks, index, ignore_index, backend, False)
    check_plan(plan, batch, (codes.HUE,))
    if plan.widths is not None and len(plan.widths) > 1:
        raise ValueError("this plan is a Compose's: replay it with pipeline(images, plan=plan)")
    key = _key(interpolation, fill, codes.HUE in plan.special, backend)
    if plan.custom and plan.ops.shape[1]:
        run_with_custom_ops(batch, plan, named_ops(extra_ops), key, backend, 0, True)
    else:
        run_segment(batch, plan.ops, plan.values, key, [plan.ops.shape[1]], backend, 0, True)
    return batch.result()
