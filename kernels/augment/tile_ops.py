"""What a pass does to a tile once it is in registers. See `tile_reads` for words and `grid`.

A table of statistics has 256 int32 for each channel, all zero to begin with. Equalize counts in
them. Autocontrast keeps 255 - min and max in the first two. Contrast spreads the luma of its
tiles over the first 256, so that no sum overflows.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import colour, geometry, traits
from uniaug_gpu.kernels.augment.colour import EVERY_BYTE, byte
from uniaug_gpu.kernels.augment.tile_reads import pack, unpack
from uniaug_gpu.kernels.common import codes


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
def _paint(words: tl.tuple, keep: tl.tensor, COLOUR: tl.constexpr) -> tl.tuple:
    out: tl.tuple = ()
    for channel in tl.static_range(3):
        paint = byte(tl.full([], COLOUR, tl.int32), channel) * EVERY_BYTE
        out += ((words[channel] & keep) | (paint & ~keep),)
    return out


@triton.jit
def measure(
    words: tl.tuple,
    op: tl.tensor,
    table_ptr: tl.tensor,
    remaining: tl.tensor,
    tile: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    """Add a tile to its image's statistics. Only the next launch reads them, so no fence is due.

    Bytes past the image's `remaining` pixels are zeroed. A mask would not do for the histogram:
    Triton 3.8 reorders a reshaped input, and leaves its mask in place.
    """
    WORDS: tl.constexpr = words[0].shape[0]
    own = remaining - 4 * tl.arange(0, WORDS)
    keep = tl.where(own >= 4, -1, (1 << 8 * tl.minimum(tl.maximum(own, 0), 3)) - 1)
    if op == codes.EQUALIZE:
        level = tl.arange(0, 256)
        zeroed = tl.where(level == 0, tl.maximum(-remaining + 4 * WORDS, 0), 0)
        for channel in tl.static_range(CHANNELS):
            counts = tl.histogram(unpack(words[channel] & keep), 256) - zeroed
            tl.atomic_add(table_ptr + 256 * channel + level, counts, sem="relaxed")
    elif op == codes.AUTOCONTRAST:
        for channel in tl.static_range(CHANNELS):
            ends = tl.join(unpack(~words[channel] & keep), unpack(words[channel] & keep))
            tl.atomic_max(
                table_ptr + 256 * channel + tl.arange(0, 2), tl.max(ends, 0), sem="relaxed"
            )
    elif op == codes.CONTRAST:
        total = tl.sum(unpack(_luma(words, CHANNELS) & keep), 0)
        tl.atomic_add(table_ptr + tile % 256, total, sem="relaxed")


@triton.jit
def _looked_up(
    words: tl.tuple, table_ptr: tl.tensor, EQUALIZE: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tuple:
    out: tl.tuple = ()
    for channel in tl.static_range(3):
        own_ptr = table_ptr + 256 * (channel % CHANNELS)
        if EQUALIZE:
            table = colour.equalize_table(tl.load(own_ptr + tl.arange(0, 256)))
        else:
            table = colour.autocontrast_table(255 - tl.load(own_ptr), tl.load(own_ptr + 1))
        out += (pack(tl.gather(table, unpack(words[channel]), 0)),)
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
    words: tl.tuple, values_ptr: tl.tensor, start: tl.tensor, grid: tl.tuple, CHANNELS: tl.constexpr
) -> tl.tuple:
    top, left, side = geometry.cutout_box(values_ptr, grid[0], grid[1])
    last_row = geometry.row_of(start + 4 * words[0].shape[0] - 1, grid[3], grid[4])
    if (last_row >= top) & (geometry.row_of(start, grid[3], grid[4]) < top + side):
        keep = tl.zeros_like(words[0])
        for lane in tl.static_range(4):
            flat = start + 4 * tl.arange(0, words[0].shape[0]) + lane
            y = geometry.row_of(flat, grid[3], grid[4])
            covered = geometry.within(flat - y * grid[1] - left, side) & geometry.within(
                y - top, side
            )
            keep |= tl.where(covered, 0, 255) << (8 * lane)
        words = _paint(words, keep, codes.CUTOUT_RGB if CHANNELS == 3 else codes.CUTOUT_GREY)
    return words


@triton.jit
def apply_op(
    words: tl.tuple,
    op: tl.tensor,
    value: tl.tensor,
    values_ptr: tl.tensor,
    table_ptr: tl.tensor,
    inside: tl.tensor,
    start: tl.tensor,
    grid: tl.tuple,
    MEASURED: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    """One op of a pass. The reader has done sharpness, and all of a map but its fill.

    A first pass is not `MEASURED`, so its binary leaves out the ops that need statistics.
    """
    if traits.moves(op):
        words = _paint(words, inside, RECIPE.fill)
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
                total = tl.sum(tl.load(table_ptr + tl.arange(0, 256)).to(tl.int64), 0)
                base += colour.rounded_mean(total, grid[2]) * EVERY_BYTE
        words = (
            colour.blend(base, words[0], value, 4),
            colour.blend(base, words[1], value, 4),
            colour.blend(base, words[2], value, 4),
        )
    elif op == codes.CUTOUT:
        words = _cutout(words, values_ptr, start, grid, RECIPE.channels)
    elif MEASURED:
        if op == codes.EQUALIZE:
            words = _looked_up(words, table_ptr, True, RECIPE.channels)
        elif op == codes.AUTOCONTRAST:
            words = _looked_up(words, table_ptr, False, RECIPE.channels)
    for n in tl.static_range(len(RECIPE.pixel_ops)):
        if op == RECIPE.pixel_ops[n]:
            words = _by_pixel(words, value, RECIPE.pixel_ops[n], RECIPE.channels)
    return words
