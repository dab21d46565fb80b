"""Repeats the launches of an earlier call, which is most of the host's work saved.

A module's checks, fusion, launch settings and Triton's choice of binary depend only on the form
of its input. So a later call of the same form need only allocate and launch.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends.on_triton.resident import is_resident
from uniaug_gpu.kernels.common.launching import Launched
from uniaug_gpu.runtime.operators import whereabouts


def _watched() -> bool:
    """Whether something needs to see the custom ops, as tracers and dispatch modes do."""
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def form_of(images: Any, index: Any, backend: str) -> Hashable | None:
    """All that decides a call's launches, or None if the call must go through the custom ops."""
    if torch.compiler.is_compiling() or type(images) is not Tensor or _watched():
        return None
    if images.ndim != 4 or images.requires_grad or backend not in ("auto", "triton"):
        return None
    device, rows = images.device, None
    if device.type == "cuda":
        if device.index != torch.cuda.current_device() or torch.cuda.is_current_stream_capturing():
            return None
    elif (
        backend == "auto" or device.type != "cpu" or images.is_floating_point() or index is not None
    ):
        return None  # on the CPU, each call checks floats and an index
    if index is not None:
        if type(index) is not Tensor or index.device != device or index.stride() != (1,):
            return None
        rows = index.shape, index.dtype
    layout = images.shape, images.stride(), images.data_ptr() % 16
    return device, images.dtype, layout, rows, backend, whereabouts(1)


class Tape:
    """Launches, with each tensor known as an input, a constant table or a new allocation."""

    def __init__(self, launches: Sequence[Launched], inputs: Sequence[Any], out: Tensor) -> None:
        places = {id(tensor): place for place, tensor in enumerate(inputs) if tensor is not None}
        last_uses = {id(x): n for n, launch in enumerate(launches) for x in launch.arguments}
        self._device, self._count = out.device, len(inputs)
        self._steps = []
        for number, (arguments, again) in enumerate(launches):
            fixed, new, slots, dead = list(arguments), [], [], []
            for slot, x in enumerate(arguments):
                if not isinstance(x, Tensor) or is_resident(x):
                    continue
                if id(x) not in places:
                    places[id(x)], self._count = self._count, self._count + 1
                    new.append((places[id(x)], x.shape, x.stride(), x.dtype))
                if last_uses[id(x)] == number and x is not out:
                    dead.append(places[id(x)])
                fixed[slot] = None
                slots.append((slot, places[id(x)]))
            self._steps.append((again, fixed, new, slots, dead))
        self._out = places[id(out)]

    def play(self, inputs: Sequence[Any]) -> Tensor:
        tensors: list[Any] = [*inputs, *[None] * (self._count - len(inputs))]
        for again, fixed, new, slots, dead in self._steps:
            for place, shape, strides, dtype in new:
                tensors[place] = torch.empty_strided(
                    shape, strides, dtype=dtype, device=self._device
                )
            arguments = fixed.copy()
            for slot, place in slots:
                arguments[slot] = tensors[place]
            again(*arguments)
            for place in dead:
                tensors[place] = None
        return tensors[self._out]
