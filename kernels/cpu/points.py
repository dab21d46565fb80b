"""The table of a call's maps, and the boxes and keypoints that go through it, with Numba.

The arithmetic is in `kernels/formulas`.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

from numba import float32, float64, int32, int64

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.geometry import MAP_WIDTH, MOVE, MOVE_WIDTH, POLYGON_ROOM
from uniaug_gpu.kernels.cpu.compiling import compiled, inlined
from uniaug_gpu.kernels.cpu.memory import Span, item_bytes, on_stack, span, span_like
from uniaug_gpu.kernels.cpu.records import MAPPING, MOVING, Mapping, Moving
from uniaug_gpu.kernels.cpu.spelling import WORDS
from uniaug_gpu.kernels.formulas import maps, points, vocabulary

_points = vocabulary.bind(points, WORDS, inlined)
_move_box, _move_keypoint = _points.move_box, _points.move_keypoint
_map_of = vocabulary.bind(maps, WORDS, inlined).map_of


@inlined
def _size(field: Span, job: Mapping, image: int) -> tuple[float, float]:
    """From a `Move`'s height and width."""
    if field[0] != 0:
        return field[0], field[1]
    size = span(job.sizes, job.sizes_length, int64) + 2 * (int64(field[1]) * job.batch + image)
    return float64(size[0]), float64(size[1])


def maps_kernel(address: int) -> None:
    """Writes the table of the `Mapping` at an address."""
    job = span(address, 1, MAPPING)[0]
    moves = span(job.moves, job.move_count * MOVE_WIDTH, float64)
    ops = span(job.ops, job.batch * job.slots, int32)
    values = span(job.values, job.batch * job.slots * codes.VALUES, float32)
    out = span(job.out, job.batch * job.move_count * MAP_WIDTH, float64)
    for image in range(job.batch):
        for number in range(job.move_count):
            move = moves + number * MOVE_WIDTH
            size = _size(move + MOVE.height, job, image)
            result = _size(move + MOVE.result_height, job, image)
            slot = image * job.slots + int64(move[MOVE.slot])
            entries = _map_of(move, ops + slot, values + slot * codes.VALUES, size, result)
            for entry in range(MAP_WIDTH):
                out[(image * job.move_count + number) * MAP_WIDTH + entry] = entries[entry]


@inlined
def _first_map(job: Moving, group: int) -> Span:
    row = span(job.rows, job.groups, int64)[group] if job.rows else group
    table = span(job.maps, job.rows_of_maps * job.move_count * MAP_WIDTH, float64)
    return table + row * job.move_count * MAP_WIDTH


@inlined
def _numbers(job: Moving, like: Span) -> tuple[Span, Span]:
    """Those that are given, and where they go."""
    size = job.groups * job.each * job.numbers * item_bytes(like)
    return span_like(job.given, size, like), span_like(job.out, size, like)


@inlined
def _move_boxes(job: Moving, like: Span) -> None:
    (given, out), polygon = _numbers(job, like), on_stack(POLYGON_ROOM)
    settings = float64(job.numbers == 8), float64(job.clips), job.least_share
    for group in range(job.groups):
        first_map = _first_map(job, group)
        for number in range(group * job.each, (group + 1) * job.each):
            at = number * job.numbers
            _move_box(first_map, job.move_count, given + at, out + at, polygon, settings, True)


@inlined
def _move_keypoints(job: Moving, like: Span) -> None:
    (given, out), order = _numbers(job, like), span(job.order, job.twins, int64)
    for group in range(job.groups):
        first_map = _first_map(job, group)
        for number in range(group * job.each, (group + 1) * job.each):
            to_twin = order[number % job.twins] - number % job.twins if job.twins else 0
            at = 2 * number
            _move_keypoint(first_map, job.move_count, given + at, out + at, to_twin, True)


@inlined
def _move(address: int, like: Span) -> None:
    """Do the `Moving` at an address. Of `like`, only its type counts."""
    job = span(address, 1, MOVING)[0]
    if job.numbers == 2:
        _move_keypoints(job, like)
    else:
        _move_boxes(job, like)


def float32_points_kernel(address: int) -> None:
    _move(address, span(0, 0, float32))


def float64_points_kernel(address: int) -> None:
    _move(address, span(0, 0, float64))


@functools.cache
def start_maps() -> Callable[[bytes], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(compiled(maps_kernel, int64))


@functools.cache
def start_points(itemsize: int) -> Callable[[bytes], None]:
    kernel = float32_points_kernel if itemsize == 4 else float64_points_kernel
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(compiled(kernel, int64))
