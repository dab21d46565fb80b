"""The public functions: applying a policy's plan, and asking which back end would."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.core import arguments
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.core.spaces import CustomOp, custom_ops
from uniaug_gpu.core.steps import LevelOps
from uniaug_gpu.inputs.arguments import Named, give, take, take_images
from uniaug_gpu.runtime import declarations, run
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.find import find_program
from uniaug_gpu.torch_internals import constant_when_traced

_resolve = constant_when_traced(lambda backend, device: select.resolve(backend, device))


def chosen_backend(images: Tensor, backend: str = "auto") -> str:
    """The back end that would augment these images: "triton", "numba", "torch" or "kornia"."""
    backend, batch = (
        arguments.one_of("backend", backend, arguments.BACKENDS),
        take_images(images, False),
    )
    each = batch.images if isinstance(batch.images, list) else [batch.images]
    if torch.is_grad_enabled() and any(image.requires_grad for image in each):
        return select.with_gradients(backend)
    return _resolve(backend, batch.device.type)


@dataclass(frozen=True)
class _Policy:
    """All that a program reads of the policy that `apply` stands in for."""

    _extra_ops: Mapping[str, CustomOp]
    _identity: int = 0


@constant_when_traced
def _declared(interpolation: Any, fill: Any, special: tuple[int, ...], backend: str) -> str:
    arguments.one_of("backend", backend, arguments.BACKENDS)
    sampling = arguments.sampling(arguments.interpolation(interpolation))
    step = LevelOps(**sampling, fill=arguments.per_channel("fill", fill), replays=special)
    return Declaration(declarations.STEP, "apply", segment_text([step])).text


def apply(
    images: Tensor,
    plan: Plan,
    *,
    backend: str = "auto",
    interpolation: Any = "nearest",
    fill: Fill = None,
    masks: Tensor | Sequence[Tensor] | None = None,
    boxes: Tensor | Sequence[Tensor] | None = None,
    keypoints: Tensor | Sequence[Tensor] | None = None,
    ignore_index: float | None = None,
    flip_pairs: Sequence[tuple[int, int]] | None = None,
    min_visibility: float = 0.0,
    index: Tensor | None = None,
    extra_ops: Iterable[CustomOp] = (),
) -> Any:
    """Apply a policy's plan, and return new images, then any masks, boxes and keypoints.

    Args:
        images: (B, C, H, W), (C, H, W) or (B, T, C, H, W), with 1 or 3 channels; uint8, or
            float32, float16 or bfloat16 in [0, 1].
        plan: one row for each image or clip, on any device.
        backend: "auto", "triton", "numba", "torch" or "kornia".
        interpolation: "nearest", "bilinear" or "bicubic", or torchvision's or Pillow's name.
        fill: for pixels that come from outside the image, in the image's own units.
        masks: (B, H, W) or (B, K, H, W) labels, which follow the geometry.
        boxes: (B, N, 4) or a list of (n, 4), as x1, y1, x2, y2 in pixels.
        keypoints: (B, ..., 2) or a list, as x, y.
        ignore_index: the label of pixels that come from outside the mask. Integer masks need one.
        flip_pairs: keypoints that change places in a mirrored image.
        min_visibility: a box of which a smaller fraction stays in view becomes empty.
        index: rows of `images` to gather first.
        extra_ops: the user's own ops, if the plan holds any.
    """
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must be a Plan, got {type(plan).__name__}; use Plan.from_list(rows)")
    if plan.widths is not None and len(plan.widths) > 1:
        raise ValueError("this plan is a Compose's: replay it with pipeline(images, plan=plan)")
    named = Named(masks, boxes, keypoints, None, index, ignore_index, flip_pairs, min_visibility)
    batch, structure = take((images,), named, False)
    declared = _declared(interpolation, fill, plan.special, backend)
    outline = declared, 0, True, False, ()  # of one step in training mode, with no hooks
    program, fitted = find_program(outline, batch, plan)
    call = Call([_Policy(custom_ops(extra_ops))], backend, fitted)
    result = run.run_whole(program.nodes, run.prepared(batch, program, backend), call)
    return give(result, structure, named, program.returns)
