"""The store that every kernel ends in. It pads, lights, converts, normalises and erases.

A `place` is (flat index, x, y, pixels an image, where the last view shows the image).
`EARLY` picks a recipe's `early` in place of its `finish`: Triton 3.6 cannot pass either by itself.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import memory
from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.augment.geometry import whole, within
from uniaug_gpu.kernels.common import codes, noise


@triton.jit
def of_channel(colour: tl.tuple, CHANNEL: tl.constexpr, RECIPE: tl.constexpr) -> tl.tensor:
    """One channel's float32 of a `recipe.Colour`. A plane picks its own."""
    number = tl.cast(colour[CHANNEL % len(colour)], tl.float32)
    if RECIPE.planes > 1:
        for plane in tl.static_range(1, len(colour)):
            number = tl.where(tl.program_id(1) == plane, tl.cast(colour[plane], tl.float32), number)
    return number


@triton.jit
def deviates(noise_ptr: tl.tensor, keys: tl.tuple, places: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """As `noise.deviates`."""
    bits = ((places + keys[0]) * noise.FIRST).to(tl.uint32, bitcast=True)
    bits = (bits ^ (bits >> 16) ^ keys[1].to(tl.uint32, bitcast=True)) * noise.SECOND
    bits = (bits ^ (bits >> 15)) * noise.THIRD
    bits ^= bits >> 16
    low, high = (bits & (1 << noise.BITS) - 1).to(tl.int32), (bits >> 32 - noise.BITS).to(tl.int32)
    return tl.load(noise_ptr + low, mask) + tl.load(noise_ptr + high, mask)


@triton.jit
def read(plan: tl.tuple, RECIPE: tl.constexpr, EARLY: tl.constexpr) -> tl.tuple:
    """What an image drew: lighting's three offsets, then each erased box as (top, left, height,
    width). `plan` points at the finish's slots."""
    FINISH: tl.constexpr = RECIPE.early if EARLY else RECIPE.finish
    ops_ptr, values_ptr = plan
    drawn: tl.tuple = ()
    for channel in tl.static_range(3):
        offset = 0.0
        if FINISH.lighting:
            offset = tl.where(tl.load(ops_ptr) == codes.LIGHTING, tl.load(values_ptr + channel), 0)
        drawn += (offset,)
    for erase in tl.static_range(len(FINISH.erases)):
        op_ptr, box_ptr = memory.plan_from(plan, FINISH.lighting + erase)
        top, left = whole(tl.load(box_ptr)), whole(tl.load(box_ptr + 1))
        tall, wide = whole(tl.load(box_ptr + 2)), whole(tl.load(box_ptr + 3))
        tall = tl.where(tl.load(op_ptr) == codes.ERASE, tl.maximum(tall, 0), 0)
        drawn += ((top, left, tall, tl.maximum(wide, 0)),)
    return drawn


@triton.jit
def _erased(
    value: tl.tensor,
    place: tl.tuple,
    box: tl.tuple,
    fill: tl.tuple,
    noise_ptr: tl.tensor,
    KIND: tl.constexpr,
    CHANNEL: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tensor:
    top, left, tall, wide = box
    inside = within(place[2] - top, tall) & within(place[1] - left, wide)
    if KIND == codes.FLAT:
        value = tl.where(inside, of_channel(fill, CHANNEL, RECIPE).to(value.dtype), value)
    elif tall > 0:  # most images have no box, and noise is dear
        keys = top * 65536 + left, tall * 65536 + wide
        places = tl.zeros_like(place[0]) + tl.cast(memory.plane_of(RECIPE), tl.int32) + CHANNEL
        if KIND == codes.BY_VALUE:
            places = places * place[3] + place[0]
        value = tl.where(inside, deviates(noise_ptr, keys, places, inside), value)
    return value


@triton.jit
def finished(
    value: tl.tensor,
    place: tl.tuple,
    drawn: tl.tuple,
    numbers: tl.tuple,
    noise_ptr: tl.tensor,
    CHANNEL: tl.constexpr,
    DTYPE: tl.constexpr,
    RECIPE: tl.constexpr,
    EARLY: tl.constexpr,
) -> tl.tensor:
    """One channel of an image of `DTYPE`, as float32 or levels, by `recipe.FinishNumbers`."""
    FINISH: tl.constexpr = RECIPE.early if EARLY else RECIPE.finish
    if FINISH.lighting:
        if DTYPE == tl.uint8:
            value = clamp(value + tl.floor(drawn[CHANNEL] * 255.0 + 0.5), 0.0, 255.0)
        else:
            value = memory.narrow(value + drawn[CHANNEL], DTYPE).to(tl.float32)
    if FINISH.factors[1] != 0:
        value = value * FINISH.factors[0] + value * FINISH.factors[1]
    elif FINISH.factors[0] != 1:
        value *= FINISH.factors[0]
    if FINISH.normalize:
        value *= of_channel(numbers.scale, CHANNEL, RECIPE)
        value += of_channel(numbers.shift, CHANNEL, RECIPE)
    for erase in tl.static_range(len(FINISH.erases)):
        box, fill = drawn[3 + erase], numbers.erase_fills[erase]
        value = _erased(value, place, box, fill, noise_ptr, FINISH.erases[erase], CHANNEL, RECIPE)
    return value


@triton.jit
def padded(
    value: tl.tensor,
    shown: tl.tensor,
    numbers: tl.tuple,
    CHANNEL: tl.constexpr,
    RECIPE: tl.constexpr,
) -> tl.tensor:
    if RECIPE.after.crop >= 0 and RECIPE.after.padding == codes.CONSTANT:
        padding = of_channel(numbers.after_fill, CHANNEL, RECIPE)
        value = tl.where(shown, value, padding.to(value.dtype))
    return value


@triton.jit
def store_channel(
    out_ptr: tl.tensor,
    value: tl.tensor,
    place: tl.tuple,
    drawn: tl.tuple,
    numbers: tl.tuple,
    noise_ptr: tl.tensor,
    CHANNEL: tl.constexpr,
    DTYPE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """Pad, finish and store one channel, by the run's `recipe.Numbers`."""
    flat, _, _, pixels, shown = place
    value = padded(value, shown, numbers, CHANNEL, RECIPE)
    value = finished(value, place, drawn, numbers.finish, noise_ptr, CHANNEL, DTYPE, RECIPE, False)
    if RECIPE.channels_last and RECIPE.planes > 1:
        out_ptr += RECIPE.planes * flat.to(tl.int64)
    elif RECIPE.channels_last:
        out_ptr += RECIPE.channels * flat + CHANNEL
    else:
        out_ptr += CHANNEL * pixels + flat
    tl.store(out_ptr, memory.narrow(value, out_ptr.dtype.element_ty), flat < pixels)
