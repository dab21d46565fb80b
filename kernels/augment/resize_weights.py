"""Each image's table of weights for `resize`, from Pillow's float64 arithmetic.

uint8 gets Pillow's 22-bit weights, and floats get float32. A table is int32, in four parts:

    steps    (the greater height, TAPS): the weights down the rows
    ends     (height): the first row of the box that each resized row no longer needs
    firsts   (width): the first source column of each resized column
    columns  (span, width): the weights across

TAPS is the filter's width, and two for nearest sampling, which gives one of them all the weight.
Where the rows shrink, each row of the box is a step, with its weights
in the TAPS resized rows that are then unfinished. Otherwise each resized row is a step, with the
weights of the TAPS rows before its end. Either way, a step's work is the same at any scale.
An image that goes down first has, for each resized row, the weights of `span` rows before its end.

A scaled crop's size comes from its plan, so its table has only the rows and columns that it keeps.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import geometry, tiling
from uniaug_gpu.kernels.common import codes, lists
from uniaug_gpu.kernels.common.intrinsics import jitted
from uniaug_gpu.kernels.formulas import resizing

ABSENT = tl.constexpr(-(2**31))  # as -0.0, it marks a float that must not be read: it may be NaN
goes_down_first, _cubic_parts = jitted(resizing.goes_down_first), jitted(resizing.torch_cubic)


@triton.jit
def span(length: tl.tensor, out: tl.tensor, TAPS: tl.constexpr) -> tl.tensor:
    """How many source pixels are weighed for each of `out` along an axis."""
    return tl.minimum(tl.cdiv(TAPS * tl.maximum(length, out), out), length)


@triton.jit
def parts(table_ptr: tl.tensor, steps: tl.tensor, size: tl.tuple, TAPS: tl.constexpr) -> tl.tuple:
    ends_ptr = table_ptr + steps * TAPS
    return table_ptr, ends_ptr, ends_ptr + size[0], ends_ptr + size[0] + size[1]


@triton.jit
def kept(slot_ptr: tl.tensor, room: tl.tensor, TAPS: tl.constexpr) -> tl.tuple:
    """One axis of a scaled crop: its resized length, the first place in its table, and how many
    places that holds."""
    out = tl.maximum(geometry.whole(tl.load(slot_ptr + 2)), 1)
    skipped = tl.minimum(tl.maximum(geometry.whole(tl.load(slot_ptr)) - TAPS, 0), out - 1)
    return out, skipped, tl.minimum(out, room)


@triton.jit
def _filter(distance: tl.tensor, TAPS: tl.constexpr) -> tl.tensor:
    x = tl.abs(distance)
    exponent = (x.to(tl.int64, bitcast=True) >> 52).to(tl.int32) - 1023  # cheaper to compare
    near, zero = exponent < 0, tl.zeros_like(x)
    if TAPS == codes.CUBIC:  # Pillow's two cubics in one form, which rounds as they do
        weight = (x * tl.where(near, 1.5, -0.5 + zero) + tl.where(near, -2.5, 2.5 + zero)) * x
        weight = (weight + tl.where(near, zero, -4.0)) * x + tl.where(near, 1.0, 2.0 + zero)
        weight = tl.where(exponent < 1, weight, zero)
    else:
        weight = tl.where(near, 1.0 - x, zero)
    return weight


@triton.jit
def _torch_cubic(distance: tl.tensor) -> tl.tensor:
    x = tl.abs(distance)
    near, far = _cubic_parts(x)
    return tl.where(x < 1.0, near, tl.where(x < 2.0, far, 0.0))


@triton.jit
def _weight(
    at: tl.tensor, line: tl.tuple, TAPS: tl.constexpr, ANTIALIAS: tl.constexpr
) -> tl.tensor:
    """Of source pixel `at`, before the weights are made to add up to one."""
    centre, shrink, length = line
    distance = at.to(tl.float64) - centre + 0.5
    if ANTIALIAS:
        weight = _filter(distance * shrink, TAPS)
    elif TAPS == codes.CUBIC:  # what lies beyond an edge repeats it
        before = _torch_cubic(distance - 1) + _torch_cubic(distance - 2)
        after = _torch_cubic(distance + 1) + _torch_cubic(distance + 2)
        weight = _torch_cubic(distance) + tl.where(at == 0, before, 0.0)
        weight += tl.where(at == length - 1, after, 0.0)
    else:
        weight = _filter(distance, TAPS)
    return weight


@triton.jit
def floored(place: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """The source pixel of torch's nearest."""
    return (place.to(tl.float32) * scale.to(tl.float32)).to(tl.int32)


@triton.jit
def _reach(place: tl.tensor, scale: tl.tensor, support: tl.tensor, length: tl.tensor) -> tl.tensor:
    """Pillow's bound on one side of a resized pixel's source pixels. `support` has that sign."""
    bound = ((place.to(tl.float64) + 0.5) * scale + support + 0.5).to(tl.int32)
    return tl.where(place < 0, 0, tl.minimum(tl.maximum(bound, 0), length))


