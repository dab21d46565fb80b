"""The Triton back end: picks a kernel path for each run, and allocates what it writes."""

from __future__ import annotations

import contextlib
import functools
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host.tables import draw_table
from uniaug_gpu.backends.on_triton.resident import resident
from uniaug_gpu.kernels.augment import draw as draw_kernel
from uniaug_gpu.kernels.augment import one_program, segmentation, settings, tiled, view
from uniaug_gpu.kernels.augment import resize as resize_kernels
from uniaug_gpu.kernels.augment.runs import (
    Finish,
    Move,
    Recipe,
    Resize,
    Run,
    Size,
    View,
    empty_images,
)
from uniaug_gpu.kernels.common import codes

_HERE = contextlib.nullcontext()


def _current(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current GPU, whichever its arguments are on."""
    elsewhere = device.type == "cuda" and device.index != torch.cuda.current_device()
    return torch.cuda.device(device) if elsewhere else _HERE


def place(ops: Tensor, values: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    if ops.device != device or values.device != device:
        ops, values = (t.to(device, non_blocking=device.type == "cuda") for t in (ops, values))
    return ops.contiguous(), values.contiguous()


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
    ops = torch.empty(shape, dtype=torch.int32, device=device)
    values = torch.empty((*shape, codes.VALUES), dtype=torch.float32, device=device)
    with _current(device):
        table = resident((key, size), device, lambda: draw_table(key, size))
        if state is None:
            state = resident("no seed", device, lambda: np.zeros(1, np.int64))
        if sizes is not None:
            sizes = sizes.to(device, non_blocking=True)
        draw_kernel.launch(state, table, live, sizes, ops, values, where)
    return ops, values


@functools.lru_cache(maxsize=1024)
def _launches(run: Run, dtype: torch.dtype, one_program_pixels: int) -> tuple[tuple[Any, Run], ...]:
    """A run as calls of kernel paths. Tiles take flips as ops, and give a crop its own pass."""
    recipe, (height, width) = run.recipe, run.size
    if not run.op_slots:
        return ((view, run),)
    if max(height * width, run.out_size[0] * run.out_size[1]) <= one_program_pixels:
        return ((one_program, run),)
    before, after = recipe.before, recipe.after
    launches: list[tuple[Any, Run]] = []
    first, count = run.first, before.slots + run.op_slots
    if before.crop >= 0:
        top = 1 if dtype == torch.uint8 else 255
        red, green, blue = (level / top for level in before.fill)
        crop = Recipe(recipe.channels, False, after=before._replace(fill=(red, green, blue)))
        launches.append((view, Run(crop, first, 0, run.size, run.size, dtype)))
        first, count = first + before.slots, run.op_slots
    ops = recipe._replace(before=View(), after=View())
    if after.crop < 0:
        return *launches, (
            tiled,
            run._replace(recipe=ops, first=first, op_slots=count + after.slots),
        )
    ops = ops._replace(channels_last=False, finish=Finish())
    rest = Recipe(recipe.channels, recipe.channels_last, after=after, finish=recipe.finish)
    return (
        *launches,
        (tiled, Run(ops, first, count, run.size, run.size, dtype)),
        (view, Run(rest, first + count, 0, run.out_size, run.out_size, run.out_dtype)),
    )


def run(images: Tensor, index: Tensor | None, ops: Tensor, values: Tensor, run: Run) -> Tensor:
    device = images.device
    with _current(device):
        for path, part in _launches(run, images.dtype, settings.ONE_PROGRAM_PIXELS):
            shape = ops.shape[0], part.recipe.channels, *part.out_size
            out = empty_images(shape, part.out_dtype, device, part.recipe.channels_last)
            path.launch(images, index, ops, values, out, part)
            images, index = out, None
    return images


def _shapes(sizes: np.ndarray | None, device: torch.device) -> Tensor | None:
    if sizes is None:
        return None
    pixels, heights = sizes.prod(1), sizes[:, 0]
    table = np.column_stack([pixels.cumsum() - pixels, sizes, heights.cumsum() - heights])
    return torch.from_numpy(table).to(device, non_blocking=True)


def resize(
    images: Tensor,
    index: Tensor | None,
    sizes: np.ndarray | None,
    ops: Tensor,
    values: Tensor,
    resize: Resize,
) -> Tensor:
    batch, device = ops.shape[0], images.device
    if sizes is None:
        channels, extent = images.shape[1], (*images.shape[2:], batch * images.shape[2])
    else:
        channels, extent = images.shape[0], (*sizes.max(0).tolist(), int(sizes[:, 0].sum()))
    shape = batch, channels, *resize.out_size
    out = empty_images(shape, images.dtype, device, resize.channels_last)
    with _current(device):
        shapes = _shapes(sizes, device)
        resize_kernels.launch(images, index, shapes, extent, ops, values, out, resize)  # type: ignore[arg-type]
    return out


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
    device = masks.device
    out = masks.new_empty((ops.shape[0], masks.shape[1 if sizes is None else 0], *size))
    with _current(device):
        table = resident(moves, device, lambda: np.array(moves, np.int32).reshape(-1, 4))
        segmentation.launch(masks, index, _shapes(sizes, device), ops, values, table, out, ignore)
    return out
