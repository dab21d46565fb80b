"""The formulas for maps, run by numpy, and those for points, run by torch for their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core.moves import Moves
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.geometry import (
    MAP_WIDTH,
    MOVE,
    MOVE_WIDTH,
    POLYGON_ROOM,
    Objects,
)
from uniaug_gpu.kernels.formulas import maps, points, vocabulary
from uniaug_gpu.kernels.formulas.vocabulary import Pointer


def _store(pointer: Any, value: Tensor, wanted: Tensor) -> None:
    pointer.table[pointer.index[wanted]] = value[wanted]


_WORDS = {
    "where": torch.where,
    "minimum": lambda first, second: first.clamp(max=second),
    "maximum": lambda first, second: first.clamp(min=second),
    "absolute": torch.abs,
    "as_float64": Tensor.double,
    "to_int": Tensor.long,
    "load": vocabulary.load,
    "store": _store,
    "holds_for_any": vocabulary.holds_for_any,
}
_points = vocabulary.bind(points, _WORDS, lambda function: function)


def map_table(moves: Moves, ops: Tensor, values: Tensor, sizes: np.ndarray | None) -> Tensor:
    def size(height: float, width: float) -> tuple[np.ndarray, ...]:
        if sizes is not None and height == 0:
            return tuple(sizes[int(width)].T.astype(np.float64))
        return np.full(len(ops), height), np.full(len(ops), width)

    flat_ops, flat_values = (drawn.cpu().numpy().ravel() for drawn in (ops, values))
    rows = []
    for number, move in enumerate(moves.numbers):
        slots = np.arange(len(ops)) * ops.shape[1] + int(move[MOVE.slot])
        with np.errstate(all="ignore"):  # a wild plan may overflow
            entries = maps.map_of(
                Pointer(moves.numbers.ravel(), number * MOVE_WIDTH),
                Pointer(flat_ops, slots),
                Pointer(flat_values, slots * codes.VALUES),
                size(move[MOVE.height], move[MOVE.width]),
                size(move[MOVE.result_height], move[MOVE.result_width]),
            )
        rows.append(np.stack(entries, 1))
    return torch.from_numpy(np.stack(rows, 1)).to(ops.device)


def _moved(table: Tensor, given: Tensor, rows: Tensor | None, objects: Objects) -> Tensor:
    (groups, each, width), count = given.shape, table.shape[1]
    number = torch.arange(groups * each, device=given.device)
    row = number // each if rows is None else rows[number // each]
    out, is_real = table.new_zeros(given.numel()), number >= 0
    pointers: Any = (
        (table.flatten(), row * count * MAP_WIDTH),
        (given.flatten(), number * width),
        (out, number * width),
        (table.new_zeros(len(number) * POLYGON_ROOM), number * POLYGON_ROOM),
    )
    first_map, source, target, polygon = (Pointer(*pointer) for pointer in pointers)
    if width == 2:
        order = torch.tensor(objects.order or (0,), device=given.device)
        to_twin = order[number % len(order)] - number % len(order)
        _points.move_keypoint(first_map, count, source, target, to_twin, is_real)
    else:
        settings = int(objects.are_rotated), int(objects.clips), objects.least_share
        _points.move_box(first_map, count, source, target, polygon, settings, is_real)
    return out.view(given.shape).to(given.dtype)


def move_points(table: Tensor, objects: Objects) -> tuple[Tensor | None, Tensor | None]:
    boxes, keypoints = objects.boxes, objects.keypoints
    return (
        None if boxes is None else _moved(table, boxes, objects.box_rows, objects),
        None if keypoints is None else _moved(table, keypoints, objects.keypoint_rows, objects),
    )
