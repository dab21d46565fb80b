"""The ways in which a pass reads a tile. Each gives red, green and blue words.

A word holds four consecutive pixels of one channel. A one-channel image goes through all three
colours, and the compiler drops the two that are never stored. Arguments:

    source  (pointer to the image, strides of channels, rows and columns)
    grid    (height, width, pixels, and the two numbers of `geometry.row_divisor`)
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import colour, geometry, memory
from uniaug_gpu.kernels.augment.colour import EVEN_BYTES, byte
from uniaug_gpu.kernels.augment.geometry import row_of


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
def _plane(source: tl.tuple, CHANNEL: tl.constexpr, CHANNELS: tl.constexpr) -> tl.tensor:
    return source[0] + CHANNEL % CHANNELS * tl.cast(source[1][0], tl.int64)


@triton.jit
def _pointers(
    plane_ptr: tl.tensor, flat: tl.tensor, strides: tl.tuple, grid: tl.tuple, LAYOUT: tl.constexpr
) -> tl.tensor:
    y = row_of(flat, grid[3], grid[4])  # dropped unless the layout is strided
    return plane_ptr + memory.offsets(flat, flat - y * grid[1], y, strides, LAYOUT)


@triton.jit
def _levels(
    plane_ptr: tl.tensor, flat: tl.tensor, strides: tl.tuple, grid: tl.tuple, LAYOUT: tl.constexpr
) -> tl.tensor:
    """Gather pixels that lie in the image. Masks would cost more than the loads themselves."""
    return memory.to_level(tl.load(_pointers(plane_ptr, flat, strides, grid, LAYOUT)))


@triton.jit
def _deinterleave(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tuple:
    """Three words of RGBR GBRG BRGB to RRRR, GGGG and BBBB."""
    return (
        byte(a, 0) | byte(a, 3) << 8 | byte(b, 2) << 16 | byte(c, 1) << 24,
        byte(a, 1) | byte(b, 0) << 8 | byte(b, 3) << 16 | byte(c, 2) << 24,
        byte(a, 2) | byte(b, 1) << 8 | byte(c, 0) << 16 | byte(c, 3) << 24,
    )


@triton.jit
def plain(
    source: tl.tuple, grid: tl.tuple, start: tl.tensor, TILE: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tuple:
    out: tl.tuple = ()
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
                pixel_ptr = _pointers(plane_ptr, flat, source[1], grid, TILE.layout)
                out += (pack(memory.to_level(tl.load(pixel_ptr, flat < grid[2]))),)
    return out


@triton.jit
def nearest(
    source: tl.tuple,
    grid: tl.tuple,
    start: tl.tensor,
    matrix: tl.tuple,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    """Three words, and a fourth that is 255 in the bytes that came from the image.

    Neighbouring threads gather neighbouring pixels, which touches the fewest cache lines. The
    pixels then cross threads once, packed as RGBA, and are transposed into words of one channel.
    """
    flat = start + tl.arange(0, 4 * TILE.words)
    at, inside = geometry.nearest(matrix, flat, row_of(flat, grid[3], grid[4]), grid[0], grid[1])
    at, pixel = tl.where(inside, at, 0), tl.where(inside, -(1 << 24), 0)
    for channel in tl.static_range(3):
        plane_ptr = _plane(source, channel, CHANNELS)
        pixel += _levels(plane_ptr, at, source[1], grid, TILE.layout) << (8 * channel)
    even, odd = tl.split(tl.reshape(pixel, [TILE.words, 2, 2]))
    p0, p2 = tl.split(even)
    p1, p3 = tl.split(odd)
    rb01 = (p0 & EVEN_BYTES) | ((p1 & EVEN_BYTES) << 8)
    rb23 = (p2 & EVEN_BYTES) | ((p3 & EVEN_BYTES) << 8)
    ga01 = ((p0 >> 8) & EVEN_BYTES) | (p1 & ~EVEN_BYTES)
    ga23 = ((p2 >> 8) & EVEN_BYTES) | (p3 & ~EVEN_BYTES)
    return (
        (rb01 & 0xFFFF) | (rb23 << 16),
        (ga01 & 0xFFFF) | (ga23 << 16),
        ((rb01 >> 16) & 0xFFFF) | (rb23 & -65536),
        ((ga01 >> 16) & 0xFFFF) | (ga23 & -65536),
    )


@triton.jit
def _funnel(low: tl.tensor, high: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """The word that starts `bits` into a pair of words."""
    pair = high.to(tl.int64) << 32 | low.to(tl.uint32, bitcast=True).to(tl.int64)
    return (pair >> bits.to(tl.int64)).to(tl.int32)


@triton.jit
def shifted(
    source: tl.tuple,
    grid: tl.tuple,
    start: tl.tensor,
    matrix: tl.tuple,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    """As `nearest`, for a map that slides whole rows: two aligned words hold each four pixels."""
    flat = start + 4 * tl.arange(0, TILE.words)
    x, y = geometry.mapped(matrix, flat, row_of(flat, grid[3], grid[4]))
    across, seen = grid[1] // 4, geometry.within(y, grid[0])
    low, high = seen & geometry.within(x >> 2, across), seen & geometry.within((x >> 2) + 1, across)
    at, bits = y * across + (x >> 2), (x & 3) * 8
    out: tl.tuple = ()
    for channel in tl.static_range(3):
        word_ptr = _plane(source, channel, CHANNELS).to(tl.pointer_type(tl.int32)) + at
        out += (_funnel(tl.load(word_ptr, low), tl.load(word_ptr + 1, high), bits),)
    out += (_funnel(tl.where(low, -1, 0), tl.where(high, -1, 0), bits),)
    return out


@triton.jit
def bilinear(
    source: tl.tuple,
    grid: tl.tuple,
    start: tl.tensor,
    matrix: tl.tuple,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    """As `nearest`, with a float64 matrix."""
    flat = start + tl.arange(0, 4 * TILE.words)
    row = row_of(flat, grid[3], grid[4])
    taps, across, down, inside = geometry.bilinear_taps(matrix, flat, row, grid[0], grid[1])
    out: tl.tuple = ()
    for channel in tl.static_range(3):
        plane_ptr = _plane(source, channel, CHANNELS)
        levels: tl.tuple = ()
        for tap in tl.static_range(4):
            levels += (_levels(plane_ptr, taps[tap], source[1], grid, TILE.layout),)
        out += (pack(geometry.bilinear_mix(levels, across, down)),)
    out += (pack(tl.where(inside, 255, 0)),)
    return out


@triton.jit
def _row_of_six(
    plane_ptr: tl.tensor,
    strides: tl.tuple,
    grid: tl.tuple,
    at: tl.tensor,
    sides: tl.tuple,
    ROW: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """The word that lies ROW rows below word `at`, and the pixels to its left and right."""
    flat = 4 * at + ROW * grid[1]
    if TILE.word_rows:
        moved = at + ROW * (grid[1] // 4)
        word_ptr = plane_ptr.to(tl.pointer_type(tl.int32)) + moved
        word = tl.load(word_ptr, (moved >= 0) & (moved < grid[2] // 4))
        byte_ptr = plane_ptr + 4 * at + ROW * grid[1]
        left, right = tl.load(byte_ptr - 1, sides[0]), tl.load(byte_ptr + 4, sides[1])
    else:
        six: tl.tuple = ()
        for lane in tl.static_range(-1, 5):
            place = tl.minimum(tl.maximum(flat + lane, 0), grid[2] - 1)
            six += (_levels(plane_ptr, place, strides, grid, TILE.layout),)
        left, word, right = six[0], six[1] | six[2] << 8 | six[3] << 16 | six[4] << 24, six[5]
    return left.to(tl.int32), word, right.to(tl.int32)


@triton.jit
def _smoothed(above: tl.tuple, level: tl.tuple, below: tl.tuple) -> tl.tensor:
    # Sums down the three rows, in 16-bit halves: `even` for pixels 0 and 2, `odd` for 1 and 3.
    own_even, own_odd = level[1] & EVEN_BYTES, (level[1] >> 8) & EVEN_BYTES
    even = own_even + (above[1] & EVEN_BYTES) + (below[1] & EVEN_BYTES)
    odd = own_odd + ((above[1] >> 8) & EVEN_BYTES) + ((below[1] >> 8) & EVEN_BYTES)
    left, right = above[0] + level[0] + below[0], above[2] + level[2] + below[2]
    for_even = even + odd + (odd << 16) + left + 4 * own_even
    for_odd = even + odd + (even >> 16) + (right << 16) + 4 * own_odd
    base = colour.smooth(for_even & 0xFFFF) | colour.smooth(for_odd & 0xFFFF) << 8
    return base | colour.smooth(for_even >> 16) << 16 | colour.smooth(for_odd >> 16) << 24


@triton.jit
def sharpened(
    source: tl.tuple,
    grid: tl.tuple,
    start: tl.tensor,
    factor: tl.tensor,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    at = start // 4 + tl.arange(0, TILE.words)
    interior, y = tl.zeros_like(at), row_of(4 * at, grid[3], grid[4])
    inner: tl.tuple = ()
    for lane in tl.static_range(4):
        if not TILE.word_rows:
            y = row_of(4 * at + lane, grid[3], grid[4])
        x = 4 * at + lane - y * grid[1]
        inner += ((x > 0) & (x < grid[1] - 1) & (y > 0) & (y < grid[0] - 1),)
        interior |= tl.where(inner[lane], 255, 0) << (8 * lane)
    sides = inner[0], inner[3]
    r, g, b, plane_ptr = interior, interior, interior, source[0]
    # Unrolled, all three channels' neighbours would be loaded at once, and Triton 3.6 spills them.
    for channel in range(CHANNELS):
        above = _row_of_six(plane_ptr, source[1], grid, at, sides, -1, TILE)
        level = _row_of_six(plane_ptr, source[1], grid, at, sides, 0, TILE)
        below = _row_of_six(plane_ptr, source[1], grid, at, sides, 1, TILE)
        base = (_smoothed(above, level, below) & interior) | (level[1] & ~interior)
        b = colour.blend(base, level[1], factor, 4)
        r, g = tl.where(channel == 0, b, r), tl.where(channel <= 1, b, g)
        plane_ptr += source[1][0]
    return r, g, b
