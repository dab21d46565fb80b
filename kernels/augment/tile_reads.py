"""The three ways in which a pass reads a tile. Each gives red, green and blue words.

A word holds four consecutive pixels of one channel. A one-channel image goes through all three
colours, and the compiler drops the two that are never stored. Arguments:

    source  (pointer to the image, strides of channels, rows and columns)
    grid    (height, width, pixels, and the two numbers of `geometry.row_divisor`)
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import colour, geometry, memory
from uniaug_gpu.kernels.augment.colour import EVEN_BYTES, byte
from uniaug_gpu.kernels.augment.geometry import row_of, within


@triton.jit
def unpack(word: tl.tensor) -> tl.tensor:
    """(N,) words to (4 N,) levels, which stay in their threads."""
    even, odd = tl.join(byte(word, 0), byte(word, 2)), tl.join(byte(word, 1), byte(word, 3))
    return tl.reshape(tl.join(even, odd), [4 * word.shape[0]])


@triton.jit
def pack(levels: tl.tensor) -> tl.tensor:
    """(4 N,) levels to (N,) words. They cross threads, if they must, as single bytes."""
    even, odd = tl.split(tl.reshape(levels.to(tl.uint8), [levels.shape[0] // 4, 2, 2]))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    low = first.to(tl.int32) | second.to(tl.int32) << 8
    return low | third.to(tl.int32) << 16 | fourth.to(tl.int32) << 24


@triton.jit
def _plane(source: tuple, CHANNEL: tl.constexpr, CHANNELS: tl.constexpr) -> tl.tensor:
    return source[0] + CHANNEL % CHANNELS * tl.cast(source[1][0], tl.int64)


@triton.jit
def _levels(
    plane_ptr: tl.tensor,
    flat: tl.tensor,
    mask: tl.tensor,
    strides: tuple,
    grid: tuple,
    LAYOUT: tl.constexpr,
) -> tl.tensor:
    y = row_of(flat, grid[3], grid[4])  # dropped unless the layout is strided
    place = memory.offsets(flat, flat - y * grid[1], y, strides, LAYOUT)
    return memory.to_level(tl.load(plane_ptr + place, mask))


@triton.jit
def _words(plane_ptr: tl.tensor, at: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.load(plane_ptr.to(tl.pointer_type(tl.int32)) + at, (at >= 0) & (at < count))


@triton.jit
def _deinterleave(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tuple:
    """Three words of RGBR GBRG BRGB to RRRR, GGGG and BBBB."""
    return (
        byte(a, 0) | byte(a, 3) << 8 | byte(b, 2) << 16 | byte(c, 1) << 24,
        byte(a, 1) | byte(b, 0) << 8 | byte(b, 3) << 16 | byte(c, 2) << 24,
        byte(a, 2) | byte(b, 1) << 8 | byte(c, 0) << 16 | byte(c, 3) << 24,
    )


@triton.jit
def plain(
    source: tuple, grid: tuple, start: tl.tensor, TILE: tl.constexpr, CHANNELS: tl.constexpr
) -> tuple:
    out: tuple = ()
    at = start // 4 + tl.arange(0, TILE.words)
    if TILE.interleaved_words:
        word_ptr = source[0].to(tl.pointer_type(tl.int32)) + 3 * at
        mask = at < grid[2] // 4
        out = _deinterleave(
            tl.load(word_ptr, mask), tl.load(word_ptr + 1, mask), tl.load(word_ptr + 2, mask)
        )
    else:
        for channel in tl.static_range(3):
            plane_ptr = _plane(source, channel, CHANNELS)
            if TILE.reads_words:
                out += (tl.load(plane_ptr.to(tl.pointer_type(tl.int32)) + at, at < grid[2] // 4),)
            else:
                flat = start + tl.arange(0, 4 * TILE.words)
                out += (
                    pack(_levels(plane_ptr, flat, flat < grid[2], source[1], grid, TILE.layout)),
                )
    return out


@triton.jit
def nearest(
    source: tuple,
    grid: tuple,
    start: tl.tensor,
    matrix: tuple,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tuple:
    """Three words, and a fourth that is 255 in the bytes that came from the image."""
    out: tuple = ()
    if TILE.by_lane:
        zero = tl.zeros([TILE.words], tl.int32)
        red, green, blue, seen = zero, zero, zero, zero
        for lane in tl.static_range(4):
            flat = start + 4 * tl.arange(0, TILE.words) + lane
            at, inside = geometry.nearest(
                matrix, flat, row_of(flat, grid[3], grid[4]), grid[0], grid[1]
            )
            red += _levels(
                _plane(source, 0, CHANNELS), at, inside, source[1], grid, TILE.layout
            ) << (8 * lane)
            green += _levels(
                _plane(source, 1, CHANNELS), at, inside, source[1], grid, TILE.layout
            ) << (8 * lane)
            blue += _levels(
                _plane(source, 2, CHANNELS), at, inside, source[1], grid, TILE.layout
            ) << (8 * lane)
            seen += tl.where(inside, 255, 0) << (8 * lane)
        out = red, green, blue, seen
    else:
        flat = start + tl.arange(0, 4 * TILE.words)
        at, inside = geometry.nearest(
            matrix, flat, row_of(flat, grid[3], grid[4]), grid[0], grid[1]
        )
        for channel in tl.static_range(3):
            plane_ptr = _plane(source, channel, CHANNELS)
            out += (pack(_levels(plane_ptr, at, inside, source[1], grid, TILE.layout)),)
        out += (pack(tl.where(inside, 255, 0)),)
    return out


@triton.jit
def bilinear(
    source: tuple,
    grid: tuple,
    start: tl.tensor,
    matrix: tuple,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tuple:
    """As `nearest`, with a float64 matrix."""
    flat = start + tl.arange(0, 4 * TILE.words)
    row = row_of(flat, grid[3], grid[4])
    taps, across, down, inside = geometry.bilinear_taps(matrix, flat, row, grid[0], grid[1])
    out: tuple = ()
    for channel in tl.static_range(3):
        plane_ptr = _plane(source, channel, CHANNELS)
        levels: tuple = ()
        for tap in tl.static_range(4):
            levels += (_levels(plane_ptr, taps[tap], inside, source[1], grid, TILE.layout),)
        out += (pack(geometry.bilinear_mix(levels, across, down)),)
    out += (pack(tl.where(inside, 255, 0)),)
    return out


@triton.jit
def _sharpen(
    plane_ptr: tl.tensor,
    strides: tuple,
    grid: tuple,
    start: tl.tensor,
    factor: tl.tensor,
    interior: tl.tensor,
    TILE: tl.constexpr,
) -> tl.tensor:
    width, pixels = grid[1], grid[2]
    at = start // 4 + tl.arange(0, TILE.words)
    # Sums down the three rows, in 16-bit halves: `even` for pixels 0 and 2, `odd` for 1 and 3.
    zero = tl.zeros_like(at)
    even, odd, left, right, centre = zero, zero, zero, zero, zero
    for row in tl.static_range(-1, 2):
        flat = 4 * at + row * width
        if TILE.reads_words and TILE.word_rows:
            word = _words(plane_ptr, at + row * (width // 4), pixels // 4)
        else:
            word = zero
            for lane in tl.static_range(4):
                mask = within(flat + lane, pixels)
                level = _levels(plane_ptr, flat + lane, mask, strides, grid, TILE.layout)
                word |= level << (8 * lane)
        even += word & EVEN_BYTES
        odd += (word >> 8) & EVEN_BYTES
        left += _levels(plane_ptr, flat - 1, within(flat - 1, pixels), strides, grid, TILE.layout)
        right += _levels(plane_ptr, flat + 4, within(flat + 4, pixels), strides, grid, TILE.layout)
        if row == 0:
            centre = word
    for_even = even + odd + (odd << 16) + left + 4 * (centre & EVEN_BYTES)
    for_odd = even + odd + (even >> 16) + (right << 16) + 4 * ((centre >> 8) & EVEN_BYTES)
    base = colour.smooth(for_even & 0xFFFF) | colour.smooth(for_odd & 0xFFFF) << 8
    base |= colour.smooth(for_even >> 16) << 16 | colour.smooth(for_odd >> 16) << 24
    return colour.blend((base & interior) | (centre & ~interior), centre, factor, 4)


@triton.jit
def sharpened(
    source: tuple,
    grid: tuple,
    start: tl.tensor,
    factor: tl.tensor,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tuple:
    interior = tl.zeros([TILE.words], tl.int32)
    for lane in tl.static_range(4):
        flat = start + 4 * tl.arange(0, TILE.words) + lane
        y = row_of(flat, grid[3], grid[4])
        x = flat - y * grid[1]
        inner = (x > 0) & (x < grid[1] - 1) & (y > 0) & (y < grid[0] - 1)
        interior |= tl.where(inner, 255, 0) << (8 * lane)
    out: tuple = ()
    for channel in tl.static_range(3):
        plane_ptr = _plane(source, channel, CHANNELS)
        out += (_sharpen(plane_ptr, source[1], grid, start, factor, interior, TILE),)
    return out
