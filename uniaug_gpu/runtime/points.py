"""What the operators do for boxes and keypoints: make a table of maps, and follow it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.core.layout import drawn_sizes, stage_sizes
from uniaug_gpu.core.moves import moves_of
from uniaug_gpu.inputs.batch import sent
from uniaug_gpu.kernels.common.geometry import MAP_WIDTH, Objects
from uniaug_gpu.runtime.segments import check_plan_layout


def empty_table(ops: Tensor, steps: str, widths: Sequence[int]) -> Tensor:
    moves = moves_of(steps, tuple(widths), None)
    return ops.new_empty((ops.shape[0], len(moves.numbers), MAP_WIDTH), dtype=torch.float64)


def map_table(
    ops: Tensor,
    values: Tensor,
    steps: str,
    widths: Sequence[int],
    sizes: list[int],
    listed: bool,
    backend: str,
) -> Tensor:
    """(B, moves, MAP_WIDTH) for a segment. `sizes` are as `Batch.sizes` has them."""
    check_plan_layout(ops, values, len(sizes) // 2 if listed else ops.shape[0], widths)
    if ops.shape[0] == 0:
        return empty_table(ops, steps, widths)
    moves, staged = moves_of(steps, tuple(widths), None if listed else (sizes[0], sizes[1])), None
    if listed:
        drawn = drawn_sizes(moves.nodes, values)
        staged = stage_sizes(moves.nodes, np.array(sizes).reshape(-1, 2), drawn)
    maker = select.load(select.exact(backend, ops.device.type))
    return maker.map_table(moves, ops.contiguous(), values.contiguous(), staged)


def follow_maps(table: Tensor, objects: Objects, backend: str) -> list[Tensor]:
    """Those of the boxes and the keypoints that are given, after all of a table's maps."""
    device, boxes, keypoints = table.device, objects.boxes, objects.keypoints
    given = [data for data in (boxes, keypoints) if data is not None]
    has_gradients = given[0].requires_grad or given[-1].requires_grad
    mover = select.load("torch" if has_gradients else select.exact(backend, device.type))
    placed = Objects(
        _placed(boxes, device),
        _placed(objects.box_rows, device),
        objects.clips,
        objects.least_share,
        _placed(keypoints, device),
        _placed(objects.keypoint_rows, device),
        objects.order,
    )
    moved: tuple[Tensor | None, Tensor | None] = None, None
    if placed.boxes is not None or placed.keypoints is not None:
        moved = mover.move_points(table, placed)
    return [
        table.new_empty(data.shape, dtype=data.dtype) if result is None else result
        for data, result in ((boxes, moved[0]), (keypoints, moved[1]))
        if data is not None
    ]


def _placed(data: Tensor | None, device: torch.device) -> Tensor | None:
    return None if data is None or data.numel() == 0 else sent(data, device).contiguous()


def _rows_within(table: Tensor, points: Tensor | None, rows: Tensor | None) -> Tensor | None:
    if points is not None and points.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"points must be float32 or float64, got {points.dtype}")
    if points is not None and points.shape[0] != len(table if rows is None else rows):
        raise ValueError(f"points of shape {tuple(points.shape)} do not fit their maps")
    return None if rows is None else rows.long().clamp(0, max(len(table) - 1, 0))


def follow_unchecked_maps(
    table: Tensor,
    boxes: Tensor | None,
    box_rows: Tensor | None,
    clips: bool,
    least_share: float,
    keypoints: Tensor | None,
    keypoint_rows: Tensor | None,
    order: Sequence[int],
    backend: str,
) -> list[Tensor]:
    """With the checks that an eager call has already made, and those that keep to the bounds."""
    if boxes is not None:
        check_boxes(boxes, box_rows)
    fits_order = keypoints is None or keypoints.shape[1] % max(len(order), 1) == 0
    if not fits_order or sorted(order) != list(range(len(order))):
        raise ValueError(f"{list(order)} is no order of these keypoints")
    box_rows = _rows_within(table, boxes, box_rows)
    keypoint_rows = _rows_within(table, keypoints, keypoint_rows)
    objects = Objects(boxes, box_rows, clips, least_share, keypoints, keypoint_rows, tuple(order))
    return [moved.clone() for moved in follow_maps(table.contiguous(), objects, backend)]


def check_boxes(boxes: Tensor, rows: Tensor | None) -> None:
    """Only on a CPU, where nothing must be waited for."""
    if not boxes.is_cpu:
        return
    numbers = (boxes.detach() if boxes.requires_grad else boxes).numpy()
    is_upright = numbers.shape[2] == 4
    if is_upright and numbers.size:  # as complex numbers, both sides take one quick subtraction
        corners = numbers.ravel().view(f"c{2 * numbers.itemsize}")
        sides = (corners[1::2] - corners[::2]).view(numbers.dtype)
        if sides.min() >= 0 and sides.max() < np.inf:
            return
    is_wrong = ~np.isfinite(numbers).all(2)
    if is_upright:
        is_wrong |= (numbers[..., 2:] < numbers[..., :2]).any(2)
    if not is_wrong.any():
        return
    row, number = np.argwhere(is_wrong)[0]
    box = numbers[row, number]
    if rows is not None:
        row, number = int(rows[row]), int((rows[:row] == rows[row]).sum())
    fault = "is reversed" if np.isfinite(box).all() else "holds NaN or an infinity"
    raise ValueError(
        f"box {number} of image {row} {fault}: {box.tolist()}. "
        "Boxes are x1, y1, x2, y2 in pixels, with x1 <= x2 and y1 <= y2"
    )


def move_points(
    points: Tensor,
    rows: Tensor | None,
    ops: Tensor,
    values: Tensor,
    steps: str,
    widths: Sequence[int],
    sizes: list[int],
    order: Sequence[int],
    clips: bool = True,
) -> Tensor:
    """Both in one, as exported programs of version 1 call it. It gives a box as 16 numbers: the
    corners of its outline, twice."""
    if points.shape[2] == 16:
        points = points[..., [8, 9, 12, 13]]
    if not widths:  # the plan is then empty
        count = len(points) if rows is None else len(sizes) // 2  # all rows of a batch are alike
        ops, values = empty_plan(count, 0, points.device)
    ops, values = sent(ops, points.device), sent(values, points.device)
    table = map_table(ops, values, steps, widths, sizes, len(sizes) > 2, "auto")
    if points.shape[2] == 2:
        return follow_unchecked_maps(table, None, None, clips, 0, points, rows, order, "auto")[0]
    (boxes,) = follow_unchecked_maps(table, points, rows, clips, 0, None, None, (), "auto")
    return boxes[..., [0, 1, 2, 1, 2, 3, 0, 3] * 2].contiguous()
