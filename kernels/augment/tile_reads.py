"""The ways in which a pass reads a tile. Each gives red, green and blue `words`.

A one-channel image goes through all three colours, and the compiler drops the two that are never
stored. A reader that may leave the image gives a fourth word, which is 255 in the bytes that did
not. Arguments:

    source  (pointer to the image, its strides of channels, rows and columns, its size)
    size    (height, width, pixels, and the two numbers of `geometry.row_divisor`)
    x, y    each pixel's place in the source, or each word's first
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import affine, colour, memory, words
from uniaug_gpu.kernels.augment.colour import EVEN_BYTES
from uniaug_gpu.kernels.augment.geometry import row_of, within
from uniaug_gpu.kernels.common.intrinsics import mirrored


@triton.jit
def _plane(source: tl.tuple, CHANNEL: tl.constexpr, CHANNELS: tl.constexpr) -> tl.tensor:
    return source[0] + CHANNEL % CHANNELS * tl.cast(source[1][0], tl.int64)


@triton.jit
def _offsets(source: tl.tuple, x: tl.tensor, y: tl.tensor, LAYOUT: tl.constexpr) -> tl.tensor:
    return memory.offsets(y * source[2][1] + x, x, y, source[1], LAYOUT)


@triton.jit
def plain(
    source: tl.tuple, start: tl.tensor, TILE: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tuple:
    out: tl.tuple = ()
    size, at = source[2], start // 4 + tl.arange(0, TILE.words)
    if TILE.interleaved_words:
        word_ptr = source[0].to(tl.pointer_type(tl.int32)) + 3 * at
        mask = at < size[2] // 4
        out = words.deinterleave(
            tl.load(word_ptr, mask), tl.load(word_ptr + 1, mask), tl.load(word_ptr + 2, mask)
        )
    else:
        for channel in tl.static_range(3):
            plane_ptr = _plane(source, channel, CHANNELS)
            if TILE.reads_words:
                out += (tl.load(plane_ptr.to(tl.pointer_type(tl.int32)) + at, at < size[2] // 4),)
            else:
                flat = start + tl.arange(0, 4 * TILE.words)
                y = row_of(flat, size[3], size[4])  # dropped unless the layout is strided
                plane_ptr += memory.offsets(flat, flat - y * size[1], y, source[1], TILE.layout)
                out += (words.pack(memory.to_level(tl.load(plane_ptr, flat < size[2]))),)
    return out


@triton.jit
def nearest(
    source: tl.tuple, x: tl.tensor, y: tl.tensor, LAYOUT: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tuple:
    """Neighbouring threads gather neighbouring pixels, which touches the fewest cache lines."""
    inside = within(x, source[2][1]) & within(y, source[2][0])
    at = tl.where(inside, _offsets(source, x, y, LAYOUT), 0)  # masks cost more than the loads
    pixel = tl.where(inside, -(1 << 24), 0)
    for channel in tl.static_range(3):
        pixel += memory.to_level(tl.load(_plane(source, channel, CHANNELS) + at)) << (8 * channel)
    return words.transposed(pixel)


@triton.jit
def shifted(
    source: tl.tuple, x: tl.tensor, y: tl.tensor, backward: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tuple:
    """As `nearest`, for a map that slides or mirrors rows: two aligned words hold four pixels."""
    x -= tl.where(backward, 3, 0)
    across, seen = source[2][1] // 4, within(y, source[2][0])
    low, high = seen & within(x >> 2, across), seen & within((x >> 2) + 1, across)
    at, bits = y * across + (x >> 2), (x & 3) * 8
    out: tl.tuple = ()
    for channel in tl.static_range(3):
        word_ptr = _plane(source, channel, CHANNELS).to(tl.pointer_type(tl.int32)) + at
        out += (words.funnel(tl.load(word_ptr, low), tl.load(word_ptr + 1, high), bits),)
    r, g, b = out
    inside = words.funnel(tl.where(low, -1, 0), tl.where(high, -1, 0), bits)
    if backward:
        r, g, b = mirrored(r), mirrored(g), mirrored(b)
        inside = mirrored(inside)
    return r, g, b, inside


@triton.jit
def bicubic(
    source: tl.tuple, at: tl.tuple, LAYOUT: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tuple:
    """`at` is from `affine.sampled`."""
    u, v, inside = at
    columns: tl.tuple = ()
    for tap in tl.static_range(4):
        columns += (affine.cubic_tap(u, source[2][1], tap),)
    totals = tl.zeros_like(u), tl.zeros_like(u), tl.zeros_like(u)
    for row in range(4):  # unrolled, the loads would need all the registers
        line, down = affine.cubic_tap(v, source[2][0], row)
        added: tl.tuple = ()
        for channel in tl.static_range(3):
            along, plane_ptr = tl.zeros_like(u), _plane(source, channel, CHANNELS)
            for tap in tl.static_range(4):
                level = tl.load(plane_ptr + _offsets(source, columns[tap][0], line, LAYOUT))
                along += memory.to_level(level) * columns[tap][1]
            added += (totals[channel] + along * down,)
        totals = added
    pixel = tl.where(inside, -(1 << 24), 0)
    for channel in tl.static_range(3):
        pixel += affine.cubic_level(totals[channel]) << (8 * channel)
    return words.transposed(pixel)


@triton.jit
def bilinear(
    source: tl.tuple, at: tl.tuple, LAYOUT: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tuple:
    u, v, inside = at
    taps, weights = affine.bilinear_taps(u, v, source[2])
    pixel = tl.where(inside, -(1 << 24), 0)
    for channel in tl.static_range(3):
        levels: tl.tuple = ()
        for tap in tl.static_range(4):
            own = _offsets(source, taps[tap % 2], taps[2 + tap // 2], LAYOUT)
            levels += (memory.to_level(tl.load(_plane(source, channel, CHANNELS) + own)),)
        pixel += affine.bilinear_mix(levels, weights) << (8 * channel)
    return words.transposed(pixel)


@triton.jit
def _interior(position: tl.tensor, side: tl.tensor) -> tl.tensor:
    return within(position - 1, tl.maximum(side - 2, 0))


@triton.jit
def sharpened_pixels(
    source: tl.tuple,
    x: tl.tensor,
    y: tl.tensor,
    factor: tl.tensor,
    LAYOUT: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    """The levels of any pixels, where words will not do."""
    size, one, zero = source[2], tl.full([], 1, tl.int32), tl.full([], 0, tl.int32)
    interior = _interior(x, size[1]) & _interior(y, size[0])
    at = tl.where(within(x, size[1]) & within(y, size[0]), _offsets(source, x, y, LAYOUT), 0)
    right, below = _offsets(source, one, zero, LAYOUT), _offsets(source, zero, one, LAYOUT)
    r, g, b, plane_ptr = tl.zeros_like(x), tl.zeros_like(x), tl.zeros_like(x), source[0]
    for channel in range(CHANNELS):  # unrolled, the loads would need all the registers
        level = memory.to_level(tl.load(plane_ptr + at))
        total = 5 * level
        for row in tl.static_range(-1, 2):
            row_ptr = plane_ptr + (at + row * below)
            for column in tl.static_range(-1, 2):
                if row != 0 or column != 0:
                    total += memory.to_level(tl.load(row_ptr + column * right, interior))
        b = colour.blend(tl.where(interior, colour.smooth(total), level), level, factor, 1)
        r, g = tl.where(channel == 0, b, r), tl.where(channel <= 1, b, g)
        plane_ptr += source[1][0]
    return r, g, b


@triton.jit
def _row_of_six(plane_ptr: tl.tensor, at: tl.tensor, size: tl.tuple, sides: tl.tuple) -> tl.tuple:
    """Word `at`, and the pixels to its left and right."""
    word = tl.load(plane_ptr.to(tl.pointer_type(tl.int32)) + at, within(at, size[2] // 4))
    left, right = (
        tl.load(plane_ptr + 4 * at - 1, sides[0]),
        tl.load(plane_ptr + 4 * at + 4, sides[1]),
    )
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
def sharpened_words(
    source: tl.tuple,
    start: tl.tensor,
    factor: tl.tensor,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    size, at = source[2], start // 4 + tl.arange(0, TILE.words)
    y = row_of(4 * at, size[3], size[4])
    x, inner = 4 * at - y * size[1], _interior(y, size[0])
    sides = inner & (x > 0), inner & (x < size[1] - 4)
    interior = tl.where(sides[0], 255, 0) | tl.where(sides[1], -(1 << 24), 0)
    interior |= tl.where(inner, 0xFFFF00, 0)
    r, g, b, plane_ptr = interior, interior, interior, source[0]
    # Unrolled, all three channels' neighbours would be loaded at once, and Triton 3.6 spills them.
    for channel in range(CHANNELS):
        above = _row_of_six(plane_ptr, at - size[1] // 4, size, sides)
        level = _row_of_six(plane_ptr, at, size, sides)
        below = _row_of_six(plane_ptr, at + size[1] // 4, size, sides)
        base = (_smoothed(above, level, below) & interior) | (level[1] & ~interior)
        b = colour.blend(base, level[1], factor, 4)
        r, g = tl.where(channel == 0, b, r), tl.where(channel <= 1, b, g)
        plane_ptr += source[1][0]
    return r, g, b, interior
