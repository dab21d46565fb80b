"""One pass over one tile: read it, apply ops, write it and measure it.

An image's last pass writes the output. Earlier ones alternate between a scratch batch and the
image's own place in the output, so a pass never writes what it reads, and programs of one launch
share nothing but atomic sums. Where a crop changes the size, a second scratch takes that place.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import (
    affine,
    finishing,
    geometry,
    memory,
    schedule,
    tile_ops,
    tile_reads,
)
from uniaug_gpu.kernels.augment.words import in_order, interleave, unpack
from uniaug_gpu.kernels.common import codes


class Tile(NamedTuple):
    """The compile-time facts of a launch."""

    words: int
    first: bool  # the first pass, which every image takes
    side: int  # of dense square images, which turns most addresses into constants; otherwise 0
    layout: int  # of what it reads
    rereads: bool  # the input lies as the scratch does, so a pass that only measures copies nothing
    resized: bool  # the output is not of the size that the ops see
    reads_words: bool
    word_rows: bool  # every row starts a word, in what it reads and in what it writes
    interleaved_words: bool
    writes_words: bool
    plain_output: bool  # uint8 planes with no finish
    interleaved_output: bool  # whole words of channels_last uint8 with no finish


@triton.jit
def _load_all(first_ptr: tl.tensor, COUNT: tl.constexpr, DTYPE: tl.constexpr) -> tl.tuple:
    out: tl.tuple = ()
    for entry in tl.static_range(COUNT):
        out += (tl.load(first_ptr.to(tl.pointer_type(DTYPE)) + entry),)
    return out


@triton.jit
def _mapped(
    source: tl.tuple,
    start: tl.tensor,
    frame: tl.tuple,
    reader: tl.tuple,
    TILE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    """Read through a view, or a map with nearest sampling."""
    op, record_ptr, windowed = reader
    matrix, bits = _load_all(record_ptr + schedule.MATRIX, 6, tl.int32), affine.NEAREST
    if RECIPE.before.slots + RECIPE.after.slots:
        bits = tl.where(op == codes.CROP, 0, bits)
    padding: tl.constexpr = RECIPE.before.padding if TILE.first else codes.CONSTANT
    slides = False
    if TILE.word_rows and padding == codes.CONSTANT:
        slides = (tl.abs(matrix[0]) == 1 << tl.cast(bits, tl.int32)) & (matrix[3] == 0)
        if RECIPE.after.padding != codes.CONSTANT:
            slides &= windowed == 0
    if slides:
        column, row, _ = tile_ops.positions(start + 4 * tl.arange(0, TILE.words), frame, RECIPE)
        column, row = affine.mapped(matrix, column, row, bits)
        out = tile_reads.shifted(source, column, row, matrix[0] * frame[2][0] < 0, RECIPE.channels)
    else:
        x, y, _shown = tile_ops.positions(start + tl.arange(0, 4 * TILE.words), frame, RECIPE)
        x, y = affine.mapped(matrix, x, y, bits)
        if padding != codes.CONSTANT:
            x, y = geometry.pad(x, source[2][1], padding), geometry.pad(y, source[2][0], padding)
        out = tile_reads.nearest(source, x, y, TILE.layout, RECIPE.channels)
    return out


@triton.jit
def _filtered(
    source: tl.tuple,
    start: tl.tensor,
    frame: tl.tuple,
    reader: tl.tuple,
    TILE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    """Read with the sharpness filter, or through a map that interpolates."""
    op, record_ptr, windowed = reader
    value = tl.load(record_ptr + schedule.READER_VALUE).to(tl.float32, bitcast=True)
    sharpens, in_words = True, False
    if RECIPE.bilinear:
        sharpens = op == codes.SHARPNESS
    if TILE.word_rows:
        in_words = sharpens & (windowed == 0)
    if in_words:
        out = tile_reads.sharpened_words(source, start, value, TILE, RECIPE.channels)
    elif sharpens:
        first = start + 4 * tl.arange(0, TILE.words)
        r, g, b = tl.zeros_like(first), tl.zeros_like(first), tl.zeros_like(first)
        for lane in range(4):
            column, row, _ = tile_ops.positions(first + lane, frame, RECIPE)
            own = tile_reads.sharpened_pixels(
                source, column, row, value, TILE.layout, RECIPE.channels
            )
            r, g, b = r | own[0] << 8 * lane, g | own[1] << 8 * lane, b | own[2] << 8 * lane
        out = r, g, b, first
    else:
        x, y, _shown = tile_ops.positions(start + tl.arange(0, 4 * TILE.words), frame, RECIPE)
        matrix = _load_all(record_ptr + schedule.MATRIX, 6, tl.int64)
        at = affine.sampled(matrix, (op, value), x, y, source[2])
        if RECIPE.bicubic:
            out = tile_reads.bicubic(source, at, TILE.layout, RECIPE.channels)
        else:
            out = tile_reads.bilinear(source, at, TILE.layout, RECIPE.channels)
    return out


@triton.jit
def _read(
    source: tl.tuple,
    start: tl.tensor,
    frame: tl.tuple,
    reader: tl.tuple,
    padding: tl.tensor,
    TILE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    """The tile's three words, and where they came from inside the image."""
    if TILE.first and RECIPE.before.crop >= 0:
        r, g, b, inside = _mapped(source, start, frame, reader, TILE, RECIPE)
        r, g, b = tile_ops.paint((r, g, b), inside, padding)
    else:
        op, inside = reader[0], tl.full([TILE.words], 0, tl.int32)
        r, g, b = inside, inside, inside
        # The first pass need not wait for its record, and warms the cache for the other readers.
        ahead: tl.constexpr = TILE.first and TILE.reads_words
        if ahead:
            r, g, b = tile_reads.plain(source, start, TILE, RECIPE.channels)
        if op != codes.SKIP:
            maps = op != codes.SHARPNESS
            if RECIPE.bilinear:
                maps = (op == codes.CROP) & (RECIPE.before.slots + RECIPE.after.slots > 0)
            if maps:
                r, g, b, inside = _mapped(source, start, frame, reader, TILE, RECIPE)
            else:
                r, g, b, inside = _filtered(source, start, frame, reader, TILE, RECIPE)
        elif not ahead:
            r, g, b = tile_reads.plain(source, start, TILE, RECIPE.channels)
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
    at, mixed = start // 4 + tl.arange(0, words[0].shape[0]), interleave(*words)
    for n in tl.static_range(3):
        tl.store(out_ptr.to(tl.pointer_type(tl.int32)) + 3 * at + n, mixed[n], at < pixels // 4)


@triton.jit
def run(
    number: tl.tensor,
    start: tl.tensor,
    images: tl.tuple,
    plan: tl.tuple,
    work: tl.tuple,
    targets: tl.tuple,
    sizes: tl.tuple,
    numbers: tl.tuple,
    DTYPE: tl.constexpr,
    TILE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """Do one pass for 4 * TILE.words consecutive pixels of image `number`, which must need it."""
    images_ptr, index_ptr, rows, stride_n, stride_c, stride_y, stride_x = images
    ops_ptr, values_ptr, slots, first_op = plan
    work_ptr, work_stride, count, step = work
    work_ptr += number * work_stride
    record_ptr = work_ptr + step * schedule.RECORD
    left, slot, end, reader = _load_all(record_ptr + schedule.LEFT, 4, tl.int32)
    measure, changed = _load_all(record_ptr + schedule.MEASURE, 2, tl.int32)
    op = tl.load(record_ptr + schedule.FIRST_OP)
    value = tl.load(record_ptr + schedule.FIRST_VALUE).to(tl.float32, bitcast=True)
    window, windowed = (1, 0, 1, 0), 0
    if RECIPE.after.slots:
        window = _load_all(record_ptr + schedule.WINDOW, 4, tl.int32)
        windowed = tl.load(record_ptr + schedule.WINDOWED)
    source_size, size, out_size = sizes
    target = size
    if TILE.resized:
        target = ()
        for n in tl.static_range(len(size)):
            target += (tl.where(left == 0, out_size[n], size[n]),)
    frame, pixels = (target, size, window), target[2]

    images_ptr += memory.source_row(index_ptr, number, rows) * stride_n
    scratch_ptr, out_ptr, spare_offset, noise_ptr = targets
    scratch_ptr += number * RECIPE.channels * size[2]
    out_ptr += number * RECIPE.channels * out_size[2]
    spare_ptr = scratch_ptr + spare_offset if TILE.resized else out_ptr.to(scratch_ptr.dtype)
    if not TILE.first:
        if (changed >= 2) | (not TILE.rereads):
            images_ptr = scratch_ptr if left % 2 == 0 else spare_ptr
    source = images_ptr, (stride_c, stride_y, stride_x), source_size if TILE.first else size
    reading = reader, record_ptr, windowed
    words, inside = _read(source, start, frame, reading, numbers.before_levels, TILE, RECIPE)

    ops_ptr, values_ptr = memory.plan_from((ops_ptr, values_ptr), number * slots)
    earlier_ptr = record_ptr - schedule.RECORD
    for after in tl.range(slot + 1, end + 1, disable_licm=True):
        box_ptr = work_ptr + (after - 1 - first_op) * schedule.RECORD + schedule.BOX
        next_op = tl.load(ops_ptr + after, after < end, other=0)
        next_value = tl.load(values_ptr + after * codes.VALUES, after < end, other=0.0)
        here = geometry.unhoisted(start, after)
        words = tile_ops.apply_op(
            words,
            op,
            value,
            box_ptr,
            earlier_ptr,
            inside,
            here,
            frame,
            numbers.op_levels,
            not TILE.first,
            RECIPE,
        )
        op, value = next_op, next_value

    if measure != codes.SKIP:  # before the stores, which its fence would wait for
        counts_ptr = work_ptr + (count + 1) * schedule.RECORD
        tile_ops.measure(words, measure, record_ptr, counts_ptr, start, pixels, RECIPE.channels)

    if TILE.plain_output | (left > 0):
        if (changed > 0) | (left == 0) | (not TILE.rereads):
            planes_ptr = spare_ptr if left % 2 == 0 else scratch_ptr
            if TILE.resized and TILE.plain_output:
                planes_ptr = out_ptr if left == 0 else planes_ptr
            _write_planes(planes_ptr, words, start, pixels, TILE, RECIPE.channels)
    elif TILE.interleaved_output:
        _write_interleaved(out_ptr, words, start, pixels)
    else:
        flat = start + tl.arange(0, 4 * TILE.words)
        y, shown = (
            geometry.row_of(flat, out_size[3], out_size[4]),
            tile_ops.positions(flat, frame, RECIPE)[2],
        )
        place = flat, flat - y * out_size[1], y, out_size[2], shown
        finish_slot = first_op + count + RECIPE.after.slots
        drawn = finishing.read(memory.plan_from((ops_ptr, values_ptr), finish_slot), RECIPE, False)
        for channel in tl.static_range(tl.constexpr(RECIPE.channels)):
            lanes: tl.tuple = ()
            for lane in tl.static_range(4):
                lanes += (memory.stored(words[channel], lane, DTYPE, out_ptr, RECIPE),)
            finishing.store_channel(
                out_ptr, in_order(lanes), place, drawn, numbers, noise_ptr, channel, DTYPE, RECIPE
            )
