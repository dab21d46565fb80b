"""CLAHE. One launch makes each tile's table of 256 levels, and `view` then blends four of them."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import geometry, memory, tiling
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.augment.tiling import Source
from uniaug_gpu.kernels.augment.view_reads import pixels_at
from uniaug_gpu.kernels.common import clahe, codes
from uniaug_gpu.kernels.common.intrinsics import jitted
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCK = 1024
_tile_size, _share_of, _blended = map(jitted, (clahe.tile_size, clahe.share_of, clahe.blended))


@triton.jit
def _between_tiles(place: tl.tensor, side: tl.tensor, tiles: tl.tensor) -> tl.tuple:
    """The two tiles whose centres lie around a place, and their weights."""
    scale = tl.div_rn(tl.full([], 1, tl.float32), side.to(tl.float32))
    position = place.to(tl.float32) * scale - 0.5
    first, weight = tl.floor(position).to(tl.int32), position - tl.floor(position)
    return (tl.maximum(first, 0), tl.minimum(first + 1, tiles - 1)), (1.0 - weight, weight)


@triton.jit
def equalised(
    values: tl.tuple,
    plan: tl.tuple,
    tables_ptr: tl.tensor,
    read: tl.tuple,
    size: tl.tuple,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    DOWN: tl.constexpr = RECIPE.reader.tiles_down
    ACROSS: tl.constexpr = RECIPE.reader.tiles_across
    is_drawn = tl.load(plan[0]) == codes.CLAHE
    tall, wide = _tile_size(size, (DOWN, ACROSS))
    rows, down = _between_tiles(read[2], tall, DOWN)
    columns, across = _between_tiles(read[1], wide, ACROSS)
    levels: tl.tuple = ()
    for channel in tl.static_range(len(values)):
        level = memory.to_level(values[channel])
        if channel == 0 or not RECIPE.reader.how:
            corners: tl.tuple = ()
            for corner in tl.static_range(4):
                tile = (channel * DOWN + rows[corner // 2]) * ACROSS + columns[corner % 2]
                entry = tl.load(tables_ptr + 256 * tile + level, (read[0] < size[2]) & is_drawn)
                corners += (entry.to(tl.float32),)
            level = memory.narrow(_blended(corners, across, down), tl.uint8).to(tl.int32)
        levels += (level,)
    return memory.from_levels(levels, values, is_drawn)


@triton.jit
def _table(counts: tl.tensor, area: tl.tensor, limit: tl.tensor) -> tl.tensor:
    level, darkest = tl.arange(0, 256), 0
    if limit > 0:
        most = tl.minimum(limit, 256.0) * area.to(tl.float32) * (1 / 256)
        clipped = tl.minimum(counts, tl.maximum(most.to(tl.int32), 1))
        counts = clipped + _share_of(tl.sum(counts - clipped, 0), level)
    else:
        darkest = tl.sum(
            tl.where(level == tl.min(tl.where(counts > 0, level, 255), 0), counts, 0), 0
        )
    scale = tl.div_rn(tl.full([], 255, tl.float32), tl.maximum(area - darkest, 1).to(tl.float32))
    equalised = tl.maximum(tl.cumsum(counts, 0) - darkest, 0).to(tl.float32) * scale
    return tl.where(darkest < area, memory.narrow(equalised, tl.uint8), level.to(tl.uint8))


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_y", "stride_x", "height", "width", "slots", "first", "down", "across")
    ],
    do_not_specialize_on_alignment=["index_ptr", "ops_ptr", "values_ptr"],
)
def tables_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    list_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    tables_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.tensor,
    stride_c: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    LAYOUT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program makes the table of one tile of one channel of one image."""
    number, tile = tiling.tile_of(None, down * across)
    plan = memory.plan_from((ops_ptr, values_ptr), number * slots + first)
    if tl.load(plan[0]) != codes.CLAHE:
        return
    images, channel = (images_ptr, rows, stride_n, stride_c, stride_y, stride_x), tl.program_id(1)
    image_ptr, strides = memory.located(images, index_ptr, list_ptr, number)
    source = image_ptr + channel.to(tl.int64) * strides[0], strides
    size = tiling.source_size(list_ptr, number, (height, width))
    tall, wide = _tile_size(size, (down, across))
    counts = tl.zeros([256], tl.int32)
    for start in range(0, tall * wide, BLOCK):
        at = start + tl.arange(0, BLOCK)
        y = geometry.pad(tile // across * tall + at // wide, size[0], codes.REFLECT)
        x = geometry.pad(tile % across * wide + at % wide, size[1], codes.REFLECT)
        value = pixels_at(source, (y * size[1] + x, x, y), at < tall * wide, LAYOUT, 1)[0]
        counts += tl.histogram(tl.where(at < tall * wide, memory.to_level(value), 0), 256)
    level, idle = tl.arange(0, 256), tl.cdiv(tall * wide, BLOCK) * BLOCK - tall * wide
    table = _table(counts - tl.where(level == 0, idle, 0), tall * wide, tl.load(plan[1]))
    place = (number * tl.num_programs(1) + channel) * down * across + tile
    tl.store(tables_ptr + 256 * place + level, table)


def launch_tables(
    source: Source, plan: tuple[torch.Tensor, torch.Tensor], run: Run
) -> torch.Tensor:
    reader, batch = run.recipe.reader, len(plan[0])
    tiles, channels = (
        reader.tiles_down * reader.tiles_across,
        1 if reader.how else run.recipe.channels,
    )
    tables = plan[0].new_empty((batch, channels * tiles * 256), dtype=torch.uint8)
    launch_exact(
        tables_kernel,
        (batch * tiles, channels),
        **source.arguments(),
        **memory.plan_arguments(*plan),
        tables_ptr=tables,
        height=source.size[0],
        width=source.size[1],
        first=run.first,
        down=reader.tiles_down,
        across=reader.tiles_across,
        LAYOUT=source.layout,
        BLOCK=BLOCK,
        warps=4,
    )
    return tables
