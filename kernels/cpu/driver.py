"""Takes images through a list of stages, one image at a time on each thread.

An image stays in a thread's own two buffers, and so in its cache, until the last stage writes it
to the output. A skipped op costs nothing. Threads share only the count of images taken, so any
number of them gives the same bytes.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import numba
from numba import float32, float64, int32, int64, uint8

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.threads import helpers
from uniaug_gpu.kernels.cpu.compiling import compiled, inlined
from uniaug_gpu.kernels.cpu.geometry import whole
from uniaug_gpu.kernels.cpu.memory import Span, call, span, take_next
from uniaug_gpu.kernels.cpu.records import (
    IMAGE,
    IN_PLACE,
    JOB,
    OUTPUT,
    STAGE,
    Image,
    Job,
    Task,
    pack_job,
)


@inlined
def _finite(value: float) -> float:
    return (
        min(max(float64(value), -codes.FLOAT32_MAX), codes.FLOAT32_MAX) if value == value else 0.0
    )


@inlined
def _image(job: Job, images: int, row_bytes: int, number: int) -> Image:
    own = span(images, job.batch, IMAGE)[0 if job.rows else number]
    row = span(job.chosen, job.batch, int64)[number] if job.chosen else number
    address = own.address + min(max(row, 0), job.rows - 1) * row_bytes
    return Image(
        address, own.extent, own.height, own.width, own.stride_c, own.stride_y, own.stride_x
    )


@inlined
def _kept(start: float, length: int, side: int) -> tuple[int, int]:
    """The start and length of what a crop keeps of a side, and at least one pixel."""
    first = min(max(whole(_finite(start)), 0), side - 1)
    return first, min(max(whole(_finite(start)) + length - first, 1), side - first, length)


@inlined
def _values(own: Span) -> tuple[float, float, float, float]:
    return _finite(own[0]), _finite(own[1]), _finite(own[2]), _finite(own[3])


@inlined
def _any_changes(ops: Span, count: int) -> bool:
    for slot in range(count):
        if ops[slot] != codes.SKIP and ops[slot] != codes.IDENTITY:
            return True
    return False


def driver_kernel(address: int, thread: int) -> None:
    """One thread takes images of the `Job` at an address until none is left."""
    job = span(address, 1, JOB)[0]
    stages = span(job.stages, job.stage_count, STAGE)
    kernels = span(job.kernels, job.kernel_count, int64)
    ops = span(job.ops, job.batch * job.slots, int32)
    all_values: Span = span(job.values, job.batch * job.slots * codes.VALUES, float32)
    scratch = job.scratch + thread * (2 * job.image_bytes + job.work_bytes)
    for _ in range(job.batch):
        number = take_next(span(job.counter, 1, int64))
        if number >= job.batch:
            break
        image = _image(job, job.images, job.row_bytes, number)
        other = (number + job.batch - job.partner_back) % job.batch
        partner = _image(job, job.partners, job.partner_row_bytes, other)
        source, out = (
            span(image.address, image.extent, uint8),
            span(job.out + number * job.out_bytes, job.out_bytes, uint8),
        )
        if job.out_starts:
            ends = span(job.out_starts, job.batch + 1, int64) + number
            out = span(job.out + ends[0], ends[1] - ends[0], uint8)
        height, width = image.height, image.width
        stride_c, stride_y, stride_x = image.stride_c, image.stride_y, image.stride_x
        spare, top, left, was_cropped = 0, 0, 0, False
        for place in range(job.stage_count):
            stage = stages[place]
            kernel, op, values = stage.kernel, 0, (0.0, 0.0, 0.0, 0.0)
            more, plan = values, job.values + 4 * (number * job.slots + stage.slot) * codes.VALUES
            if stage.slot >= 0:
                op = int64(ops[number * job.slots + stage.slot])
                own = all_values + (number * job.slots + stage.slot) * codes.VALUES
                values = _values(own)
                if stage.more_op and ops[number * job.slots + stage.slot + 1] == stage.more_op:
                    more = _values(own + codes.VALUES)
            if kernel == 0 and 0 <= op < codes.FIRST_CUSTOM:
                kernel = kernels[stage.by_op + op]
            if stage.if_any and not _any_changes(
                ops + (number * job.slots + stage.slot), stage.if_any
            ):
                kernel = 0
            tall, wide = stage.out_height or height, stage.out_width or width
            if was_cropped:
                values = whole(values[0]) - top + 0.0, whole(values[1]) - left + 0.0, 0.0, 0.0
                if values[0] == 0 and values[1] == 0 and tall == height and wide == width:
                    kernel = 0
            was_cropped = stage.cropped != 0
            if kernel == 0:
                continue
            if stage.sized:
                size = span(job.sizes, job.sizes_length, int64) + 2 * (
                    stage.sized * job.batch + number
                )
                tall, wide = size[0], size[1]
            if stage.cropped and stages[place + 1].slot == stage.slot:  # a scaled crop's resize
                tall, wide = max(whole(values[2]), 1), max(whole(values[3]), 1)
                values = 0.0, 0.0, float64(height), float64(width)
            window = 0, 0, tall, wide
            if stage.cropped:
                crop = stages[place + 1]
                corner = all_values + (number * job.slots + crop.slot) * codes.VALUES
                top, tall = _kept(corner[0], crop.out_height, tall)
                left, wide = _kept(corner[1], crop.out_width, wide)
                window = top, left, window[2], window[3]
            task = Task(
                channels=job.channels,
                height=height,
                width=width,
                stride_c=stride_c,
                stride_y=stride_y,
                stride_x=stride_x,
                out_height=tall,
                out_width=wide,
                window=window,
                partner=partner,
                channels_last=stage.channels_last,
                op=op,
                values=values,
                more=more,
                plan=plan,
                settings=stage.settings,
                work=scratch + 2 * job.image_bytes,
                work_bytes=job.work_bytes,
            )
            if stage.writes == IN_PLACE:
                target = source
            elif stage.writes == OUTPUT:
                target = out
            else:
                target = span(scratch + spare * job.image_bytes, job.image_bytes, uint8)
                spare = 1 - spare
            call(kernel, source, target, task)
            source, height, width = target, tall, wide
            stride_x = job.channels if stage.channels_last else 1
            stride_c, stride_y = 1 if stage.channels_last else height * width, width * stride_x


@functools.cache
def start() -> Callable[[Any, int], None]:
    """Compile or load the driver, which raises if Numba cannot work here."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")
    kind = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64)  # a call releases the GIL
    return kind(compiled(driver_kernel, int64, int64))


def run(job: Job, threads: int, memory: Any) -> None:
    """Do a job on this thread and `threads - 1` others. `memory` owns all that it points to, and
    the others hold it, in case this one is interrupted."""
    driver, record = start(), pack_job(*job)
    if threads == 1:
        driver(record, 0)
        return
    busy = [threading.Lock() for _ in range(1, threads)]

    def help_out(thread: int, _: Any) -> None:
        with busy[thread - 1]:
            driver(record, thread)

    try:
        for thread in range(1, threads):
            helpers().submit(help_out, thread, memory)
    except RuntimeError:  # Python is shutting down, or may start no more threads
        pass
    driver(record, 0)
    for lock in busy:  # one that has not started yet will find no image left
        with lock:
            pass
