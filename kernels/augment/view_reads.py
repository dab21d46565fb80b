"""The readers of `view` that do more than gather: mixing, blurring and noise.

Each takes and gives a tensor for each channel. Levels come back as int32, and floats as float32.
`read` is each pixel's (flat index, x, y). See `tile_reads` for a `size`.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import geometry, memory
from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.augment.geometry import whole, within
from uniaug_gpu.kernels.common import codes, noise

BLUR_ROW = tl.constexpr(132)  # for one axis: the radius that counts, then weights from the centre


@triton.jit
def pixels_at(
    source: tl.tuple, read: tl.tuple, mask: tl.tensor, LAYOUT: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tuple:
    """As they are stored. All loads are in flight before any is used."""
    first_ptr = source[0] + memory.offsets(read[0], read[1], read[2], source[1], LAYOUT)
    out: tl.tuple = ()
    for channel in tl.static_range(CHANNELS):
        out += (tl.load(first_ptr + channel * tl.cast(source[1][0], tl.int64), mask),)
    return out


@triton.jit
def _widened(value: tl.tensor) -> tl.tensor:
    return value.to(tl.int32 if value.dtype == tl.uint8 else tl.float32)


@triton.jit
def _share_of(share: tl.tensor, side: tl.tensor) -> tl.tensor:
    """Exactly floor(share * side), in integers."""
    bits = clamp(share, 0.0, 1.0).to(tl.int32, bitcast=True)
    product = (bits & 0x7FFFFF | 0x800000).to(tl.int64) * side
    return (product >> tl.minimum(150 - (bits >> 23), 63).to(tl.int64)).to(tl.int32)


@triton.jit
def cut(share: tl.tensor, centre: tl.tensor, side: tl.tensor) -> tl.tuple:
    """The start and length of CutMix's box on one axis."""
    half, middle = _share_of(share, side) >> 1, tl.minimum(_share_of(centre, side), side - 1)
    first = tl.maximum(middle - half, 0)
    return first, tl.minimum(middle + half, side) - first


@triton.jit
def mixed(
    values: tl.tuple,
    partner: tl.tuple,
    plan: tl.tuple,
    read: tl.tuple,
    size: tl.tuple,
    LAYOUT: tl.constexpr,
    READER: tl.constexpr,
) -> tl.tuple:
    """The partner is read only where it is used."""
    dtype: tl.constexpr = values[0].dtype
    for slot in tl.static_range(tl.constexpr(READER.slots)):
        op, own_ptr = tl.load(plan[0] + slot), plan[1] + slot * codes.VALUES
        share, valid = clamp(tl.load(own_ptr), 0.0, 1.0), read[0] < size[2]
        if op == codes.CUTMIX:
            top, tall = cut(share, tl.load(own_ptr + 2), size[0])
            left, wide = cut(share, tl.load(own_ptr + 1), size[1])
            taken = within(read[2] - top, tall) & within(read[1] - left, wide)
            others = pixels_at(partner, read, taken, LAYOUT, len(values))
            out: tl.tuple = ()
            for channel in tl.static_range(len(values)):
                out += (tl.where(taken, others[channel], values[channel]),)
            values = out
        elif ((op == codes.MIXUP) | (op == codes.BRANCH)) & (share > 0):
            others = pixels_at(partner, read, valid, LAYOUT, len(values))
            out = ()
            for channel in tl.static_range(len(values)):
                own = values[channel].to(tl.float32) * (1.0 - share)
                own += others[channel].to(tl.float32) * share
                out += (tl.where(share == 1, others[channel], memory.narrow(own, dtype)),)
            values = out
    return values


