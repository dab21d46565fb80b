"""The readers of `view` that do more than gather: mixing, blurring and noise.

Each takes and gives a tensor for each channel. Levels come back as int32, and floats as float32.
`read` is each pixel's (flat index, x, y). See `tile_reads` for a `size`.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import finishing, memory
from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.augment.geometry import within
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.intrinsics import byte_plus_2_23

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
def finished_early(
    values: tl.tuple, plan: tl.tuple, early: tl.tuple, DTYPE: tl.constexpr, RECIPE: tl.constexpr
) -> tl.tuple:
    """An image that is to be mixed, in `DTYPE`. `early` is a place, numbers and the noise table, as
    `finishing` takes them. Only levels have such a finish, and they become floats."""
    out = values
    if values[0].dtype != DTYPE:
        place, numbers, noise_ptr = early
        drawn = finishing.read(plan, RECIPE, True)
        out = ()
        for channel in tl.static_range(len(values)):
            level = byte_plus_2_23(values[channel].to(tl.int32), 0) - 8388608.0
            value = finishing.finished(
                level, place, drawn, numbers, noise_ptr, channel, tl.uint8, RECIPE, True
            )
            out += (memory.narrow(value, DTYPE),)
    return out


@triton.jit
def mixed(
    values: tl.tuple,
    partner: tl.tuple,
    partner_plan: tl.tuple,
    plan: tl.tuple,
    early: tl.tuple,
    size: tl.tuple,
    LAYOUT: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    """The partner is read only where it is used."""
    dtype: tl.constexpr = values[0].dtype
    read = early[0][:3]
    for slot in tl.static_range(tl.constexpr(RECIPE.reader.slots)):
        op, own_ptr = tl.load(plan[0] + slot), plan[1] + slot * codes.VALUES
        share, valid = clamp(tl.load(own_ptr), 0.0, 1.0), read[0] < size[2]
        if op == codes.CUTMIX:
            top, tall = cut(share, tl.load(own_ptr + 2), size[0])
            left, wide = cut(share, tl.load(own_ptr + 1), size[1])
            taken = within(read[2] - top, tall) & within(read[1] - left, wide)
            others = pixels_at(partner, read, taken, LAYOUT, len(values))
            others = finished_early(others, partner_plan, early, dtype, RECIPE)
            out: tl.tuple = ()
            for channel in tl.static_range(len(values)):
                out += (tl.where(taken, others[channel], values[channel]),)
            values = out
        elif ((op == codes.MIXUP) | (op == codes.BRANCH)) & (share > 0):
            others = pixels_at(partner, read, valid, LAYOUT, len(values))
            others = finished_early(others, partner_plan, early, dtype, RECIPE)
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
    op, radius = tl.load(plan[0]), tl.where(axis == 0, down, across)
    side = clamp(tl.load(plan[1] + 1), 0.0, 1024.0).to(tl.int32)
    radius = tl.where((op == codes.SIZED_BLUR) & (side > 0), tl.minimum(radius, side >> 1), radius)
    radius = tl.where((op == codes.BLUR) | (op == codes.SIZED_BLUR), radius, 0)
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
def noisy(
    values: tl.tuple,
    plan: tl.tuple,
    noise_ptr: tl.tensor,
    numbers: tl.tuple,
    read: tl.tuple,
    size: tl.tuple,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    keys = (
        tl.load(plan[1]).to(tl.int32, bitcast=True),
        tl.load(plan[1] + 1).to(tl.int32, bitcast=True),
    )
    is_drawn = tl.load(plan[0]) == codes.NOISE
    top_value: tl.constexpr = 255 if values[0].dtype == tl.uint8 else 1
    out: tl.tuple = ()
    for channel in tl.static_range(len(values)):
        clean = _widened(values[channel])
        places = (tl.cast(memory.plane_of(RECIPE), tl.int32) + channel) * size[2] + read[0]
        deviates = finishing.deviates(noise_ptr, keys, places, None)
        value = clean + (deviates * numbers.noise_sigma + numbers.noise_mean).to(clean.dtype)
        if RECIPE.reader.clips and (values[0].dtype.is_floating() or top_value == 255):
            value = tl.where(value < 0, 0, tl.where(value > top_value, top_value, value))
        out += (tl.where(is_drawn, value, clean),)
    return out
