"""What all back ends share in applying a segment: consecutive built-in steps and their plan."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends import fusion
from uniaug_gpu.core.steps import Ops, steps_of
from uniaug_gpu.kernels.augment.runs import Move, Resize, Run, Size
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import checks

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Engine(Protocol):
    """A back end's module. With `sizes`, a list of images is packed as (C, all their pixels)."""

    def place(self, ops: Tensor, values: Tensor, device: torch.device) -> tuple[Tensor, Tensor]: ...

    def run(
        self, images: Tensor, index: Tensor | None, ops: Tensor, values: Tensor, run: Run
    ) -> Tensor: ...

    def resize(
        self,
        images: Tensor,
        index: Tensor | None,
        sizes: np.ndarray | None,
        ops: Tensor,
        values: Tensor,
        resize: Resize,
    ) -> Tensor: ...

    def move_masks(
        self,
        masks: Tensor,
        index: Tensor | None,
        sizes: np.ndarray | None,
        ops: Tensor,
        values: Tensor,
        moves: tuple[Move, ...],
        size: Size,
        ignore: int,
    ) -> Tensor: ...


def _check_shapes(
    data: Tensor, ops: Tensor, values: Tensor, index: Tensor | None, sizes: Tensor | None
) -> None:
    """What keeps kernels in bounds, checked here so that it holds for direct calls of an op."""
    batch = (sizes if sizes is not None else data if index is None else index).shape[0]
    if ops.shape[0] != batch or values.shape != (*ops.shape, codes.VALUES):
        raise ValueError(f"the plan is for {ops.shape[0]} images, and the batch has {batch}")
    if index is not None:
        checks.check_index(index, data.shape[0])


def _on(index: Tensor | None, device: torch.device) -> Tensor | None:
    if index is None:
        return None
    return index.to(device, non_blocking=device.type == "cuda").contiguous()


def empty_result(images: Tensor, batch: int, packed: bool, key: str) -> Tensor:
    """An unwritten tensor of the shape, dtype and strides that `apply_segment` returns."""
    form = fusion.form_of(images, packed)
    for step in steps_of(key):
        form = form.after(step)
    lead = (batch, *images.shape[1:-3])
    if form.channels_last:
        return images.new_empty((*lead, *form.size, form.channels), dtype=form.dtype).movedim(
            -1, -3
        )
    return images.new_empty((*lead, form.channels, *form.size), dtype=form.dtype)


def apply_segment(
    engine: Engine,
    images: Tensor,
    ops: Tensor,
    values: Tensor,
    index: Tensor | None,
    sizes: Tensor | None,
    key: str,
    widths: list[int],
    module: int,
    replayed: bool,
) -> Tensor:
    """Apply a plan to (B, C, H, W) images, (B, T, C, H, W) clips or a packed list."""
    _check_shapes(images, ops, values, index, sizes)
    form = fusion.form_of(images, sizes is not None)
    if replayed and ops.device.type == "cpu":
        checks.check_replayed(ops.numpy(), values.numpy(), steps_of(key), widths, form.size)
    if form.dtype != torch.uint8 and any(isinstance(step, Ops) for step in steps_of(key)):
        checks.check_unit_range(images, index, module)
    stages = fusion.stages(key, tuple(widths), form)
    batch, frames = ops.shape[0], images.shape[1] if images.ndim == 5 else None
    if batch == 0 or frames == 0:
        return empty_result(images, batch, sizes is not None, key)
    ops, values = engine.place(ops, values, images.device)
    index = _on(index, images.device)
    if frames is not None:
        ops, values = (t.unsqueeze(1).expand(-1, frames, *t.shape[1:]) for t in (ops, values))
        ops, values = ops.flatten(0, 1).contiguous(), values.flatten(0, 1).contiguous()
        if index is not None:
            first = index.long().clamp(0, images.shape[0] - 1) * frames
            index = (first[:, None] + torch.arange(frames, device=index.device)).flatten()
        images = images.flatten(0, 1)
    listed = None if sizes is None else sizes.numpy()
    for stage in stages:
        if isinstance(stage, Resize):
            images = engine.resize(images, index, listed, ops, values, stage)
        else:
            images = engine.run(images, index, ops, values, stage)
        index = listed = None
    return images if frames is None else images.unflatten(0, (batch, frames))


def empty_masks(masks: Tensor, batch: int, packed: bool, key: str) -> Tensor:
    """An unwritten tensor like the one that `move_masks` returns."""
    form = fusion.form_of(masks, packed)
    for step in steps_of(key):
        form = form.after(step)
    return masks.new_empty((batch, form.channels, *form.size))


def move_masks(
    engine: Engine,
    masks: Tensor,
    ops: Tensor,
    values: Tensor,
    index: Tensor | None,
    sizes: Tensor | None,
    key: str,
    widths: list[int],
    ignore: float,
) -> Tensor:
    """Apply a plan's geometry to (B, K, H, W) masks of any dtype, or to a packed list of them."""
    _check_shapes(masks, ops, values, index, sizes)
    if ops.shape[0] == 0 or masks.numel() == 0:
        return empty_masks(masks, ops.shape[0], sizes is not None, key)
    moves, size = fusion.moves(key, tuple(widths), fusion.form_of(masks, sizes is not None).size)
    ops, values = engine.place(ops, values, masks.device)
    as_bits = _INTEGERS[masks.element_size()]  # labels are only copied, so their type is idle
    if masks.is_floating_point():
        ignore = torch.tensor(ignore, dtype=masks.dtype, device="cpu").view(as_bits).item()
    listed = None if sizes is None else sizes.numpy()
    bits, index = masks.detach().view(as_bits), _on(index, masks.device)
    pattern = int(ignore) & 255 if as_bits == torch.uint8 else int(ignore)
    return engine.move_masks(bits, index, listed, ops, values, moves, size, pattern).view(
        masks.dtype
    )
