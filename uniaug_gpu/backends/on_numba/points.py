"""Hands tables, boxes and keypoints to their CPU kernels."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core.moves import Moves
from uniaug_gpu.kernels.common.geometry import MAP_WIDTH, POLYGON_ROOM, Objects
from uniaug_gpu.kernels.cpu import points
from uniaug_gpu.kernels.cpu.records import Mapping, Moving, pack_mapping, pack_moving


def map_table(moves: Moves, ops: Tensor, values: Tensor, sizes: np.ndarray | None) -> Tensor:
    (batch, slots), count = ops.shape, len(moves.numbers)
    table = torch.empty(batch, count, MAP_WIDTH, dtype=torch.float64, device="cpu")
    job = Mapping(
        moves=moves.address,
        move_count=count,
        sizes=0 if sizes is None else sizes.ctypes.data,
        sizes_length=0 if sizes is None else sizes.size,
        ops=ops.data_ptr(),
        values=values.data_ptr(),
        batch=batch,
        slots=slots,
        out=table.data_ptr(),
    )
    points.start(points.maps_kernel)(pack_mapping(*job))
    return table


def _moved(
    kernel: Callable[[int], None],
    table: Tensor,
    given: Tensor | None,
    rows: Tensor | None,
    objects: Objects,
) -> Tensor | None:
    if given is None:
        return None
    numbers, (groups, each, width) = given.double(), given.shape
    room = numbers.new_empty(numbers.numel() + POLYGON_ROOM)  # the results, and then a polygon
    order = np.array(objects.order, np.int64) if objects.order else None
    job = Moving(
        maps=table.data_ptr(),
        rows_of_maps=table.shape[0],
        move_count=table.shape[1],
        given=numbers.data_ptr(),
        out=room.data_ptr(),
        groups=groups,
        each=each,
        numbers=width,
        rows=0 if rows is None else rows.data_ptr(),
        order=0 if order is None else order.ctypes.data,
        twins=len(objects.order),
        polygon=room.data_ptr() + numbers.nbytes,
        clips=objects.clips,
        least_share=objects.least_share,
    )
    points.start(kernel)(pack_moving(*job))
    return room.as_strided(given.shape, (each * width, width, 1)).to(given.dtype)


def move_points(table: Tensor, objects: Objects) -> tuple[Tensor | None, Tensor | None]:
    return (
        _moved(points.boxes_kernel, table, objects.boxes, objects.box_rows, objects),
        _moved(points.keypoints_kernel, table, objects.keypoints, objects.keypoint_rows, objects),
    )
