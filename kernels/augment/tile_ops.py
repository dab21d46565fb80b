"""What a pass does to a tile once it is in registers, as `words`.

`frame` says where the tile lies: (the size of what the pass writes, the size while the ops run,
the window between them). See `tile_reads` for a size.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import colour, geometry, schedule, traits
from uniaug_gpu.kernels.augment.colour import EVERY_BYTE, byte
from uniaug_gpu.kernels.augment.words import pack, unpack
from uniaug_gpu.kernels.common import codes


@triton.jit
def positions(flat: tl.tensor, frame: tl.tuple, RECIPE: tl.constexpr) -> tl.tuple:
    """Written pixels' (x, y) while the ops run, and where they are not the window's fill."""
    target, size, window = frame
    y = geometry.row_of(flat, target[3], target[4])
    x, shown = flat - y * target[1], True
    if RECIPE.after.slots:
        x, y, shown = geometry.through(window, x, y, size, RECIPE.after.padding)
    return x, y, shown


@triton.jit
def _luma(words: tl.tuple, CHANNELS: tl.constexpr) -> tl.tensor:
    grey = words[0]
    if CHANNELS == 3:
        grey = tl.zeros_like(grey)
        for lane in tl.static_range(4):
            level = colour.luma(byte(words[0], lane), byte(words[1], lane), byte(words[2], lane))
            grey |= level << (8 * lane)
    return grey


@triton.jit
def paint(words: tl.tuple, keep: tl.tensor, levels: tl.tensor) -> tl.tuple:
    """Fill the bytes that are not kept. `levels` has one in each of its three low bytes."""
    out: tl.tuple = ()
    for channel in tl.static_range(3):
        own = byte(tl.cast(levels, tl.int32), channel) * EVERY_BYTE
        out += ((words[channel] & keep) | (own & ~keep),)
    return out


@triton.jit
def _make_tables(
    op: tl.tensor, counts_ptr: tl.tensor, tables_ptr: tl.tensor, CHANNELS: tl.constexpr
) -> None:
    """Turn an image's histograms into tables, and clear them for a later pass."""
    level = tl.arange(0, 256)
    for channel in range(CHANNELS):
        counts = tl.atomic_xchg(counts_ptr + 256 * channel + level, level * 0, sem="relaxed")
        if op == codes.EQUALIZE:
            table = colour.equalize_table(counts)
        else:
            low, high = tl.where(counts > 0, level, 255), tl.where(counts > 0, level, 0)
            table = colour.autocontrast_table(tl.min(low, 0), tl.max(high, 0))
        tl.store(tables_ptr.to(tl.pointer_type(tl.uint8)) + 256 * channel + level, table)


