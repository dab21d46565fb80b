"""Repeats the work of an earlier call, which saves most of the host's time.

A module's checks, its segments, and on a GPU its launch settings and binaries depend only on the
form of its input. So a later call of the same form skips them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends.resident import is_resident
from uniaug_gpu.kernels.common.launching import Record
from uniaug_gpu.runtime import segment
from uniaug_gpu.runtime.parts import Segment
from uniaug_gpu.runtime.seeds import worker_and_rank
from uniaug_gpu.torch_internals import is_watched


def tape_key(images: Any, index: Any, backend: str) -> Hashable | None:
    """All that decides a call's launches, or None if the call must take the long way."""
    if is_watched() or type(images) is not Tensor:
        return None
    device, rows = images.device, None
    if images.ndim not in (3, 4) or images.requires_grad or images.is_neg() or backend == "kornia":
        return None
    if images.is_cuda:
        if device.index != torch.cuda.current_device() or torch.cuda.is_current_stream_capturing():
            return None
    elif not images.is_cpu:
        return None
    if index is not None:
        if type(index) is not Tensor or index.device != device or index.stride() != (1,):
            return None
        rows = index.shape, index.dtype
    layout = images.shape, images.stride(), images.data_ptr() % 16
    return device, images.dtype, layout, rows, backend, worker_and_rank()


def launches_suffice(images: Tensor, index: Tensor | None) -> bool:
    """Whether a `LaunchTape` would do. On the CPU, each call checks floats and an index."""
    return images.ndim == 4 and (images.is_cuda or (images.dtype == torch.uint8 and index is None))


class SegmentTape:
    """Goes straight to the drawing and applying of one segment."""

    def __init__(self, own: Segment, backend: str, module: int) -> None:
        self._segment, self._steps = own, own.text
        self._backend, self._module = backend, module

    def play(self, state: Tensor | None, given: Tensor, index: Tensor | None) -> Tensor:
        images = given.unsqueeze(0) if given.ndim == 3 else given
        own, steps, backend, device = self._segment, self._steps, self._backend, images.device
        batch, size = (images if index is None else index).shape[0], list(images.shape[2:])
        live = own.live_table(device)
        plan = segment.draw(state, live, steps, backend, batch, size, False, 0, device)
        out = segment.apply([images], *plan, index, steps, own.widths, backend, self._module, False)
        return out.squeeze(0) if given.ndim == 3 else out


class LaunchTape:
    """Launches, with each tensor known as an input, a constant table or a new allocation."""

    def __init__(self, own: Segment, record: Record, given: Sequence[Any], out: Tensor) -> None:
        """`given` is what `play` takes, as the recorded call had it."""
        self._segment, inputs = own, [*given, own.live_table(out.device)]
        places = {id(tensor): place for place, tensor in enumerate(inputs) if tensor is not None}
        last_uses = {id(x): n for n, (_, tensors) in enumerate(record) for x in tensors.values()}
        self._device, self._count = out.device, len(inputs)
        self._launches = []
        for number, (launch, tensors) in enumerate(record):
            tables = {name: x for name, x in tensors.items() if is_resident(x)}
            new, names, dead = [], [], []
            for name, x in tensors.items():
                if name in tables:
                    continue
                if id(x) not in places:
                    places[id(x)], self._count = self._count, self._count + 1
                    new.append((places[id(x)], x.shape, x.stride(), x.dtype))
                if last_uses[id(x)] == number and x is not out:
                    dead.append(places[id(x)])
                names.append((name, places[id(x)]))
            self._launches.append((launch, tables, new, names, dead))
        self._out = places[id(out)]

    def play(self, state: Tensor | None, images: Tensor, index: Tensor | None) -> Tensor:
        inputs = state, images, index, self._segment.live_table(self._device)
        tensors: list[Any] = [*inputs, *[None] * (self._count - len(inputs))]
        for launch, tables, new, names, dead in self._launches:
            for place, shape, strides, dtype in new:
                tensors[place] = torch.empty_strided(
                    shape, strides, dtype=dtype, device=self._device
                )
            launch(**tables, **{name: tensors[place] for name, place in names})
            for place in dead:
                tensors[place] = None
        return tensors[self._out]


Tape = SegmentTape | LaunchTape
