"""JPEG's loss. One launch codes and decodes the 8x8 blocks, and `view` makes colours of them.

An image's row of the table has the same room for each component, which lies block by block.
"""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import memory, tiling
from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.augment.tiling import Source
from uniaug_gpu.kernels.augment.view_reads import pixels_at
from uniaug_gpu.kernels.common import codes, jpeg
from uniaug_gpu.kernels.common.intrinsics import jitted
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCKS = 16  # of a program, with a thread for each of a block's eight lines
_forward, _backward = jitted(jpeg.forward), jitted(jpeg.backward)
_to_ycbcr, _over_luma = jitted(jpeg.to_ycbcr), jitted(jpeg.over_luma)


@triton.jit
def _decoded_at(
    plane_ptr: tl.tensor, x: tl.tensor, y: tl.tensor, width: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    block = (y >> 3) * ((width + 7) >> 3) + (x >> 3)
    return tl.load(plane_ptr + block * 64 + (y & 7) * 8 + (x & 7), mask).to(tl.int32)


@triton.jit
def _chroma_at(
    plane_ptr: tl.tensor, x: tl.tensor, y: tl.tensor, size: tl.tuple, mask: tl.tensor
) -> tl.tensor:
    """At full resolution. On each axis it weighs the nearer of two values three times."""
    tall, wide = (size[0] + 1) >> 1, (size[1] + 1) >> 1
    other_x = tl.minimum(tl.maximum((x >> 1) + (x & 1) * 2 - 1, 0), wide - 1)
    other_y = tl.minimum(tl.maximum((y >> 1) + (y & 1) * 2 - 1, 0), tall - 1)
    total = 9 * _decoded_at(plane_ptr, x >> 1, y >> 1, wide, mask)
    total += 3 * _decoded_at(plane_ptr, other_x, y >> 1, wide, mask)
    total += 3 * _decoded_at(plane_ptr, x >> 1, other_y, wide, mask)
    return (total + _decoded_at(plane_ptr, other_x, other_y, wide, mask) + 8 - (x & 1)) >> 4


@triton.jit
def _level(value: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0), 255)


