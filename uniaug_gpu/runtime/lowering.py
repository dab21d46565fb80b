"""From a segment's text to its passes. A change of the channels, of their order, or to integers,
is rare and the same on every back end, so it is done here in torch."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from uniaug_gpu.backends import select, tensor_filters, tensor_steps
from uniaug_gpu.backends.cutting import with_cuts
from uniaug_gpu.backends.protocol import Images, Pass, Work
from uniaug_gpu.backends.tensor_steps import selected, widened
from uniaug_gpu.core.forms import Form, sizes_of, split
from uniaug_gpu.core.layout import CACHED, Node, joined, lay_out, limits_list
from uniaug_gpu.core.steps import Convert, Filter, Permute, Sized
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import unrecorded
from uniaug_gpu.runtime import checks, compound, precision
from uniaug_gpu.torch_internals import copy_each


class Lowered(NamedTuple):
    nodes: tuple[Node, ...]
    passes: tuple[Pass, ...]
    limits_list: bool  # some image of a list may have a size that a node refuses
    value_checks: tuple[checks.ValueCheck, ...] = ()
    draws_sizes: bool = False


def _copy(result: Form, work: Work) -> Images:
    unrecorded()
    images = work.images
    if isinstance(images, Tensor):
        return result.empty((len(work.ops),), images.device).copy_(selected(images, work.rows))
    if images[0].requires_grad:
        return [image.clone() for image in images]
    return copy_each(result.empty_each(sizes_of(images), images[0].device), images)


def _with_channels(channels: int, work: Work) -> Images:
    """A view of grey images, whose channels are all alike."""
    unrecorded()
    if isinstance(work.images, Tensor):
        return work.images[:, :1].expand(-1, channels, -1, -1)
    return [image[:1].expand(channels, -1, -1) for image in work.images]


def _channel_orders(node: Node, work: Work, device: torch.device) -> Tensor:
    """(B, C): which channel each one is read from."""
    slot, channels = node.slots.start, torch.arange(node.source.channels, device=work.ops.device)
    keys = work.values[:, slot].detach().nan_to_num()[:, channels % codes.VALUES]
    if len(channels) > codes.VALUES:
        keys = (keys * (1 << 24)).long() + (channels << 24)
        for factor in (0x2545F491, 0x1B873593, 0x2545F491):
            keys = ((keys ^ keys >> 15) * factor) % (1 << 31)
    keys = torch.where(work.ops[:, slot, None] == codes.PERMUTE, keys, 0)
    return keys.argsort(dim=1, stable=True).to(device, non_blocking=device.type == "cuda")


def _permuted(node: Node, work: Work) -> Images:
    unrecorded()
    if isinstance(work.images, list):
        orders = _channel_orders(node, work, work.images[0].device)
        return [selected(*pair) for pair in zip(work.images, orders, strict=True)]
    images = selected(work.images, work.rows)
    firsts = torch.arange(len(images), device=images.device)[:, None] * images.shape[1]
    planes = (firsts + _channel_orders(node, work, images.device)).flatten()
    return selected(images.flatten(0, 1), planes).view(images.shape)


def _as_integers(images: Tensor, node: Node) -> Tensor:
    """Truncated, as torchvision does it, and still in a wider dtype."""
    assert isinstance(node.step, Convert)
    low, top = node.result.limits
    if not images.is_floating_point():
        more = top.bit_length() - node.source.limits[1].bit_length() if node.step.scales else 0
        return (images.int() << more if more > 0 else images.int() >> -more).clamp(low, top)
    images = images.detach() if top == 255 else widened(images.detach())
    factor = top if node.step.divides else top + 0.999
    return (images * (factor if node.step.scales else 1)).clamp(low, top)


def _to_integers(node: Node, work: Work) -> Images:
    images, result = work.images, node.result
    if isinstance(images, Tensor):
        integers = _as_integers(selected(images, work.rows), node)
        return _copy(result, work._replace(images=integers, rows=None))
    unrecorded()
    flat = torch.cat([_as_integers(image.flatten(), node) for image in images]).to(result.dtype)
    return split(flat, result.channels, sizes_of(images).ravel().tolist(), False)


def _passes(backend: str, nodes: tuple[Node, ...], result: Form) -> tuple[Pass, ...]:
    passes: list[Pass] = []
    group: list[Node] = []
    lower = select.load(backend).lower

    def close(*after: Pass) -> None:
        passes.extend([*with_cuts(lower, group), *after])
        group.clear()

    is_view = True  # of the caller's images, or of a pass's
    for node in joined(nodes):
        step, store = node.step, functools.partial(_copy, node.result)
        if isinstance(step, Convert) and node.source == node.result:
            continue
        if isinstance(step, Convert) and not node.result.dtype.is_floating_point:
            close(functools.partial(_to_integers, node))
            is_view = False
        elif isinstance(step, Permute):
            close(*[functools.partial(_permuted, node)] if node.slots else [])
            is_view |= bool(node.slots)  # which is to say that it may not have the result's layout
        elif node.slots and (around := compound.pass_for(node, lower, store)):
            close(around)
            is_view = False
        elif node.slots or not step.ops:
            changes_channels = node.source.channels != node.result.channels
            if not precision.is_precise(node, backend):
                group.append(node._replace(result=node.source) if changes_channels else node)
                is_view = False
            elif whole := precision.passes_for(node, lower):
                close(*whole)
                is_view = False
            elif formulas := precision.as_formulas(node):
                group += formulas
                is_view = False
            if changes_channels:
                is_view = True
                close(functools.partial(_with_channels, node.result.channels))
    close()
    if is_view:
        passes.append(functools.partial(_copy, result))
    return tuple(passes)


def _draws_sizes(nodes: Sequence[Node]) -> bool:
    return any(isinstance(node.step, Sized) for node in nodes)


@functools.lru_cache(CACHED)
def lowered(backend: str, steps: str, widths: tuple[int, ...], form: Form) -> Lowered:
    nodes = lay_out(steps, widths, form)
    value_checks = checks.check_nodes(nodes)
    passes = _passes(backend, nodes, nodes[-1].result if nodes else form)
    return Lowered(nodes, passes, limits_list(nodes), value_checks, _draws_sizes(nodes))


@functools.lru_cache(CACHED)
def lowered_masks(
    backend: str, steps: str, widths: tuple[int, ...], form: Form, padding: int
) -> Lowered:
    """`padding` is the bits of the label for pixels from outside."""
    moving = []
    for node in lay_out(steps, widths, form):
        if node.step.moves and node.slots:
            source, result = (form._replace(size=each.size) for each in (node.source, node.result))
            moving.append(node._replace(source=source, result=result))
    if not moving:
        return Lowered((), (functools.partial(_copy, form),), False)
    lower = functools.partial(select.load(backend).lower_masks, ignore=padding)
    passes: list[Pass] = []
    for are_filters, nodes in itertools.groupby(moving, lambda node: isinstance(node.step, Filter)):
        if are_filters:
            erode = functools.partial(tensor_steps.on_device, tensor_filters.extremes)
            passes += [functools.partial(erode, node) for node in nodes]
        else:
            passes += with_cuts(lower, list(nodes))
    return Lowered(tuple(moving), tuple(passes), False, (), _draws_sizes(moving))
