"""Launches the kernels of each pass, and allocates what they write."""

from __future__ import annotations

import contextlib
import functools
import itertools
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.on_triton import fusion
from uniaug_gpu.backends.protocol import Images, Pass, Work
from uniaug_gpu.backends.resident import resident
from uniaug_gpu.core.draws import DrawTable, Stream, empty_plan
from uniaug_gpu.core.forms import Form, buffer_of
from uniaug_gpu.core.layout import Node, stage_sizes
from uniaug_gpu.core.moves import Moves
from uniaug_gpu.core.steps import Distort, Mix
from uniaug_gpu.kernels.augment import (
    clahe,
    filters,
    jpeg,
    one_program,
    pasting,
    points,
    recipe,
    resize,
    segmentation,
    tiled,
    view,
)
from uniaug_gpu.kernels.augment import draw as draw_kernel
from uniaug_gpu.kernels.augment import labels as labels_kernel
from uniaug_gpu.kernels.augment.recipe import Move, Reader, Run
from uniaug_gpu.kernels.augment.tiling import Source, Target, shapes_of
from uniaug_gpu.kernels.common import noise
from uniaug_gpu.kernels.common.geometry import MAP_WIDTH, Objects
from uniaug_gpu.kernels.common.jpeg import steps as jpeg_steps
from uniaug_gpu.kernels.common.launching import unrecorded
from uniaug_gpu.kernels.common.lists import Listing, uploaded
from uniaug_gpu.kernels.common.rehearsing import rehearse, rehearsed_kernels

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
    if rehearsed_kernels() is not None:  # nothing was drawn, and checks on the host may read it
        ops.zero_()
    return ops, values


def _source(images: Images, index: Tensor | None) -> Source:
    if isinstance(images, Tensor):
        return Source(images, index)
    listing = Listing.of(images)
    return Source(images[0], None, listing, listing.uploaded(images))


def _target(out: Images, sizes: np.ndarray | None) -> Target:
    if isinstance(out, Tensor) or sizes is None:
        return Target(cast(Tensor, out))
    return Target(buffer_of(out), sizes, shapes_of(sizes, out[0]))


def _new(form: Form, sizes: np.ndarray | None, ops: Tensor) -> Images:
    if form.size is None and sizes is not None:
        return form.empty_each(sizes, ops.device)
    return form.empty(ops.shape[:1], ops.device)


def _run(run: Run, resizing: Node | None, work: Work) -> Images:
    plan, reader = (work.ops, work.values), run.recipe.reader
    if work.replayed:
        run = run._replace(passes=run.op_slots + 1)
    form = Form(
        run.recipe.channels * run.recipe.planes,
        run.out_size,
        run.out_dtype,
        run.recipe.channels_last,
    )
    source, sizes = _source(work.images, work.rows), None
    if source.listing is not None and run.size is None:
        sizes = stage_sizes([resizing] if resizing else [], source.listing.sizes, work.sizes)[-1]
    out = _new(form, sizes, work.ops)
    target = _target(out, sizes)
    if run.recipe.makes_noise():
        target = target._replace(noise=resident("noise", work.ops.device, noise.table().copy))
    if run.filters:
        resize.launch(source, plan, target, run, sizes)
    elif reader.kind == recipe.WARP:
        view.launch_warp(source, plan, target, run)
    elif reader.kind == recipe.BLUR:
        view.launch_blur(source, plan, target, run)
    elif reader.kind == recipe.FILTER:
        view.launch(source, plan, target, run, table=filters.launch_taps(plan, run))
    elif reader.kind == recipe.CLAHE:
        view.launch(source, plan, target, run, table=clahe.launch_tables(source, plan, run))
    elif reader.kind == recipe.JPEG:
        steps = resident("jpeg", work.ops.device, jpeg_steps().copy)
        view.launch(source, plan, target, run, table=jpeg.launch_blocks(source, plan, run, steps))
    elif reader.kind == recipe.MIX:
        partner, back = (
            (source, work.frames) if work.partners is None else (_source(work.partners, None), 0)
        )
        view.launch(source, plan, target, run, dtype=run.mixed_dtype, partner=partner, back=back)
    elif not run.op_slots:
        view.launch(source, plan, target, run)
    elif one_program.takes(run):
        one_program.launch(source, plan, target, run)
    else:
        tiled.launch(source, plan, target, run)
    if run.op_slots and source.images.is_floating_point():
        view.launch_unchanged(source, plan, target, run)
    return out


