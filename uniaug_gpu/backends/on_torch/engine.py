"""The torch back end's entry points. Plans are read on the host, which syncs on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import draw as host_draw
from uniaug_gpu.backends.host.maps import HostPlan, host_plan
from uniaug_gpu.backends.host.tables import draw_table
from uniaug_gpu.backends.on_torch import colour, geometry
from uniaug_gpu.backends.on_torch.finish import finish_into, from_levels, to_levels
from uniaug_gpu.backends.on_torch.pieces import on, piece_values, put_rows, spans
from uniaug_gpu.backends.on_torch.resize import resized
from uniaug_gpu.backends.on_torch.segmentation import moved
from uniaug_gpu.kernels.augment.runs import Finish, Move, Recipe, Resize, Run, Size, empty_images
from uniaug_gpu.kernels.common import codes


def place(ops: Tensor, values: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    return ops.cpu(), values.cpu()


def draw(
    state: Tensor | None,
    live: Tensor | None,
    sizes: Tensor | None,
    key: str,
    shape: tuple[int, int],
    size: Size,
    where: tuple[int, int, int],
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    (batch, slots), (salt, first_image, first_slot) = shape, where
    seed, call = [*([0] if state is None else state.tolist()), 0][:2]
    stream = host_draw.Stream(seed ^ salt, call, first_image + np.arange(batch))
    arrays = (None if tensor is None else tensor.cpu().numpy() for tensor in (live, sizes))
    own = range(first_slot, first_slot + slots)
    ops, values = host_draw.draw(stream, draw_table(key, size), next(arrays), next(arrays), own)
    return torch.from_numpy(ops).to(device), torch.from_numpy(values).to(device)


def selected(data: Tensor, index: Tensor | None, rows: slice) -> Tensor:
    if index is None:
        return data[rows]
    return data.index_select(0, index[rows].long().clamp(0, data.shape[0] - 1))


def _apply_group(
    work: Tensor, rows: np.ndarray, op: int, values: np.ndarray, recipe: Recipe
) -> None:
    """Apply one op, in place, to the images that drew it."""
    _, channels, height, width = work.shape
    moves = op <= codes.VFLIP
    doubles = op == codes.HUE or (moves and recipe.bilinear)
    most = piece_values(work.numel(), work.device) // (4 if doubles else 1)
    most //= 8 if len(work) <= 2 and work[0].numel() > most else 1  # its copy leaves little room
    bands = list(spans(height, channels * width, most))
    for piece in spans(len(rows), channels * height * width, most):
        chosen = on(rows[piece], work)
        images = work.index_select(0, chosen)
        if doubles and work.is_mps:  # which has no float64
            images = images.cpu()
        if moves:
            sample = geometry.bilinear if recipe.bilinear else geometry.nearest
            fill = colour.channel_levels(recipe.fill, images)
            band = sample(images, op, values[piece], fill, len(bands) == 1)
        else:
            band = colour.BY_CODE[op](images, values[piece], bands)
        if len(images) > 1:
            put_rows(work, chosen, band(bands[0]).to(work.device))
        else:
            for part in bands:
                work[int(rows[piece.start]), :, part] = band(part)[0]


def groups(plan: HostPlan, count: int, hue: bool) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Slot by slot: an op, the images that drew it, and their values."""
    for slot in range(count):
        for op in np.unique(plan.ops[:, slot]).tolist():
            if codes.IDENTITY < op < codes.HUE + hue:
                rows = np.flatnonzero(plan.ops[:, slot] == op)
                yield op, rows, plan.values[rows, slot]


def run(images: Tensor, index: Tensor | None, ops: Tensor, values: Tensor, run: Run) -> Tensor:
    recipe, dtype, device = run.recipe, images.dtype, images.device
    plan, batch = host_plan(ops, values).part(slice(None), run.first), ops.shape[0]
    each = recipe.channels * max(h * w for h, w in (images.shape[2:], run.size, run.out_size))
    pieces = list(spans(batch, each, piece_values(batch * each, device) * 2))
    if run.op_slots:
        work = images.new_empty((batch, recipe.channels, *run.size), dtype=torch.uint8)
        for rows in pieces:
            levels = to_levels(selected(images, index, rows))
            work[rows] = geometry.viewed(levels, plan.part(rows), recipe.before, run.size)
        plan = plan.part(slice(None), recipe.before.slots)
        for op, chosen, own in groups(plan, run.op_slots, recipe.hue):
            _apply_group(work, chosen, op, own, recipe)
        plain = not (recipe.after.slots or recipe.channels_last) and recipe.finish == Finish()
        if plain and dtype == torch.uint8:
            return work
        images, index, plan = work, None, plan.part(slice(None), run.op_slots)
    shape = batch, recipe.channels, *run.out_size
    out = empty_images(shape, run.out_dtype, device, recipe.channels_last)
    for rows in pieces:
        part = from_levels(images[rows], dtype) if run.op_slots else selected(images, index, rows)
        part = geometry.viewed(part, plan.part(rows), recipe.after, run.out_size)
        finish_into(out[rows], part, plan.part(rows, recipe.after.slots), recipe.finish)
    return out


def _by_size(
    data: Tensor,
    index: Tensor | None,
    sizes: np.ndarray | None,
    plan: HostPlan,
    out: Tensor,
    work: Callable[[Tensor, HostPlan], Tensor],
) -> Tensor:
    """Fill `out` piece by piece. The images of a packed list go together where sizes agree."""
    each = out[0].numel()
    if sizes is None:
        each = max(each, data[0].numel())
        for rows in spans(len(out), each, piece_values(len(out) * each, out.device)):
            out[rows] = work(selected(data, index, rows), plan.part(rows))
        return out
    listed = data.split(sizes.prod(1).tolist(), 1)
    for size in np.unique(sizes, axis=0).tolist():
        alike = np.flatnonzero((sizes == size).all(1))
        most = piece_values(data.numel(), out.device)
        for piece in spans(len(alike), max(each, listed[alike[0]].numel()), most):
            chosen: Any = alike[piece]
            images = torch.stack([listed[row] for row in chosen]).unflatten(2, size)
            out[on(chosen, out)] = work(images, plan.part(chosen)).to(out.dtype)
    return out


def resize(
    images: Tensor,
    index: Tensor | None,
    sizes: np.ndarray | None,
    ops: Tensor,
    values: Tensor,
    resize: Resize,
) -> Tensor:
    shape = ops.shape[0], images.shape[1 if sizes is None else 0], *resize.out_size
    out = empty_images(shape, images.dtype, images.device, resize.channels_last)
    plan = host_plan(ops, values).part(slice(None), resize.first)
    return _by_size(images, index, sizes, plan, out, lambda x, own: resized(x, own, resize))


def move_masks(
    masks: Tensor,
    index: Tensor | None,
    sizes: np.ndarray | None,
    ops: Tensor,
    values: Tensor,
    moves: tuple[Move, ...],
    size: Size,
    ignore: int,
) -> Tensor:
    out = masks.new_empty((ops.shape[0], masks.shape[1 if sizes is None else 0], *size))
    plan = host_plan(ops, values)
    return _by_size(masks, index, sizes, plan, out, lambda x, p: moved(x, p, moves, size, ignore))
