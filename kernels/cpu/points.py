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
from uniaug_gpu.kernels.cpu.memory import Span, span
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
def _places(job: Moving, number: int) -> tuple[Span, Span, Span]:
    """An object's first map, its numbers, and where they go."""
    group, length = number // job.each, job.groups * job.each * job.numbers
    row = span(job.rows, job.groups, int64)[group] if job.rows else group
    table = span(job.maps, job.rows_of_maps * job.move_count * MAP_WIDTH, float64)
    given, out = span(job.given, length, float64), span(job.out, length, float64)
    place = number * job.numbers
    return table + row * job.move_count * MAP_WIDTH, given + place, out + place


def boxes_kernel(address: int) -> None:
    job = span(address, 1, MOVING)[0]
    polygon = span(job.polygon, POLYGON_ROOM, float64)
    settings = float64(job.numbers == 8), float64(job.clips), job.least_share
    for number in range(job.groups * job.each):
        first_map, box, out = _places(job, number)
        _move_box(first_map, job.move_count, box, out, polygon, settings, True)


def keypoints_kernel(address: int) -> None:
    job = span(address, 1, MOVING)[0]
    order = span(job.order, job.twins, int64)
    for number in range(job.groups * job.each):
        first_map, point, out = _places(job, number)
        to_twin = order[number % job.twins] - number % job.twins if job.twins else 0
        _move_keypoint(first_map, job.move_count, point, out, to_twin, True)


@functools.cache
def start(kernel: Callable[[int], None]) -> Callable[[bytes], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(compiled(kernel, int64))