@triton.jit(
    do_not_specialize=["slots", "first", "down", "across"],
    do_not_specialize_on_alignment=["ops_ptr", "values_ptr"],
)
def blur_weights_kernel(
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    table_ptr: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    FIXED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program weighs one axis of one image, as `maps.blur_weights` does."""
    number, axis, step = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, BLOCK)
    plan = memory.plan_from((ops_ptr, values_ptr), number * slots + first)
    radius = tl.where(tl.load(plan[0]) == codes.BLUR, tl.where(axis == 0, down, across), 0)
    sigma = clamp(tl.load(plan[1]), 1e-3, 1e18).to(tl.float64)
    bell = tl.exp((step * step).to(tl.float64) * (-0.5 / (sigma * sigma)))
    bell = tl.where((step > 0) & (step <= radius), bell, 0.0)
    one: tl.constexpr = 1 << (codes.BLUR_BITS if FIXED else codes.FLOAT_BLUR_BITS)
    outer = (bell / (1.0 + 2.0 * tl.sum(bell, 0)) * one + 0.5).to(tl.int32)
    table_ptr += (2 * number + axis) * BLUR_ROW
    tl.store(table_ptr, tl.max(tl.where(outer > 0, step, 0), 0))
    tl.store(table_ptr + 1 + step, tl.where(step == 0, one - 2 * tl.sum(outer, 0), outer))


@triton.jit
def _weight(weight_ptr: tl.tensor, like: tl.tensor) -> tl.tensor:
    weight = tl.load(weight_ptr)
    if like.dtype != tl.uint8:
        weight = weight.to(tl.float32) * (1.0 / 2**codes.FLOAT_BLUR_BITS)
    return weight


@triton.jit
def blurred(
    values: tl.tuple,
    source: tl.tuple,
    weights_ptr: tl.tensor,
    read: tl.tuple,
    size: tl.tuple,
    LAYOUT: tl.constexpr,
    AXIS: tl.constexpr,
) -> tl.tuple:
    """Down (0) or across (1). The radius is less than the side, so one reflection will do."""
    flat, x, y = read
    valid, last, at = flat < size[2], size[AXIS] - 1, x if AXIS else y
    sums: tl.tuple = ()
    for channel in tl.static_range(len(values)):
        sums += (_widened(values[channel]) * _weight(weights_ptr + 1, values[0]),)
    for step in range(1, tl.load(weights_ptr) + 1):
        weight, ends = (
            _weight(weights_ptr + 1 + step, values[0]),
            (tl.abs(at - step), last - tl.abs(last - at - step)),
        )
        pair: tl.tuple = ()
        for end in tl.static_range(2):
            there = (
                (flat - x + ends[end], ends[end], y)
                if AXIS
                else (ends[end] * size[1] + x, x, ends[end])
            )
            pair += (pixels_at(source, there, valid, LAYOUT, len(values)),)
        added: tl.tuple = ()
        for channel in tl.static_range(len(values)):
            added += (
                sums[channel] + (_widened(pair[0][channel]) + _widened(pair[1][channel])) * weight,
            )
        sums = added
    if values[0].dtype == tl.uint8:
        levels: tl.tuple = ()
        for channel in tl.static_range(len(values)):
            level = (sums[channel] + (1 << codes.BLUR_BITS - 1)) >> codes.BLUR_BITS
            levels += (tl.minimum(tl.maximum(level, 0), 255),)
        sums = levels
    return sums


@triton.jit
def _deviates(table_ptr: tl.tensor, keys: tl.tuple, places: tl.tensor) -> tl.tensor:
    """As `noise.deviates`."""
    bits = ((places + keys[0]) * noise.FIRST).to(tl.uint32, bitcast=True)
    bits = (bits ^ (bits >> 16) ^ keys[1].to(tl.uint32, bitcast=True)) * noise.SECOND
    bits = (bits ^ (bits >> 15)) * noise.THIRD
    bits ^= bits >> 16
    low, high = (bits & (1 << noise.BITS) - 1).to(tl.int32), (bits >> 32 - noise.BITS).to(tl.int32)
    return tl.load(table_ptr + low) + tl.load(table_ptr + high)


@triton.jit
def _erased_box(plan: tl.tuple) -> tl.tuple:
    tall, wide = whole(tl.load(plan[1] + 2)), whole(tl.load(plan[1] + 3))
    tall = tl.where(tl.load(plan[0]) == codes.ERASE, tl.maximum(tall, 0), 0)
    return whole(tl.load(plan[1])), whole(tl.load(plan[1] + 1)), tall, tl.maximum(wide, 0)


@triton.jit
def touches_box(plan: tl.tuple, start: tl.tensor, size: tl.tuple, BLOCK: tl.constexpr) -> tl.tensor:
    top, _, tall, _ = _erased_box(plan)
    last_row = geometry.row_of(start + BLOCK - 1, size[3], size[4])
    return (tall > 0) & (last_row >= top) & (geometry.row_of(start, size[3], size[4]) < top + tall)


@triton.jit
def noisy(
    values: tl.tuple,
    plan: tl.tuple,
    table_ptr: tl.tensor,
    read: tl.tuple,
    size: tl.tuple,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    """Add noise to the image, or fill an erased box with it."""
    READER: tl.constexpr = RECIPE.reader
    if READER.erasing:
        top, left, tall, wide = _erased_box(plan)
        keys = top * 65536 + left, tall * 65536 + wide
        changed = within(read[2] - top, tall) & within(read[1] - left, wide)
    else:
        keys = (
            tl.load(plan[1]).to(tl.int32, bitcast=True),
            tl.load(plan[1] + 1).to(tl.int32, bitcast=True),
        )
        changed = tl.load(plan[0]) == codes.NOISE
    top_value: tl.constexpr = 255 if values[0].dtype == tl.uint8 else 1
    out: tl.tuple = ()
    for channel in tl.static_range(len(values)):
        own, number = (
            _widened(values[channel]),
            tl.cast(memory.plane_of(RECIPE), tl.int32) + channel,
        )
        if READER.erasing == codes.BY_CHANNEL:
            value = _deviates(table_ptr, keys, tl.zeros_like(read[0]) + number)
        else:
            value = _deviates(table_ptr, keys, number * size[2] + read[0])
        if not READER.erasing:
            value = own + (READER.mean + value * READER.sigma).to(own.dtype)
            if READER.clips and (values[0].dtype.is_floating() or top_value == 255):
                value = tl.where(value < 0, 0, tl.where(value > top_value, top_value, value))
        out += (tl.where(changed, value, own),)
    return out
