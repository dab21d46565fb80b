"""Moves segmentation masks. Nearest-neighbour maps compose exactly, so one gather does them all."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import affine, geometry, memory, recipe, traits
from uniaug_gpu.kernels.augment.geometry import clamped_span, whole, within
from uniaug_gpu.kernels.augment.memory import listed
from uniaug_gpu.kernels.common import codes, lists
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCK = 512


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_n", "stride_c", "stride_y", "stride_x", "planes", "out_height"),
        *("out_width", "magic", "shift", "tiles", "slots", "moves", "ignore"),
    ],
    do_not_specialize_on_alignment=["images_ptr", "index_ptr", "ops_ptr", "values_ptr"],
)
def segmentation_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    list_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    moves_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.int64,
    stride_c: tl.int64,
    stride_y: tl.int64,
    stride_x: tl.int64,
    planes: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    magic: tl.tensor,
    shift: tl.tensor,
    tiles: tl.tensor,
    slots: tl.tensor,
    moves: tl.tensor,
    ignore: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """One program follows BLOCK output pixels of one mask back through every slot that moves."""
    number = (tl.program_id(0) // tiles).to(tl.int64)
    flat = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    y = geometry.row_of(flat, magic, shift)
    x, pixels = flat - y * out_width, out_height * out_width
    inside, height, width = flat < pixels, out_height, out_width
    while moves > 0:
        moves -= 1
        move_ptr = moves_ptr + moves * recipe.MOVE_WIDTH
        slot = number * slots + tl.load(move_ptr + recipe.MOVE.slot)
        op, own_ptr = tl.load(ops_ptr + slot), values_ptr + slot * codes.VALUES
        tall, wide = tl.load(move_ptr + recipe.MOVE.height), tl.load(move_ptr + recipe.MOVE.width)
        kind = tl.load(move_ptr + recipe.MOVE.kind)
        if list_ptr is not None:
            if tall == 0:
                tall = listed(list_ptr, number, lists.LISTED.height).to(tl.int32)
                wide = listed(list_ptr, number, lists.LISTED.width).to(tl.int32)
        if kind == recipe.MOVE_RESIZED:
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
    out_ptr += number * planes * pixels + flat
    while planes > 0:
        planes -= 1
        label = tl.where(inside, tl.load(images_ptr, inside), ignore.to(out_ptr.dtype.element_ty))
        tl.store(out_ptr, label, flat < pixels)
        images_ptr += strides[0]
        out_ptr += pixels


def launch(
    masks: torch.Tensor,
    index: torch.Tensor | None,
    listed: torch.Tensor | None,
    ops: torch.Tensor,
    values: torch.Tensor,
    moves: torch.Tensor,
    out: torch.Tensor,
    ignore: int,
) -> None:
    """`masks` and `out` are integers, `moves` holds `Move`s, and `listed` any `Listed`s."""
    batch, planes, height, width = out.shape
    tiles = -(-height * width // BLOCK)
    launch_exact(
        segmentation_kernel,
        (batch * tiles,),
        **memory.source_arguments(masks, index),
        **memory.plan_arguments(ops, values),
        list_ptr=listed,
        moves_ptr=moves,
        out_ptr=out,
        planes=planes,
        out_height=height,
        out_width=width,
        **geometry.row_divisor(width),
        tiles=tiles,
        moves=moves.shape[0],
        ignore=ignore,
        BLOCK=BLOCK,
        warps=4,
    )
