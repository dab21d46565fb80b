"""Hands tables, boxes and keypoints to their CPU kernels."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core.moves import Moves
from uniaug_gpu.kernels.common.geometry import MAP_WIDTH, Objects
from uniaug_gpu.kernels.cpu import points
from uniaug_gpu.kernels.cpu.records import Mapping, Moving, pack_mapping, pack_moving


def map_table(moves: Moves, ops: Tensor, values: Tensor, sizes: np.ndarray | None) -> Tensor:
    (batch, slots), count = ops.shape, len(moves.numbers)
    table = ops.new_empty((batch, count, MAP_WIDTH), dtype=torch.float64)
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
    points.start_maps()(pack_mapping(*job))
    return table


def _moved(
    table: Tensor, given: Tensor | None, rows: Tensor | None, objects: Objects
) -> Tensor | None:
    if given is None:
        return None
    out, (groups, each, width), (rows_of_maps, move_count, _) = (
        torch.empty_like(given),
        given.shape,
        table.shape,
    )
    order = np.array(objects.order, np.int64) if objects.order else None
    job = Moving(
        maps=table.data_ptr(),
        rows_of_maps=rows_of_maps,
        move_count=move_count,
        given=given.data_ptr(),
        out=out.data_ptr(),
        groups=groups,
        each=each,
        numbers=width,
        rows=0 if rows is None else rows.data_ptr(),
        order=0 if order is None else order.ctypes.data,
        twins=len(objects.order),
        clips=objects.clips,
        least_share=objects.least_share,
    )
    points.start_points(given.element_size())(pack_moving(*job))
    return out


def move_points(table: Tensor, objects: Objects) -> tuple[Tensor | None, Tensor | None]:
    return (
        _moved(table, objects.boxes, objects.box_rows, objects),
        _moved(table, objects.keypoints, objects.keypoint_rows, objects),
    )
