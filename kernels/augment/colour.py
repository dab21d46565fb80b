"""Pillow's arithmetic for the ops that leave pixels in place.

A word is an int32 of packed bytes: the channels of one pixel on the one-program path, four
pixels of one channel on the tiled path. They are exact only because `launch_exact` turns
fused multiply-adds off.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.intrinsics import byte_plus_2_23, clamped_bytes

EVERY_BYTE = tl.constexpr(0x01010101)
EVEN_BYTES = tl.constexpr(0x00FF00FF)


@triton.jit
def clamp(value: tl.tensor, LOW: tl.constexpr, HIGH: tl.constexpr) -> tl.tensor:
    """Limit a float to a range; NaN gives the low end, here and in the interpreter."""
    return tl.minimum(tl.where(value > LOW, value, LOW), HIGH)


@triton.jit
def byte(word: tl.tensor, LANE: tl.constexpr) -> tl.tensor:
    return (word >> (8 * LANE)) & 255


@triton.jit
def switch_bits(word: tl.tensor, threshold: tl.tensor, keep: tl.tensor) -> tl.tensor:
    """Invert the bytes that reach `threshold`, then keep some bits of each."""
    lift = (256 - threshold) * 0x00010001  # carries into bit 8 where a byte reaches it
    even = ((word & EVEN_BYTES) + lift) >> 8
    odd = ((word >> 8) & EVEN_BYTES) + lift
    reached = (even & 0x00010001) | (odd & 0x01000100)
    return (word ^ (reached * 255)) & keep


@triton.jit
def bit_settings(op: tl.tensor, value: tl.tensor) -> tl.tuple:
    """Invert, solarize or posterize, as the arguments of `switch_bits`."""
    threshold = tl.where(op == codes.SOLARIZE, tl.ceil(clamp(value, 0.0, 256.0)).to(tl.int32), 0)
    bits = tl.where(op == codes.POSTERIZE, clamp(value, 0.0, 8.0).to(tl.int32), 8)
    return tl.where(op == codes.POSTERIZE, 256, threshold), ((0xFF00 >> bits) & 255) * EVERY_BYTE


@triton.jit
def blend(base: tl.tensor, word: tl.tensor, factor: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """base + factor * (word - base) for each byte, in float32, clamped and truncated."""
    # A blend saturates long before these bounds, which keep its result within int32.
    factor, zero = clamp(factor, -1024.0, 1024.0), tl.zeros_like(word)
    mixed: tl.tuple = ()
    for lane in tl.static_range(4):
        low = byte_plus_2_23(base, lane)
        own = (low - 8388608.0) + factor * (byte_plus_2_23(word, lane) - low)
        mixed += (own.to(tl.int32) if lane < LANES else zero,)
    above = clamped_bytes(zero, mixed[3], mixed[2]) if LANES > 2 else zero
    return clamped_bytes(above, mixed[1], mixed[0])


@triton.jit
def luma(red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tl.tensor:
    return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16


@triton.jit
def rounded_mean(total: tl.tensor, pixels: tl.tensor) -> tl.tensor:
    """A guess and its correction, since a 64-bit division is a call that saves registers."""
    total += pixels // 2
    guess = (total.to(tl.float32) / tl.cast(pixels, tl.float32)).to(tl.int32)
    rest = total - guess.to(total.dtype) * pixels
    return guess + (rest >= pixels).to(tl.int32) - (rest < 0).to(tl.int32)


@triton.jit
def smooth(total: tl.tensor) -> tl.tensor:
    """Pillow's SMOOTH filter, from the 3x3 sum plus four times the centre: (total + 6) // 13."""
    return (total * 5042 + 6 * 5042) >> 16


