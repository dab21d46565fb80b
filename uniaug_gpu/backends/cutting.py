"""A `Pad` that cuts one side and mirrors the other. No kernel knows the cut, so a view makes it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from uniaug_gpu.backends.protocol import Images, Pass, Work
from uniaug_gpu.backends.tensor_steps import selected
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.steps import Pad
from uniaug_gpu.kernels.common.launching import unrecorded


def _cut(padding: tuple[int, ...], work: Work) -> Images:
    """A view of what a negative padding leaves."""
    unrecorded()
    left, top, right, bottom = (min(side, 0) for side in padding)
    kept = ..., slice(-top, bottom or None), slice(-left, right or None)
    if isinstance(work.images, Tensor):
        return selected(work.images, work.rows)[kept]
    return [image[kept] for image in work.images]


def _after_cut(apply: Pass, slot: int, work: Work) -> Images:
    """The pad's corner, which counted from the uncut image, is at most that of the cut one."""
    values = work.values.clone()
    values[:, slot].clamp_(max=0)
    return apply(work._replace(values=values))


def with_cuts(
    lower: Callable[[tuple[Node, ...]], tuple[Pass, ...]], nodes: list[Node]
) -> list[Pass]:
    """A back end's passes, with one of ours wherever a `Pad` must cut first."""
    for number, node in enumerate(nodes):
        if isinstance(step := node.step, Pad) and step.cuts_first:
            cut = functools.partial(_cut, step.padding)
            left, top, right, bottom = (max(side, 0) for side in step.padding)
            size = node.result.size
            size = size and (size[0] - top - bottom, size[1] - left - right)
            step = replace(step, padding=(left, top, right, bottom))
            padded = node._replace(step=step, source=node.source._replace(size=size))
            first, *rest = with_cuts(lower, [padded, *nodes[number + 1 :]])
            after = functools.partial(_after_cut, first, node.slots.start)
            return [*with_cuts(lower, nodes[:number]), cut, after, *rest]
    return list(lower(tuple(nodes))) if nodes else []
