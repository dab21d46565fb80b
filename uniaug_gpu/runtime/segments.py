"""What the operators do: draw for a segment, and apply it to images and to masks.

`images` and `masks` hold one batch, or each (C, H, W) of a list. `steps` is the segment's text.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.backends.protocol import Images, Pass, Work
from uniaug_gpu.backends.resident import resident
from uniaug_gpu.core.draws import Stream, draw_table, empty_plan
from uniaug_gpu.core.forms import Form, sizes_of
from uniaug_gpu.core.layout import check_sizes, drawn_sizes, lay_out, read_steps, stage_sizes
from uniaug_gpu.core.sizes import all_resized, stages
from uniaug_gpu.core.steps import Tiles
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import checks, lowering
from uniaug_gpu.runtime.seeds import worker_and_rank

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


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
    device_type = device.type
    if not (batch and table.slots) or device_type == "meta":
        return empty_plan(batch, table.slots, device)
    staged = stages(table.list_rules, np.array(sizes).reshape(batch, 2)) if listed else None
    if table.limits_list:
        check_sizes(table.nodes, staged)
    salt, rank = worker_and_rank()
    stream = Stream(state, salt, rank * batch, first_slot, batch, live, staged, device)
    return select.load(select.exact(backend, device_type)).draw(table, stream)


def empty_result(images: list[Tensor], batch: int, steps: str, *, masks: bool = False) -> Tensor:
    """An unwritten tensor of the shape, dtype and strides that an operator returns. For a list,
    that is one flat buffer."""
    form = Form.of(images if images[0].ndim == 3 else images[0])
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


def check_plan_layout(ops: Tensor, values: Tensor, batch: int, widths: Sequence[int]) -> None:
    rows, slots = ops.shape
    if ops.dtype != torch.int32 or values.dtype != torch.float32:
        raise TypeError(f"a plan is int32 and float32, got {ops.dtype} and {values.dtype}")
    if rows != batch or values.shape != (rows, slots, codes.VALUES):
        raise ValueError(f"the plan is for {rows} images, and the batch has {batch}")
    if slots != sum(widths):
        raise ValueError(f"the plan has {slots} slots, and the steps take {sum(widths)}")


def _checked(
    tensors: list[Tensor], ops: Tensor, values: Tensor, index: Tensor | None, widths: Sequence[int]
) -> Images:
    """The batch or the list, after the checks that keep kernels in bounds. They are made here so
    that they hold for direct calls of an operator."""
    first = tensors[0]
    is_list = first.ndim == 3
    batch = len(tensors) if is_list else (first if index is None else index).shape[0]
    check_plan_layout(ops, values, batch, widths)
    if index is not None:
        checks.check_index(index, first.shape[0])
    return tensors if is_list else first


def _for_each_frame(work: Work) -> Work:
    """Clips as a batch of frames, which share their clip's row of the plan but not its noise."""
    clips, rows, ops, values, replayed, _, partners, _ = work
    assert isinstance(clips, Tensor)
    frames = clips.shape[1]
    ops, values = (t.unsqueeze(1).expand(-1, frames, *t.shape[1:]) for t in (ops, values))
    ops, values = ops.flatten(0, 1).contiguous(), values.flatten(0, 1).contiguous()
    if rows is not None:
        first_frames = rows.long().clamp(0, len(clips) - 1) * frames
        rows = (first_frames[:, None] + torch.arange(frames, device=clips.device)).flatten()
    keys = (ops == codes.NOISE) * (torch.arange(len(ops), device=ops.device)[:, None] % frames)
    values = torch.cat([values[..., :1] + keys[..., None], values[..., 1:]], 2)
    partners = partners.flatten(0, 1) if isinstance(partners, Tensor) else None
    return Work(clips.flatten(0, 1), rows, ops, values, replayed, frames, partners)


def _run_passes(passes: Sequence[Pass], backend: str, work: Work) -> Images:
    images, rows, ops, values, replayed, _, partners, sizes = work
    first = images[0] if isinstance(images, list) else images
    ops, values = select.load(backend).place(ops, values, first.device)
    if rows is not None:
        rows = rows.to(first.device, non_blocking=first.is_cuda).contiguous()
    work = Work(images, rows, ops, values, replayed, 1, partners, sizes)
    if first.ndim == 5:
        work = _for_each_frame(work)
    images = passes[0](work)
    for later_pass in passes[1:]:
        images = later_pass(work._replace(images=images, rows=None))
    if first.ndim == 5 and isinstance(images, Tensor):
        return images.unflatten(0, (len(ops), work.frames))
    return images