@triton.jit
def decoded(
    values: tl.tuple,
    plan: tl.tuple,
    row_ptr: tl.tensor,
    pitch: tl.tensor,
    read: tl.tuple,
    size: tl.tuple,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    is_drawn = tl.load(plan[0]) == codes.JPEG
    x, y, mask = read[1], read[2], (read[0] < size[2]) & is_drawn
    luma = _decoded_at(row_ptr, x, y, size[1], mask)
    levels: tl.tuple = (luma,)
    if len(values) == 3:
        cb = _chroma_at(row_ptr + pitch // 3, x, y, size, mask)
        more = _over_luma(cb, _chroma_at(row_ptr + pitch // 3 * 2, x, y, size, mask))
        levels = ()
        for channel in tl.static_range(3):
            levels += (_level(luma + (more[2 - channel if RECIPE.reader.how else channel] >> 16)),)
    return memory.from_levels(levels, values, is_drawn)


@triton.jit
def _component_at(
    source: tl.tuple,
    x: tl.tensor,
    y: tl.tensor,
    size: tl.tuple,
    LAYOUT: tl.constexpr,
    CHANNELS: tl.constexpr,
    SWAPPED: tl.constexpr,
) -> tl.tensor:
    """This program's, of a pixel. Beyond the image its edge is repeated."""
    x, y = tl.minimum(x, size[1] - 1), tl.minimum(y, size[0] - 1)
    stored = pixels_at(source, (y * size[1] + x, x, y), x >= 0, LAYOUT, CHANNELS)
    level = memory.to_level(stored[2 if SWAPPED and CHANNELS == 3 else 0])
    if CHANNELS == 3:
        blue = memory.to_level(stored[0 if SWAPPED else 2])
        luma, cb, cr = _to_ycbcr(level, memory.to_level(stored[1]), blue)
        level = tl.where(tl.program_id(1) == 0, luma, tl.where(tl.program_id(1) == 1, cb, cr)) >> 16
    return level


@triton.jit
def _rounded(line: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    out: tl.tuple = ()
    for entry in tl.static_range(8):
        out += ((line[entry] + (1 << BITS - 1)) >> BITS,)
    return out


@triton.jit
def _transposed(
    line: tl.tuple, block_ptr: tl.tensor, number: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    """A block's threads exchange their lines through its place in the table."""
    for entry in tl.static_range(8):
        tl.store(block_ptr + 8 * number + entry, line[entry], mask)
    tl.debug_barrier()
    out: tl.tuple = ()
    for entry in tl.static_range(8):
        out += (tl.load(block_ptr + 8 * entry + number, mask).to(tl.int32),)
    tl.debug_barrier()
    return out


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_y", "stride_x", "height", "width", "slots", "first", "groups", "room")
    ],
    do_not_specialize_on_alignment=["index_ptr", "ops_ptr", "values_ptr"],
)
def blocks_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    list_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    steps_ptr: tl.tensor,
    table_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.tensor,
    stride_c: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    groups: tl.tensor,
    room: tl.tensor,
    LAYOUT: tl.constexpr,
    CHANNELS: tl.constexpr,
    SWAPPED: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """One program codes and decodes BLOCKS blocks of one component of one image."""
    number, group = tiling.tile_of(None, groups)
    plan = memory.plan_from((ops_ptr, values_ptr), number * slots + first)
    size = tiling.source_size(list_ptr, number, (height, width))
    halved = (tl.program_id(1) > 0).to(tl.int32)
    tall, wide = (size[0] + halved) >> halved, (size[1] + halved) >> halved
    across = (wide + 7) >> 3
    count = across * ((tall + 7) >> 3)
    if (tl.load(plan[0]) != codes.JPEG) | (group * BLOCKS >= count):
        return
    images = images_ptr, rows, stride_n, stride_c, stride_y, stride_x
    source = memory.located(images, index_ptr, list_ptr, number)
    block, line = group * BLOCKS + tl.arange(0, 8 * BLOCKS) // 8, tl.arange(0, 8 * BLOCKS) % 8
    y = tl.minimum(block // across * 8 + line, tall - 1) << halved
    row: tl.tuple = ()
    for entry in tl.static_range(8):
        x = (block % across * 8 + entry) << halved
        level = _component_at(source, x, y, size, LAYOUT, CHANNELS, SWAPPED)
        if CHANNELS == 3:
            if halved != 0:
                level += _component_at(source, x + 1, y, size, LAYOUT, CHANNELS, SWAPPED)
                level += _component_at(source, x, y + 1, size, LAYOUT, CHANNELS, SWAPPED)
                level += _component_at(source, x + 1, y + 1, size, LAYOUT, CHANNELS, SWAPPED)
                level = (level + 1 + entry % 2) >> 2
        row += (level - 128,)

    block_ptr = table_ptr + (number * CHANNELS + tl.program_id(1)) * room + block * 64
    column = _transposed(_rounded(_forward(row), jpeg.ROW_BITS), block_ptr, line, block < count)
    column = _rounded(_forward(column), jpeg.COLUMN_BITS)
    steps_ptr += 128 * clamp(tl.load(plan[1]), 1.0, 100.0).to(tl.int32) + 64 * halved
    kept: tl.tuple = ()
    for entry in tl.static_range(8):  # a coefficient is eight times its real size
        step = tl.load(steps_ptr + 8 * entry + line)
        nearest = (tl.abs(column[entry]) + 4 * step) // (8 * step) * step
        kept += (tl.where(column[entry] < 0, -nearest, nearest),)
    column = _rounded(_backward(kept), jpeg.BACK_COLUMN_BITS)
    row = _transposed(column, block_ptr, line, block < count)
    row = _rounded(_backward(row), jpeg.BACK_ROW_BITS)
    for entry in tl.static_range(8):
        tl.store(block_ptr + 8 * line + entry, _level(row[entry] + 128), block < count)


def launch_blocks(
    source: Source, plan: tuple[torch.Tensor, torch.Tensor], run: Run, steps: torch.Tensor
) -> torch.Tensor:
    """`steps` are `jpeg.steps`."""
    sizes = source.listing.sizes if source.listing else [source.size]
    blocks = max(-(-int(height) // 8) * -(-int(width) // 8) for height, width in sizes)
    batch, channels, groups = len(plan[0]), run.recipe.channels, -(-blocks // BLOCKS)
    table = plan[0].new_empty((batch, channels * blocks * 64), dtype=torch.int16)
    launch_exact(
        blocks_kernel,
        (batch * groups, channels),
        **source.arguments(),
        **memory.plan_arguments(*plan),
        steps_ptr=steps,
        table_ptr=table,
        height=source.size[0],
        width=source.size[1],
        first=run.first,
        groups=groups,
        room=blocks * 64,
        LAYOUT=source.layout,
        CHANNELS=channels,
        SWAPPED=bool(run.recipe.reader.how),
        BLOCKS=BLOCKS,
        warps=BLOCKS // 4,
    )
    return table
