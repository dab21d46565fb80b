"""Launches the kernels of each pass, and allocates what they write."""

from __future__ import annotations

import contextlib
import functools
import math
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
from uniaug_gpu.kernels.augment.recipe import Move, Run
from uniaug_gpu.kernels.common.lists import Listing, uploaded

_HERE = contextlib.nullcontext()


def _current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Triton launches on the current GPU, whichever its arguments are on."""
    elsewhere = device.type == "cuda" and device.index != torch.cuda.current_device()
    return torch.cuda.device(device) if elsewhere else _HERE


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
            None if stream.sizes is None else uploaded(stream.sizes, device),
            ops,
            values,
            salt=stream.salt,
            first_image=stream.first_image,
            first_slot=stream.first_slot,
        )
    return ops, values


def _listed(images: Tensor | list[Tensor]) -> tuple[Tensor, Tensor | None, Listing]:
    """A batch as it is, or a list as its first image and a table of all."""
    if isinstance(images, Tensor):
        return images, None, Listing.of([images[0]])
    listing = Listing.of(images)
    return images[0], listing.uploaded(images), listing


def _run(run: Run, work: Work) -> Tensor:
    images, index, ops, values, replayed = work
    if replayed:
        run = run._replace(passes=run.op_slots + 1)
    form = Form(run.recipe.channels, run.out_size, run.out_dtype, run.recipe.channels_last)
    out = form.empty(ops.shape[:1], ops.device)
    with _current(out.device):
        if run.resize_taps:
            resize.launch(*_listed(images), index, ops, values, out, run)
            return out
        assert isinstance(images, Tensor)
        small = max(map(math.prod, (run.size, run.out_size))) <= settings.ONE_PROGRAM_PIXELS
        path = view if not run.op_slots else one_program if small else tiled
        path.launch(images, index, ops, values, out, run)
    return out


def _move_masks(moves: tuple[Move, ...], result: Form, ignore: int, work: Work) -> Tensor:
    out = result.empty(work.ops.shape[:1], work.ops.device)
    with _current(out.device):
        masks, listed, _ = _listed(work.images)
        table = resident(moves, out.device, lambda: np.array(moves, np.int32))
        segmentation.launch(masks, work.rows, listed, work.ops, work.values, table, out, ignore)
    return out


def lower(nodes: tuple[Node, ...]) -> tuple[Pass, ...]:
    return tuple(functools.partial(_run, run) for run in fusion.fuse(nodes))


def lower_masks(nodes: tuple[Node, ...], ignore: int) -> tuple[Pass, ...]:
    """Nearest-neighbour maps compose exactly, so one gather does them all."""
    return (functools.partial(_move_masks, fusion.moves(nodes), nodes[-1].result, ignore),)
