"""What the operators do. A segment is consecutive built-in steps, which one call applies.

`images` and `masks` are as a `Batch` holds them. `steps` is the text of `core.layout`.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.backends.protocol import Pass, Work
from uniaug_gpu.backends.tensor_steps import selected
from uniaug_gpu.core.draws import Stream, draw_table, empty_plan
from uniaug_gpu.core.forms import Form
from uniaug_gpu.core.layout import CACHED, Node, lay_out, read_steps
from uniaug_gpu.core.steps import LevelOps
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import checks
from uniaug_gpu.runtime.seeds import worker_and_rank

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _exact(backend: str, device: torch.device) -> str:
    """Who draws and moves masks. Neither has a gradient, so kornia leaves them to the others."""
    return select.resolve("auto" if backend == "kornia" else backend, device.type)


def draw(
    state: Tensor | None,
    live: Tensor | None,
    steps: str,
    backend: str,
    batch: int,
    sizes: list[int],
    listed: bool,
    first_slot: int,
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    table = draw_table(steps, None if listed else (sizes[0], sizes[1]))
    if not (batch and table.slots) or device.type == "meta":
        return empty_plan(batch, table.slots, device)
    (salt, rank), each = worker_and_rank(), np.reshape(sizes, (batch, 2)) if listed else None
    stream = Stream(state, salt, rank * batch, first_slot, batch, live, each, device)
    return select.load(_exact(backend, device)).draw(table, stream)


def slots_of(steps: str) -> int:
    return sum(step.slots for step in read_steps(steps))


def _unwrapped(tensors: list[Tensor]) -> Tensor | list[Tensor]:
    return tensors if tensors[0].ndim == 3 else tensors[0]


def empty_result(images: list[Tensor], batch: int, steps: str, *, masks: bool = False) -> Tensor:
    """An unwritten tensor of the shape, dtype and strides that an operator returns."""
    form = Form.of(_unwrapped(images))
    nodes = lay_out(steps, None, form)
    result = nodes[-1].result if nodes else form
    if masks:
        result = form._replace(size=result.size, channels_last=False)
    return result.empty((batch, *images[0].shape[1:-3]), images[0].device)


def _check_shapes(
    data: list[Tensor], ops: Tensor, values: Tensor, index: Tensor | None, widths: list[int]
) -> None:
    """What keeps kernels in bounds, checked here so that it holds for direct calls of an op."""
    batch = len(data) if data[0].ndim == 3 else (data[0] if index is None else index).shape[0]
    if ops.dtype != torch.int32 or values.dtype != torch.float32:
        raise TypeError(f"a plan is int32 and float32, got {ops.dtype} and {values.dtype}")
    if ops.shape[0] != batch or values.shape != (*ops.shape, codes.VALUES):
        raise ValueError(f"the plan is for {ops.shape[0]} images, and the batch has {batch}")
    if ops.shape[1] != sum(widths):
        raise ValueError(f"the plan has {ops.shape[1]} slots, and the steps take {sum(widths)}")
    if index is not None:
        checks.check_index(index, data[0].shape[0])


class _Lowered(NamedTuple):
    nodes: tuple[Node, ...]
    passes: tuple[Pass, ...]
    statistics: tuple[tuple[Node, bool], ...]  # as `checks.check_nodes` returns them
    rounds: bool  # floats go to 8-bit levels, so they must lie in [0, 1]


@functools.lru_cache(CACHED)
def _lowered(backend: str, steps: str, widths: tuple[int, ...], form: Form) -> _Lowered:
    nodes = lay_out(steps, widths, form)
    doubts, rounds = checks.check_nodes(nodes), any(isinstance(n.step, LevelOps) for n in nodes)
    busy = tuple(node for node in nodes if node.slots or not node.step.ops)
    passes = select.load(backend).lower(busy) if busy else ()
    return _Lowered(nodes, passes, doubts, rounds and form.dtype != torch.uint8)


@functools.lru_cache(CACHED)
def _lowered_masks(
    backend: str, steps: str, widths: tuple[int, ...], form: Form, ignore: int
) -> tuple[Pass, ...]:
    moving = []
    for node in lay_out(steps, widths, form):
        if node.step.moves and node.slots:
            source, result = (form._replace(size=own.size) for own in (node.source, node.result))
            moving.append(node._replace(source=source, result=result))
    return select.load(backend).lower_masks(tuple(moving), ignore) if moving else ()


def _run(
    passes: Sequence[Pass],
    backend: str,
    data: list[Tensor],
    ops: Tensor,
    values: Tensor,
    index: Tensor | None,
    replayed: bool = True,
) -> Tensor:
    images, device, batch = _unwrapped(data), data[0].device, ops.shape[0]
    ops, values = select.load(backend).place(ops, values, device)
    if index is not None:
        index = index.to(device, non_blocking=device.type == "cuda").contiguous()
    frames = data[0].shape[1] if data[0].ndim == 5 else 0
    if frames:  # they share their clip's row of the plan
        ops, values = (t.unsqueeze(1).expand(-1, frames, *t.shape[1:]) for t in (ops, values))
        ops, values = ops.flatten(0, 1).contiguous(), values.flatten(0, 1).contiguous()
        if index is not None:
            first = index.long().clamp(0, len(images) - 1) * frames
            index = (first[:, None] + torch.arange(frames, device=device)).flatten()
        images = data[0].flatten(0, 1)
    for own in passes:
        images, index = own(Work(images, index, ops, values, replayed)), None
    assert isinstance(images, Tensor)
    return images.unflatten(0, (batch, frames)) if frames else images


def _copied(out: Tensor, data: Tensor, index: Tensor | None) -> Tensor:
    return out.copy_(selected(data, None if index is None else index.to(data.device)))


def apply(
    images: list[Tensor],
    ops: Tensor,
    values: Tensor,
    index: Tensor | None,
    steps: str,
    widths: list[int],
    backend: str,
    module: int,
    replayed: bool,
) -> Tensor:
    """`module` names the caller, whose floats a GPU checks only once. With 0 it never does."""
    _check_shapes(images, ops, values, index, widths)
    backend = select.resolve(backend, images[0].device.type, images[0].dtype)
    if backend != "kornia" and images[0].requires_grad:
        if torch.is_grad_enabled():
            warnings.warn(
                f'a step returned images that require a gradient, and backend="{backend}" passes '
                'none through the steps after it. Use backend="auto"',
                stacklevel=2,
            )
        images = [image.detach() for image in images]
    images = [image.resolve_neg() if image.is_neg() else image for image in images]
    lowered = _lowered(backend, steps, tuple(widths), Form.of(_unwrapped(images)))
    for node, is_sure in lowered.statistics:
        checks.warn_of_statistics(node, is_sure, images[0])
    if replayed and ops.device.type == "cpu":
        checks.check_replayed(ops.numpy(), values.detach().numpy(), lowered.nodes)
    if lowered.rounds:
        checks.check_unit_range(images, index, module)
    if ops.shape[0] == 0 or images[0].numel() == 0:
        out = empty_result(images, ops.shape[0], steps)
        return out.add_(images[0].sum()) if images[0].requires_grad else out  # joins the graph
    if not lowered.passes:
        return _copied(empty_result(images, ops.shape[0], steps), images[0], index)
    return _run(lowered.passes, backend, images, ops, values, index, replayed)


def move_masks(
    masks: list[Tensor],
    ops: Tensor,
    values: Tensor,
    index: Tensor | None,
    steps: str,
    widths: list[int],
    backend: str,
    ignore: float,
) -> Tensor:
    """Apply a plan's geometry to masks of any dtype."""
    _check_shapes(masks, ops, values, index, widths)
    if ops.shape[0] == 0 or masks[0].numel() == 0:
        return empty_result(masks, ops.shape[0], steps, masks=True)
    dtype, backend = masks[0].dtype, _exact(backend, masks[0].device)
    as_bits = _INTEGERS[dtype.itemsize]  # labels are only copied, so their type is idle
    if dtype.is_floating_point:
        ignore = torch.tensor(ignore, dtype=dtype, device="cpu").view(as_bits).item()
    least = torch.iinfo(as_bits).min
    pattern = (int(ignore) - least) % 256**dtype.itemsize + least
    bits = [mask.detach().view(as_bits) for mask in masks]
    form = Form.of(_unwrapped(bits))._replace(channels_last=False)
    if passes := _lowered_masks(backend, steps, tuple(widths), form, pattern):
        return _run(passes, backend, bits, ops, values, index).view(dtype)
    return _copied(empty_result(masks, ops.shape[0], steps, masks=True), masks[0].detach(), index)
