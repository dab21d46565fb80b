"""CLAHE on 8-bit levels. The settings' `radii` are its tiles, and `filter` its `first_only`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import float32, int32, int64, uint8, uint32

from uniaug_gpu.kernels.common import clahe, codes
from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.geometry import fill, padded
from uniaug_gpu.kernels.cpu.memory import Span, copy, span, viewed
from uniaug_gpu.kernels.cpu.records import Task
from uniaug_gpu.kernels.cpu.tables import look_up
from uniaug_gpu.kernels.cpu.values import encoded

_tile_size, _share_of = inlined(clahe.tile_size), inlined(clahe.share_of)
_blended = inlined(clahe.blended)


def work_bytes(size: Any, tiles: tuple[int, int]) -> Any:
    return 256 * tiles[0] * tiles[1] + 1024 * (tiles[1] + 3) + 12 * size[1]


@inlined
def _count(counts: Span, plane: Span, box: tuple[int, int, int, int], task: Task) -> None:
    """Neighbours go into two histograms, since they are often alike and would wait in turn."""
    top, left, tall, wide = box
    fill(counts, 0, 512, 0)
    paired = max(min(wide, task.width - left), 0) & -2
    for y in range(top, top + tall):
        row = plane + padded(y, task.height, codes.REFLECT) * task.width
        for x in range(left, left + paired, 2):
            counts[row[x]] += 1
            counts[256 + row[x + 1]] += 1
        for x in range(left + paired, left + wide):
            counts[row[padded(x, task.width, codes.REFLECT)]] += 1
    for level in range(256):
        counts[level] += counts[256 + level]


@inlined
def _tabulate(table: Span, counts: Span, area: int, limit: float) -> None:
    darkest, excess, total = 0, 0, 0
    if limit > 0:
        most = max(int64(float32(min(limit, 256.0)) * float32(area) * float32(1 / 256)), 1)
        for level in range(256):
            excess += max(counts[level] - most, 0)
            counts[level] = min(counts[level], most)
        for level in range(256):
            counts[level] += _share_of(excess, level)
    else:
        for level in range(255, -1, -1):
            darkest = counts[level] or darkest
    scale = float32(255) / float32(area - darkest)
    for level in range(256):
        total += counts[level]
        equalised = encoded(float32(max(total - darkest, 0)) * scale, table)
        table[level] = equalised if darkest < area else level


@inlined
def _between_tiles(place: int, side: int) -> tuple[int, float]:
    """The tile whose centre follows a place, and its weight."""
    position = float32(place) * (float32(1) / float32(side)) - float32(0.5)
    return int64(np.floor(position)) + 1, position - np.floor(position)


@inlined
def _join(corners: Span, tables: Span, below: int, tiles: tuple[int, int]) -> None:
    """For each cell between four tiles' centres, and each level, their entries as one word."""
    upper = tables + max(below - 1, 0) * tiles[1] * 256
    lower = tables + min(below, tiles[0] - 1) * tiles[1] * 256
    for cell in range(tiles[1] + 1):
        left, right = max(cell - 1, 0) * 256, min(cell, tiles[1] - 1) * 256
        for level in range(256):
            above = upper[left + level] | upper[right + level] << 8
            under = lower[left + level] | lower[right + level] << 8
            corners[cell * 256 + level] = above | under << 16


@inlined
def _byte(word: int, number: int) -> float:
    return float32(int32(word >> 8 * number & 255))


@inlined
def _blend(plane: Span, out: Span, tables: Span, size: tuple[int, int], task: Task) -> None:
    tiles, width, joined = task.settings.radii, task.width, -1
    corners = viewed(tables + 256 * tiles[0] * tiles[1], uint32)
    words = corners + 256 * (tiles[1] + 1)
    cells, weights = words + width, viewed(words, float32) + 2 * width
    for x in range(width):
        cell, weights[x] = _between_tiles(x, size[1])
        cells[x] = 256 * cell
    for y in range(task.height):
        below, down = _between_tiles(y, size[0])
        if below != joined:
            _join(corners, tables, below, tiles)
        line, row, joined = plane + y * width, out + y * width, below
        for x in range(width):
            words[x] = corners[cells[x] + line[x]]
        for x in range(width):
            four = _byte(words[x], 0), _byte(words[x], 1), _byte(words[x], 2), _byte(words[x], 3)
            across = float32(1) - weights[x], weights[x]
            row[x] = encoded(_blended(four, across, (float32(1) - down, down)), row)


def clahe_kernel(source: Span, target: Span, task: Task) -> None:
    tiles, pixels = task.settings.radii, task.height * task.width
    tall, wide = _tile_size((task.height, task.width), tiles)
    counts = span(task.work, 512, int32)
    tables = span(task.work + 2048, task.work_bytes - 2048, uint8)
    for channel in range(task.channels):
        plane, out = source + channel * pixels, target + channel * pixels
        if channel and task.settings.filter:
            copy(out, plane, pixels)
            continue
        for tile in range(tiles[0] * tiles[1]):
            box = tile // tiles[1] * tall, tile % tiles[1] * wide, tall, wide
            _count(counts, plane, box, task)
            _tabulate(tables + 256 * tile, counts, tall * wide, task.values[0])
        if tiles[0] * tiles[1] == 1:
            look_up(plane, out, tables, pixels)
        else:
            _blend(plane, out, tables, (tall, wide), task)
