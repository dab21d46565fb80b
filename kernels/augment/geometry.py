"""Where an output pixel comes from: Pillow's affine maps, cutout's box, and crops and flips.

Plans are not trusted. Each map ends in integers that are tested or clamped against the image.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.common import codes


@triton.jit
def within(position: tl.tensor, size: tl.tensor) -> tl.tensor:
    """0 <= position < size, in one comparison."""
    return position.to(tl.uint32, bitcast=True) < tl.cast(size, tl.uint32)


@triton.jit
def row_of(flat: tl.tensor, magic: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """flat // width, given `row_divisor(width)`: a real division costs 25 instructions."""
    return tl.umulhi(flat * 4, magic) >> shift


@triton.jit
def unhoisted(value: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """`value`, made to look as if it depended on a loop's small counter.

    Otherwise LLVM moves the set-up of every op in front of the loop over ops, where all images
    pay for it in time and registers. Triton's own switch for that hangs its interpreter.
    """
    return value + (counter >> 30)


@triton.jit
def whole(value: tl.tensor) -> tl.tensor:
    """A plan's count of pixels as an integer that cannot overflow when added to a position."""
    return clamp(value, -65536.0, 65536.0).to(tl.int32)


@triton.jit
def cos_sin(angle: tl.tensor) -> tl.tuple:
    """For float64 radians within a few turns of zero, to about one unit in the last place.

    libdevice's pair also serves huge angles, which costs a stack frame and 40 registers.
    """
    quarters = tl.floor(angle * 0.6366197723675814 + 0.5)
    rest = angle - quarters * 1.5707963267341256 - quarters * 6.077100506506192e-11  # pi / 2
    square = rest * rest
    even, odd = tl.zeros_like(rest) + 1.0, tl.zeros_like(rest) + 1.0
    for n in tl.static_range(16, 0, -2):  # Taylor's series, nested from the inside
        even = 1.0 - square * (1 / (n * (n - 1))) * even
        odd = 1.0 - square * (1 / (n * (n + 1))) * odd
    odd *= rest
    turn = quarters.to(tl.int32)
    cos, sin = tl.where(turn & 1 == 0, even, -odd), tl.where(turn & 1 == 0, odd, even)
    return tl.where(turn & 2 == 0, cos, -cos), tl.where(turn & 2 == 0, sin, -sin)


@triton.jit
def _to_15_decimals(value: tl.tensor) -> tl.tensor:
    return tl.floor(value * 1e15 + 0.5) / 1e15


@triton.jit
def affine(
    op: tl.tensor, value: tl.tensor, height: tl.tensor, width: tl.tensor, BILINEAR: tl.constexpr
) -> tl.tuple:
    """Float64 (a, b, c, d, e, f): the source is (a x + b y + c, d x + e y + f) at pixel centres."""
    amount = value.to(tl.float64)
    tall, wide = tl.cast(height, tl.float64), tl.cast(width, tl.float64)
    zero = tl.zeros_like(amount)
    a, b, c, d, e, f = zero + 1.0, zero, zero, zero, zero + 1.0, zero
    if op == codes.ROTATE:
        degrees = amount - tl.floor(amount / 360.0) * 360.0
        angle = -(clamp(degrees, 0.0, 360.0) * 0.017453292519943295)
        a, b = cos_sin(angle)
        if BILINEAR:  # 16.16 fixed point cannot see this rounding
            a, b = _to_15_decimals(a), _to_15_decimals(b)
        d, e = -b, a
        c = a * (-0.5 * wide) + b * (-0.5 * tall) + 0.5 * wide
        f = d * (-0.5 * wide) + e * (-0.5 * tall) + 0.5 * tall
    elif op == codes.SHEAR_X:
        b = amount
    elif op == codes.SHEAR_Y:
        d = amount
    elif op == codes.HFLIP:
        a, c = zero - 1.0, wide
    elif op == codes.VFLIP:
        e, f = zero - 1.0, tall
    elif (op == codes.TRANSLATE_X) | (op == codes.TRANSLATE_Y):
        side = tl.where(op == codes.TRANSLATE_X, wide, tall)
        exact = clamp(amount, -1.0, 1.0) * side
        shift = tl.floor(exact + 0.5)
        if BILINEAR:  # a whole number of pixels stays one, though its float32 share is inexact
            shift = tl.where((shift / side).to(tl.float32) == value, shift, exact)
        c = tl.where(op == codes.TRANSLATE_X, shift, zero)
        f = tl.where(op == codes.TRANSLATE_X, zero, shift)
    return a, b, c, d, e, f


@triton.jit
def _fixed(value: tl.tensor) -> tl.tensor:
    return tl.floor(clamp(value, -32767.0, 32767.0) * 65536.0 + 0.5).to(tl.int32)


@triton.jit
def fixed_affine(op: tl.tensor, value: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    """The map in 16.16 fixed point, over (flat index, row), which spares computing the column."""
    a, b, c, d, e, f = affine(op, value, height, width, False)
    x_step, y_step = _fixed(a), _fixed(d)
    return (
        x_step,
        _fixed(b) - x_step * width,  # may wrap, and wraps back in `mapped`
        _fixed(c + a * 0.5 + b * 0.5),
        y_step,
        _fixed(e) - y_step * width,
        _fixed(f + d * 0.5 + e * 0.5),
    )


@triton.jit
def mapped(matrix: tl.tuple, flat: tl.tensor, row: tl.tensor) -> tl.tuple:
    x = (matrix[0] * flat + matrix[1] * row + matrix[2]) >> 16
    return x, (matrix[3] * flat + matrix[4] * row + matrix[5]) >> 16


@triton.jit
def nearest(
    matrix: tl.tuple, flat: tl.tensor, row: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tuple:
    """The source's flat index, and whether it lies in the image."""
    x, y = mapped(matrix, flat, row)
    return y * width + x, within(x, width) & within(y, height)


@triton.jit
def _neighbours(position: tl.tensor, size: tl.tensor) -> tl.tuple:
    inside = (position >= 0.0) & (position < tl.cast(size, tl.float64))
    centred = tl.where(inside, position, 0.5) - 0.5
    floor = tl.floor(centred)
    first = floor.to(tl.int32)
    return tl.maximum(first, 0), tl.minimum(first + 1, size - 1), centred - floor, inside


@triton.jit
def bilinear_taps(
    matrix: tl.tuple, flat: tl.tensor, row: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tuple:
    """Four flat indices in the image, two float64 weights, and whether to use them."""
    x, y = (flat - row * width).to(tl.float64) + 0.5, row.to(tl.float64) + 0.5
    left, right, across, x_inside = _neighbours(matrix[0] * x + matrix[1] * y + matrix[2], width)
    top, bottom, down, y_inside = _neighbours(matrix[3] * x + matrix[4] * y + matrix[5], height)
    top, bottom = top * width, bottom * width
    taps = top + left, top + right, bottom + left, bottom + right
    return taps, across, down, x_inside & y_inside


@triton.jit
def bilinear_mix(levels: tl.tuple, across: tl.tensor, down: tl.tensor) -> tl.tensor:
    top = levels[0].to(tl.float64) + (levels[1] - levels[0]).to(tl.float64) * across
    bottom = levels[2].to(tl.float64) + (levels[3] - levels[2]).to(tl.float64) * across
    return (top + (bottom - top) * down).to(tl.int32)


@triton.jit
def cutout_box(values_ptr: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    """(top, left, side) in pixels. The box slides in at the top and left, and paints both ends."""
    tall, wide = tl.cast(height, tl.float64), tl.cast(width, tl.float64)
    side = clamp(tl.load(values_ptr), 0.0, 1.0).to(tl.float64) * wide
    left = whole(tl.load(values_ptr + 1).to(tl.float64) * wide - side * 0.5)
    top = whole(tl.load(values_ptr + 2).to(tl.float64) * tall - side * 0.5)
    return tl.maximum(top, 0), tl.maximum(left, 0), tl.where(side > 0.0, whole(side) + 1, 0)


@triton.jit
def pad(position: tl.tensor, size: tl.tensor, padding: tl.tensor) -> tl.tensor:
    """Bring a position into the image, by as many reflections as `padding` asks for."""
    if (padding == codes.REFLECT) | (padding == codes.SYMMETRIC):
        repeat = tl.where(padding == codes.SYMMETRIC, 1, 0)  # it repeats the edge
        period = tl.maximum(2 * (size - 1 + repeat), 1)
        # The half keeps a float32 quotient clear of whole numbers, which spares a real division.
        periods = tl.floor((position.to(tl.float32) + 0.5) * (1.0 / period.to(tl.float32)))
        position -= periods.to(tl.int32) * period
        position = tl.where(position >= size, period - repeat - position, position)
    return tl.minimum(tl.maximum(position, 0), size - 1)


@triton.jit
def through_view(
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    size: tl.tuple,
    source_size: tl.tuple,
    SLOTS: tl.constexpr,
    CROP: tl.constexpr,
    PADDING: tl.constexpr,
) -> tl.tuple:
    """Walk a `recipe.View` backwards to a source (x, y), and say where it is not constant fill."""
    height, width = size
    for slot in tl.static_range(SLOTS - 1, -1, -1):
        if slot == CROP:
            y += whole(tl.load(values_ptr + slot * codes.VALUES))
            x += whole(tl.load(values_ptr + slot * codes.VALUES + 1))
            height, width = source_size
        else:
            op = tl.load(ops_ptr + slot)
            x = tl.where(op == codes.HFLIP, width - 1 - x, x)
            y = tl.where(op == codes.VFLIP, height - 1 - y, y)
    if PADDING != codes.CONSTANT:
        x, y = pad(x, width, PADDING), pad(y, height, PADDING)
    return x, y, within(x, width) & within(y, height)


def row_divisor(width: int) -> dict[str, int]:
    """The magic number and shift with which `row_of` is exact for flat indices below 2^29."""
    shift = (width - 1).bit_length()
    return {"magic": -(-(1 << (30 + shift)) // width), "shift": shift}
