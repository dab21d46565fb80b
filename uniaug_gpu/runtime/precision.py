"""Lowers the colour ops that keep an image's precision. Most are formulas, which fuse.

What needs the whole image is made of torch ops here, so it is the same on every back end.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from uniaug_gpu.backends import select, tensor_steps
from uniaug_gpu.backends.protocol import Images, Pass, Work
from uniaug_gpu.backends.tensor_steps import selected, widened
from uniaug_gpu.core import precise
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.steps import LevelOps
from uniaug_gpu.inputs.batch import sent
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import unrecorded


def is_precise(node: Node, backend: str) -> bool:
    """kornia has these ops for floats already, with gradients through their statistics."""
    step, source = node.step, node.source
    if not (isinstance(step, LevelOps) and step.keeps_precision(source)):
        return False
    is_kornias = source.dtype.is_floating_point and source.channels in (1, 3)
    return not (backend == select.DIFFERENTIABLE and is_kornias)


def as_formulas(node: Node) -> list[Node]:
    """One for each op that each slot may hold. Grey images have no saturation and no hue."""
    ops = node.step.ops - (codes.NEED_COLOUR if node.source.channels == 1 else set())
    return [
        Node(precise.step_for(op), range(slot, slot + 1), node.source, node.source)
        for slot in node.slots
        for op in sorted(ops)
    ]


def _mean_luma(images: Tensor) -> Tensor:
    """(B,) float32. It is summed in float64, so that the order of the sum does not show."""
    exact = torch.float32 if images.is_mps else torch.float64
    means = widened(images.detach()).sum((2, 3), dtype=exact) / (images.shape[2] * images.shape[3])
    if images.shape[1] != 3:
        return means.mean(1).float()
    return sum(means[:, n] * weight for n, weight in enumerate(precise.LUMA)).float()  # type: ignore[union-attr]


def _in_rounds(node: Node, passes: tuple[Pass, ...], work: Work) -> Images:
    """Each round starts at an image's next contrast, which needs the mean at that point."""
    unrecorded()
    assert isinstance(node.step, LevelOps)
    is_measured = torch.zeros_like(work.ops)
    is_measured[:, node.slots] = (work.ops[:, node.slots] == codes.CONTRAST).int()
    rounds, images = is_measured.cumsum(1), work.images
    last = len(node.slots) if work.replayed else node.step.most_drawn(frozenset([codes.CONTRAST]))
    images = selected(images, work.rows) if isinstance(images, Tensor) else images
    for number in range(0 if len(node.slots) > 1 else 1, last + 1):
        values = work.values.clone()
        if number:
            each = [images] if isinstance(images, Tensor) else [image[None] for image in images]
            values[:, :, 1] = sent(torch.cat([*map(_mean_luma, each)]), values.device)[:, None]
        ops = work.ops if len(node.slots) == 1 else work.ops * (rounds == number)
        for one_pass in passes:
            images = one_pass(work._replace(images=images, rows=None, ops=ops, values=values))
    return images


def _autocontrast(images: Tensor, factors: Tensor, top: int) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    stretched = (images - low) / (high - low).where(high > low, 1) * top
    return stretched.where(high > low, images)


def _sharpness(images: Tensor, factors: Tensor, top: int) -> Tensor:
    """The outer ring stays."""
    columns = images[:, :, :-2] + images[:, :, 1:-1] + images[:, :, 2:]
    total = columns[..., :-2] + columns[..., 1:-1] + columns[..., 2:]
    inner, result = images[:, :, 1:-1, 1:-1], images.clone()
    smooth = (total + 4 * inner) * (1 / 13)
    result[:, :, 1:-1, 1:-1] = inner + (smooth - inner) * (1 - factors)
    return result


_ON_WHOLE_IMAGES = {codes.AUTOCONTRAST: _autocontrast, codes.SHARPNESS: _sharpness}


def _on_whole_images(op: int, node: Node, images: Tensor, ops: Tensor, values: Tensor) -> Tensor:
    low, top = node.source.limits
    changed = _ON_WHOLE_IMAGES[op](widened(images), values[:, 0, :1, None, None], top)
    changed = (changed if top == 1 else changed.round()).clamp(low, top)
    return changed.where(ops[:, :1, None, None] == op, widened(images))


def passes_for(node: Node, lower: Callable[[tuple[Node, ...]], tuple[Pass, ...]]) -> list[Pass]:
    """For ops that need the whole image. With none of those, `as_formulas` does all."""
    node = node._replace(result=node.source)
    for op in node.step.ops & _ON_WHOLE_IMAGES.keys():  # such a step has no other
        return [
            functools.partial(tensor_steps.on_device, functools.partial(_on_whole_images, op), node)
        ]
    if codes.CONTRAST in node.step.ops:
        return [functools.partial(_in_rounds, node, lower(tuple(as_formulas(node))))]
    return []
