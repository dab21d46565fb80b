"""Moves segmentation masks. Nearest-neighbour maps compose exactly, so one gather does them all."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import affine, geometry, memory, recipe, tiling, traits, warp
from uniaug_gpu.kernels.augment.geometry import clamped_span, whole, within
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCK = 512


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
    ignore: tl.int64,
    WARP: tl.constexpr,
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
    inside, height, width = flat < pixels, size[0], size[1]
    while moves > 0:
        moves -= 1
        move_ptr = moves_ptr + moves * recipe.MOVE_WIDTH
        slot = number * slots + tl.load(move_ptr + recipe.MOVE.slot)
        op, own_ptr = tl.load(ops_ptr + slot), values_ptr + slot * codes.VALUES
        tall, wide = tl.load(move_ptr + recipe.MOVE.height), tl.load(move_ptr + recipe.MOVE.width)
        kind = tl.load(move_ptr + recipe.MOVE.kind)
        if list_ptr is not None:
            if tall == 0:
                size_ptr = sizes_ptr + 2 * (wide * batch + number)
                tall, wide = tl.load(size_ptr).to(tl.int32), tl.load(size_ptr + 1).to(tl.int32)
        if kind == recipe.MOVE_WARP:
            if warps_ptr is not None:
                warp_rows -= batch
                x, y = warp.nearest(
                    warps_ptr + (warp_rows + number) * warp_pitch, x, y, (tall, wide), WARP
                )
        elif kind == recipe.MOVE_SCALED:
            x, y = x + whole(tl.load(own_ptr + 1)), y + whole(tl.load(own_ptr))
            down = tl.maximum(whole(tl.load(own_ptr + 2)), 1)
            across = tl.maximum(whole(tl.load(own_ptr + 3)), 1)
            inside &= within(x, across) & within(y, down)
            x, y = (2 * x + 1) * wide // (2 * across), (2 * y + 1) * tall // (2 * down)
        elif kind == recipe.MOVE_RESIZED:
            top, down = clamped_span(own_ptr, tall)
            left, across = clamped_span(own_ptr + 1, wide)
            x, y = (
                left + (2 * x + 1) * across // (2 * width),
                top + (2 * y + 1) * down // (2 * height),
            )
        elif kind != recipe.MOVE_OP:
            x, y = x + whole(tl.load(own_ptr + 1)), y + whole(tl.load(own_ptr))
            if kind != codes.CONSTANT:
                x, y = geometry.pad(x, wide, kind), geometry.pad(y, tall, kind)
        elif traits.moves(op):
            matrix = affine.matrix_of(op, tl.load(own_ptr), (tall, wide), affine.NEAREST)
            x, y = affine.mapped(matrix, x, y, affine.NEAREST)
        inside &= within(x, wide) & within(y, tall)
        height, width = tall, wide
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
    sizes: torch.Tensor | None,
    ignore: int,
    warps: list[tuple[recipe.Move, recipe.Reader]],
    largest: tuple[int, int],
) -> None:
    """The masks are integers. `moves` holds `Move`s, and `sizes` a list's at each stage. No warp
    gets masks larger than `largest`."""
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
        moves=moves.shape[0],
        warps_ptr=table,
        warp_rows=len(warps) * batch,
        warp_pitch=0 if table is None else table.shape[1],
        ignore=ignore,
        WARP=ops.pop() if len(ops) == 1 else None,
        BLOCK=BLOCK,
        warps=4,
    )
