"""A filter with each image's own kernel. One launch lists its taps, and `view` then reads them.

An image's row of the table is its count of taps, and then each one's y, x and weight.
"""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import formulas, memory
from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.augment.view_reads import pixels_at
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCK = 128


@triton.jit
def _neighbours(
    source: tl.tuple,
    tap_ptr: tl.tensor,
    read: tl.tuple,
    size: tl.tuple,
    LAYOUT: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    """The radius is less than either side, so one reflection will do."""
    y, x = read[2] + tl.load(tap_ptr).to(tl.int32), read[1] + tl.load(tap_ptr + 1).to(tl.int32)
    bottom, right = size[0] - 1, size[1] - 1
    if RECIPE.reader.mode == codes.REFLECT:
        y, x = bottom - tl.abs(bottom - tl.abs(y)), right - tl.abs(right - tl.abs(x))
    else:
        y, x = tl.minimum(tl.maximum(y, 0), bottom), tl.minimum(tl.maximum(x, 0), right)
    return pixels_at(source, (y * size[1] + x, x, y), read[0] < size[2], LAYOUT, RECIPE.channels)


@triton.jit
def medians(
    values: tl.tuple,
    source: tl.tuple,
    row_ptr: tl.tensor,
    read: tl.tuple,
    size: tl.tuple,
    LAYOUT: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    """Finds a level's bits in turn. Each stays set if more than half of the taps reach that far."""
    count, zero = tl.load(row_ptr).to(tl.int32), tl.zeros_like(read[0])
    zeros: tl.tuple = ()
    for _ in tl.static_range(len(values)):
        zeros += (zero,)
    levels = zeros
    for place in range(8):
        bit, reaching = 128 >> place, zeros
        for tap in range(count):
            others = _neighbours(source, row_ptr + 1 + 3 * tap, read, size, LAYOUT, RECIPE)
            more: tl.tuple = ()
            for channel in tl.static_range(len(values)):
                reaches = memory.to_level(others[channel]) >= levels[channel] + bit
                more += (reaching[channel] + reaches.to(tl.int32),)
            reaching = more
        raised: tl.tuple = ()
        for channel in tl.static_range(len(values)):
            raised += (levels[channel] + tl.where(reaching[channel] > count // 2, bit, 0),)
        levels = raised
    return memory.from_levels(levels, values, count > 0)


@triton.jit
def filtered(
    values: tl.tuple,
    source: tl.tuple,
    row_ptr: tl.tensor,
    read: tl.tuple,
    size: tl.tuple,
    LAYOUT: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tuple:
    KIND: tl.constexpr = RECIPE.reader.how
    count, divisor = tl.load(row_ptr).to(tl.int32), tl.full([], 0, tl.float32)
    totals: tl.tuple = ()
    for channel in tl.static_range(len(values)):
        start = values[channel].to(tl.float32)
        if KIND == codes.SUM or KIND == codes.MEAN:
            start = tl.where(count > 0, 0.0, start)
        totals += (start,)
    for tap in range(count):
        others = _neighbours(source, row_ptr + 1 + 3 * tap, read, size, LAYOUT, RECIPE)
        weight = tl.load(row_ptr + 3 + 3 * tap)
        divisor += weight
        more: tl.tuple = ()
        for channel in tl.static_range(len(values)):
            total, other = totals[channel], others[channel].to(tl.float32)
            if KIND == codes.LEAST:
                total = tl.where(other < total, other, total)
            elif KIND == codes.MOST:
                total = tl.where(other > total, other, total)
            else:
                total += other * weight
            more += (total,)
        totals = more
    out: tl.tuple = ()
    for channel in tl.static_range(len(values)):
        value = totals[channel]
        if KIND == codes.MEAN:
            value *= tl.div_rn(tl.full([], 1, tl.float32), tl.where(count > 0, divisor, 1.0))
        if values[0].dtype == tl.uint8:
            value = memory.narrow(clamp(value, 0.0, 255.0), tl.uint8)
        out += (value,)
    return out


@triton.jit(
    do_not_specialize=["slots", "first", "radius", "pitch"],
    do_not_specialize_on_alignment=["ops_ptr", "values_ptr"],
)
def taps_kernel(
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    table_ptr: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    radius: tl.tensor,
    pitch: tl.tensor,
    WEIGHTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program lists one image's taps that have a weight, in reading order."""
    number, side, count = tl.program_id(0).to(tl.int64), 2 * radius + 1, 0
    plan = memory.plan_from((ops_ptr, values_ptr), number * slots + first)
    row_ptr = table_ptr + number * pitch
    for start in range(0, side * side, BLOCK):
        at = start + tl.arange(0, BLOCK)
        place = formulas.place_of(at % side - radius, at // side - radius, (side, side), 0)
        weight = WEIGHTS((tl.zeros([BLOCK], tl.float32),), place, plan, tl.float32)[0]
        is_used = (weight != 0) & (at < side * side)
        tap_ptr = row_ptr + 3 * (count + tl.cumsum(is_used.to(tl.int32), 0)) - 2
        tl.store(tap_ptr, place[1], is_used)
        tl.store(tap_ptr + 1, place[0], is_used)
        tl.store(tap_ptr + 2, weight, is_used)
        count += tl.sum(is_used.to(tl.int32), 0)
    tl.store(row_ptr, tl.cast(count, tl.float32))


def launch_taps(plan: tuple[torch.Tensor, torch.Tensor], run: Run) -> torch.Tensor:
    radius = run.radii[0]
    table = plan[1].new_empty((len(plan[0]), 1 + 3 * (2 * radius + 1) ** 2))
    launch_exact(
        taps_kernel,
        (len(table),),
        **memory.plan_arguments(*plan),
        table_ptr=table,
        first=run.first,
        radius=radius,
        pitch=table.shape[1],
        WEIGHTS=formulas.in_turn(run.weights),
        BLOCK=BLOCK,
        warps=4,
    )
    return table
