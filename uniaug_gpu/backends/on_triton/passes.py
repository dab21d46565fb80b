"""Launches the kernels of each pass, and allocates what they write."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.on_triton import fusion
from uniaug_gpu.backends.protocol import Pass, Work
from uniaug_gpu.backends.resident import resident
from uniaug_gpu.core.draws import DrawTable, Stream, empty_plan
from uniaug_gpu.core.forms import Form
from uniaug_gpu.core.layout import Node
from uniaug_gpu.kernels.augment import draw as draw_kernel
from uniaug_gpu.kernels.augment import one_program, resize, segmentation, settings, tiled, view
from uniaug_gpu.kernels.augment.recipe import Listed, Move, Resize, Run

_HERE = contextlib.nullcontext()
_PATHS = {"view": view.launch, "one_program": one_program.launch, "tiled": tiled.launch}


def _current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Triton launches on the current GPU, whichever its arguments are on."""
    elsewhere = device.type == "cuda" and device.index != torch.cuda.current_device()
    return torch.cuda.device(device) if elsewhere else _HERE


def _uploaded(table: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(table).to(device, non_blocking=True)


def place(ops: Tensor, values: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    if ops.device != device or values.device != device:
        ops, values = (t.to(device, non_blocking=device.type == "cuda") for t in (ops, values))
    return ops.contiguous(), values.contiguous()


def draw(table: DrawTable, stream: Stream) -> tuple[Tensor, Tensor]:
    device, state = stream.device, stream.state
    ops, values = empty_plan(stream.batch, table.slots, device)
    with _current(device):
        if state is None:
            state = resident("no seed", device, lambda: np.zeros(1, np.int64))
        draw_kernel.launch(
            state,
            resident(table.name, device, table.numbers.copy),
            stream.live,
            None if stream.sizes is None else _uploaded(stream.sizes, device),
            ops,
            values,
            salt=stream.salt,
            first_image=stream.first_image,
            first_slot=stream.first_slot,
        )
    return ops, values


def _packed(images: Tensor | list[Tensor]) -> tuple[Tensor, Tensor | None, tuple[int, int, int]]:
    """A list as one (C, pixels) tensor and a table of `Listed`; a batch as it is. Then the
    greatest height and width, and for a list the sum of the heights."""
    if isinstance(images, Tensor):
        return images, None, (images.shape[2], images.shape[3], 0)
    heights, widths = np.array([image.shape[1:] for image in images], np.int64).T
    pixels = heights * widths
    columns: Any = pixels.cumsum() - pixels, heights, widths, heights.cumsum() - heights
    table = _uploaded(np.column_stack(Listed(*columns)), images[0].device)
    extent = int(heights.max()), int(widths.max()), int(heights.sum())
    return torch.cat([image.flatten(1) for image in images], 1), table, extent


def _run(run: Run, work: Work) -> Tensor:
    images, index, ops, values = work
    assert isinstance(images, Tensor)
    with _current(images.device):
        for path, part in fusion.by_kernel(run, images.dtype, settings.ONE_PROGRAM_PIXELS):
            form = Form(
                part.recipe.channels, part.out_size, part.out_dtype, part.recipe.channels_last
            )
            out = form.empty(ops.shape[:1], ops.device)
            _PATHS[path](images, index, ops, values, out, part)
            images, index = out, None
    return images


def _resize(how: Resize, result: Form, work: Work) -> Tensor:
    with _current(work.ops.device):
        images, shapes, (height, width, rows) = _packed(work.images)
        out = result.empty(work.ops.shape[:1], images.device)
        extent = height, width, rows or len(out) * height
        resize.launch(images, work.rows, shapes, extent, work.ops, work.values, out, how)
    return out


def _move_masks(moves: tuple[Move, ...], result: Form, ignore: int, work: Work) -> Tensor:
    out = result.empty(work.ops.shape[:1], work.ops.device)
    with _current(out.device):
        masks, shapes, _ = _packed(work.images)
        table = resident(moves, out.device, lambda: np.array(moves, np.int32))
        segmentation.launch(masks, work.rows, shapes, work.ops, work.values, table, out, ignore)
    return out


def lower(nodes: tuple[Node, ...]) -> tuple[Pass, ...]:
    results = {node.slots.start: node.result for node in nodes if node.slots}
    return tuple(
        functools.partial(_run, part)
        if isinstance(part, Run)
        else functools.partial(_resize, part, results[part.first])
        for part in fusion.fuse(nodes)
    )


def lower_masks(nodes: tuple[Node, ...], ignore: int) -> tuple[Pass, ...]:
    """Nearest-neighbour maps compose exactly, so one gather does them all."""
    return (functools.partial(_move_masks, fusion.moves(nodes), nodes[-1].result, ignore),)
