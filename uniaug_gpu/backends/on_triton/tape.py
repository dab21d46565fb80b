"""Repeats the launches of an earlier call, which saves most of the host's time.

A call's checks, launch settings and binaries depend only on the form of its inputs. So a later call
of the same form only allocates, and launches with bare addresses.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, cast

import torch
from torch import Tensor

from uniaug_gpu.backends.protocol import Images, Inputs, Job, WithState
from uniaug_gpu.backends.resident import is_resident
from uniaug_gpu.kernels.common.launching import Record, recording
from uniaug_gpu.kernels.common.lists import Listing, uploaded
from uniaug_gpu.kernels.common.rehearsing import rehearse
from uniaug_gpu.torch_internals import raw_stream

_ALIGNMENT = 512  # bytes, as torch's allocator keeps
_MOST_TAPES = 32  # of one module


def on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _form(inputs: Inputs, listing: Listing | None) -> Hashable | None:
    """All of the inputs that decides the launches, or None if the call must take the long way."""
    images = inputs.images if isinstance(inputs.images, list) else [inputs.images]
    first, device = images[0], images[0].device
    if first.is_cuda:
        if device.index != torch.cuda.current_device() or torch.cuda.is_current_stream_capturing():
            return None
    if not on_gpu(first):  # on a CPU, each call checks the values of floats and of all these
        checked = inputs.rows, inputs.labels, inputs.plan
        if first.dtype != torch.uint8 or any(given is not None for given in checked):
            return None
    if first.ndim == 5 or any(image.requires_grad or image.is_neg() for image in images):
        return None
    form: list[Hashable] = [device]
    if listing is not None:
        form += len(images), first.dtype, listing.most.channels, listing.bound, listing.step
    index, plan = inputs.rows, inputs.plan or (None, None)
    if not all(tensor is None or tensor.is_contiguous() for tensor in (index, *plan)):
        return None
    for tensor in (None if listing else first, index, inputs.masks, inputs.labels, *plan):
        if tensor is None:
            form.append(None)
        elif type(tensor) is not Tensor or tensor.device != device or tensor.requires_grad:
            return None
        else:  # the draw and gather kernels take an index at any address
            alignment = 0 if tensor is index else tensor.data_ptr() % 16
            form.append((tensor.dtype, tensor.shape, tensor.stride(), alignment))
    return tuple(form)


def _buffers(inputs: Inputs, listing: Listing | None, state: Tensor | None) -> list[Tensor | None]:
    """The tensors that change from call to call. A list's two tables come last."""
    images, index, masks, labels, plan, live, _ = inputs
    buffers = [state, live, index, masks, labels, *(plan or ())]
    if listing is None:
        return [*buffers, cast(Tensor, images)]
    sizes = uploaded(listing.sizes, images[0].device) if plan is None else None
    return [*buffers, images[0], listing.uploaded(cast(list[Tensor], images)), sizes]


