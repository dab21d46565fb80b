"""Runs with no 8-bit op: gather, crop, flip, light, normalise and erase, rounding nothing."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import geometry, memory
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCK = 1024


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_y", "stride_x", "source_height", "source_width", "height", "width"),
        *("magic", "shift", "tiles", "slots", "first"),
    ],
    do_not_specialize_on_alignment=["index_ptr", "ops_ptr", "values_ptr"],
)
def view_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.tensor,
    stride_c: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pixels: tl.tensor,
    magic: tl.tensor,
    shift: tl.tensor,
    tiles: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    LAYOUT: tl.constexpr,
    BLOCK: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """One program writes BLOCK consecutive pixels of one output image, in all channels."""
    number = (tl.program_id(0) // tiles).to(tl.int64)
    plan = memory.plan_from((ops_ptr, values_ptr), number * slots + first)
    flat = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    y = geometry.row_of(flat, magic, shift)
    x = flat - y * width
    source, source_x, source_y, inside = flat, x, y, flat < pixels
    if RECIPE.after.slots:
        source_size = source_height, source_width
        view = geometry.window(
            plan, (height, width), source_size, RECIPE.after.slots, RECIPE.after.crop
        )
        source_x, source_y, seen = geometry.through(view, x, y, source_size, RECIPE.after.padding)
        source, inside = source_y * source_width + source_x, inside & seen
    images_ptr += memory.source_row(index_ptr, number, rows) * stride_n
    images_ptr += memory.offsets(source, source_x, source_y, (stride_c, stride_y, stride_x), LAYOUT)
    out_ptr += number * RECIPE.channels * pixels
    finish = memory.read_finish(memory.plan_from(plan, RECIPE.after.slots), RECIPE)
    dtype: tl.constexpr = images_ptr.dtype.element_ty
    loaded: tl.tuple = ()
    # All loads are in flight before a store.
    for channel in tl.static_range(tl.constexpr(RECIPE.channels)):
        loaded += (tl.load(images_ptr + channel * tl.cast(stride_c, tl.int64), inside),)
    for channel in tl.static_range(tl.constexpr(RECIPE.channels)):
        if dtype == tl.uint8:
            value = memory.stored(loaded[channel].to(tl.int32), 0, dtype, out_ptr, RECIPE)
        else:
            value = loaded[channel].to(tl.float32)
        place = flat, x, y, pixels, inside
        memory.store_channel(out_ptr, value, place, finish, channel, dtype, RECIPE)


def launch(
    images: torch.Tensor,
    index: torch.Tensor | None,
    ops: torch.Tensor,
    values: torch.Tensor,
    out: torch.Tensor,
    run: Run,
) -> None:
    height, width = run.out_size
    tiles = -(-height * width // BLOCK)
    launch_exact(
        view_kernel,
        (out.shape[0] * tiles,),
        **memory.source_arguments(images, index),
        **memory.plan_arguments(ops, values),
        out_ptr=out,
        source_height=images.shape[2],
        source_width=images.shape[3],
        height=height,
        width=width,
        pixels=height * width,
        **geometry.row_divisor(width),
        tiles=tiles,
        first=run.first,
        LAYOUT=memory.layout_of(images),
        BLOCK=BLOCK,
        RECIPE=run.recipe,
        warps=4,
    )
