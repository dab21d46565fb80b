"""The path for large images: one launch for each pass that `schedule` may ask for.

An image's last pass writes the output. Earlier ones alternate between a scratch batch and the
image's own place in the output, so a pass never writes what it reads, and programs of one launch
share nothing but atomic sums.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import (
    codes,
    geometry,
    memory,
    schedule,
    settings,
    tile_ops,
    tile_reads,
)
from uniaug_gpu.kernels.augment.colour import byte
from uniaug_gpu.kernels.augment.runs import Finish, Run
from uniaug_gpu.kernels.augment.tile_reads import unpack

_DTYPES = {
    torch.uint8: tl.uint8,
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
}


class Tile(NamedTuple):
    """The compile-time facts of a launch. A word is four uint8 pixels, moved as one int32."""

    words: int
    side: int  # of dense square images, which turns most addresses into constants; otherwise 0
    layout: int  # of what it reads
    planes: bool  # it reads uint8 planes that are aligned as the scratch's are
    rereads: bool  # the input is such planes, so a pass that only measures need not copy it
    reads_words: bool
    word_rows: bool  # every row starts a word
    interleaved_words: bool
    writes_words: bool
    plain_output: bool  # uint8 planes with no finish
    interleaved_output: bool  # whole words of channels_last uint8 with no finish
    by_lane: bool


@triton.jit
def _read(
    source: tl.tuple,
    grid: tl.tuple,
    start: tl.tensor,
    reader: tl.tensor,
    record_ptr: tl.tensor,
    TILE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    inside = tl.full([TILE.words], 0, tl.int32)
    if reader == codes.SKIP:
        red, green, blue = tile_reads.plain(source, grid, start, TILE, RECIPE.channels)
    else:
        value = tl.load(record_ptr + schedule.READER_VALUE).to(tl.float32, bitcast=True)
        if reader == codes.SHARPNESS:
            red, green, blue = tile_reads.sharpened(
                source, grid, start, value, TILE, RECIPE.channels
            )
        elif RECIPE.bilinear:
            exact = geometry.affine(reader, value, grid[0], grid[1], True)
            red, green, blue, inside = tile_reads.bilinear(
                source, grid, start, exact, TILE, RECIPE.channels
            )
        else:
            matrix: tl.tuple = ()
            for entry in tl.static_range(6):
                matrix += (tl.load(record_ptr + schedule.MATRIX + entry),)
            red, green, blue, inside = tile_reads.nearest(
                source, grid, start, matrix, TILE, RECIPE.channels
            )
    return (red, green, blue), inside


@triton.jit
def _write_planes(
    planes_ptr: tl.tensor,
    words: tl.tuple,
    start: tl.tensor,
    pixels: tl.tensor,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    for channel in tl.static_range(CHANNELS):
        plane_ptr = planes_ptr + channel * pixels
        if TILE.writes_words:
            at = start // 4 + tl.arange(0, TILE.words)
            tl.store(plane_ptr.to(tl.pointer_type(tl.int32)) + at, words[channel], at < pixels // 4)
        else:
            flat = start + tl.arange(0, 4 * TILE.words)
            tl.store(plane_ptr + flat, unpack(words[channel]).to(tl.uint8), flat < pixels)


@triton.jit
def _write_interleaved(
    out_ptr: tl.tensor, words: tl.tuple, start: tl.tensor, pixels: tl.tensor
) -> None:
    r, g, b = words
    at = start // 4 + tl.arange(0, r.shape[0])
    word_ptr, mask = out_ptr.to(tl.pointer_type(tl.int32)) + 3 * at, at < pixels // 4
    tl.store(word_ptr, byte(r, 0) | byte(g, 0) << 8 | byte(b, 0) << 16 | byte(r, 1) << 24, mask)
    tl.store(word_ptr + 1, byte(g, 1) | byte(b, 1) << 8 | byte(r, 2) << 16 | byte(g, 2) << 24, mask)
    tl.store(word_ptr + 2, byte(b, 2) | byte(r, 3) << 8 | byte(g, 3) << 16 | byte(b, 3) << 24, mask)


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_y", "stride_x", "height", "width", "magic", "shift", "tiles"),
        *("slots", "finish_slot", "count", "step"),
    ],
    do_not_specialize_on_alignment=["index_ptr", "ops_ptr", "values_ptr"],
)
def tiled_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.tensor,
    stride_c: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    work_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    out_ptr: tl.tensor,
    work_stride: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pixels: tl.tensor,
    magic: tl.tensor,
    shift: tl.tensor,
    tiles: tl.tensor,
    slots: tl.tensor,
    finish_slot: tl.tensor,
    count: tl.tensor,
    step: tl.tensor,
    DTYPE: tl.constexpr,
    TILE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """One program does pass `step` for 4 * TILE.words consecutive pixels of one image."""
    if TILE.side:
        height, width, pixels = TILE.side, TILE.side, TILE.side * TILE.side
        tiles = (pixels - 1) // (4 * TILE.words) + 1
        stride_c = pixels if TILE.layout == codes.PLANAR else 1
    number = tl.program_id(0) // tiles
    tile = tl.program_id(0) - number * tiles
    number = number.to(tl.int64)
    work_ptr += number * work_stride
    record_ptr = work_ptr + step * schedule.RECORD
    left, reader = tl.load(record_ptr + schedule.LEFT), tl.load(record_ptr + schedule.READER)
    slot, end = tl.load(record_ptr + schedule.FIRST), tl.load(record_ptr + schedule.END)
    measure, changed = (
        tl.load(record_ptr + schedule.MEASURE),
        tl.load(record_ptr + schedule.CHANGED),
    )
    images_ptr += memory.source_row(index_ptr, number, rows) * stride_n
    if left >= 0:
        ops_ptr += number * slots
        values_ptr += number * slots * codes.VALUES
        op = tl.load(ops_ptr + slot, slot < end, other=0)
        value = tl.load(values_ptr + slot * codes.VALUES, slot < end, other=0.0)
        scratch_ptr += number * RECIPE.channels * pixels
        out_ptr += number * RECIPE.channels * pixels
        spare_ptr = out_ptr.to(tl.pointer_type(tl.uint8))
        if TILE.planes:  # the input is stored like the scratch, so one binary reads either
            if (changed >= 2) | (not TILE.rereads):
                images_ptr = scratch_ptr if left % 2 == 0 else spare_ptr
                stride_c = tl.cast(pixels, stride_c.dtype)
        grid = height, width, pixels, magic, shift
        start = tile * (4 * TILE.words)
        source = images_ptr, (stride_c, stride_y, stride_x)
        words, inside = _read(source, grid, start, reader, record_ptr, TILE, RECIPE)

        tables_ptr = work_ptr + (count + 1) * schedule.RECORD
        known_ptr = tables_ptr + (step + schedule.RING - 1) % schedule.RING * schedule.STATISTICS
        while slot < end:
            own_ptr = values_ptr + slot * codes.VALUES
            if op > codes.IDENTITY:
                here = geometry.unhoisted(start, slot)
                words = tile_ops.apply_op(
                    words, op, value, own_ptr, known_ptr, inside, here, grid, RECIPE
                )
            slot += 1
            op = tl.load(ops_ptr + slot, slot < end, other=0)
            value = tl.load(own_ptr + codes.VALUES, slot < end, other=0.0)

        flat = start + tl.arange(0, 4 * TILE.words)
        if TILE.plain_output | (left > 0):
            if (changed > 0) | (left == 0) | (not TILE.rereads):
                planes_ptr = spare_ptr if left % 2 == 0 else scratch_ptr
                _write_planes(planes_ptr, words, start, pixels, TILE, RECIPE.channels)
        elif TILE.interleaved_output:
            _write_interleaved(out_ptr, words, start, pixels)
        else:
            y = geometry.row_of(flat, magic, shift)
            place = flat, flat - y * width, y, pixels
            plan = ops_ptr + finish_slot, values_ptr + finish_slot * codes.VALUES
            for channel in tl.static_range(tl.constexpr(RECIPE.channels)):
                stored = memory.from_level(unpack(words[channel]), DTYPE)
                memory.store_channel(out_ptr, stored, place, plan, channel, DTYPE, RECIPE)

        if measure != codes.SKIP:
            table_ptr = tables_ptr + step % schedule.RING * schedule.STATISTICS
            tile_ops.measure(words, measure, table_ptr, flat < pixels, tile, RECIPE.channels)
        if (left >= 2) & (tile == 0):
            schedule.clear_statistics(tables_ptr + (step + 1) % schedule.RING * schedule.STATISTICS)


def launch(
    images: torch.Tensor,
    index: torch.Tensor | None,
    ops: torch.Tensor,
    values: torch.Tensor,
    out: torch.Tensor,
    run: Run,
) -> None:
    """Apply a run that has no views."""
    batch, channels, height, width = out.shape
    pixels, recipe, layout = height * width, run.recipe, memory.layout_of(images)
    stride_n, stride_c = images.stride()[:2]
    in_bytes, whole_words = images.dtype == torch.uint8, pixels % 16 == 0
    aligned = in_bytes and whole_words and (images.data_ptr() | stride_n) % 16 == 0
    planar_words = aligned and layout == codes.PLANAR and (channels == 1 or stride_c % 16 == 0)
    rereads = planar_words or (in_bytes and layout == codes.PLANAR and not whole_words)
    dense = layout == codes.INTERLEAVED or (
        layout == codes.PLANAR and (channels == 1 or stride_c == pixels)
    )
    unfinished = in_bytes and recipe.finish == Finish()

    work = schedule.launch(ops, values, run)
    scratch = out.new_empty(
        (0 if rereads and run.count == 1 else batch, channels, pixels), dtype=torch.uint8
    )
    for step in range(run.count + 1):
        planes = rereads or step > 0
        if step == 0 or (step == 1 and not rereads):
            reads_words = planes and whole_words
            words, warps = settings.tiled(reads_words, width % 4 == 0, recipe)
            tiles = -(-pixels // (4 * words))
            tile = Tile(
                words=words,
                side=settings.compiled_side(run.size) if dense or (planes and not rereads) else 0,
                layout=codes.PLANAR if planes else layout,
                planes=planes,
                rereads=rereads,
                reads_words=reads_words,
                word_rows=reads_words and width % 4 == 0,
                interleaved_words=aligned and not planes and layout == codes.INTERLEAVED,
                writes_words=whole_words,
                plain_output=unfinished and not recipe.channels_last,
                interleaved_output=unfinished and recipe.channels_last and whole_words,
                by_lane=settings.BY_LANE,
            )
            source = images, index, images.shape[0], *images.stride()
            if planes and not rereads:
                source = scratch, None, batch, channels * pixels, pixels, width, 1
            common = (
                *(*source, ops, values, work, scratch, out, work.shape[1], height, width, pixels),
                *(
                    *geometry.row_divisor(width),
                    tiles,
                    ops.shape[1],
                    run.first + run.count,
                    run.count,
                ),
            )
        tiled_kernel[(batch * tiles,)](
            *common,
            step,
            _DTYPES[images.dtype],
            tile,
            recipe,
            num_warps=warps,
            enable_fp_fusion=False,
        )
