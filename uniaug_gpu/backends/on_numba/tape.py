"""Repeats a call on one image, as a data set's `transform` makes it.

On a small image, describing the work to the kernels takes several times as long as the work. So a
later call of the same form reuses the records and the scratch memory of the first.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Hashable
from typing import Any, cast

import torch
from torch import Tensor

from uniaug_gpu.backends.on_numba.passes import LEAST_REUSED_IMAGE, Applied, Drew
from uniaug_gpu.backends.protocol import Images, Inputs, Job, WithState
from uniaug_gpu.core.draws import seed_and_call
from uniaug_gpu.host_memory import SHARED_POOL
from uniaug_gpu.kernels.common.launching import recording
from uniaug_gpu.kernels.cpu import draw, driver, records

_MOST_TAPES = 8  # of one module
_MOST_VALUES = 3 * 512 * 512  # above this a tape would gain little, and keep much memory
_SEED, _CALL = map(records.Draw._fields.index, ("seed", "call"))
_OUT, _ADDRESS = records.Job._fields.index("out"), records.Image._fields.index("address")


def _fields(record: ctypes.Array[ctypes.c_char]) -> memoryview:
    """A packed record of int64, to write to."""
    return memoryview(record).cast("B")[: len(record) // 8 * 8].cast("q")


class Tape:
    def __init__(self, drew: Drew | None, applied: Applied, outputs: list[Any]) -> None:
        """The outputs are the image, and then perhaps the plan that each call draws anew."""
        result, *self._plan = outputs
        self._applied, self._drew = applied, drew
        self._empty = functools.partial(
            torch.empty_strided, tuple(result.shape), result.stride(), dtype=result.dtype
        )
        self._is_large = result.nbytes >= LEAST_REUSED_IMAGE
        self._job = ctypes.create_string_buffer(records.pack_job(*applied.job))
        self._job_fields, self._image_fields = _fields(self._job), _fields(applied.images)
        if drew is not None:
            self._draw = ctypes.create_string_buffer(records.pack_draw(*drew.record))
            self._draw_fields = _fields(self._draw)
        self._in_use = threading.Lock()

    def _new_result(self) -> Tensor:
        if self._is_large:
            return SHARED_POOL.empty_like(self._empty(device="meta"))
        return self._empty(device="cpu")

    def play(self, image: Tensor, long_way: Job, state: Tensor | None) -> list[Images]:
        if not self._in_use.acquire(blocking=False):
            return long_way(state)
        try:
            if self._drew is not None:
                fields = self._draw_fields
                fields[_SEED], fields[_CALL] = seed_and_call(state, self._drew.salt)
                draw.start()(self._draw)  # type: ignore[arg-type]
            out = self._new_result()
            self._image_fields[_ADDRESS], self._job_fields[_OUT] = image.data_ptr(), out.data_ptr()
            self._applied.counter.value = 0
            driver.start()(self._job, 0)
            return [out, *[drawn.clone() for drawn in self._plan]]
        finally:
            self._in_use.release()


class Tapes(dict[Hashable, Tape]):
    """One module's tapes."""

    takes_batches = only_queues = False

    def run(self, key: Hashable, inputs: Inputs, job: Job, with_state: WithState) -> list[Images]:
        image, _, masks, _, plan, live, gives_plan = inputs
        if not isinstance(image, Tensor) or masks is not None or plan or live is not None:
            return with_state(job, False)
        key = key, image.dtype, image.shape, image.stride()
        if tape := self.get(key):
            return with_state(functools.partial(tape.play, image, job), False)
        # Floats have their values checked at each call.
        is_small = image.ndim == 4 and image.numel() <= _MOST_VALUES
        if image.dtype != torch.uint8 or not is_small:
            return with_state(job, False)

        with recording() as record:
            outputs = with_state(job, False)
        drew = next((entry for entry in record if isinstance(entry, Drew)), None)
        applied = [entry for entry in record if isinstance(entry, Applied)]
        if record.is_whole and len(applied) == 1 and isinstance(outputs[0], Tensor):
            if len(self) >= _MOST_TAPES:
                self.clear()
            self[key] = Tape(drew, applied[0], outputs)
            if gives_plan:  # another thread may draw into the tape's at once
                return [outputs[0], *[cast(Tensor, drawn).clone() for drawn in outputs[1:]]]
        return outputs
