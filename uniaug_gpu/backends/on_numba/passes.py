"""Hands a batch's memory to the CPU kernels, and allocates what they write."""

from __future__ import annotations

import ctypes
import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.on_numba.program import Program
from uniaug_gpu.backends.protocol import Images, Pass, Work
from uniaug_gpu.core import sizes
from uniaug_gpu.core.draws import DrawTable, Stream, empty_plan, seed_and_call
from uniaug_gpu.core.forms import Form, split
from uniaug_gpu.core.layout import Node, list_rules
from uniaug_gpu.core.steps import Mix
from uniaug_gpu.host_memory import SHARED_POOL, new_block
from uniaug_gpu.kernels.common.launching import note
from uniaug_gpu.kernels.common.threads import thread_count
from uniaug_gpu.kernels.cpu import draw as draw_kernel
from uniaug_gpu.kernels.cpu import driver
from uniaug_gpu.kernels.cpu.records import Draw, Image, Job, pack_draw, pack_image

_VALUES_A_THREAD = 1 << 17  # below this, waking another thread costs more than it saves
# Bytes. malloc reuses smaller results well, unless many are kept and then freed together, as a
# batch's single images are.
_LEAST_REUSED_BATCH, LEAST_REUSED_IMAGE = 4 << 20, 512 << 10


class Drew(NamedTuple):
    """A call of the draw kernel, as a tape needs it."""

    record: Draw
    salt: int
    memory: object  # that the record points to


class Applied(NamedTuple):
    """The same for the driver."""

    job: Job
    images: ctypes.Array[ctypes.c_char]
    counter: ctypes.c_int64
    memory: object