class _Runs:
    """A pass of all the runs, so that its first call can compile them side by side."""

    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self._runs, self._is_new = fusion.fuse(nodes), True

    def _launch(self, work: Work) -> Images:
        for run, resizing in self._runs:
            work = work._replace(images=_run(run, resizing, work), rows=None)
        return work.images

    def __call__(self, work: Work) -> Images:
        with _current(work.ops.device):
            if self._is_new:
                rehearse(functools.partial(self._launch, work))
                self._is_new = False
            return self._launch(work)


def _move_masks(
    nodes: tuple[Node, ...],
    moves: tuple[Move, ...],
    warps: list[tuple[Move, Reader]],
    resizes: list[tuple[int, bool]],
    ignore: int,
    work: Work,
) -> Images:
    device, staged, sizes = work.ops.device, None, None
    largest = np.max([move[1:3] for move in moves], 0)
    with _current(device):
        source = _source(work.images, work.rows)
        if source.listing is not None:
            unrecorded()
            each = stage_sizes(nodes, source.listing.sizes, work.sizes)
            staged, sizes = uploaded(each, device), each[-1]
            largest = np.maximum(largest, each.max((0, 1)))
        out, table = (
            _new(nodes[-1].result, sizes, work.ops),
            resident(moves, device, lambda: np.array(moves, np.int32)),
        )
        segmentation.launch(
            source,
            (work.ops, work.values),
            _target(out, sizes),
            table,
            resizes,
            staged,
            ignore,
            warps,
            tuple(largest.tolist()),
            fusion.distortion_of(nodes),
        )
    return out


def mix_labels(node: Node, labels: Tensor, classes: int, ops: Tensor, values: Tensor) -> Tensor:
    dtype = labels.dtype if labels.is_floating_point() else torch.float32
    out = labels.new_empty((len(labels), classes), dtype=dtype)
    if out.numel():
        with _current(out.device):
            smoothing = cast(Mix, node.step).smoothing
            labels_kernel.launch(
                labels, (ops, values), node.slots, node.source.known_size, smoothing, out
            )
    return out


def map_table(moves: Moves, ops: Tensor, values: Tensor, sizes: np.ndarray | None) -> Tensor:
    device = ops.device
    table = ops.new_empty((len(ops), len(moves.numbers), MAP_WIDTH), dtype=torch.float64)
    with _current(device):
        listed = None if sizes is None else uploaded(sizes, device)
        on_device = resident(moves.name, device, moves.numbers.copy)
        points.launch_maps((ops, values), on_device, listed, table)
    return table


def move_points(table: Tensor, objects: Objects) -> tuple[Tensor | None, Tensor | None]:
    order = objects.order or (0,)
    with _current(table.device):
        on_device = resident(("order", order), table.device, lambda: np.array(order, np.int64))
        return points.launch_points(table, objects, on_device)


def paste(images: Images, corners: Tensor, spread: int, fill: Tensor, out: Tensor) -> None:
    with _current(out.device):
        corners = corners.to(out.device, non_blocking=out.is_cuda).contiguous()
        pasting.launch(_source(images, None), corners, spread, fill, out)


def lower(nodes: tuple[Node, ...]) -> tuple[Pass, ...]:
    return (_Runs(nodes),)


def lower_masks(nodes: tuple[Node, ...], ignore: int) -> tuple[Pass, ...]:
    """Nearest-neighbour maps compose exactly, so one gather does all before a second distortion."""
    distortions = [number for number, node in enumerate(nodes) if isinstance(node.step, Distort)]
    parts = [nodes[a:b] for a, b in itertools.pairwise([0, *distortions[1:], len(nodes)])]
    return tuple(
        functools.partial(_move_masks, part, *fusion.moves(part), ignore) for part in parts
    )
