"""Hands a batch's memory to the CPU kernels, and allocates what they write."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.on_numba.program import Program
from uniaug_gpu.backends.protocol import Pass, Work
from uniaug_gpu.core.draws import DrawTable, Stream, empty_plan
from uniaug_gpu.core.forms import Form
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.steps import Resample
from uniaug_gpu.kernels.cpu import draw as draw_kernel
from uniaug_gpu.kernels.cpu import driver, resize
from uniaug_gpu.kernels.cpu.records import LEAST_WORK, Draw, Image, Job, packed

_VALUES_A_THREAD = 1 << 17  # below this, waking another thread costs more than it saves
_HUGE_PAGE = 1 << 21
_MADV_HUGEPAGE = 14


def place(ops: Tensor, values: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    return ops.cpu().contiguous(), values.cpu().contiguous()


def draw(table: DrawTable, stream: Stream) -> tuple[Tensor, Tensor]:
    ops, values = empty_plan(stream.batch, table.slots, "cpu")
    (seed, call), live = stream.seed_and_call(), stream.live
    sizes = None if stream.sizes is None else np.ascontiguousarray(stream.sizes, np.int64)
    job = Draw(
        table=table.numbers.ctypes.data,
        table_length=len(table.numbers),
        live=0 if live is None else live.data_ptr(),
        live_length=0 if live is None else len(live),
        sizes=0 if sizes is None else sizes.ctypes.data,
        ops=ops.data_ptr(),
        values=values.data_ptr(),
        batch=stream.batch,
        slots=table.slots,
        seed=seed,
        call=call,
        first_image=stream.first_image,
        first_slot=stream.first_slot,
    )
    draw_kernel.start()(packed(job))
    return ops, values


@functools.cache
def _madvise() -> Callable[[int, int, int], int]:
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return kind(("madvise", ctypes.CDLL(None)))


def _new_output(form: Form, batch: int) -> Tensor:
    """Linux is asked for huge pages, as numpy does. Small ones take longer to fault in than the
    kernels take to fill them."""
    out = form.empty((batch,), "cpu")
    if sys.platform == "linux" and out.nbytes >= 2 * _HUGE_PAGE:
        first, end = -(-out.data_ptr() // _HUGE_PAGE), (out.data_ptr() + out.nbytes) // _HUGE_PAGE
        _madvise()(first * _HUGE_PAGE, (end - first) * _HUGE_PAGE, _MADV_HUGEPAGE)
    return out


def _image(images: Tensor) -> Image:
    """The first of some images, or the only one."""
    (channels, height, width), (per_channel, per_row, per_column) = (
        images.shape[-3:],
        images.stride()[-3:],
    )
    last = (channels - 1) * per_channel + (height - 1) * per_row + (width - 1) * per_column
    extent = (last + 1) * images.element_size()
    return Image(images.data_ptr(), extent, height, width, per_channel, per_row, per_column)


class _Segment:
    """A segment as one pass. It compiles its kernels when it first runs."""

    def __init__(self, nodes: tuple[Node, ...], ignore: int | None) -> None:
        self._result = nodes[-1].result
        self._resizes = [node for node in nodes if isinstance(node.step, Resample)]
        self._nodes, self._ignore = nodes, ignore
        self._programs: dict[bool, Program] = {}  # by whether the source is dense planes

    def _work_bytes(self, listed: list[Image]) -> int:
        most = LEAST_WORK
        for _, _, source, result in self._resizes:
            largest = max(image.height for image in listed), max(image.width for image in listed)
            item = 1 if source.dtype == torch.uint8 else 4
            own = resize.work_bytes(
                source.channels, source.size or largest, result.known_size, item
            )
            most = max(most, own)
        return most + 63 & -64

    def __call__(self, work: Work) -> Tensor:
        data, batch = work.images, work.ops.shape[0]
        rows = row_bytes = 0
        if isinstance(data, Tensor):
            rows, row_bytes, listed = (
                data.shape[0],
                data.stride(0) * data.element_size(),
                [_image(data)],
            )
        else:
            listed = list(map(_image, data))
        first = listed[0]
        dense = first.stride_x == 1 and first.stride_y == first.width
        dense &= first.stride_c == first.height * first.width or self._result.channels == 1
        if dense not in self._programs:
            self._programs[dense] = Program(self._nodes, dense, self._ignore)
        program, out = self._programs[dense], _new_output(self._result, batch)
        work_bytes = self._work_bytes(listed)
        values = max(out.numel(), batch * self._result.channels * first.height * first.width // 4)
        threads = max(1, min(torch.get_num_threads(), batch, values // _VALUES_A_THREAD))
        own_bytes = 2 * program.image_bytes + work_bytes
        scratch = torch.empty(threads * own_bytes, dtype=torch.uint8, device="cpu")
        counter, images = (
            ctypes.c_int64(),
            ctypes.create_string_buffer(b"".join(map(packed, listed))),
        )
        index = None if work.rows is None else work.rows.long()
        job = Job(
            counter=ctypes.addressof(counter),
            batch=batch,
            channels=self._result.channels,
            images=ctypes.addressof(images),
            rows=rows,
            row_bytes=row_bytes,
            chosen=0 if index is None else index.data_ptr(),
            ops=work.ops.data_ptr(),
            values=work.values.data_ptr(),
            slots=work.ops.shape[1],
            stages=ctypes.addressof(program.stages),
            stage_count=program.stage_count,
            kernels=ctypes.addressof(program.kernels),
            kernel_count=len(program.kernels),
            out=out.data_ptr(),
            out_bytes=out.nbytes // batch,
            scratch=scratch.data_ptr(),
            image_bytes=program.image_bytes,
            work_bytes=work_bytes,
        )
        driver.run(job, threads, (work, program, out, scratch, counter, images, index))
        return out


def lower(nodes: tuple[Node, ...]) -> tuple[Pass, ...]:
    return (_Segment(nodes, None),)


def lower_masks(nodes: tuple[Node, ...], ignore: int) -> tuple[Pass, ...]:
    return (_Segment(nodes, ignore),)
