"""The reference for drawing a plan, in numpy. The Triton and Numba kernels give the same bits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from uniaug_gpu.core.draws import DrawTable, Stream
from uniaug_gpu.kernels.common import codes, matrices, samplers
from uniaug_gpu.kernels.common.samplers import Area, Box, Chain, Choice, Corners, Header, Scaled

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


class _Slot:
    """The random numbers of one slot, for every image."""

    def __init__(self, stream: Stream, key: tuple[int, int], slot: int) -> None:
        self._images = stream.first_image + np.arange(stream.batch)
        (self._seed, self._call), self._slot = key, slot

    def shares(self, block: int, slots_back: int = 0) -> np.ndarray:
        """(4, B) uniform on [0, 1)."""
        counters = np.empty((4, len(self._images)), np.uint64)
        counters[0] = self._images & _LOW
        counters[1] = samplers.BLOCKS * (self._slot - slots_back) + block
        counters[2], counters[3] = self._call & _LOW, self._call >> 32 & _LOW
        return philox(self._seed, counters) * 2.0**-32


def _chain(chain: Chain, slot: _Slot, tall: Any, wide: Any, tables: tuple[Any, Any]) -> Any:
    start, link = int(chain.start), int(chain.link)
    count, chains = chain.chains, tables[0][start:]
    if chain.live:
        count, chains = tables[1][start], tables[1][start + 1 :]
    pick = np.floor(slot.shares(1, slots_back=link)[0] * count)
    places = ((pick * chain.length + link) * samplers.CHOICE_WIDTH).astype(np.intp)
    choice: Any = Choice(*chains[places + np.arange(samplers.CHOICE_WIDTH)[:, None]])
    (level, drawn_chance, gate, _), (_, x, y, _) = slot.shares(0), slot.shares(1)
    either = np.where(level < 0.5, choice.low, choice.high)
    between = choice.low + level * (choice.high - choice.low)
    value = np.where(choice.mix == samplers.EITHER, either, between)
    side = np.where(choice.op == codes.TRANSLATE_Y, tall, wide)
    pixels = np.floor(np.abs(value) * side + 1e-9)
    pixels = np.where(choice.unit == samplers.PIXELS, value, np.where(value < 0, -pixels, pixels))
    value = np.where(choice.unit == samplers.AS_IS, value, pixels / side)
    applies = gate < np.where(choice.probability < 0, drawn_chance, choice.probability)
    placed = np.isin(choice.op, (codes.CUTOUT, codes.CUTMIX))
    return choice.op * applies, value, x * (placed | (choice.op == codes.NOISE)), y * placed


def _offset(share: Any, room: Any, centred: bool) -> Any:
    if centred:
        return np.where(room < 0, np.floor(room / 2 + 0.5), np.rint(room / 2))
    return np.minimum(room, 0) + np.floor(share * (np.abs(room) + 1))


def _box(box: Box, slot: _Slot, tall: Any, wide: Any) -> Any:
    down, across, _, _ = slot.shares(0)
    top = _offset(down, tall + box.spare_y, box.centred) - box.margin_y
    left = _offset(across, wide + box.spare_x, box.centred) - box.margin_x
    return box.op, top, left, box.height, box.width


def _area(area: Area, slot: _Slot, tall: Any, wide: Any) -> Any:
    least, most, margin = area.least_ratio, area.most_ratio, area.inset
    height = np.where(wide / tall < least, np.maximum(np.rint(wide / least), 1), tall)
    width = np.where(wide / tall > most, np.maximum(np.rint(tall * most), 1), wide)
    top_share, left_share, gate, coin = slot.shares(0)
    found = np.zeros(len(gate), bool)
    for attempt in range(1, 1 + int(area.attempts)):
        area_share, aspect_share, _, _ = slot.shares(attempt)
        pixels = tall * wide * (area.least_scale + area_share * area.scale_span)
        aspect = np.exp(area.least_log_ratio + aspect_share * area.log_ratio_span)
        across, down = np.rint(np.sqrt(pixels * aspect)), np.rint(np.sqrt(pixels / aspect))
        fits = (across + margin <= wide) & (down + margin <= tall)
        fits &= (np.minimum(across, down) + margin > 0) & ~found
        height, width = np.where(fits, down, height), np.where(fits, across, width)
        found |= fits
        if found.all():
            break
    top = np.floor(np.where(found, top_share * (tall - height + 1), (tall - height) / 2))
    left = np.floor(np.where(found, left_share * (wide - width + 1), (wide - width) / 2))
    op = np.where((coin < 0.5) & (area.other_op > 0), area.other_op, area.op)
    return op * ((gate < area.chance) & (found | (not area.inset))), top, left, height, width


def _deviates(row: np.ndarray, slot: _Slot) -> Any:
    shares = slot.shares(0)  # Box and Muller's transform
    radius, turn = np.sqrt(-2 * np.log(1 - shares[::2])), shares[1::2] * math.tau
    first, second = radius[0] * np.cos(turn[0]), radius[0] * np.sin(turn[0])
    third = radius[1] * np.cos(turn[1])
    weights = row[samplers.DEVIATES.weights :][:9].reshape(3, 3)
    return row[samplers.DEVIATES.op], *(first * a + second * b + third * c for a, b, c in weights)


def _ranges(row: np.ndarray, slot: _Slot, tall: Any, wide: Any) -> Any:
    low, span = row[samplers.RANGES.ends :][:8].reshape(4, 2, 1).transpose(1, 0, 2)
    values = list(low + slot.shares(0) * span)
    if row[samplers.RANGES.in_pixels]:
        values = [
            np.rint(own * side) + 0 for own, side in zip(values, (wide, tall) * 2, strict=True)
        ]
    return row[samplers.RANGES.op], *values


def _corners(own: Corners, slot: _Slot, tall: Any, wide: Any) -> Any:
    link, corners = int(own.link), []
    shares = *slot.shares(0, link), *slot.shares(1, link)
    for share, side, far in zip(shares, (wide, tall) * 4, (0, 0, 1, 0, 1, 1, 0, 1), strict=True):
        inward = np.floor(share * (np.floor(own.distortion * (side // 2)) + 1))
        corners.append(side - 1 - inward if far else inward)
    applies = (slot.shares(2, link)[0] < own.chance) & matrices.is_convex(corners)
    return own.op * applies, *corners[4 * link :][:4]


def _scaled(own: Scaled, slot: _Slot, tall: Any, wide: Any) -> Any:
    down, across, share, _ = slot.shares(0)
    factor, below = own.least + share * own.span, 1.0
    if own.of == samplers.FITTED:
        factor = factor * np.minimum(own.fit_height / tall, own.fit_width / wide)
    elif own.of == samplers.SHORT_SIDE:
        factor, below = np.floor(factor), np.minimum(tall, wide)
    tall, wide = (np.floor(side * factor / below + 1e-9).clip(1, 65536) for side in (tall, wide))
    top = _offset(down, tall - own.height, own.centred)
    return own.op, top, _offset(across, wide - own.width, own.centred), tall, wide


def _record(kind: Any, row: np.ndarray) -> Any:
    return kind(*row[len(samplers.HEADER) :][: len(kind._fields)])


def draw(table: DrawTable, stream: Stream) -> tuple[torch.Tensor, torch.Tensor]:
    key, live = stream.seed_and_call(), None if stream.live is None else stream.live.cpu().numpy()
    ops = np.empty((stream.batch, table.slots), np.int32)
    values = np.zeros((*ops.shape, codes.VALUES), np.float32)
    rows = table.numbers[: table.slots * samplers.ROW_WIDTH].reshape(table.slots, -1)
    for column, row in enumerate(rows):
        slot = _Slot(stream, key, stream.first_slot + column)
        kind, tall, wide, first_gate, gate_count = Header(*row[: len(samplers.HEADER)])
        if stream.sizes is not None and not tall:
            tall, wide = stream.sizes[int(wide)].T
        match kind:
            case samplers.DRAW_CHAIN:
                drawn = _chain(_record(Chain, row), slot, tall, wide, (table.numbers, live))
            case samplers.DRAW_BOX:
                drawn = _box(_record(Box, row), slot, tall, wide)
            case samplers.DRAW_AREA:
                drawn = _area(_record(Area, row), slot, tall, wide)
            case samplers.DRAW_DEVIATES:
                drawn = _deviates(row, slot)
            case samplers.DRAW_RANGES:
                drawn = _ranges(row, slot, tall, wide)
            case samplers.DRAW_CORNERS:
                drawn = _corners(_record(Corners, row), slot, tall, wide)
            case samplers.DRAW_SCALED:
                drawn = _scaled(_record(Scaled, row), slot, tall, wide)
            case _:
                raise NotImplementedError(f"no sampler has the number {kind}")
        ops[:, column] = drawn[0]
        gates = table.numbers[int(first_gate) :][: int(gate_count) * samplers.GATE_WIDTH]
        for back, depth, low, high in gates.reshape(-1, samplers.GATE_WIDTH):
            share = slot.shares(samplers.FIRST_GATE_BLOCK + int(depth), int(back))[0]
            ops[(share < low) | (share >= high), column] = codes.SKIP
        for entry, value in enumerate(drawn[1:]):
            values[:, column, entry] = value
    values[ops == codes.SKIP] = 0
    return torch.from_numpy(ops).to(stream.device), torch.from_numpy(values).to(stream.device)
