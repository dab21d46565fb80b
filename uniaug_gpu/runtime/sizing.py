"""Draws for a step whose result's size is drawn, one image at a time, on the host."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core.draws import seed_and_call
from uniaug_gpu.core.layout import read_steps
from uniaug_gpu.core.steps import Sized
from uniaug_gpu.inputs.batch import BOXES, MASKS, Batch, Masks
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import settling
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.program import Segment
from uniaug_gpu.runtime.seeds import worker_and_rank

_NO_BOXES = np.empty((0, 4))


def _visible_boxes(batch: Batch, call: Call) -> list[np.ndarray]:
    """Each image's, as upright (n, 4). Boxes on a GPU are waited for."""
    boxes = batch.objects
    if boxes is None or boxes.kind != BOXES:
        raise TypeError("a step chooses its crop by the boxes, and the call has none")
    boxes = settling.arranged(boxes, settling.caught_up(boxes, batch, call), batch)
    corners = boxes.data.numpy(force=True).reshape(-1, boxes.data.shape[2] // 2, 2)
    upright = np.hstack([corners.min(1), corners.max(1)]).astype(np.float64)
    counts = [np.prod(shape) for shape in boxes.shapes] * (batch.count // len(boxes.shapes))
    each = np.split(upright, np.cumsum(counts)[:-1])
    return [boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)] for boxes in each]


def _masks(batch: Batch) -> list[np.ndarray]:
    """Each image's first, as (K, H, W). Masks on a GPU are waited for."""
    for target in batch.targets:
        if isinstance(target, Masks):
            return [planes.numpy(force=True) for planes in target.data]
    raise TypeError("a step chooses its crop by the masks, and the call has none")


def draw(segment: Segment, batch: Batch, call: Call) -> tuple[Tensor, Tensor]:
    """Each image has a stream of its own, by the seed, the call, the slot and its global place."""
    (step,), (salt, rank) = read_steps(segment.steps), worker_and_rank()
    assert isinstance(step, Sized)
    key = np.array(seed_and_call(call.state, salt), np.int64).view(np.uint64)
    seen = [_NO_BOXES] * batch.count
    if step.reads and batch.count:
        seen = _masks(batch) if step.reads == MASKS else _visible_boxes(batch, call)
    slots = np.empty((batch.count, step.slots, 1 + codes.VALUES), np.float32)
    for row in range(batch.count):
        counter = 0, 0, call.first_slot + segment.first_slot, rank * batch.count + row
        random = np.random.Generator(np.random.Philox(counter=counter, key=key))
        height, width = batch.size_of(row)
        slots[row] = step.draw(random, (height, width), seen[row])
    return torch.from_numpy(slots[..., 0].astype(np.int32)), torch.from_numpy(slots[..., 1:].copy())
