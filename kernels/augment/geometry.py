"""Positions in an image: rows and columns, boxes, and the way back through crops and flips.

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
    pay for it in time and registers. `disable_licm` alone does not stop all of that.
    """
    return value + (counter >> 30)


@triton.jit
def whole(value: tl.tensor) -> tl.tensor:
    """A plan's count of pixels as an integer that cannot overflow when added to a position."""
    return clamp(value, -65536.0, 65536.0).to(tl.int32)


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
def clamped_span(start_ptr: tl.tensor, side: tl.tensor) -> tl.tuple:
    """The start and length of a plan's box on one axis, forced into the image."""
    start = tl.minimum(tl.maximum(whole(tl.load(start_ptr)), 0), side - 1)
    return start, tl.minimum(tl.maximum(whole(tl.load(start_ptr + 2)), 1), side - start)


@triton.jit
def window(
    plan: tl.tuple, size: tl.tuple, source_size: tl.tuple, SLOTS: tl.constexpr, CROP: tl.constexpr
) -> tl.tuple:
    """A `recipe.View`, whose slots `plan` points at, as (x sign, x offset, y sign, y offset).

    Flips before the crop join it too, since every padding is the same from both sides.
    """
    ops_ptr, values_ptr = plan
    height, width = size[0], size[1]
    x_sign, y_sign = tl.full([], 1, tl.int32), tl.full([], 1, tl.int32)
    left, top = tl.full([], 0, tl.int32), tl.full([], 0, tl.int32)
    for slot in tl.static_range(SLOTS - 1, -1, -1):
        if slot == CROP:
            top += whole(tl.load(values_ptr + slot * codes.VALUES))
            left += whole(tl.load(values_ptr + slot * codes.VALUES + 1))
            height, width = source_size[0], source_size[1]
        else:
            op = tl.load(ops_ptr + slot)
            x_sign = tl.where(op == codes.HFLIP, -x_sign, x_sign)
            left = tl.where(op == codes.HFLIP, width - 1 - left, left)
            y_sign = tl.where(op == codes.VFLIP, -y_sign, y_sign)
            top = tl.where(op == codes.VFLIP, height - 1 - top, top)
    return x_sign, left, y_sign, top


@triton.jit
def through(
    view: tl.tuple, x: tl.tensor, y: tl.tensor, source_size: tl.tuple, PADDING: tl.constexpr
) -> tl.tuple:
    """Follow a `window` back to a source (x, y), and say where that is not constant fill."""
    x, y = view[0] * x + view[1], view[2] * y + view[3]
    if PADDING != codes.CONSTANT:
        x, y = pad(x, source_size[1], PADDING), pad(y, source_size[0], PADDING)
    return x, y, within(x, source_size[1]) & within(y, source_size[0])


def row_divisor(width: int) -> dict[str, int]:
    """The magic number and shift with which `row_of` is exact for flat indices below 2^29."""
    shift = (width - 1).bit_length()
    return {"magic": -(-(1 << (30 + shift)) // width), "shift": shift}
