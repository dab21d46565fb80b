"""Draws a plan with numpy, bit for bit as `kernels/augment/draw.py` does."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from uniaug_gpu.kernels.common import codes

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


class Stream(NamedTuple):
    seed: int
    call: int
    images: np.ndarray  # places in the global batch

    def shares(self, blocks: list[int]) -> np.ndarray:
        """(blocks, 4, B) uniform on [0, 1). A block is 32 * slot + a number within the slot."""
        counters = np.empty((4, len(blocks), len(self.images)), np.uint64)
        counters[0], counters[1] = self.images & _LOW, np.array(blocks)[:, None]
        counters[2], counters[3] = self.call & _LOW, self.call >> 32 & _LOW
        bits = philox(self.seed, counters.reshape(4, -1)).reshape(counters.shape)
        return bits.transpose(1, 0, 2) * 2.0**-32


def _choice(row: np.ndarray, table: np.ndarray, count: float, pick: Any, shares: Any) -> Any:
    _, tall, wide, first, _, stride = row[:6]
    places = (first + np.floor(pick * count) * stride).astype(np.intp)
    op, chance, low, high, mix, unit = table[places + np.arange(codes.CHOICE_WIDTH)[:, None]]
    (level, drawn_chance, gate, _), (_, x, y, _) = shares[:2]
    either = np.where(level < 0.5, low, high)
    value = np.where(mix == codes.EITHER, either, low + level * (high - low))
    if unit.any():
        side = np.where(op == codes.TRANSLATE_Y, tall, wide)
        pixels = np.floor(np.abs(value) * side + 1e-9)
        pixels = np.where(unit == codes.PIXELS, value, np.where(value < 0, -pixels, pixels))
        value = np.where(unit == codes.AS_IS, value, pixels / side)
    cutout = op == codes.CUTOUT
    return op * (gate < np.where(chance < 0, drawn_chance, chance)), value, x * cutout, y * cutout


def _area(row: np.ndarray, tall: Any, wide: Any, shares: np.ndarray) -> Any:
    op, chance, _, scale, scale_span, log_ratio, log_span, least, most = row[3:]
    height = np.where(wide / tall < least, np.maximum(np.rint(wide / least), 1), tall)
    width = np.where(wide / tall > most, np.maximum(np.rint(tall * most), 1), wide)
    found, margin = np.zeros(shares.shape[-1], bool), float(op == codes.ERASE)
    for area_share, aspect_share, _, _ in shares[1 : 1 + int(row[5])]:
        area = tall * wide * (scale + area_share * scale_span)
        aspect = np.exp(log_ratio + aspect_share * log_span)
        across, down = np.rint(np.sqrt(area * aspect)), np.rint(np.sqrt(area / aspect))
        fits = (across + margin <= wide) & (down + margin <= tall)
        fits &= (np.minimum(across, down) + margin > 0) & ~found
        height, width = np.where(fits, down, height), np.where(fits, across, width)
        found |= fits
        if found.all():
            break
    top_share, left_share, gate, _ = shares[0]
    top = np.floor(np.where(found, top_share * (tall - height + 1), (tall - height) / 2))
    left = np.floor(np.where(found, left_share * (wide - width + 1), (wide - width) / 2))
    return op * ((gate < chance) & (found | (op != codes.ERASE))), top, left, height, width


def _lighting(row: np.ndarray, shares: np.ndarray) -> Any:
    radius, turn = np.sqrt(-2 * np.log(1 - shares[::2])), shares[1::2] * math.tau
    first, second = radius[0] * np.cos(turn[0]), radius[0] * np.sin(turn[0])
    third = radius[1] * np.cos(turn[1])
    return codes.LIGHTING, *(
        first * a + second * b + third * c for a, b, c in row[1:10].reshape(3, 3)
    )


def draw(
    stream: Stream,
    table: np.ndarray,
    live: np.ndarray | None,
    sizes: np.ndarray | None,
    slots: range,
) -> tuple[np.ndarray, np.ndarray]:
    """The ops and values of `slots`, whose rows start the table."""
    rows = table[: len(slots) * codes.TABLE_WIDTH].reshape(-1, codes.TABLE_WIDTH)
    needs = [max(2, 1 + int(row[5])) if row[0] == codes.DRAW_AREA else 2 for row in rows]
    blocks = [32 * slot + n for slot, need in zip(slots, needs, strict=True) for n in range(need)]
    all_shares = np.split(stream.shares(blocks), np.cumsum(needs))
    ops = np.empty((len(stream.images), len(slots)), np.int32)
    values = np.zeros((*ops.shape, codes.VALUES), np.float32)
    for column, (row, shares) in enumerate(zip(rows, all_shares, strict=False)):
        if row[0] == codes.DRAW_CHOICE:
            source = table if row[7] < 0 or live is None else live[int(row[7]) :]
            pick = all_shares[column - int(row[6])][1, 0]
            drawn = _choice(row, source, row[4] if row[7] < 0 else source[0], pick, shares)
        elif row[0] == codes.DRAW_BOX:
            top, left = (row[4 + 2 * n] + np.floor(shares[0, n] * row[5 + 2 * n]) for n in (0, 1))
            drawn = row[3], top, left, row[8], row[9]
        elif row[0] == codes.DRAW_AREA:
            tall, wide = sizes.T if sizes is not None and column == 0 else row[1:3]
            drawn = _area(row, tall, wide, shares)
        else:
            drawn = _lighting(row, shares[0])
        ops[:, column] = drawn[0]
        for entry, value in enumerate(drawn[1:]):
            values[:, column, entry] = value
    values[ops == codes.SKIP] = 0
    return ops, values
