"""Draws a plan with Numba, an image at a time. The samplers are in `kernels/formulas/draws.py`."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from types import FunctionType

from numba import float32, float64, int32, int64, njit

from uniaug_gpu.kernels.common import codes, samplers
from uniaug_gpu.kernels.common.samplers import HEADER
from uniaug_gpu.kernels.cpu.compiling import compiled, inlined
from uniaug_gpu.kernels.cpu.memory import span
from uniaug_gpu.kernels.cpu.records import DRAW
from uniaug_gpu.kernels.cpu.spelling import WORDS
from uniaug_gpu.kernels.formulas import draws, vocabulary


def _jit(function: FunctionType) -> object:
    if function.__name__ == draws.sample.__name__:
        # Pasted into the kernel. Compiled by itself, it would have LLVM optimise each sampler anew.
        return njit(inline="always")(function)
    return inlined(function)


_draws = vocabulary.bind(draws, WORDS, _jit)
_sample, _gates_are_open = _draws.sample, _draws.gates_are_open


def draw_kernel(address: int) -> None:
    """Draws every slot for every image of the `Draw` at an address."""
    job = span(address, 1, DRAW)[0]
    table = span(job.table, job.table_length, float64)
    live = span(job.live, job.live_length, float64)
    sizes = span(job.sizes, job.sizes_length, int64)
    ops = span(job.ops, job.batch * job.slots, int32)
    values = span(job.values, job.batch * job.slots * codes.VALUES, float32)
    for column in range(job.slots):
        slot, row = job.first_slot + column, table + column * samplers.ROW_WIDTH
        height, width = row[HEADER.height], row[HEADER.width]
        for number in range(job.batch):
            philox = job.seed, job.call, job.first_image + number
            if job.sizes and row[HEADER.height] == 0:
                size = sizes + 2 * (int64(row[HEADER.width]) * job.batch + number)
                height, width = float64(size[0]), float64(size[1])
            op, drawn = codes.SKIP, (0.0, 0.0, 0.0, 0.0)
            if _gates_are_open(philox, slot, row, table):
                op, drawn = _sample(philox, slot, row, height, width, table, live)
            place = number * job.slots + column
            ops[place] = op
            for entry in range(codes.VALUES):
                values[place * codes.VALUES + entry] = 0.0 if op == codes.SKIP else drawn[entry]


@functools.cache
def start() -> Callable[[bytes], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(compiled(draw_kernel, int64))
