"""Repeats the work of an earlier call, which saves most of the host's time.

A module's checks, its segments, and on a GPU its launch settings and binaries depend only on the
form of its input. So a later call of the same form skips them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uniaug_gpu.backends.resident import is_resident
from uniaug_gpu.core.forms import MAX_SIDE
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.kernels.common.launching import Record
from uniaug_gpu.kernels.common.lists import Listing, uploaded
from uniaug_gpu.runtime import segment
from uniaug_gpu.runtime.items import Segment
from uniaug_gpu.runtime.seeds import worker_and_rank
from uniaug_gpu.torch_internals import is_watched, raw_stream

_ALIGNMENT = 512  # bytes, as torch's allocator keeps


class Given(NamedTuple):
    """The tensors of a call."""

    images: Any
    index: Any
    masks: Any
    plan: Any
    labels: Any = None  # those that a step mixes
    listing: Listing | None = None  # of a list of images, if a tape can take it
    targets: Any = None  # (kind, value) pairs other than `masks`. No tape takes them

    @property
    def first(self) -> Tensor:
        return self.images if self.listing is None else self.images[0]


def on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def listing_of(images: Any, backend: str) -> Listing | None:
    """Of a sound list that Triton will read. The long way names the fault of any other."""
    if is_watched() or {type(x) for x in images} != {Tensor}:
        return None
    if backend != "triton" and not (backend == "auto" and on_gpu(images[0])):
        return None
    kinds = {(x.ndim, x.requires_grad or x.is_neg(), x.dtype, x.device) for x in images}
    if len(kinds) > 1 or kinds.pop()[:2] != (3, False):
        return None
    _, least, most = listing = Listing.of(images)
    fits = min(least.height, least.width) > 0 and max(most.height, most.width) <= MAX_SIDE
    return listing if fits and least.channels == most.channels else None


def _form(tensor: Any, device: torch.device) -> Hashable | None:
    if type(tensor) is not Tensor or tensor.device != device:
        return None
    if tensor.requires_grad or tensor.is_neg():
        return None
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.data_ptr() % 16


def tape_key(given: Given, ignore: float, backend: str) -> Hashable | None:
    """All that decides a call's launches, or None if the call must take the long way."""
    images, (_, index, masks, plan, labels, listing, targets) = given.first, given
    if is_watched() or type(images) is not Tensor or backend == "kornia" or targets:
        return None
    device = images.device
    if images.is_cuda:
        if device.index != torch.cuda.current_device() or torch.cuda.is_current_stream_capturing():
            return None
    elif not images.is_cpu:
        return None
    if images.ndim not in (3, 4):
        return None
    key: list[Hashable] = [device, backend, worker_and_rank()]
    if listing is None:
        key.append(_form(images, device))
    else:
        key += len(listing.table), images.dtype, listing.most.channels, listing.bound, listing.step
    if index is not None:
        if type(index) is not Tensor or index.device != device or index.stride() != (1,):
            return None
        key += index.shape, index.dtype
    if masks is not None:
        key += "masks", _form(masks, device), ignore if type(ignore) in (int, float) else None
    if labels is not None:  # the CPU checks them at each call
        key += "labels", _form(labels, device) if on_gpu(images) else None
    if plan is not None:  # one on the CPU has its values checked at each call
        if type(plan) is not Plan or plan.custom or plan.trimmed or not on_gpu(images):
            return None
        key += _form(plan.ops, device), _form(plan.values, device), plan.widths or (), plan.special
        key += [None] * (not plan.ops.is_contiguous() or not plan.values.is_contiguous())
    return None if None in key else tuple(key)


class SegmentTape:
    """Goes straight to the drawing and applying of one segment."""

    counts = False

    def __init__(self, own: Segment, backend: str, module: int) -> None:
        self._segment, self._steps = own, own.text
        self._backend, self._module = backend, module

    def play(self, given: Given, state: Tensor | None) -> Tensor:
        single, index = given.images.ndim == 3, given.index
        images = given.images.unsqueeze(0) if single else given.images
        own, steps, backend, device = self._segment, self._steps, self._backend, images.device
        batch, size = (images if index is None else index).shape[0], list(images.shape[2:])
        live = own.live_table(device)
        plan = segment.draw(state, live, steps, backend, batch, size, False, 0, device)
        out = segment.apply([images], *plan, index, steps, own.widths, backend, self._module, False)
        assert isinstance(out, Tensor)
        return out.squeeze(0) if single else out


