"""What the operators do. A segment is consecutive built-in steps, which one call applies.

`images` and `masks` are as a `Batch` holds them. `steps` is the text of `core.layout`.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.backends.protocol import Images, Pass, Work
from uniaug_gpu.core.draws import Stream, draw_table, empty_plan
from uniaug_gpu.core.forms import Form, sizes_of
from uniaug_gpu.core.layout import check_sizes, lay_out, read_steps, stage_sizes
from uniaug_gpu.core.sizes import all_resized
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import checks, lowering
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
    (salt, rank), each = worker_and_rank(), None
    if listed:
        each = stage_sizes(table.nodes, np.reshape(sizes, (batch, 2)))
        check_sizes(table.nodes, each)
    stream = Stream(state, salt, rank * batch, first_slot, batch, live, each, device)
    return select.load(_exact(backend, device)).draw(table, stream)


def slots_of(steps: str) -> int:
    return sum(step.slots for step in read_steps(steps))


def _unwrapped(tensors: list[Tensor]) -> Images:
    return tensors if tensors[0].ndim == 3 else tensors[0]


def empty_result(images: list[Tensor], batch: int, steps: str, *, masks: bool = False) -> Tensor:
    """An unwritten tensor of the shape, dtype and strides that an operator returns. For a list,
    that is one flat buffer."""
    form = Form.of(_unwrapped(images))
    nodes = lay_out(steps, None, form)
    result = nodes[-1].result if nodes else form
    if masks:
        result = form._replace(size=result.size, channels_last=False)
    if result.size is None:
        rules = [node.step.rule for node in nodes if node.step.rule]
        sizes = all_resized(rules, [side for image in images for side in image.shape[1:]])
        pixels = sum(height * width for height, width in zip(sizes[::2], sizes[1::2], strict=True))
        return images[0].new_empty(result.channels * pixels, dtype=result.dtype)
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


def _run(
    passes: Sequence[Pass],
    backend: str,
    data: list[Tensor],
    ops: Tensor,
    values: Tensor,
    index: Tensor | None,
    replayed: bool = True,
    others: list[Tensor] | None = None,
) -> Images:
    images, device, batch = _unwrapped(data), data[0].device, ops.shape[0]
    partners = None if others is None else _unwrapped(others)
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
        keys = (ops == codes.NOISE) * (torch.arange(len(ops), device=ops.device)[:, None] % frames)
        values = torch.cat([values[..., :1] + keys[..., None], values[..., 1:]], 2)  # its own noise
        images, partners = data[0].flatten(0, 1), others[0].flatten(0, 1) if others else None
    for own in passes:
        images, index = own(Work(images, index, ops, values, replayed, frames or 1, partners)), None
    return images.unflatten(0, (batch, frames)) if frames and isinstance(images, Tensor) else images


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
    others: list[Tensor] | None = None,
) -> Images:
    """`module` names the caller, whose floats a GPU checks only once. With 0 it never does.
    `others` are the partners of a `Join`."""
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
    if others is not None:
        checks.check_alike(images, others)
        others = [(own if backend == "kornia" else own.detach()).resolve_neg() for own in others]
    images = [image.resolve_neg() if image.is_neg() else image for image in images]
    lowered = lowering.lowered(backend, steps, tuple(widths), Form.of(_unwrapped(images)))
    staged = None
    if images[0].ndim == 3:
        staged = stage_sizes(lowered.nodes, sizes_of(images))
        check_sizes(lowered.nodes, staged)
    for node, is_sure in lowered.doubts:
        checks.warn_of_units(node, is_sure, images[0])
    if replayed and ops.device.type == "cpu":
        checks.check_replayed(ops.numpy(), values.detach().numpy(), lowered.nodes, staged)
    if lowered.rounds:
        checks.check_unit_range(images, index, module)
    if ops.shape[0] == 0 or images[0].numel() == 0:
        out = empty_result(images, ops.shape[0], steps)
        return out.add_(images[0].sum()) if images[0].requires_grad else out  # joins the graph
    return _run(lowered.passes, backend, images, ops, values, index, replayed, others)


def move_masks(
    masks: list[Tensor],
    ops: Tensor,
    values: Tensor,
    index: Tensor | None,
    steps: str,
    widths: list[int],
    backend: str,
    ignore: float,
) -> Images:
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
    passes = lowering.lowered_masks(backend, steps, tuple(widths), form, pattern)
    moved = _run(passes, backend, bits, ops, values, index)
    return moved.view(dtype) if isinstance(moved, Tensor) else [own.view(dtype) for own in moved]