def place(ops: Tensor, values: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    return ops.cpu().contiguous(), values.cpu().contiguous()


def draw(table: DrawTable, stream: Stream) -> tuple[Tensor, Tensor]:
    ops, values = empty_plan(stream.batch, table.slots, "cpu")
    (seed, call), live = seed_and_call(stream.state, stream.salt), stream.live
    staged = None if stream.sizes is None else np.ascontiguousarray(stream.sizes, np.int64)
    job = Draw(
        table=table.numbers.ctypes.data,
        table_length=len(table.numbers),
        live=0 if live is None else live.data_ptr(),
        live_length=0 if live is None else len(live),
        sizes=0 if staged is None else staged.ctypes.data,
        sizes_length=0 if staged is None else staged.size,
        ops=ops.data_ptr(),
        values=values.data_ptr(),
        batch=stream.batch,
        slots=table.slots,
        seed=seed,
        call=call,
        first_image=stream.first_image,
        first_slot=stream.first_slot,
    )
    draw_kernel.start()(pack_draw(*job))
    if stream.batch == 1:  # as a tape's calls are
        note(Drew(job, stream.salt, (table, ops, values)))
    return ops, values


def _new_batch(form: Form, count: int) -> Tensor:
    least = LEAST_REUSED_IMAGE if count == 1 else _LEAST_REUSED_BATCH
    if count * form.channels * math.prod(form.size or ()) * form.dtype.itemsize < least:
        return form.empty((count,), "cpu")
    return SHARED_POOL.empty_like(form.empty((count,), "meta"))


def _described(images: Images, channels: int) -> tuple[list[Image], bytes, int, bool]:
    """A list's images or a batch's first, the same as the driver reads them, the bytes from one
    row of a batch to the next, and whether all are dense planes."""
    described, are_dense = [], True
    for tensor in images if isinstance(images, list) else [images]:
        height, width = tensor.shape[-2:]
        per_channel, per_row, per_column = tensor.stride()[-3:]
        last = (channels - 1) * per_channel + (height - 1) * per_row + (width - 1) * per_column
        extent = (last + 1) * tensor.element_size()
        strides = per_channel, per_row, per_column
        described.append(Image(tensor.data_ptr(), extent, height, width, *strides))
        planes_touch = per_channel == height * width or channels == 1
        are_dense &= per_column == 1 and per_row == width and planes_touch
    row_bytes = 0 if isinstance(images, list) else images.stride(0) * images.element_size()
    return described, b"".join(itertools.starmap(pack_image, described)), row_bytes, are_dense


class _Run:
    """Nodes that each image goes through by itself. Their kernels compile when it first runs."""

    def __init__(self, nodes: tuple[Node, ...], ignore: int | None) -> None:
        self._nodes, self._result, self._ignore = nodes, nodes[-1].result, ignore
        self._list_rules = list_rules(nodes)
        self._programs: dict[bool, Program] = {}  # by whether the source is dense planes

    def __call__(self, work: Work) -> Images:
        data, batch, form = work.images, work.ops.shape[0], self._result
        described, table, row_bytes, is_dense = _described(data, form.channels)
        images = partners = ctypes.create_string_buffer(table)
        partner_row_bytes = row_bytes
        if work.partners is not None:
            _, table, partner_row_bytes, _ = _described(work.partners, form.channels)
            partners = ctypes.create_string_buffer(table)
        if is_dense not in self._programs:
            self._programs[is_dense] = Program(self._nodes, is_dense, self._ignore)
        program, staged, starts, most_threads = self._programs[is_dense], None, None, batch
        if isinstance(data, Tensor):
            image_bytes, work_bytes = program.batch_memory
            pixels = batch * described[0].height * described[0].width
        else:
            staged = sizes.stages(self._list_rules, np.array(described)[:, 2:4], work.sizes)
            image_bytes, work_bytes = program.list_memory(staged)
            each = staged.prod(2).max(0)
            # Each thread has room for the largest image. More than these would only wait for it.
            pixels, most_threads = int(each.sum()), min(batch, int(-(-each.sum() // each.max())))
        if staged is not None and form.size is None:
            starts = np.append(0, staged[-1].prod(1).cumsum()) * form.channels * form.dtype.itemsize
            out = new_block(int(starts[-1])).view(form.dtype)
            flat_sizes = staged[-1].ravel().tolist()
            result: Images = split(out, form.channels, flat_sizes, form.channels_last)
        else:
            result = out = _new_batch(form, batch)
        values = max(out.numel(), form.channels * pixels // 4)
        useful_threads = min(most_threads, values // _VALUES_A_THREAD)
        threads = min(thread_count(), useful_threads) if useful_threads > 1 else 1
        thread_bytes = 2 * image_bytes + work_bytes
        scratch = torch.empty(threads * thread_bytes, dtype=torch.uint8, device="cpu")
        counter, index = ctypes.c_int64(), None if work.rows is None else work.rows.long()
        job = Job(
            counter=ctypes.addressof(counter),
            batch=batch,
            channels=form.channels,
            images=ctypes.addressof(images),
            rows=data.shape[0] if isinstance(data, Tensor) else 0,
            row_bytes=row_bytes,
            chosen=0 if index is None else index.data_ptr(),
            partners=ctypes.addressof(partners),
            partner_row_bytes=partner_row_bytes,
            partner_back=work.frames if work.partners is None else 0,
            sizes=0 if staged is None else staged.ctypes.data,
            sizes_length=0 if staged is None else staged.size,
            ops=work.ops.data_ptr(),
            values=work.values.data_ptr(),
            slots=work.ops.shape[1],
            stages=ctypes.addressof(program.stages),
            stage_count=program.stage_count,
            kernels=ctypes.addressof(program.kernels),
            kernel_count=len(program.kernels),
            out=out.data_ptr(),
            out_bytes=out.nbytes // batch,
            out_starts=0 if starts is None else starts.ctypes.data,
            scratch=scratch.data_ptr(),
            image_bytes=image_bytes,
            work_bytes=work_bytes,
        )
        tables = images, partners, index, staged, starts
        driver.run(job, threads, (work, program, out, scratch, counter, tables))
        if batch == 1:
            note(Applied(job, images, counter, (program, scratch, work.ops, work.values)))
        return result


def lower(nodes: tuple[Node, ...]) -> tuple[Pass, ...]:
    """A mixing step starts a pass, since its partners must be ready."""
    starts = [n for n, node in enumerate(nodes) if n == 0 or isinstance(node.step, Mix)]
    return tuple(_Run(nodes[a:b], None) for a, b in itertools.pairwise([*starts, len(nodes)]))


def lower_masks(nodes: tuple[Node, ...], ignore: int) -> tuple[Pass, ...]:
    return (_Run(nodes, ignore),)
