"""Draws a plan from a table of `samplers`, with the same bits as `backends/host/draw.py`."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable

import numpy as np
from numba import float32, float64, int32, int64, uint64

from uniaug_gpu.kernels.common import codes, matrices, samplers
from uniaug_gpu.kernels.common.samplers import (
    AREA,
    BOX,
    CHAIN,
    CHOICE,
    CORNERS,
    DEVIATES,
    GATE,
    HEADER,
    RANGES,
    SCALED,
)
from uniaug_gpu.kernels.cpu.compiling import compiled, inlined
from uniaug_gpu.kernels.cpu.memory import Span, span
from uniaug_gpu.kernels.cpu.records import DRAW, Draw

Drawn = tuple[float, float, float, float, float]  # an op and its values
_LOW, _UNIT = 0xFFFFFFFF, 2.0**-32
_is_convex = inlined(matrices.is_convex)


@inlined
def _shares(job: Draw, image: int, slot: int, block: int) -> tuple[float, float, float, float]:
    """Four numbers that are uniform on [0, 1), from Philox 4x32-10."""
    a, b, c, d = (
        image & _LOW,
        samplers.BLOCKS * slot + block,
        job.call & _LOW,
        job.call >> 32 & _LOW,
    )
    low_key, high_key = job.seed & _LOW, job.seed >> 32 & _LOW
    for _ in range(10):
        first, second = uint64(c) * uint64(0xCD9E8D57), uint64(a) * uint64(0xD2511F53)
        a, c = int64(first >> uint64(32)) ^ b ^ low_key, int64(second >> uint64(32)) ^ d ^ high_key
        b, d = int64(first) & _LOW, int64(second) & _LOW
        low_key, high_key = (low_key + 0x9E3779B9) & _LOW, (high_key + 0xBB67AE85) & _LOW
    return a * _UNIT, b * _UNIT, c * _UNIT, d * _UNIT


@inlined
def _chain(job: Draw, image: int, slot: int, row: Span, tall: float, wide: float) -> Drawn:
    start, link, count = int64(row[CHAIN.start]), int64(row[CHAIN.link]), row[CHAIN.chains]
    chains = span(job.table, job.table_length, float64) + start
    if row[CHAIN.live]:
        live = span(job.live, job.live_length, float64) + start
        count, chains = live[0], live + 1
    pick = int64(_shares(job, image, slot - link, 1)[0] * count)
    choice = chains + (pick * int64(row[CHAIN.length]) + link) * samplers.CHOICE_WIDTH
    op, low, high, unit = (
        choice[CHOICE.op],
        choice[CHOICE.low],
        choice[CHOICE.high],
        choice[CHOICE.unit],
    )
    level, drawn_chance, gate, _ = _shares(job, image, slot, 0)
    value, x, y = low + level * (high - low), 0.0, 0.0
    if choice[CHOICE.mix] == samplers.EITHER:
        value = low if level < 0.5 else high
    side = tall if op == codes.TRANSLATE_Y else wide
    if unit == samplers.PIXELS:
        value /= side
    elif unit == samplers.WHOLE_PIXELS:
        pixels = np.floor(abs(value) * side + 1e-9)
        value = (-pixels if value < 0 else pixels) / side
    if op == codes.CUTOUT or op == codes.CUTMIX:
        _, x, y, _ = _shares(job, image, slot, 1)
    elif op == codes.NOISE:
        x = _shares(job, image, slot, 1)[1]
    chance = choice[CHOICE.probability]
    return op if gate < (drawn_chance if chance < 0 else chance) else 0.0, value, x, y, 0.0


@inlined
def _offset(share: float, room: float, centred: float) -> float:
    if centred:
        return np.floor(room / 2 + 0.5) if room < 0 else np.rint(room / 2)
    return min(room, 0.0) + np.floor(share * (abs(room) + 1))


@inlined
def _box(job: Draw, image: int, slot: int, row: Span, tall: float, wide: float) -> Drawn:
    down, across, _, _ = _shares(job, image, slot, 0)
    top = _offset(down, tall + row[BOX.spare_y], row[BOX.centred]) - row[BOX.margin_y]
    left = _offset(across, wide + row[BOX.spare_x], row[BOX.centred]) - row[BOX.margin_x]
    return row[BOX.op], top, left, row[BOX.height], row[BOX.width]


@inlined
def _area(job: Draw, image: int, slot: int, row: Span, tall: float, wide: float) -> Drawn:
    top_share, left_share, gate, coin = _shares(job, image, slot, 0)
    op = row[AREA.other_op] if row[AREA.other_op] and coin < 0.5 else row[AREA.op]
    op, margin = op if gate < row[AREA.chance] else 0.0, row[AREA.inset]
    for attempt in range(1, 1 + int64(row[AREA.attempts])):
        area_share, aspect_share, _, _ = _shares(job, image, slot, attempt)
        area = tall * wide * (row[AREA.least_scale] + area_share * row[AREA.scale_span])
        aspect = math.exp(row[AREA.least_log_ratio] + aspect_share * row[AREA.log_ratio_span])
        across, down = np.rint(math.sqrt(area * aspect)), np.rint(math.sqrt(area / aspect))
        if 0 < across + margin <= wide and 0 < down + margin <= tall:
            top = np.floor(top_share * (tall - down + 1))
            return op, top, np.floor(left_share * (wide - across + 1)), down, across
    least, most = row[AREA.least_ratio], row[AREA.most_ratio]
    height = max(np.rint(wide / least), 1.0) if wide / tall < least else tall
    width = max(np.rint(tall * most), 1.0) if wide / tall > most else wide
    top, left = np.floor((tall - height) / 2), np.floor((wide - width) / 2)
    return 0.0 if margin else op, top, left, height, width


@inlined
def _deviates(job: Draw, image: int, slot: int, row: Span) -> Drawn:
    a, b, c, d = _shares(job, image, slot, 0)  # Box and Muller's transform
    radius = math.sqrt(-2 * math.log(1 - a))
    first, second = radius * math.cos(b * math.tau), radius * math.sin(b * math.tau)
    third = math.sqrt(-2 * math.log(1 - c)) * math.cos(d * math.tau)
    weights = row + DEVIATES.weights
    return (
        row[DEVIATES.op],
        first * weights[0] + second * weights[1] + third * weights[2],
        first * weights[3] + second * weights[4] + third * weights[5],
        first * weights[6] + second * weights[7] + third * weights[8],
        0.0,
    )


@inlined
def _ranges(job: Draw, image: int, slot: int, row: Span, tall: float, wide: float) -> Drawn:
    (a, b, c, d), ends = _shares(job, image, slot, 0), row + RANGES.ends
    a, b = ends[0] + a * ends[1], ends[2] + b * ends[3]
    c, d = ends[4] + c * ends[5], ends[6] + d * ends[7]
    if row[RANGES.in_pixels]:
        a, b, c, d = np.rint(a * wide), np.rint(b * tall), np.rint(c * wide), np.rint(d * tall)
    return row[RANGES.op], a + 0, b + 0, c + 0, d + 0


@inlined
def _corners(job: Draw, image: int, slot: int, row: Span, tall: float, wide: float) -> Drawn:
    first, distortion = slot - int64(row[CORNERS.link]), row[CORNERS.distortion]
    across, down = np.floor(distortion * (wide // 2)) + 1, np.floor(distortion * (tall // 2)) + 1
    a, b, c, d = _shares(job, image, first, 0)
    top = (
        np.floor(a * across),
        np.floor(b * down),
        wide - 1 - np.floor(c * across),
        np.floor(d * down),
    )
    a, b, c, d = _shares(job, image, first, 1)
    right, left = wide - 1 - np.floor(a * across), np.floor(c * across)
    bottom = right, tall - 1 - np.floor(b * down), left, tall - 1 - np.floor(d * down)
    applies = _shares(job, image, first, 2)[0] < row[CORNERS.chance] and _is_convex(top + bottom)
    a, b, c, d = bottom if row[CORNERS.link] else top
    return row[CORNERS.op] if applies else 0.0, a, b, c, d


@inlined
def _scaled(job: Draw, image: int, slot: int, row: Span, tall: float, wide: float) -> Drawn:
    down, across, share, _ = _shares(job, image, slot, 0)
    factor, below = row[SCALED.least] + share * row[SCALED.span], 1.0
    if row[SCALED.of] == samplers.FITTED:
        factor *= min(row[SCALED.fit_height] / tall, row[SCALED.fit_width] / wide)
    elif row[SCALED.of] == samplers.SHORT_SIDE:
        factor, below = np.floor(factor), min(tall, wide)
    tall = min(max(np.floor(tall * factor / below + 1e-9), 1.0), 65536.0)
    wide = min(max(np.floor(wide * factor / below + 1e-9), 1.0), 65536.0)
    top = _offset(down, tall - row[SCALED.height], row[SCALED.centred])
    left = _offset(across, wide - row[SCALED.width], row[SCALED.centred])
    return row[SCALED.op], top, left, tall, wide


@inlined
def _is_open(job: Draw, image: int, slot: int, row: Span) -> bool:
    gate = span(job.table, job.table_length, float64) + int64(row[HEADER.gates])
    for _ in range(int64(row[HEADER.gate_count])):
        block = samplers.FIRST_GATE_BLOCK + int64(gate[GATE.depth])
        share = _shares(job, image, slot - int64(gate[GATE.slots_back]), block)[0]
        if not gate[GATE.low] <= share < gate[GATE.high]:
            return False
        gate = gate + samplers.GATE_WIDTH
    return True


def draw_kernel(address: int) -> None:
    """Draws every slot for every image of the `Draw` at an address."""
    job = span(address, 1, DRAW)[0]
    ops = span(job.ops, job.batch * job.slots, int32)
    values = span(job.values, job.batch * job.slots * codes.VALUES, float32)
    for column in range(job.slots):
        row = span(job.table, job.table_length, float64) + column * samplers.ROW_WIDTH
        kind, tall, wide = row[HEADER.kind], row[HEADER.height], row[HEADER.width]
        for number in range(job.batch):
            image, slot = job.first_image + number, job.first_slot + column
            if job.sizes and row[HEADER.height] == 0:
                size = span(job.sizes, job.sizes_length, int64)
                size = size + 2 * (int64(row[HEADER.width]) * job.batch + number)
                tall, wide = float64(size[0]), float64(size[1])
            drawn = 0.0, 0.0, 0.0, 0.0, 0.0
            if not _is_open(job, image, slot, row):
                pass
            elif kind == samplers.DRAW_CHAIN:
                drawn = _chain(job, image, slot, row, tall, wide)
            elif kind == samplers.DRAW_BOX:
                drawn = _box(job, image, slot, row, tall, wide)
            elif kind == samplers.DRAW_AREA:
                drawn = _area(job, image, slot, row, tall, wide)
            elif kind == samplers.DRAW_DEVIATES:
                drawn = _deviates(job, image, slot, row)
            elif kind == samplers.DRAW_RANGES:
                drawn = _ranges(job, image, slot, row, tall, wide)
            elif kind == samplers.DRAW_CORNERS:
                drawn = _corners(job, image, slot, row, tall, wide)
            elif kind == samplers.DRAW_SCALED:
                drawn = _scaled(job, image, slot, row, tall, wide)
            place = number * job.slots + column
            ops[place] = drawn[0]
            for entry in range(codes.VALUES):
                values[place * codes.VALUES + entry] = drawn[1 + entry] if drawn[0] else 0.0


@functools.cache
def start() -> Callable[[bytes], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(compiled(draw_kernel, int64))
