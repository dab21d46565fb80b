"""Draws a plan in numpy, a slot at a time. The samplers are in `kernels/formulas/draws.py`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from uniaug_gpu.core.draws import DrawTable, Stream
from uniaug_gpu.kernels.common import codes, samplers
from uniaug_gpu.kernels.formulas import draws
from uniaug_gpu.kernels.formulas.vocabulary import Floats, Ints, Pointer, load

_LOW = 0xFFFFFFFF
_MULTIPLIERS = np.array([0xCD9E8D57, 0xD2511F53], np.uint64)[:, None]
_KEY_STEPS = np.arange(10, dtype=np.uint64)[:, None] * np.array([0x9E3779B9, 0xBB67AE85], np.uint64)


def philox(seed: int, counters: np.ndarray) -> np.ndarray:
    """Philox 4x32-10 (Salmon et al., 2011) on (4, n) counters, each 32 bits held in a uint64."""
    keys = (np.array([seed & _LOW, seed >> 32 & _LOW], np.uint64) + _KEY_STEPS) & _LOW
    even, odd = counters[::2], counters[1::2]
    for key in keys[:, :, None]:
        products = even[::-1] * _MULTIPLIERS
        even, odd = (products >> 32) ^ odd ^ key, products & _LOW
    return np.stack([even[0], odd[0], even[1], odd[1]])


class _Philox(NamedTuple):
    """The random numbers of one call, for every image."""

    seed: int
    call: int
    images: Ints

    def shares(self, slot: Ints | int, block: Ints | int) -> Floats:
        """(4, B) uniform on [0, 1)."""
        counters = np.empty((4, len(self.images)), np.uint64)
        counters[0] = self.images & _LOW
        counters[1] = samplers.BLOCKS * slot + block
        counters[2], counters[3] = self.call & _LOW, self.call >> 32 & _LOW
        return philox(self.seed, counters) * 2.0**-32


def draw(table: DrawTable, stream: Stream) -> tuple[torch.Tensor, torch.Tensor]:
    random = _Philox(*stream.seed_and_call(), stream.first_image + np.arange(stream.batch))
    numbers = Pointer(table.numbers)
    live = None if stream.live is None else Pointer(stream.live.cpu().numpy())
    ops = np.empty((stream.batch, table.slots), np.int32)
    values = np.empty((*ops.shape, codes.VALUES), np.float32)
    for column in range(table.slots):
        slot, row = stream.first_slot + column, numbers + column * samplers.ROW_WIDTH
        if (kind := load(row + samplers.HEADER.kind)) not in range(len(samplers.KINDS)):
            raise NotImplementedError(f"no sampler has the number {kind}")
        height, width = load(row + samplers.HEADER.height), load(row + samplers.HEADER.width)
        if stream.sizes is not None and height == 0:
            height, width = stream.sizes[int(width)].T.astype(np.float64)
        op, drawn = draws.sample(random, slot, row, height, width, numbers, live)
        ops[:, column] = np.where(draws.gates_are_open(random, slot, row, numbers), op, codes.SKIP)
        for entry, value in enumerate(drawn):
            values[:, column, entry] = value
    values[ops == codes.SKIP] = 0
    return torch.from_numpy(ops).to(stream.device), torch.from_numpy(values).to(stream.device)