def _first_gap(taken: list[tuple[int, int, int]], size: int) -> int:
    start = 0
    for first, end, _ in sorted(taken):
        if start + size > first:
            start = max(start, -(-end // _ALIGNMENT) * _ALIGNMENT)
    return start


class Tape:
    """Allocates the results and one workspace, and launches.

    Each tensor of a launch is a constant table, or lies at an offset in one of the call's
    *buffers*: its inputs, then its results, then the workspace.
    """

    def __init__(self, record: Record, inputs: list[Tensor | None], results: list[Tensor]) -> None:
        self._device, self._takes_addresses = results[0].device, on_gpu(results[0])
        self._results = [(tuple(result.shape), result.stride(), result.dtype) for result in results]
        self._launches, self._tables = [], []
        self.counts_call = False  # whether its draw kernel does, which saves a launch
        buffers = [*inputs, *results]
        places = {x.data_ptr(): (n, 0) for n, x in enumerate(buffers) if x is not None}
        last_uses = {x.data_ptr(): n for n, (_, named) in enumerate(record) for x in named.values()}
        taken: list[tuple[int, int, int]] = []  # of the workspace: start, end and last use
        for number, (launch, tensors) in enumerate(record):
            arguments, changing, arrivals = launch.arguments(), [], None
            if arguments.get("COUNTED"):  # see `draw_kernel`
                arrivals = torch.zeros(1, dtype=torch.int64, device=self._device)
                tensors = tensors | {"arrivals_ptr": arrivals}
                arguments["counts"], self.counts_call = 1, True
            for name, tensor in tensors.items():
                address, size = tensor.data_ptr(), tensor.nbytes
                if tensor is arrivals or is_resident(tensor) or not size:
                    arguments[name] = address if self._takes_addresses else tensor
                    self._tables.append(tensor)
                    continue
                if address not in places:
                    start = _first_gap([span for span in taken if span[2] >= number], size)
                    taken.append((start, start + size, last_uses[address]))
                    places[address] = len(buffers), start
                changing.append((list(arguments).index(name), *places[address], size, tensor.dtype))
            self._launches.append((launch.starter(), list(arguments.values()), changing))
        self._workspace = max([end for _, end, _ in taken], default=0)

    def play(self, inputs: Inputs, listing: Listing | None, state: Tensor | None) -> list[Any]:
        device = self._device
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype in self._results
        ]
        workspace = torch.empty(self._workspace, dtype=torch.uint8, device=device)
        buffers: list[Any] = [*_buffers(inputs, listing, state), *results, workspace]
        starts = [0 if buffer is None else buffer.data_ptr() for buffer in buffers]
        stream = raw_stream(device) if device.type == "cuda" else 0
        for start, arguments, changing in self._launches:
            values = arguments.copy()
            if self._takes_addresses:
                for place, number, offset, _, _ in changing:
                    values[place] = starts[number] + offset
            else:  # the interpreter wants tensors
                for place, number, offset, size, dtype in changing:
                    buffer = buffers[number]
                    buffer = buffer[offset : offset + size] if buffer is workspace else buffer
                    values[place] = buffer if buffer.dtype == dtype else buffer.view(dtype)
            start(stream, values)
        return results


def _tape_of(record: Record, inputs: list[Tensor | None], outputs: list[Images]) -> Tape | None:
    """A tape of the recorded launches, if they were all of the call's work."""
    results = [output for output in outputs if isinstance(output, Tensor)]
    if not (record and record.is_whole) or len(results) < len(outputs):
        return None
    starts = [tensor.data_ptr() for tensor in (*inputs, *results) if tensor is not None]
    if len(set(starts)) < len(starts):  # nothing tells which of two a launch was given
        return None
    launched = {tensor.data_ptr() for _, tensors in record for tensor in tensors.values()}
    if not launched.issuperset(result.data_ptr() for result in results):
        return None
    if on_gpu(results[0]) and any(launch.compiled is None for launch, _ in record):
        return None  # the interpreter
    return Tape(record, inputs, results)


class Tapes(dict[Hashable, Tape]):
    """One module's tapes."""

    takes_batches = only_queues = True
    _is_new = True

    def run(self, key: Hashable, inputs: Inputs, job: Job, with_state: WithState) -> list[Images]:
        listing = Listing.of(inputs.images) if isinstance(inputs.images, list) else None
        form = _form(inputs, listing)
        if form is None:
            return with_state(job, False)
        if (tape := self.get((key, form))) is not None:
            return with_state(functools.partial(tape.play, inputs, listing), tape.counts_call)

        def recorded(state: Tensor | None) -> list[Images]:
            if self._is_new:  # here the kernels of draws, masks and labels compile together too
                rehearse(functools.partial(job, state))
                self._is_new = False
            with recording() as record:
                outputs = job(state)
            buffers = _buffers(inputs, listing, state)
            if listing is not None:  # the launches had copies of the tables
                named = {name: tensor for _, tensors in record for name, tensor in tensors.items()}
                buffers[-2:] = named.get("list_ptr"), named.get("sizes_ptr")
            if (tape := _tape_of(record, buffers, outputs)) is not None:
                if len(self) >= _MOST_TAPES:
                    self.clear()
                self[key, form] = tape
            return outputs

        return with_state(recorded, False)
