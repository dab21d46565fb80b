"""One pass for each node."""

from __future__ import annotations

import functools
import math

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends import tensor_filters, tensor_steps
from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.on_torch import colour, geometry
from uniaug_gpu.backends.protocol import Pass
from uniaug_gpu.backends.tensor_steps import Function, beside, by_op, per_channel
from uniaug_gpu.backends.tensor_warps import warp
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.steps import LevelOps, Mix, Resample, Warp, Window
from uniaug_gpu.kernels.common import codes


def _level_ops(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    step, levels = node.step, tensor_steps.to_levels(images).clone()
    assert isinstance(step, LevelOps)
    for slot, op, rows in by_op(ops, step.ops):
        chosen, own = beside(levels, rows), values[rows, slot]
        drew = levels[chosen].cpu() if levels.is_mps else levels[chosen]  # MPS has no float64
        if op in codes.MOVES:
            sample = geometry.BY_SAMPLING[step.sampling]
            drew = sample(drew, op, own, per_channel(drew, node.source.levels(step.fill or (0,))))
        else:
            drew = colour.BY_CODE[op](drew, own)
        levels[chosen] = drew.to(levels.device)
    changed = tensor_steps.from_levels(levels, images.dtype)
    return changed.where(beside(images, tensor_steps.changes(ops)), images)


def _move_labels(
    node: Node, masks: Tensor, ops: np.ndarray, values: np.ndarray, fill: tuple[int]
) -> Tensor:
    masks = masks.clone()
    for slot, op, rows in by_op(ops, codes.MOVES):
        chosen, ignored = beside(masks, rows), per_channel(masks, fill)
        masks[chosen] = geometry.nearest(masks[chosen], op, values[rows, slot], ignored)
    return masks


def _resize_labels(
    node: Node, masks: Tensor, ops: np.ndarray, values: np.ndarray, fill: tuple[int]
) -> Tensor:
    assert isinstance(node.step, Resample)
    axes = tensor_steps.resize_axes(node, values)
    y, x = (beside(masks, maps.nearest_places(axis, node.step.floors)) for axis in axes)
    return tensor_steps.filled_outside(
        tensor_steps.gathered(masks, y[:, :, None], x[:, None, :]), axes, fill
    )


def mix_labels(node: Node, labels: Tensor, classes: int, ops: Tensor, values: Tensor) -> Tensor:
    """On the labels' device, with no look at the plan from the host."""
    assert isinstance(node.step, Mix)
    taken = values.new_zeros(len(labels))
    for slot in node.slots:
        op, own, area = ops[:, slot], values[:, slot].nan_to_num(), torch.ones_like(taken)
        share = own[:, 0].clamp(0, 1)
        exact = torch.float32 if values.is_mps else torch.float64
        for side, centre in zip(node.source.known_size, (own[:, 2], own[:, 1]), strict=True):
            half = (0.5 * share.to(exact) * side).floor()
            middle = (centre.to(exact) * side).floor().clamp(0, side - 1)
            area = area * ((middle + half).clamp(max=side) - (middle - half).clamp(min=0))
        pixels = own.new_full((1,), math.prod(node.source.known_size), dtype=exact)
        taken = torch.where(op == codes.MIXUP, share, taken)
        taken = torch.where(op == codes.CUTMIX, (area / pixels).float(), taken)
    dtype = labels.dtype if labels.is_floating_point() else torch.float32
    if labels.ndim == 1:
        labels = labels[:, None] == torch.arange(classes, device=labels.device)
    shares, smoothing = tensor_steps.widened(labels), node.step.smoothing
    mixed = shares * (1 - taken[:, None]) + shares.roll(1, 0) * taken[:, None]
    return (mixed * (1 - smoothing) + smoothing / classes).to(dtype)


def lower(nodes: tuple[Node, ...]) -> tuple[Pass, ...]:
    functions = (
        tensor_steps.FUNCTIONS | tensor_filters.FUNCTIONS | {LevelOps: _level_ops, Warp: warp}
    )
    return tensor_steps.passes(nodes, functions, "torch")


def lower_masks(nodes: tuple[Node, ...], ignore: int) -> tuple[Pass, ...]:
    own: dict[type, Function] = {Window: tensor_steps.window, Resample: _resize_labels}
    own |= {Warp: warp, LevelOps: _move_labels}
    functions: dict[type, Function] = {
        k: functools.partial(f, fill=(ignore,)) for k, f in own.items()
    }
    return tensor_steps.passes(nodes, functions, "torch")