def apply(
    images: list[Tensor],
    ops: Tensor,
    values: Tensor,
    index: Tensor | None,
    steps: str,
    widths: Sequence[int],
    backend: str,
    module: int,
    replayed: bool,
    others: list[Tensor] | None = None,
) -> Images:
    """`module` names the caller, whose floats a GPU checks only once. With 0 it never does.
    `others` are the partners of a `Join`."""
    first = images[0]
    backend = select.resolve(backend, first.device.type, first.dtype)
    keeps_graph = backend == select.DIFFERENTIABLE
    if first.is_floating_point():
        images = [(x if keeps_graph else x.detach()).resolve_neg() for x in images]
    data, partners = _checked(images, ops, values, index, widths), None
    if others is not None:
        checks.check_alike(images, others)
        others = [(x if keeps_graph else x.detach()).resolve_neg() for x in others]
        partners = others if isinstance(data, list) else others[0]
    lowered = lowering.lowered(backend, steps, tuple(widths), Form.of(data))
    checks_plan = replayed and ops.is_cpu
    drawn = drawn_sizes(lowered.nodes, values) if lowered.draws_sizes else None
    if lowered.limits_list or checks_plan:
        staged = None
        if isinstance(data, list):
            staged = stage_sizes(lowered.nodes, sizes_of(images), drawn)
        if lowered.limits_list:
            check_sizes(lowered.nodes, staged)
        if checks_plan:
            checks.check_replayed(ops.numpy(), values.detach().numpy(), lowered.nodes, staged)
    if ops.shape[0] == 0 or first.numel() == 0:
        out = empty_result(images, ops.shape[0], steps)
        return out.add_(first.sum()) if images[0].requires_grad else out  # it joins the graph
    if lowered.value_checks:
        checks.check_values(lowered.value_checks, images, index, module)
    return _run_passes(
        lowered.passes, backend, Work(data, index, ops, values, replayed, 1, partners, drawn)
    )


def _bits_of(label: float, dtype: torch.dtype) -> int:
    """A label's bits in this dtype, as the signed or 8-bit integer of the same size."""
    as_bits = _INTEGERS[dtype.itemsize]
    if dtype.is_floating_point:
        return int(torch.tensor(label, dtype=dtype, device="cpu").view(as_bits))
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not (max(low, -(2**53)) <= label <= min(high, 2**53)) or label % 1:
        raise ValueError(f"ignore_index={label:g} does not fit masks of {dtype}")
    least = torch.iinfo(as_bits).min
    return (int(label) - least) % 256**dtype.itemsize + least


def move_masks(
    masks: list[Tensor],
    ops: Tensor,
    values: Tensor,
    index: Tensor | None,
    steps: str,
    widths: Sequence[int],
    backend: str,
    ignore: float | None,
) -> Images:
    """Apply a plan's geometry to masks of any dtype. Pixels from outside get `ignore`."""
    dtype, backend = masks[0].dtype, select.exact(backend, masks[0].device.type)
    as_bits = _INTEGERS[dtype.itemsize]  # labels are only copied, so their type is idle
    bits = masks if dtype == as_bits else [mask.detach().view(as_bits) for mask in masks]
    data = _checked(bits, ops, values, index, widths)
    if ops.shape[0] == 0 or masks[0].numel() == 0:
        return empty_result(masks, ops.shape[0], steps, masks=True)
    form, padding = Form.of(data)._replace(channels_last=False), _bits_of(ignore or 0, dtype)
    lowered = lowering.lowered_masks(backend, steps, tuple(widths), form, padding)
    if ignore is None:
        sizes = sizes_of(masks) if isinstance(data, list) else None
        checks.check_needs_no_padding(lowered.nodes, ops, sizes)
    drawn = drawn_sizes(lowered.nodes, values) if lowered.draws_sizes else None
    moved = _run_passes(lowered.passes, backend, Work(data, index, ops, values, sizes=drawn))
    return moved.view(dtype) if isinstance(moved, Tensor) else [mask.view(dtype) for mask in moved]


def empty_canvas(images: list[Tensor], batch: int, steps: str) -> Tensor:
    (step,) = read_steps(steps)
    return images[0].new_empty((batch, images[0].shape[-3], *cast(Tiles, step).size))


def paste(
    images: list[Tensor],
    corners: Tensor,
    spread: int,
    steps: str,
    backend: str,
    label: float | None,
) -> Tensor:
    """A mosaic, as `Backend.paste` describes it. With a `label`, the images are masks."""
    first, dtype, batch = (
        images[0],
        images[0].dtype,
        len(images if images[0].ndim == 3 else images[0]),
    )
    if (corners.dtype, corners.shape) != (torch.int32, (batch, 4, 2)):
        raise ValueError(f"{batch} images need ({batch}, 4, 2) int32 corners, got {corners.shape}")
    out, form = empty_canvas(images, batch, steps), Form.of(images if first.ndim == 3 else first)
    if out.numel() == 0:
        return out
    (node,) = lay_out(steps, None, form)
    colour = form.stored(cast(Tiles, node.step).fill) if label is None else (label,) * form.channels
    if backend == select.DIFFERENTIABLE and label is None:
        paster, fill, pieces, canvas = "torch", first.new_tensor(colour), images, out
    else:  # values are only copied, so their type is idle
        paster, as_bits = select.exact(backend, first.device.type), _INTEGERS[dtype.itemsize]
        bits = torch.tensor(
            [_bits_of(value, dtype) for value in colour], dtype=as_bits, device="cpu"
        )
        fill = resident((colour, dtype), first.device, bits.numpy).to(first.device)
        pieces, canvas = [image.detach().view(as_bits) for image in images], out.view(as_bits)
    source = pieces if first.ndim == 3 else pieces[0]
    select.load(paster).paste(source, corners, spread % batch, fill[: form.channels], canvas)
    return out
