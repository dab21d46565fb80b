"""The public functions: applying a policy's plan, and asking which back end would."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.core import arguments
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.core.layout import segment_text, step_text
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.core.spaces import CustomOp, custom_ops
from uniaug_gpu.core.steps import LevelOps
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import left_behind
from uniaug_gpu.runtime.call import ambient
from uniaug_gpu.runtime.inputs import Batch
from uniaug_gpu.runtime.operators import apply_to, start_targets
from uniaug_gpu.runtime.own_ops import apply_with_own_ops
from uniaug_gpu.runtime.replay import check_plan
from uniaug_gpu.runtime.targets import BOXES, IGNORE_INDEX, KEYPOINTS, MASKS
from uniaug_gpu.torch_internals import constant_when_traced

_BY_PIXEL = tuple(codes.BY_PIXEL)
_resolve = constant_when_traced(lambda backend, device: select.resolve(backend, device))


def chosen_backend(images: Tensor, backend: str = "auto") -> str:
    """The back end that would augment these images: "triton", "numba", "torch" or "kornia"."""
    batch = Batch(images, arguments.one_of("backend", backend, arguments.BACKENDS))
    return _resolve(batch.backend, batch.device.type)


@constant_when_traced
def _steps(interpolation: Any, fill: Any, special: tuple[int, ...], backend: str) -> str:
    arguments.one_of("backend", backend, arguments.BACKENDS)
    sampling = arguments.sampling(arguments.interpolation(interpolation))
    step = LevelOps(**sampling, fill=arguments.per_channel("fill", fill), replays=special)
    return segment_text([step_text(step)])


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
    ignore_index: float = IGNORE_INDEX,
    flip_pairs: Sequence[tuple[int, int]] | None = None,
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
        ignore_index: the label of pixels that come from outside the mask.
        flip_pairs: keypoints that change places in a mirrored image.
        index: rows of `images` to gather first.
        extra_ops: the user's own ops, if the plan holds any.
    """
    named = (MASKS, masks), (BOXES, boxes), (KEYPOINTS, keypoints)
    options: dict[str, Any] = {
        "index": index,
        "ignore_index": ignore_index,
        "flip_pairs": flip_pairs,
    }
    batch = Batch(images, backend, targets=[x for x in named if x[1] is not None], **options)
    start_targets(batch)
    check_plan(plan, batch, _BY_PIXEL)
    if plan.widths is not None and len(plan.widths) > 1:
        raise ValueError("this plan is a Compose's: replay it with pipeline(images, plan=plan)")
    if (loan := ambient.loan) is not None and loan.followers:
        if codes.MOVES.intersection(plan.ops.unique().tolist()):
            raise left_behind.refusal("apply", loan.module, loan.followers)
    steps = _steps(interpolation, fill, plan.special, backend)
    if plan.trimmed and not plan.ops.shape[1]:
        plan = plan.padded([1])
    if plan.custom and plan.ops.shape[1]:
        apply_with_own_ops(batch, plan, custom_ops(extra_ops), steps, 0, True)
    else:
        apply_to(batch, plan.ops, plan.values, steps, [plan.ops.shape[1]], replayed=True)
    return batch.result()