@triton.jit
def autocontrast_table(low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """(256,) uint8. Anything but float64 with both products rounded is off by one somewhere."""
    levels = tl.arange(0, 256) + (low >> 30)  # see `geometry.unhoisted`
    scale = 255.0 / tl.maximum(high - low, 1).to(tl.float64)
    stretched = (levels.to(tl.float64) * scale - low.to(tl.float64) * scale).to(tl.int32)
    stretched = tl.minimum(tl.maximum(stretched, 0), 255)
    return tl.where(high > low, stretched, levels).to(tl.uint8)


@triton.jit
def equalize_table(counts: tl.tensor) -> tl.tensor:
    """(256,) uint8, from a channel's histogram."""
    below = tl.cumsum(counts, 0) - counts
    step = tl.max(tl.where(counts > 0, below, 0), 0) // 255
    spread = tl.minimum((step // 2 + below) // tl.maximum(step, 1), 255)
    return tl.where(step > 0, spread, tl.arange(0, 256)).to(tl.uint8)


@triton.jit
def _in_255ths(share: tl.tensor) -> tl.tensor:
    """Exactly floor(255 share), for a float32 in [0, 1)."""
    return tl.umulhi((share * 2147483648.0).to(tl.int32), tl.full([], 510, tl.int32))


@triton.jit
def shift_hue(red: tl.tensor, green: tl.tensor, blue: tl.tensor, turn: tl.tensor) -> tl.tuple:
    """Pillow's round trip through 8-bit HSV. It equals Pillow's on all 2^24 colours."""
    high = tl.maximum(red, tl.maximum(green, blue))
    least = tl.minimum(red, tl.minimum(green, blue))
    chroma = high - least
    ahead = tl.where(red == high, blue, tl.where(green == high, red, green))
    behind = tl.where(red == high, green, tl.where(green == high, blue, red))
    start = tl.where(red == high, 0.0, tl.where(green == high, 2.0, 4.0))
    # Pillow adds (high - ahead) / chroma and takes (high - behind) / chroma. One of them is 1.
    other = high - tl.where(ahead == least, behind, ahead)
    ratio = tl.div_rn(other.to(tl.float32), tl.maximum(chroma, 1).to(tl.float32))
    sextant = tl.where(ahead == least, (start + 1.0) - ratio, (start - 1.0) + ratio)
    share = tl.div_rn(sextant, tl.full([], 6.0, tl.float32)) + tl.where(sextant < 0.0, 1.0, 0.0)
    turn = clamp(turn, -0.5, 0.5)
    steps = _in_255ths(tl.abs(turn))
    hue = (_in_255ths(share) + tl.where(turn < 0.0, -steps, steps)) & 255
    # The half keeps an approximate quotient clear of whole numbers.
    saturation = ((2 * 255 * chroma + 1).to(tl.float32) / (2 * tl.maximum(high, 1))).to(tl.int32)

    part = hue * 6 // 255
    into = hue * 6 - part * 255
    part = tl.where(part == 6, 0, part)
    low = (high * (255 - saturation) + 127) // 255
    slope = tl.where(part % 2 == 1, into, 255 - into)
    middle = (high * (65025 - saturation * slope) + 32512) // 65025
    return (
        tl.where((part == 0) | (part == 5), high, tl.where(part % 3 == 1, middle, low)),
        tl.where((part == 1) | (part == 2), high, tl.where(part % 3 == 0, middle, low)),
        tl.where((part == 3) | (part == 4), high, tl.where(part % 3 == 2, middle, low)),
    )


@triton.jit
def by_pixel(
    levels: tl.tuple, value: tl.tensor, OP: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tuple:
    """An op of `codes.BY_PIXEL`, on red, green and blue levels. A grey image has only the first."""
    if OP == codes.HUE:
        if CHANNELS == 3:
            levels = shift_hue(levels[0], levels[1], levels[2], value)
    elif OP == codes.SOLARIZE_ADD:
        added = clamp(value, 0.0, 128.0).to(tl.int32)
        r, g, b = levels
        levels = r + added * (r < 128), g + added * (g < 128), b + added * (b < 128)
    else:
        tl.static_assert(False, "this op of codes.BY_PIXEL has no branch in colour.by_pixel")
    return levels
