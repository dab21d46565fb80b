"""Moves segmentation masks. Nearest-neighbour maps compose exactly, so one gather does them all."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import geometry, memory
from uniaug_gpu.kernels.augment.geometry import whole, within
from uniaug_gpu.kernels.augment.resize import clamped_span
from uniaug_gpu.kernels.common import codes, launching

BLOCK = 512


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_n", "stride_c", "stride_y", "stride_x", "planes", "out_height"),
        *("out_width", "magic", "shift", "tiles", "slots", "moves", "ignore"),
    ],
    do_not_specialize_on_alignment=["masks_ptr", "index_ptr", "ops_ptr", "values_ptr"],
)
def segmentation_kernel(
    masks_ptr: tl.tensor,
    index_ptr: tl.tensor,
    shapes_ptr: tl.tensor,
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
        move_ptr = moves_ptr + 4 * moves  # a `runs.Move`
        slot = number * slots + tl.load(move_ptr)
        op, own_ptr = tl.load(ops_ptr + slot), values_ptr + slot * codes.VALUES
        tall, wide, kind = tl.load(move_ptr + 1), tl.load(move_ptr + 2), tl.load(move_ptr + 3)
        if shapes_ptr is not None:
            if moves == 0:
                tall = tl.load(shapes_ptr + 4 * number + 1).to(tl.int32)
                wide = tl.load(shapes_ptr + 4 * number + 2).to(tl.int32)
        if kind == codes.MOVE_RESIZED:
            top, down = clamped_span(own_ptr, tall)
            left, across = clamped_span(own_ptr + 1, wide)
            x, y = (
                left + (2 * x + 1) * across // (2 * width),
                top + (2 * y + 1) * down // (2 * height),
            )
        elif kind != codes.MOVE_OP:
            x, y = x + whole(tl.load(own_ptr + 1)), y + whole(tl.load(own_ptr))
            if kind != codes.CONSTANT:
                x, y = geometry.pad(x, wide, kind), geometry.pad(y, tall, kind)
        elif geometry.moves_pixels(op):
            matrix = geometry.fixed_affine(op, tl.load(own_ptr), tall, wide)
            x, y = geometry.mapped(matrix, y * wide + x, y)
        inside &= within(x, wide) & within(y, tall)
        height, width = tall, wide
    if shapes_ptr is None:
        masks_ptr += memory.source_row(index_ptr, number, rows) * stride_n
    else:
        masks_ptr += tl.load(shapes_ptr + 4 * number)
        stride_y = tl.load(shapes_ptr + 4 * number + 2)
    masks_ptr += y.to(tl.int64) * stride_y + x.to(tl.int64) * stride_x
    out_ptr += number * planes * pixels + flat
    while planes > 0:
        planes -= 1
        label = tl.where(inside, tl.load(masks_ptr, inside), ignore.to(out_ptr.dtype.element_ty))
        tl.store(out_ptr, label, flat < pixels)
        masks_ptr += stride_c
        out_ptr += pixels


def launch(
    masks: torch.Tensor,
    index: torch.Tensor | None,
    shapes: torch.Tensor | None,
    ops: torch.Tensor,
    values: torch.Tensor,
    moves: torch.Tensor,
    out: torch.Tensor,
    ignore: int,
) -> None:
    """`masks` and `out` are integers, `moves` is (n, 4) int32, and `shapes` is as in `resize`."""
    batch, planes, height, width = out.shape
    strides = masks.stride() if shapes is None else (0, masks.stride(0), 0, 1)
    tiles = -(-height * width // BLOCK)
    launching.start(
        segmentation_kernel,
        (batch * tiles,),
        *(masks, index, shapes, ops, values, moves, out, masks.shape[0], *strides, planes),
        *(height, width, *geometry.row_divisor(width), tiles, ops.shape[1], moves.shape[0], ignore),
        BLOCK,
        warps=4,
    )
