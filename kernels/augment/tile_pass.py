"""One pass over one tile: read it, apply ops, write it and measure it.

An image's last pass writes the output. Earlier ones alternate between a scratch batch and the
image's own place in the output, so a pass never writes what it reads, and programs of one launch
share nothing but atomic sums.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import geometry, memory, schedule, tile_ops, tile_reads
from uniaug_gpu.kernels.augment.colour import byte
from uniaug_gpu.kernels.augment.tile_reads import unpack
from uniaug_gpu.kernels.common import codes


class Tile(NamedTuple):
    """The compile-time facts of a launch. A word is four uint8 pixels, moved as one int32."""

    words: int
    first: bool  # the first pass, which every image takes
    side: int  # of dense square images, which turns most addresses into constants; otherwise 0
    layout: int  # of what it reads
    rereads: (
        bool  # the input is stored as the scratch is, so a pass that only measures skips a copy
    )
    reads_words: bool
    word_rows: bool  # every row starts a word
    interleaved_words: bool
    writes_words: bool
    plain_output: bool  # uint8 planes with no finish
    interleaved_output: bool  # whole words of channels_last uint8 with no finish


@triton.jit
def _mapped(
    source: tl.tuple,
    grid: tl.tuple,
    start: tl.tensor,
    record_ptr: tl.tensor,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    matrix: tl.tuple = ()
    for entry in tl.static_range(6):
        matrix += (tl.load(record_ptr + schedule.MATRIX + entry),)
    if TILE.word_rows:
        if (matrix[0] == 65536) & (matrix[3] == 0):
            r, g, b, inside = tile_reads.shifted(source, grid, start, matrix, TILE, CHANNELS)
        else:
            r, g, b, inside = tile_reads.nearest(source, grid, start, matrix, TILE, CHANNELS)
    else:
        r, g, b, inside = tile_reads.nearest(source, grid, start, matrix, TILE, CHANNELS)
    return r, g, b, inside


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
    r, g, b = inside, inside, inside
    # The first pass need not wait for its record, and warms the cache for the other readers.
    ahead: tl.constexpr = TILE.first and TILE.reads_words
    if ahead:
        r, g, b = tile_reads.plain(source, grid, start, TILE, RECIPE.channels)
    if reader != codes.SKIP:
        value = tl.load(record_ptr + schedule.READER_VALUE).to(tl.float32, bitcast=True)
        if reader == codes.SHARPNESS:
            r, g, b = tile_reads.sharpened(source, grid, start, value, TILE, RECIPE.channels)
        elif RECIPE.bilinear:
            exact = geometry.affine(reader, value, grid[0], grid[1], True)
            r, g, b, inside = tile_reads.bilinear(source, grid, start, exact, TILE, RECIPE.channels)
        else:
            r, g, b, inside = _mapped(source, grid, start, record_ptr, TILE, RECIPE.channels)
    elif not ahead:
        r, g, b = tile_reads.plain(source, grid, start, TILE, RECIPE.channels)
    return (r, g, b), inside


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


@triton.jit
def run(
    number: tl.tensor,
    tile: tl.tensor,
    images: tl.tuple,
    plan: tl.tuple,
    work: tl.tuple,
    targets: tl.tuple,
    grid: tl.tuple,
    DTYPE: tl.constexpr,
    TILE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """Do one pass for 4 * TILE.words consecutive pixels of image `number`, which must need it."""
    images_ptr, index_ptr, rows, stride_n, stride_c, stride_y, stride_x = images
    ops_ptr, values_ptr, slots, finish_slot = plan
    work_ptr, work_stride, count, step = work
    work_ptr += number * work_stride
    record_ptr = work_ptr + step * schedule.RECORD
    left, reader = tl.load(record_ptr + schedule.LEFT), tl.load(record_ptr + schedule.READER)
    slot, end = tl.load(record_ptr + schedule.FIRST), tl.load(record_ptr + schedule.END)
    measure = tl.load(record_ptr + schedule.MEASURE)
    changed = tl.load(record_ptr + schedule.CHANGED)
    op = tl.load(record_ptr + schedule.FIRST_OP)
    value = tl.load(record_ptr + schedule.FIRST_VALUE).to(tl.float32, bitcast=True)

    pixels, start = grid[2], tile * (4 * TILE.words)
    images_ptr += memory.source_row(index_ptr, number, rows) * stride_n
    scratch_ptr = targets[0] + number * RECIPE.channels * pixels
    out_ptr = targets[1] + number * RECIPE.channels * pixels
    spare_ptr = out_ptr.to(tl.pointer_type(tl.uint8))
    if not TILE.first:
        if (changed >= 2) | (not TILE.rereads):
            images_ptr = scratch_ptr if left % 2 == 0 else spare_ptr
    source = images_ptr, (stride_c, stride_y, stride_x)
    words, inside = _read(source, grid, start, reader, record_ptr, TILE, RECIPE)

    ops_ptr += number * slots
    values_ptr += number * slots * codes.VALUES
    tables_ptr = work_ptr + (count + 1) * schedule.RECORD
    known_ptr = tables_ptr + (step + schedule.RING - 1) % schedule.RING * schedule.STATISTICS
    while slot < end:
        own_ptr = values_ptr + slot * codes.VALUES
        slot += 1
        next_op = tl.load(ops_ptr + slot, slot < end, other=0)
        next_value = tl.load(own_ptr + codes.VALUES, slot < end, other=0.0)
        here = geometry.unhoisted(start, slot)
        words = tile_ops.apply_op(
            words, op, value, own_ptr, known_ptr, inside, here, grid, not TILE.first, RECIPE
        )
        op, value = next_op, next_value

    if TILE.plain_output | (left > 0):
        if (changed > 0) | (left == 0) | (not TILE.rereads):
            planes_ptr = spare_ptr if left % 2 == 0 else scratch_ptr
            _write_planes(planes_ptr, words, start, pixels, TILE, RECIPE.channels)
    elif TILE.interleaved_output:
        _write_interleaved(out_ptr, words, start, pixels)
    else:
        flat = start + tl.arange(0, 4 * TILE.words)
        y = geometry.row_of(flat, grid[3], grid[4])
        place = flat, flat - y * grid[1], y, pixels
        finish = ops_ptr + finish_slot, values_ptr + finish_slot * codes.VALUES
        for channel in tl.static_range(tl.constexpr(RECIPE.channels)):
            stored = memory.from_level(unpack(words[channel]), DTYPE)
            memory.store_channel(out_ptr, stored, place, finish, channel, DTYPE, RECIPE)

    if measure != codes.SKIP:
        table_ptr = tables_ptr + step % schedule.RING * schedule.STATISTICS
        tile_ops.measure(words, measure, table_ptr, pixels - start, tile, RECIPE.channels)
    if (left >= 2) & (tile == 0):
        schedule.clear_statistics(tables_ptr + (step + 1) % schedule.RING * schedule.STATISTICS)