@triton.jit
def measure(
    words: tl.tuple,
    op: tl.tensor,
    record_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    start: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    """Add a tile to its image's statistics. The last tile to arrive makes the tables.

    Bytes past the image's end are zeroed. A mask would not do for the histogram: Triton 3.8
    reorders a reshaped input, and leaves its mask in place.
    """
    WORDS: tl.constexpr = words[0].shape[0]
    own = pixels - start - 4 * tl.arange(0, WORDS)
    keep = tl.where(own >= 4, -1, (1 << 8 * tl.minimum(tl.maximum(own, 0), 3)) - 1)
    if op == codes.CONTRAST:
        luma = _luma(words, CHANNELS) & keep
        pairs = (luma & colour.EVEN_BYTES) + ((luma >> 8) & colour.EVEN_BYTES)
        total = tl.sum((pairs & 0xFFFF) + (pairs >> 16), 0).to(tl.int64)
        luma_ptr = (record_ptr + schedule.LUMA).to(tl.pointer_type(tl.int64))
        tl.atomic_add(luma_ptr, total, sem="relaxed")
    else:
        if op == codes.EQUALIZE:
            level = tl.arange(0, 256)
            zeroed = tl.where(level == 0, tl.maximum(start + 4 * WORDS - pixels, 0), 0)
            for channel in tl.static_range(CHANNELS):
                counts = tl.histogram(unpack(words[channel] & keep), 256) - zeroed
                tl.atomic_add(counts_ptr + 256 * channel + level, counts, sem="relaxed")
        else:  # autocontrast counts only the tile's least and greatest levels
            for channel in tl.static_range(CHANNELS):
                ends = tl.join(unpack(~words[channel] & keep), unpack(words[channel] & keep))
                levels = tl.max(ends, 0) ^ tl.where(tl.arange(0, 2) == 0, 255, 0)
                tl.atomic_add(counts_ptr + 256 * channel + levels, 1, sem="relaxed")
        tl.debug_barrier()  # so that one thread's release covers the sums of all
        arrived = tl.atomic_add(record_ptr + schedule.ARRIVED, 1, sem="acq_rel")
        if (arrived + 1) * (4 * WORDS) >= pixels:
            _make_tables(op, counts_ptr, record_ptr + schedule.TABLES, CHANNELS)


@triton.jit
def _looked_up(words: tl.tuple, tables_ptr: tl.tensor, CHANNELS: tl.constexpr) -> tl.tuple:
    level_ptr = tables_ptr.to(tl.pointer_type(tl.uint8)) + tl.arange(0, 256)
    tables: tl.tuple = ()
    for channel in tl.static_range(3):
        tables += (tl.load(level_ptr + 256 * (channel % CHANNELS)),)
    out: tl.tuple = ()
    for channel in tl.static_range(3):
        out += (pack(tl.gather(tables[channel], unpack(words[channel]), 0)),)
    return out


@triton.jit
def _by_pixel(
    words: tl.tuple, value: tl.tensor, OP: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tuple:
    levels = unpack(words[0]), unpack(words[1]), unpack(words[2])
    red, green, blue = colour.by_pixel(levels, value, OP, CHANNELS)
    return pack(red), pack(green), pack(blue)


@triton.jit
def _cutout(
    words: tl.tuple, box_ptr: tl.tensor, start: tl.tensor, frame: tl.tuple, RECIPE: tl.constexpr
) -> tl.tuple:
    size, touches = frame[1], True
    top, left, side = tl.load(box_ptr), tl.load(box_ptr + 1), tl.load(box_ptr + 2)
    if not RECIPE.after.slots:
        last_row = geometry.row_of(start + 4 * words[0].shape[0] - 1, size[3], size[4])
        touches = (last_row >= top) & (geometry.row_of(start, size[3], size[4]) < top + side)
    if touches:
        keep = tl.zeros_like(words[0])
        for lane in tl.static_range(4):
            x, y, _ = positions(start + 4 * tl.arange(0, words[0].shape[0]) + lane, frame, RECIPE)
            covered = geometry.within(x - left, side) & geometry.within(y - top, side)
            keep |= tl.where(covered, 0, 255) << (8 * lane)
        words = paint(words, keep, codes.CUTOUT_RGB if RECIPE.channels == 3 else codes.CUTOUT_GREY)
    return words


@triton.jit
def apply_op(
    words: tl.tuple,
    op: tl.tensor,
    value: tl.tensor,
    box_ptr: tl.tensor,
    earlier_ptr: tl.tensor,
    inside: tl.tensor,
    start: tl.tensor,
    frame: tl.tuple,
    fill: tl.tensor,
    MEASURED: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    """One op of a pass. The reader has done sharpness, and all of a map but its fill.

    `earlier_ptr` is the record of the pass before. A first pass is not `MEASURED`, so its binary
    leaves out the ops that need statistics.
    """
    if traits.moves(op):
        words = paint(words, inside, fill)
    elif traits.switches_bits(op):
        threshold, keep = colour.bit_settings(op, value)
        words = (
            colour.switch_bits(words[0], threshold, keep),
            colour.switch_bits(words[1], threshold, keep),
            colour.switch_bits(words[2], threshold, keep),
        )
    elif traits.blends(op) & (op != codes.SHARPNESS):
        base = tl.zeros_like(inside)
        if op == codes.COLOR:
            base = _luma(words, RECIPE.channels)
        elif MEASURED:
            if op == codes.CONTRAST:
                total = tl.load((earlier_ptr + schedule.LUMA).to(tl.pointer_type(tl.int64)))
                base += colour.rounded_mean(total, frame[1][2]) * EVERY_BYTE
        words = (
            colour.blend(base, words[0], value, 4),
            colour.blend(base, words[1], value, 4),
            colour.blend(base, words[2], value, 4),
        )
    elif op == codes.CUTOUT:
        words = _cutout(words, box_ptr, start, frame, RECIPE)
    elif MEASURED:
        if traits.measures(op):
            words = _looked_up(words, earlier_ptr + schedule.TABLES, RECIPE.channels)
    for n in tl.static_range(len(RECIPE.pixel_ops)):
        if op == RECIPE.pixel_ops[n]:
            words = _by_pixel(words, value, RECIPE.pixel_ops[n], RECIPE.channels)
    return words