@triton.jit(
    do_not_specialize=[
        *("table_stride", "steps", "source_height", "source_width", "height", "width"),
        *("slots", "first"),
    ],
    do_not_specialize_on_alignment=["values_ptr"],
)
def weights_kernel(
    values_ptr: tl.tensor,
    list_ptr: tl.tensor,
    sized_ptr: tl.tensor,
    table_ptr: tl.tensor,
    table_stride: tl.tensor,
    steps: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    TAPS: tl.constexpr,
    LEAST: tl.constexpr,
    NEAREST: tl.constexpr,
    LIKE_TORCH: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    FIXED: tl.constexpr,
    SCALED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program weighs BLOCK resized rows (axis 0) or columns (axis 1) of one image."""
    number, axis = tl.program_id(0).to(tl.int64), tl.program_id(2)
    if sized_ptr is not None:
        height = tl.load(sized_ptr + number * lists.SHAPE_WIDTH + lists.SHAPE.height).to(tl.int32)
        width = tl.load(sized_ptr + number * lists.SHAPE_WIDTH + lists.SHAPE.width).to(tl.int32)
    sides = tiling.source_size(list_ptr, number, (source_height, source_width))
    box_ptr = values_ptr + (number * slots + first) * codes.VALUES
    side, out = tl.where(axis == 0, sides[0], sides[1]), tl.where(axis == 0, height, width)
    start, length = geometry.clamped_span(box_ptr + axis, side)
    held, skipped = out, 0
    if SCALED:
        start, length = side * 0, side
        out, skipped, held = kept(box_ptr + axis, out, TAPS)
        down, across = kept(box_ptr, height, TAPS), kept(box_ptr + 1, width, TAPS)
        down_first = goes_down_first(sides, (down[0], across[0]))
        height, width = down[2], across[2]
    else:
        box_width = geometry.clamped_span(box_ptr + 1, sides[1])[1]
        down_first = goes_down_first((length, box_width), (height, width))
    down_first &= (axis == 0) & (FIXED and not LIKE_TORCH)
    table = parts(table_ptr + number * table_stride, steps, (height, width), TAPS)
    index = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    place = skipped + index
    mask = (index < held) & (place < out)

    scale = length.to(tl.float64) / out.to(tl.float64)
    stretch = tl.maximum(scale, 1.0)
    support, shrink = stretch * (TAPS / 2), 1.0 / stretch
    centre = (place.to(tl.float64) + 0.5) * scale
    weighed = support if ANTIALIAS else TAPS / 2  # the table keeps its form either way
    low, high = _reach(place, scale, -weighed, length), _reach(place, scale, weighed, length)
    most = span(length, out, TAPS)
    high = tl.minimum(high, low + most)  # rounding may add one more, whose weight is 0
    if NEAREST:
        if LIKE_TORCH:
            low = floored(place, scale)
        else:  # Pillow adds its way along, and the sums' last bits decide ties
            position = tl.zeros_like(centre) + scale * 0.5
            for step in range(tl.minimum(skipped + (tl.program_id(1) + 1) * BLOCK, out)):
                position += tl.where(step < place, scale, 0.0)
            low = position.to(tl.int32)
        low = tl.minimum(low, length - 1)
        high, centre = low + 1, low.to(tl.float64) + 0.5
    total, at = tl.where(mask, tl.zeros_like(centre), 1.0), low
    for _ in range(most):
        weight = _weight(at, (centre, shrink, length), TAPS, ANTIALIAS)
        total += tl.where(at < high, weight, 0.0)
        at += 1

    # The stored weights are those of `at` up to `end`, and lie `pitch` apart from `entry`.
    earlier: tl.tuple = (high, high, high)
    if axis == 1:
        most = tl.maximum(most, LEAST)
        at = tl.minimum(low, side - start - most)  # it slides left, so that no load needs a mask
        end, entry, pitch = at + most, steps * TAPS + height + width + index, width
        tl.store(table[2] + index, start + at, mask)
    elif down_first:
        at = tl.minimum(low, length - most)
        end, entry, pitch = at + most, index * most, axis * 0 + 1
    elif length > out:
        at, end = (
            _reach(place - TAPS, scale, support, length),
            _reach(place, scale, support, length),
        )
        most, entry, pitch = tl.max(end - at, 0), at * TAPS, axis * 0 + TAPS
        earlier = ()
        for back in tl.static_range(1, 4):
            earlier += (_reach(place - back, scale, support, length) if back < TAPS else at,)
    else:
        at, end, most, entry, pitch = high - TAPS, high, axis * 0 + TAPS, index * TAPS, axis * 0 + 1
    tl.store(table[1] + index, end, mask & (axis == 0))
    scatters = (axis == 0) & (length > out) & ~down_first
    for _ in range(most):
        weight = _weight(at, (centre, shrink, length), TAPS, ANTIALIAS) / total
        if FIXED:
            stored = (tl.abs(weight) * 4194304.0 + 0.5).to(tl.int32)
            stored = tl.where(weight.to(tl.int64, bitcast=True) < 0, -stored, stored)
        else:
            stored = (weight.to(tl.float32) + 0.0).to(tl.int32, bitcast=True)
        stored = tl.where((at >= low) & (at < high), stored, 0 if FIXED else ABSENT)
        unfinished = tl.zeros_like(at)
        for back in tl.static_range(TAPS - 1):
            unfinished += (scatters & (earlier[back] > at)).to(tl.int32)
        tl.store(table[0] + entry + unfinished, stored, mask & (at < end))
        at += 1
        entry += pitch
