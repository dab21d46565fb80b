"""A word is an int32 that holds four consecutive pixels of one channel. These rearrange them."""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment.colour import EVEN_BYTES, byte


@triton.jit
def in_order(lanes: tl.tuple) -> tl.tensor:
    """An (N,) tensor for each byte of the words, as one of (4 N,). All stay in their threads."""
    even, odd = tl.join(lanes[0], lanes[2]), tl.join(lanes[1], lanes[3])
    return tl.reshape(tl.join(even, odd), [4 * lanes[0].shape[0]])


@triton.jit
def unpack(word: tl.tensor) -> tl.tensor:
    """(N,) words to (4 N,) levels."""
    return in_order((byte(word, 0), byte(word, 1), byte(word, 2), byte(word, 3)))


@triton.jit
def pack(levels: tl.tensor) -> tl.tensor:
    """(4 N,) levels to (N,) words. They cross threads, if they must, as single bytes."""
    even, odd = tl.split(tl.reshape(levels.to(tl.uint8), [levels.shape[0] // 4, 2, 2]))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    low = first.to(tl.int32) | second.to(tl.int32) << 8
    return low | third.to(tl.int32) << 16 | fourth.to(tl.int32) << 24


@triton.jit
def transposed(pixels: tl.tensor) -> tl.tuple:
    """(4 N,) pixels, packed as RGBA, to (N,) words of each of the four. They cross threads once."""
    even, odd = tl.split(tl.reshape(pixels, [pixels.shape[0] // 4, 2, 2]))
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
def deinterleave(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tuple:
    """RGBR GBRG BRGB to RRRR, GGGG and BBBB."""
    return (
        byte(a, 0) | byte(a, 3) << 8 | byte(b, 2) << 16 | byte(c, 1) << 24,
        byte(a, 1) | byte(b, 0) << 8 | byte(b, 3) << 16 | byte(c, 2) << 24,
        byte(a, 2) | byte(b, 1) << 8 | byte(c, 0) << 16 | byte(c, 3) << 24,
    )


@triton.jit
def interleave(r: tl.tensor, g: tl.tensor, b: tl.tensor) -> tl.tuple:
    return (
        byte(r, 0) | byte(g, 0) << 8 | byte(b, 0) << 16 | byte(r, 1) << 24,
        byte(g, 1) | byte(b, 1) << 8 | byte(r, 2) << 16 | byte(g, 2) << 24,
        byte(b, 2) | byte(r, 3) << 8 | byte(g, 3) << 16 | byte(b, 3) << 24,
    )


@triton.jit
def funnel(low: tl.tensor, high: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """The word that starts `bits` into a pair of words."""
    pair = high.to(tl.int64) << 32 | low.to(tl.uint32, bitcast=True).to(tl.int64)
    return (pair >> bits.to(tl.int64)).to(tl.int32)
