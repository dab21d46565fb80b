"""Rare steps that are a back end's pass with a few torch ops around it, the same on all of them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from uniaug_gpu.backends.protocol import Images, Pass, Work
from uniaug_gpu.backends.tensor_steps import selected, widened
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.steps import Pointwise, Unsharp
from uniaug_gpu.inputs.batch import sent
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import unrecorded

Lower = Callable[[tuple[Node, ...]], tuple[Pass, ...]]


def _batches(images: Images, rows: Tensor | None = None) -> list[Tensor]:
    return [selected(images, rows)] if isinstance(images, Tensor) else [x[None] for x in images]


def _like(given: Images, batches: list[Tensor]) -> Images:
    return batches[0] if isinstance(given, Tensor) else [batch[0] for batch in batches]


def _statistic(name: str, images: Tensor) -> Tensor:
    """(B,), summed in float64 so that the order of the sum does not show."""
    values = images.detach().to(torch.float32 if images.is_mps else torch.float64)
    if name == Pointwise.MEAN:
        return values.mean((1, 2, 3))
    return ((values.amax(1) + values.amin(1)) / 2).std((1, 2), correction=0)


def _measured(node: Node, apply: Pass, work: Work) -> Images:
    unrecorded()
    assert isinstance(node.step, Pointwise)
    each = [_statistic(node.step.statistic, x) for x in _batches(work.images, work.rows)]
    values, (slot, place) = work.values.clone(), divmod(len(node.step.ranges) - 1, codes.VALUES)
    values[:, node.slots[slot], place] = sent(torch.cat(each).float(), values.device)
    return apply(work._replace(values=values))


def _unsharp(node: Node, blur: Pass, work: Work) -> Images:
    """It gives floats, which have only to be stored."""

    def blurred(batches: list[Tensor]) -> list[Tensor]:
        return _batches(blur(work._replace(images=_like(work.images, batches), rows=None)))

    unrecorded()
    assert isinstance(node.step, Unsharp)
    given, top = [widened(x) for x in _batches(work.images, work.rows)], node.source.limits[1]
    details = [images - smooth for images, smooth in zip(given, blurred(given), strict=True)]
    edges = [(detail.abs() > node.step.threshold * top / 255).float() for detail in details]
    amounts = sent(work.values[:, node.slots.start, :1, None, None], given[0].device)
    results = []
    for images, detail, share, amount in zip(
        given, details, blurred(edges), amounts.chunk(len(given)), strict=True
    ):
        result = images + ((images + amount * detail).clamp(0, top) - images) * share
        results.append(result if top == 1 else result.round())
    return _like(work.images, results)


def _where_drawn(node: Node, apply: Pass, store: Pass, work: Work) -> Images:
    """A CPU takes only the images that drew the step, one at a time to stay in its cache."""
    if not work.images[0].is_cpu or work.images[0].requires_grad:
        return store(work._replace(images=apply(work), rows=None))
    images = store(work)
    for row in work.ops[:, node.slots.start].nonzero()[:, 0].tolist():
        one = slice(row, row + 1)
        single = work._replace(
            images=images[one], rows=None, ops=work.ops[one], values=work.values[one]
        )
        images[row].copy_(apply(single)[0])
    return images


def pass_for(node: Node, lower: Lower, store: Pass) -> Pass | None:
    """None for any other step. `store` copies images into the node's result."""
    if isinstance(node.step, Pointwise) and node.step.statistic:
        apply = functools.partial(_measured, node, lower((node,))[0])
    elif isinstance(node.step, Unsharp):
        floats = node.source._replace(dtype=torch.float32)
        (blur,) = lower((node._replace(source=floats, result=floats),))
        apply = functools.partial(_unsharp, node, blur)
    else:
        return None
    return functools.partial(_where_drawn, node, apply, store)