class LaunchTape:
    """Allocates the results and one workspace, and launches.

    Each tensor of a launch is a constant table, or lies at an offset in one of the call's
    *buffers*: its inputs, then its results, then the workspace.
    """

    def __init__(
        self, own: Segment, record: Record, inputs: list[Tensor | None], results: Sequence[Tensor]
    ) -> None:
        self._live = own if any(module._facts.is_live for module in own.modules) else None
        self._device, self._raw = results[0].device, on_gpu(results[0])
        self._has_streams = results[0].is_cuda
        self._results = [(tuple(x.shape), x.stride(), x.dtype) for x in results]
        self._launches, self._tables, self.counts = [], [], False  # whether it counts the call
        buffers = [*inputs, *results]
        places = {x.data_ptr(): (n, 0) for n, x in enumerate(buffers) if x is not None}
        last_uses = {x.data_ptr(): n for n, (_, named) in enumerate(record) for x in named.values()}
        taken: list[tuple[int, int, int]] = []  # of the workspace: start, end and last use
        for number, (launch, tensors) in enumerate(record):
            arguments, changing, arrivals = launch.arguments(), [], None
            if arguments.get("COUNTED"):  # see `draw_kernel`
                arrivals = torch.zeros(1, dtype=torch.int64, device=self._device)
                tensors, arguments["counts"], self.counts = (
                    tensors | {"arrivals_ptr": arrivals},
                    1,
                    True,
                )
            for name, x in tensors.items():
                if x is arrivals or is_resident(x) or not x.numel():
                    arguments[name] = x.data_ptr() if self._raw else x
                    self._tables.append(x)
                    continue
                if x.data_ptr() not in places:
                    start = _first_gap([span for span in taken if span[2] >= number], x.nbytes)
                    taken.append((start, start + x.nbytes, last_uses[x.data_ptr()]))
                    places[x.data_ptr()] = len(buffers), start
                place = list(arguments).index(name)
                changing.append((place, *places[x.data_ptr()], x.nbytes, x.dtype))
            self._launches.append((launch.starter(), list(arguments.values()), changing))
        self._workspace = max([end for _, end, _ in taken], default=0)

    def play(self, given: Given, state: Tensor | None) -> Any:
        device = self._device
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype in self._results
        ]
        workspace = torch.empty(self._workspace, dtype=torch.uint8, device=device)
        live = None if self._live is None else self._live.live_table(device)
        buffers: list[Any] = [*_inputs(state, live, given), *results, workspace]
        starts = [0 if x is None else x.data_ptr() for x in buffers]
        stream = raw_stream(device) if self._has_streams else 0
        for start, arguments, changing in self._launches:
            values = arguments.copy()
            if self._raw:
                for place, buffer, offset, _, _ in changing:
                    values[place] = starts[buffer] + offset
            else:  # the interpreter wants tensors
                for place, buffer, offset, size, dtype in changing:
                    own = buffers[buffer]
                    own = own[offset : offset + size] if own is workspace else own
                    values[place] = own if own.dtype == dtype else own.view(dtype)
            start(stream, values)
        return results[0] if len(results) == 1 else tuple(results)


def _inputs(state: Tensor | None, live: Tensor | None, given: Given) -> list[Tensor | None]:
    images, index, masks, plan, labels, listing, _ = given
    drawn = (None, None) if plan is None else (plan.ops, plan.values)
    if listing is None:
        return [state, live, images, index, masks, labels, *drawn]
    sizes = uploaded(listing.sizes, images[0].device) if plan is None else None
    return [state, live, images[0], labels, *drawn, listing.uploaded(images), sizes]


def _first_gap(taken: list[tuple[int, int, int]], size: int) -> int:
    start = 0
    for first, end, _ in sorted(taken):
        if start + size > first:
            start = max(start, -(-end // _ALIGNMENT) * _ALIGNMENT)
    return start


def launch_tape(
    own: Segment, record: Record, state: Tensor | None, given: Given, result: Any
) -> LaunchTape | None:
    """A tape of the recorded launches, if they were all of the call's work."""
    images, results = given.first, result if isinstance(result, tuple) else (result,)
    if not (record and record.is_whole):
        return None
    # On the CPU, each call checks floats and an index.
    if not (on_gpu(images) or (images.dtype == torch.uint8 and given.index is None)):
        return None
    inputs = _inputs(state, own.live_table(images.device), given)
    if given.listing is not None:  # the recorded launches had copies of their own
        named = {name: x for _, tensors in record for name, x in tensors.items()}
        inputs[-2:] = named["list_ptr"], named.get("sizes_ptr")
    starts = [x.data_ptr() for x in (*inputs, *results) if x is not None]
    launched = {x.data_ptr() for _, tensors in record for x in tensors.values()}
    if len(set(starts)) < len(starts) or not launched.issuperset(x.data_ptr() for x in results):
        return None
    if on_gpu(images) and any(launch.compiled is None for launch, _ in record):
        return None  # the interpreter
    return LaunchTape(own, record, inputs, results)


Tape = SegmentTape | LaunchTape
