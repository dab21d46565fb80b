"""The table of a call's maps, and the boxes and keypoints that go through it.

The arithmetic is in `kernels/formulas`. A program is one warp, so each thread has one image or
object, and reads only what it has itself written of a polygon.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import memory
from uniaug_gpu.kernels.augment.spelling import spelt
from uniaug_gpu.kernels.common import codes, geometry
from uniaug_gpu.kernels.common.launching import launch_kept
from uniaug_gpu.kernels.formulas import maps, points

BLOCK = 32
_points = spelt(points)
_map_of, _move_box, _move_keypoint = spelt(maps).map_of, _points.move_box, _points.move_keypoint


@triton.jit
def _size(
    field_ptr: tl.tensor, sizes_ptr: tl.tensor, batch: tl.tensor, image: tl.tensor
) -> tl.tuple:
    """From a `Move`'s height and width."""
    zero = tl.zeros(image.shape, tl.float64)
    height, width = zero + tl.load(field_ptr), zero + tl.load(field_ptr + 1)
    if sizes_ptr is not None:
        if tl.load(field_ptr) == 0:
            size_ptr = sizes_ptr + 2 * (width.to(tl.int64) * batch + image)
            height, width = tl.load(size_ptr).to(tl.float64), tl.load(size_ptr + 1).to(tl.float64)
    return height, width


@triton.jit(
    do_not_specialize=["slots", "batch"],
    do_not_specialize_on_alignment=["ops_ptr", "values_ptr", "moves_ptr", "sizes_ptr", "maps_ptr"],
)
def maps_kernel(
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    moves_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    maps_ptr: tl.tensor,
    slots: tl.tensor,
    batch: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One program writes one move's `Map` for BLOCK images."""
    number, lanes = tl.program_id(1), tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    image, move_ptr = tl.minimum(lanes, batch - 1), moves_ptr + number * geometry.MOVE_WIDTH
    slot = image * slots + tl.load(move_ptr + geometry.MOVE.slot).to(tl.int64)
    size = _size(move_ptr + geometry.MOVE.height, sizes_ptr, batch, image)
    result = _size(move_ptr + geometry.MOVE.result_height, sizes_ptr, batch, image)
    entries = _map_of(move_ptr, ops_ptr + slot, values_ptr + slot * codes.VALUES, size, result)
    maps_ptr += (image * tl.num_programs(1) + number) * geometry.MAP_WIDTH
    for entry in tl.static_range(len(entries)):
        tl.store(maps_ptr + entry, entries[entry], lanes < batch)


@triton.jit
def _first_map(
    maps_ptr: tl.tensor, count: tl.tensor, rows_ptr: tl.tensor, group: tl.tensor
) -> tl.tensor:
    row = group if rows_ptr is None else tl.load(rows_ptr + group)
    return maps_ptr + row * count * geometry.MAP_WIDTH


@triton.jit(
    do_not_specialize=[
        *("count", "boxes", "boxes_a_group", "is_rotated", "clips"),
        *("keypoints", "keypoints_a_group", "twins"),
    ],
    do_not_specialize_on_alignment=[
        *("maps_ptr", "boxes_ptr", "box_rows_ptr", "boxes_out_ptr", "polygons_ptr"),
        *("keypoints_ptr", "keypoint_rows_ptr", "keypoints_out_ptr", "order_ptr"),
    ],
)
def points_kernel(
    maps_ptr: tl.tensor,
    boxes_ptr: tl.tensor,
    box_rows_ptr: tl.tensor,
    boxes_out_ptr: tl.tensor,
    polygons_ptr: tl.tensor,
    keypoints_ptr: tl.tensor,
    keypoint_rows_ptr: tl.tensor,
    keypoints_out_ptr: tl.tensor,
    order_ptr: tl.tensor,
    count: tl.tensor,
    boxes: tl.tensor,
    boxes_a_group: tl.tensor,
    is_rotated: tl.tensor,
    clips: tl.tensor,
    least_share: tl.tensor,
    keypoints: tl.tensor,
    keypoints_a_group: tl.tensor,
    twins: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One program moves BLOCK boxes, and BLOCK keypoints."""
    lanes = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    if boxes_ptr is not None:
        if tl.program_id(0) * BLOCK < boxes:
            box = tl.minimum(lanes, boxes - 1)
            first_map = _first_map(maps_ptr, count, box_rows_ptr, box // boxes_a_group)
            place, polygon = box * (4 + 4 * is_rotated), lanes * geometry.POLYGON_ROOM
            _move_box(
                first_map,
                count,
                boxes_ptr + place,
                boxes_out_ptr + place,
                polygons_ptr + polygon,
                (is_rotated, clips, least_share),
                lanes < boxes,
            )
    if keypoints_ptr is not None:
        if tl.program_id(0) * BLOCK < keypoints:
            point = tl.minimum(lanes, keypoints - 1)
            first_map = _first_map(maps_ptr, count, keypoint_rows_ptr, point // keypoints_a_group)
            to_twin = tl.load(order_ptr + point % twins) - point % twins
            pointers = keypoints_ptr + 2 * point, keypoints_out_ptr + 2 * point
            _move_keypoint(first_map, count, pointers[0], pointers[1], to_twin, lanes < keypoints)


def launch_maps(
    plan: tuple[torch.Tensor, torch.Tensor],
    moves: torch.Tensor,
    sizes: torch.Tensor | None,
    out: torch.Tensor,
) -> None:
    batch, count, _ = out.shape
    launch_kept(
        maps_kernel,
        (-(-batch // BLOCK), count),
        **memory.plan_arguments(*plan),
        moves_ptr=moves,
        sizes_ptr=sizes,
        maps_ptr=out,
        batch=batch,
        BLOCK=BLOCK,
    )


def launch_points(
    table: torch.Tensor, objects: geometry.Objects, order: torch.Tensor
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """`order` is that of `objects`, on the device, and has at least one entry."""
    arguments: dict[str, Any] = {}
    for name, given in (("boxes", objects.boxes), ("keypoints", objects.keypoints)):
        groups, each, _ = (0, 1, 0) if given is None else given.shape
        arguments |= {f"{name}_ptr": given, name: groups * each, f"{name}_a_group": each}
        arguments[f"{name}_out_ptr"] = None if given is None else torch.empty_like(given)
    box_programs, point_programs = (-(-arguments[name] // BLOCK) for name in ("boxes", "keypoints"))
    launch_kept(
        points_kernel,
        (max(box_programs, point_programs),),
        **arguments,
        maps_ptr=table,
        box_rows_ptr=objects.box_rows,
        keypoint_rows_ptr=objects.keypoint_rows,
        polygons_ptr=table.new_empty(max(1, box_programs * BLOCK * geometry.POLYGON_ROOM)),
        order_ptr=order,
        count=table.shape[1],
        is_rotated=int(objects.are_rotated),
        clips=int(objects.clips),
        least_share=float(objects.least_share),
        twins=len(order),
        BLOCK=BLOCK,
    )
    return arguments["boxes_out_ptr"], arguments["keypoints_out_ptr"]
