"""Moves segmentation masks. Nearest-neighbour maps compose exactly, so one gather does them all."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import (
    affine,
    formulas,
    geometry,
    memory,
    recipe,
    resize_weights,
    tiling,
    traits,
    warp,
)
from uniaug_gpu.kernels.augment.geometry import clamped_span, whole, within
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCK = 512


@triton.jit
def _size_before(
    move_ptr: tl.tensor, sizes_ptr: tl.tensor, batch: tl.tensor, number: tl.tensor
) -> tl.tuple:
    tall, wide = tl.load(move_ptr + recipe.MOVE.height), tl.load(move_ptr + recipe.MOVE.width)
    if sizes_ptr is not None:
        if tall == 0:
            size_ptr = sizes_ptr + 2 * (wide * batch + number)
            tall, wide = tl.load(size_ptr).to(tl.int32), tl.load(size_ptr + 1).to(tl.int32)
    return tall, wide


@triton.jit(
    do_not_specialize=["slots", "move", "batch", "start", "longest"],
    do_not_specialize_on_alignment=["values_ptr"],
)
def places_kernel(
    values_ptr: tl.tensor,
    moves_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    places_ptr: tl.tensor,
    slots: tl.tensor,
    move: tl.tensor,
    batch: tl.tensor,
    start: tl.tensor,
    longest: tl.tensor,
    FLOORS: tl.constexpr,
) -> None:
    """One program writes the source of each row (axis 0) or column (axis 1) of one resized mask,
    or -1 for padding. Pillow adds its way along, and the sums' last bits decide ties."""
    number, axis = tl.program_id(0).to(tl.int64), tl.program_id(1)
    move_ptr = moves_ptr + move * recipe.MOVE_WIDTH
    before = _size_before(move_ptr, sizes_ptr, batch, number)
    after = _size_before(move_ptr + recipe.MOVE_WIDTH, sizes_ptr, batch, number)
    side, count = tl.where(axis == 0, before[0], before[1]), tl.where(axis == 0, after[0], after[1])
    slot = number * slots + tl.load(move_ptr + recipe.MOVE.slot)
    own_ptr = values_ptr + slot * codes.VALUES + axis
    corner, length = clamped_span(own_ptr, side)
    skipped, resized = count * 0, count
    if tl.load(move_ptr + recipe.MOVE.kind) == recipe.MOVE_SCALED:
        corner, length = side * 0, side
        skipped, resized = whole(tl.load(own_ptr)), tl.maximum(whole(tl.load(own_ptr + 2)), 1)
    scale = length.to(tl.float64) / resized.to(tl.float64)
    position = scale * 0.5
    for _ in range(tl.minimum(skipped, resized)):
        position += scale
    places_ptr += ((start + number) * 2 + axis) * longest
    for at in range(count):
        is_inside = within(skipped + at, resized)
        nearest = resize_weights.floored(skipped + at, scale) if FLOORS else position.to(tl.int32)
        place = corner + tl.minimum(nearest, length - 1)
        tl.store(places_ptr + at, tl.where(is_inside, place, -1))
        position += tl.where(is_inside, scale, 0.0)


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_n", "stride_c", "stride_y", "stride_x", "planes", "out_height"),
        *(
            "out_width",
            "out_pixels",
            "out_magic",
            "out_shift",
            "tiles",
            "slots",
            "moves",
            "batch",
            "warp_rows",
            "warp_pitch",
            "place_rows",
            "longest",
            "ignore",
        ),
    ],
    do_not_specialize_on_alignment=["images_ptr", "index_ptr", "ops_ptr", "values_ptr"],
)
def segmentation_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    list_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    shapes_ptr: tl.tensor,
    tiles_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    moves_ptr: tl.tensor,
    warps_ptr: tl.tensor,
    places_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.int64,
    stride_c: tl.int64,
    stride_y: tl.int64,
    stride_x: tl.int64,
    planes: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    out_pixels: tl.tensor,
    out_magic: tl.tensor,
    out_shift: tl.tensor,
    batch: tl.tensor,
    tiles: tl.tensor,
    slots: tl.tensor,
    moves: tl.tensor,
    warp_rows: tl.tensor,
    warp_pitch: tl.tensor,
    place_rows: tl.tensor,
    longest: tl.tensor,
    ignore: tl.int64,
    WARP: tl.constexpr,
    DISTORTION: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program follows BLOCK output pixels of one mask back through every slot that moves."""
    number, tile = tiling.tile_of(tiles_ptr, tiles)
    size, before = tiling.shape_of(
        shapes_ptr, number, (out_height, out_width, out_pixels, out_magic, out_shift)
    )
    flat = tile * BLOCK + tl.arange(0, BLOCK)
    y = geometry.row_of(flat, size[3], size[4])
    x, pixels = flat - y * size[1], size[2]
    inside = flat < pixels
    while moves > 0:
        moves -= 1
        move_ptr = moves_ptr + moves * recipe.MOVE_WIDTH
        slot = number * slots + tl.load(move_ptr + recipe.MOVE.slot)
        op, own_ptr = tl.load(ops_ptr + slot), values_ptr + slot * codes.VALUES
        tall, wide = _size_before(move_ptr, sizes_ptr, batch, number)
        kind = tl.load(move_ptr + recipe.MOVE.kind)
        if kind <= recipe.MOVE_DISTORTION:
            if DISTORTION is not None:
                x, y = warp.distorted((ops_ptr + slot, own_ptr), x, y, (tall, wide), DISTORTION)
                x, y = x >> codes.DISTORTION_BITS, y >> codes.DISTORTION_BITS
                if kind != recipe.MOVE_DISTORTION:
                    x = warp.bordered(x, wide, recipe.MOVE_DISTORTION - kind)
                    y = warp.bordered(y, tall, recipe.MOVE_DISTORTION - kind)
        elif kind <= recipe.MOVE_WARP:
            if warps_ptr is not None:
                warp_rows -= batch
                row_ptr = warps_ptr + (warp_rows + number) * warp_pitch
                x, y = warp.nearest(row_ptr, x, y, (tall, wide), WARP)
                if kind != recipe.MOVE_WARP:
                    x = warp.bordered(x, wide, recipe.MOVE_WARP - kind)
                    y = warp.bordered(y, tall, recipe.MOVE_WARP - kind)
        elif (kind == recipe.MOVE_RESIZED) | (kind == recipe.MOVE_SCALED):
            if places_ptr is not None:
                place_rows -= batch
                rows_ptr = places_ptr + (place_rows + number) * 2 * longest
                y = tl.load(rows_ptr + y, inside, other=-1)
                x = tl.load(rows_ptr + longest + x, inside, other=-1)
        elif kind != recipe.MOVE_OP:
            x, y = x + whole(tl.load(own_ptr + 1)), y + whole(tl.load(own_ptr))
            if kind != codes.CONSTANT:
                x, y = geometry.pad(x, wide, kind), geometry.pad(y, tall, kind)
        elif traits.moves(op):
            matrix = affine.matrix_of(op, tl.load(own_ptr), (tall, wide), affine.NEAREST)
            x, y = affine.mapped(matrix, x, y, affine.NEAREST)
        inside &= within(x, wide) & within(y, tall)
    images = images_ptr, rows, stride_n, stride_c, stride_y, stride_x
    images_ptr, strides = memory.located(images, index_ptr, list_ptr, number)
    images_ptr += y.to(tl.int64) * strides[1] + x.to(tl.int64) * strides[2]
    out_ptr += planes * before + flat
    while planes > 0:
        planes -= 1
        label = tl.where(inside, tl.load(images_ptr, inside), ignore.to(out_ptr.dtype.element_ty))
        tl.store(out_ptr, label, flat < pixels)
        images_ptr += strides[0]
        out_ptr += pixels


def launch(
    source: tiling.Source,
    plan: tuple[torch.Tensor, torch.Tensor],
    target: tiling.Target,
    moves: torch.Tensor,
    resizes: list[tuple[int, bool]],
    sizes: torch.Tensor | None,
    ignore: int,
    warps: list[tuple[recipe.Move, recipe.Reader]],
    largest: tuple[int, int],
    distortion: tuple[recipe.Slotted, ...],
) -> None:
    """The masks are integers. `moves` holds `Move`s, and a last one that only gives the result's
    size. `resizes` are the numbers of those that resize, and whether each floors. `sizes` are a
    list's at each stage. No mask is ever larger than `largest`. At most one move is a
    `distortion`."""
    table, batch, ops = None, target.batch, {reader.op for _, reader in warps}
    if warps:
        length = max(warp.row_length(reader, largest) for _, reader in warps)
        table = plan[0].new_empty((len(warps) * batch, length), dtype=torch.int64)
        for number, (move, reader) in enumerate(warps):
            size = (
                (move.height, move.width)
                if move.height or sizes is None
                else (sizes, 2 * move.width * batch, 2)
            )
            warp.launch_matrices(plan, move.slot, reader, size, table, number * batch)
    places, longest = None, max(largest)
    if resizes:
        places = plan[0].new_empty((len(resizes) * batch, 2, longest), dtype=torch.int32)
    for number, (resize, floors) in enumerate(resizes):
        launch_exact(
            places_kernel,
            (batch, 2),
            values_ptr=plan[1],
            moves_ptr=moves,
            sizes_ptr=sizes,
            places_ptr=places,
            slots=plan[0].shape[1],
            move=resize,
            batch=batch,
            start=number * batch,
            longest=longest,
            FLOORS=floors,
            warps=1,
        )
    height, width = target.size
    programs, tiles = target.programs(-(-height * width // BLOCK))
    launch_exact(
        segmentation_kernel,
        (programs,),
        **source.arguments(),
        **memory.plan_arguments(*plan),
        **target.size_arguments("out_"),
        **tiles,
        sizes_ptr=sizes,
        shapes_ptr=target.shapes,
        moves_ptr=moves,
        out_ptr=target.out,
        planes=source.images.shape[-3],
        batch=target.batch,
        moves=len(moves) - 1,
        places_ptr=places,
        place_rows=len(resizes) * batch,
        longest=longest,
        warps_ptr=table,
        warp_rows=len(warps) * batch,
        warp_pitch=0 if table is None else table.shape[1],
        ignore=ignore,
        WARP=ops.pop() if len(ops) == 1 else None,
        DISTORTION=formulas.in_turn(distortion),
        BLOCK=BLOCK,
        warps=4,
    )
