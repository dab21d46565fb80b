"""Pillow's affine maps, with nearest, bilinear and bicubic sampling.

A matrix (a, b, c, d, e, f) sends a pixel to (a x + b y + c, d x + e y + f) in the source. It is
made in float64, and pixels see it in fixed point. `backends/host/maps.py` has the same arithmetic.
"""

import math

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.augment.geometry import within
from uniaug_gpu.kernels.common import codes

# The bits after the point in a matrix. An exact one is float64, and takes pixel centres.
EXACT, NEAREST, BILINEAR = tl.constexpr(0), tl.constexpr(16), tl.constexpr(32)
PIXEL = tl.constexpr(1 << codes.POSITION_BITS)  # in a bilinear position
_HALF = tl.constexpr(2**31 // PIXEL.value)  # of a position's last bit, in a bilinear matrix
_TAYLOR = tl.constexpr(tuple((-1) ** (n // 2) / math.factorial(n) for n in range(18)))


@triton.jit
def cos_sin(angle: tl.tensor) -> tl.tuple:
    """For float64 radians within a few turns of zero, to about one unit in the last place.

    libdevice's pair also serves huge angles, which costs a stack frame and 40 registers.
    """
    quarters = tl.floor(angle * 0.6366197723675814 + 0.5)
    rest = angle - quarters * 1.5707963267341256 - quarters * 6.077100506506192e-11  # pi / 2
    square, zero = rest * rest, tl.zeros_like(rest)
    even, odd = zero, zero
    for n in tl.static_range(8, -1, -1):  # Taylor's series, by Horner's rule
        even = tl.fma(even, square, zero + _TAYLOR[2 * n])
        odd = tl.fma(odd, square, zero + _TAYLOR[2 * n + 1])
    odd *= rest
    turn = quarters.to(tl.int32)
    cos, sin = tl.where(turn & 1 == 0, even, -odd), tl.where(turn & 1 == 0, odd, even)
    return tl.where(turn & 2 == 0, cos, -cos), tl.where(turn & 2 == 0, sin, -sin)


@triton.jit
def _in_bits(exact: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    """In fixed point, a matrix takes whole columns and rows."""
    out = exact
    if BITS != EXACT:
        a, b, c, d, e, f = exact
        own, out = (a, b, c + a * 0.5 + b * 0.5, d, e, f + d * 0.5 + e * 0.5), ()
        for entry in tl.static_range(6):
            fixed = tl.floor(own[entry] * (1.0 * 2**BITS) + 0.5)
            out += (fixed.to(tl.int32 if BITS == NEAREST else tl.int64),)
    return out


@triton.jit
def _rotation(degrees: tl.tensor, size: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    amount = clamp(degrees, -1e9, 1e9).to(tl.float64)
    a, b = cos_sin((amount - tl.floor(amount * (1 / 360)) * 360.0) * -0.017453292519943295)
    if BITS != NEAREST:  # 16.16 fixed point cannot see that Pillow rounds these
        a, b = tl.floor(a * 1e15 + 0.5) / 1e15, tl.floor(b * 1e15 + 0.5) / 1e15
    y, x = tl.cast(size[0], tl.float64) * 0.5, tl.cast(size[1], tl.float64) * 0.5
    return _in_bits((a, b, x - (a * x + b * y), -b, a, y - (a * y - b * x)), BITS)


@triton.jit
def _shift(share: tl.tensor, side: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    exact = clamp(share, -1.0, 1.0).to(tl.float64) * tl.cast(side, tl.float64)
    shift = tl.floor(exact + 0.5)
    if BITS != NEAREST:  # a whole number of pixels stays one, though its float32 share is inexact
        shift = tl.where((shift / tl.cast(side, tl.float64)).to(tl.float32) == share, shift, exact)
    return shift


@triton.jit
def matrix_of(op: tl.tensor, value: tl.tensor, size: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    """For an op of `codes.MOVES`. Each branch converts for itself, so its constants fold."""
    zero, one = tl.full([], 0, tl.float64), tl.full([], 1, tl.float64)
    if op == codes.ROTATE:
        out = _rotation(value, size, BITS)
    elif op == codes.SHEAR_X:
        shear = clamp(value, -32767.0, 32767.0).to(tl.float64)
        out = _in_bits((one, shear, zero, zero, one, zero), BITS)
    elif op == codes.SHEAR_Y:
        shear = clamp(value, -32767.0, 32767.0).to(tl.float64)
        out = _in_bits((one, zero, zero, shear, one, zero), BITS)
    elif op == codes.TRANSLATE_X:
        out = _in_bits((one, zero, _shift(value, size[1], BITS), zero, one, zero), BITS)
    elif op == codes.TRANSLATE_Y:
        out = _in_bits((one, zero, zero, zero, one, _shift(value, size[0], BITS)), BITS)
    elif op == codes.HFLIP:
        out = _in_bits((-one, zero, tl.cast(size[1], tl.float64), zero, one, zero), BITS)
    else:
        out = _in_bits((one, zero, zero, zero, -one, tl.cast(size[0], tl.float64)), BITS)
    return out


@triton.jit
def mapped(matrix: tl.tuple, x: tl.tensor, y: tl.tensor, bits: tl.tensor) -> tl.tuple:
    """The source's position, less its last `bits`."""
    u = matrix[0] * x + matrix[1] * y + matrix[2]
    return u >> bits, (matrix[3] * x + matrix[4] * y + matrix[5]) >> bits


@triton.jit
def _neighbours(position: tl.tensor, side: tl.tensor) -> tl.tuple:
    """The pixels on each side of a position, and the second's weight."""
    centred = tl.minimum(tl.maximum(position - PIXEL // 2, 0), (side - 1) * PIXEL)
    first, second = centred >> codes.POSITION_BITS, (centred + (PIXEL - 1)) >> codes.POSITION_BITS
    return first, second, centred & (PIXEL - 1)


@triton.jit
def sampled(
    matrix: tl.tuple, move: tl.tuple, x: tl.tensor, y: tl.tensor, size: tl.tuple
) -> tl.tuple:
    """Where to interpolate, in POSITION_BITS, and whether that is in the image.

    `move` is the op and value that `matrix` came from. They decide in float64, as Pillow does, for
    the rare position that rounds to the very edge: there, a last bit chooses the image or the fill.
    """
    dropped: tl.constexpr = BILINEAR - codes.POSITION_BITS
    a, b, c, d, e, f = matrix
    long_x, long_y = x.to(tl.uint32).to(tl.int64), y.to(tl.uint32).to(tl.int64)
    u, v = mapped((a, b, c + _HALF, d, e, f + _HALF), long_x, long_y, dropped)
    u, v, tall, wide = u.to(tl.int32), v.to(tl.int32), size[0] * PIXEL, size[1] * PIXEL
    inside = within(u - 1, wide - 1) & within(v - 1, tall - 1)
    if tl.max((within(u, wide + 1) & within(v, tall + 1) & ~inside).to(tl.int32), 0) > 0:
        exact = matrix_of(move[0], move[1], size, EXACT)
        column, row = x.to(tl.float64) + 0.5, y.to(tl.float64) + 0.5
        across = tl.floor(exact[0] * column + exact[1] * row + exact[2]).to(tl.int32)
        down = tl.floor(exact[3] * column + exact[4] * row + exact[5]).to(tl.int32)
        inside = within(across, size[1]) & within(down, size[0])
    return u, v, inside


@triton.jit
def bilinear_taps(u: tl.tensor, v: tl.tensor, size: tl.tuple) -> tl.tuple:
    """(left, right, top, bottom) in the image, and four weights."""
    left, right, rightward = _neighbours(u, size[1])
    top, bottom, downward = _neighbours(v, size[0])
    last = rightward * downward
    second, third = rightward * PIXEL - last, downward * PIXEL - last
    weights = PIXEL * PIXEL - second - third - last, second, third, last
    return (left, right, top, bottom), weights


@triton.jit
def bilinear_mix(levels: tl.tuple, weights: tl.tuple) -> tl.tensor:
    """Truncated, as Pillow's is. The sum fills all 32 bits."""
    total = levels[0] * weights[0] + levels[1] * weights[1]
    total += levels[2] * weights[2] + levels[3] * weights[3]
    return (total >> 2 * codes.POSITION_BITS) & 255


@triton.jit
def cubic_tap(position: tl.tensor, side: tl.tensor, tap: tl.tensor) -> tl.tuple:
    """The nth of four pixels, with its weight in the cubic that Pillow's affine maps have."""
    centred = position - PIXEL // 2
    part = centred & (PIXEL - 1)
    bulge, half = (part * (PIXEL - part)) >> 4, (part + 1) >> 1
    outer = (bulge * tl.where(tap < 2, PIXEL - part, part) + (1 << 20)) >> 21
    inner = tl.where(tap < 2, (1 << codes.CUBIC_BITS) - half, half) + outer
    place = tl.minimum(tl.maximum((centred >> codes.POSITION_BITS) + (tap - 1), 0), side - 1)
    return place, tl.where((tap == 0) | (tap == 3), -outer, inner)


@triton.jit
def cubic_level(total: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(total >> 2 * codes.CUBIC_BITS, 0), 255)
