"""Draws a plan from a table of `samplers`, with the same bits as `backends/host/draw.py`."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment.affine import cos_sin
from uniaug_gpu.kernels.common import codes, matrices, samplers
from uniaug_gpu.kernels.common.intrinsics import jitted
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCK = 64
_is_convex = jitted(matrices.is_convex)


@triton.jit
def _bits(stream: tl.tuple, slot: tl.tensor, block: tl.tensor) -> tl.tuple:
    seed, image, call = stream
    zero = tl.zeros_like(image)
    low, high = zero + call.to(tl.uint32), zero + (call >> 32).to(tl.uint32)
    return tl.philox(seed, image, zero + (samplers.BLOCKS * slot + block).to(tl.uint32), low, high)


@triton.jit
def _share(bits: tl.tensor) -> tl.tensor:
    """Uniform on [0, 1), in float64."""
    return bits.to(tl.float64) * (1 / 4294967296)


@triton.jit
def _below(bits: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A uniform whole number below `count`, in float64."""
    return tl.floor(_share(bits) * count)


@triton.jit
def _chain(
    stream: tl.tuple,
    slot: tl.tensor,
    row_ptr: tl.tensor,
    size: tl.tuple,
    table_ptr: tl.tensor,
    live_ptr: tl.tensor,
) -> tl.tuple:
    link = tl.load(row_ptr + samplers.CHAIN.link).to(tl.int32)
    length = tl.load(row_ptr + samplers.CHAIN.length).to(tl.int32)
    start = tl.load(row_ptr + samplers.CHAIN.start).to(tl.int32)
    count, chains_ptr = tl.load(row_ptr + samplers.CHAIN.chains), table_ptr + start
    if live_ptr is not None:
        if tl.load(row_ptr + samplers.CHAIN.live) != 0:
            count, chains_ptr = tl.load(live_ptr + start), live_ptr + start + 1
    pick = _below(_bits(stream, slot - link, 1)[0], count).to(tl.int32)
    choice_ptr = chains_ptr + (pick * length + link) * samplers.CHOICE_WIDTH
    op = tl.load(choice_ptr + samplers.CHOICE.op).to(tl.int32)
    chance = tl.load(choice_ptr + samplers.CHOICE.probability)
    low = tl.load(choice_ptr + samplers.CHOICE.low)
    high = tl.load(choice_ptr + samplers.CHOICE.high)
    mix = tl.load(choice_ptr + samplers.CHOICE.mix)
    unit = tl.load(choice_ptr + samplers.CHOICE.unit)

    level_bits, chance_bits, gate_bits, _ = _bits(stream, slot, 0)
    _, x_bits, y_bits, _ = _bits(stream, slot, 1)
    level = _share(level_bits)
    value = tl.where(
        mix == samplers.EITHER, tl.where(level < 0.5, low, high), low + level * (high - low)
    )
    side = tl.where(op == codes.TRANSLATE_Y, size[0], size[1])
    pixels = tl.floor(tl.abs(value) * side + 1e-9)
    pixels = tl.where(unit == samplers.PIXELS, value, tl.where(value < 0, -pixels, pixels))
    value = tl.where(unit == samplers.AS_IS, value, pixels / side)
    applies = _share(gate_bits) < tl.where(chance < 0, _share(chance_bits), chance)
    placed = (op == codes.CUTOUT) | (op == codes.CUTMIX)
    x = tl.where(placed | (op == codes.NOISE), _share(x_bits), 0.0)
    y = tl.where(placed, _share(y_bits), 0.0)
    return tl.where(applies, op, codes.SKIP), value, x, y, tl.zeros_like(x)


@triton.jit
def _rounded(value: tl.tensor) -> tl.tensor:
    """Half to even, as Python's round."""
    return (value + 4503599627370496.0) - 4503599627370496.0


@triton.jit
def _offset(bits: tl.tensor, room: tl.tensor, centred: tl.tensor) -> tl.tensor:
    middle = tl.where(room < 0, tl.floor(room * 0.5 + 0.5), _rounded(room * 0.5))
    return tl.where(centred, middle, tl.minimum(room, 0.0) + _below(bits, tl.abs(room) + 1.0))


@triton.jit
def _box(stream: tl.tuple, slot: tl.tensor, row_ptr: tl.tensor, size: tl.tuple) -> tl.tuple:
    top_bits, left_bits, _, _ = _bits(stream, slot, 0)
    centred = tl.load(row_ptr + samplers.BOX.centred) != 0
    top = _offset(top_bits, size[0] + tl.load(row_ptr + samplers.BOX.spare_y), centred)
    left = _offset(left_bits, size[1] + tl.load(row_ptr + samplers.BOX.spare_x), centred)
    zero = tl.zeros_like(top)
    return (
        (zero + tl.load(row_ptr + samplers.BOX.op)).to(tl.int32),
        top - tl.load(row_ptr + samplers.BOX.margin_y),
        left - tl.load(row_ptr + samplers.BOX.margin_x),
        zero + tl.load(row_ptr + samplers.BOX.height),
        zero + tl.load(row_ptr + samplers.BOX.width),
    )


@triton.jit
def _area(stream: tl.tuple, slot: tl.tensor, row_ptr: tl.tensor, size: tl.tuple) -> tl.tuple:
    """torchvision's search for a box of random area and aspect, and its centred fallback."""
    zero = tl.zeros(stream[1].shape, tl.float64)
    tall, wide = zero + size[0], zero + size[1]
    op = tl.load(row_ptr + samplers.AREA.op).to(tl.int32)
    other_op = tl.load(row_ptr + samplers.AREA.other_op).to(tl.int32)
    least = tl.load(row_ptr + samplers.AREA.least_ratio)
    most = tl.load(row_ptr + samplers.AREA.most_ratio)
    height = tl.where(wide / tall < least, tl.maximum(_rounded(wide / least), 1.0), tall)
    width = tl.where(wide / tall > most, tl.maximum(_rounded(tall * most), 1.0), wide)
    found = tall < 0
    margin = tl.zeros_like(tall) + tl.load(row_ptr + samplers.AREA.inset)
    attempt, attempts = slot * 0, tl.load(row_ptr + samplers.AREA.attempts).to(tl.int32)
    while attempt < attempts:
        attempt += 1
        area_bits, aspect_bits, _, _ = _bits(stream, slot, attempt)
        scale = _share(area_bits) * tl.load(row_ptr + samplers.AREA.scale_span)
        area = tall * wide * (tl.load(row_ptr + samplers.AREA.least_scale) + scale)
        log_ratio = _share(aspect_bits) * tl.load(row_ptr + samplers.AREA.log_ratio_span)
        aspect = tl.exp(tl.load(row_ptr + samplers.AREA.least_log_ratio) + log_ratio)
        across, down = _rounded(tl.sqrt(area * aspect)), _rounded(tl.sqrt(area / aspect))
        fits = (across + margin <= wide) & (down + margin <= tall)
        fits &= (tl.minimum(across, down) + margin > 0) & ~found
        height, width, found = (
            tl.where(fits, down, height),
            tl.where(fits, across, width),
            found | fits,
        )
        attempt = tl.where(tl.min(found.to(tl.int32), 0) == 1, attempts, attempt)
    top_bits, left_bits, gate_bits, coin_bits = _bits(stream, slot, 0)
    op = tl.where((other_op > 0) & (coin_bits >> 31 == 0), other_op, op)
    top = tl.where(found, _below(top_bits, tall - height + 1), tl.floor((tall - height) * 0.5))
    left = tl.where(found, _below(left_bits, wide - width + 1), tl.floor((wide - width) * 0.5))
    applies = (_share(gate_bits) < tl.load(row_ptr + samplers.AREA.chance)) & (
        found | (margin == 0)
    )
    return tl.where(applies, op, codes.SKIP), top, left, height, width


@triton.jit
def _deviates(stream: tl.tuple, slot: tl.tensor, row_ptr: tl.tensor) -> tl.tuple:
    bits = _bits(stream, slot, 0)
    # Box and Muller's transform, to three normal deviates.
    radius = tl.sqrt(-2.0 * tl.log(1.0 - _share(bits[0])))
    cos, sin = cos_sin(_share(bits[1]) * 6.283185307179586)
    first, second = radius * cos, radius * sin
    radius = tl.sqrt(-2.0 * tl.log(1.0 - _share(bits[2])))
    third = radius * cos_sin(_share(bits[3]) * 6.283185307179586)[0]
    out: tl.tuple = ((tl.zeros_like(first) + tl.load(row_ptr + samplers.DEVIATES.op)).to(tl.int32),)
    for channel in tl.static_range(3):
        weights_ptr = row_ptr + samplers.DEVIATES.weights + 3 * channel
        offset = first * tl.load(weights_ptr) + second * tl.load(weights_ptr + 1)
        out += (offset + third * tl.load(weights_ptr + 2),)
    out += (tl.zeros_like(first),)
    return out


@triton.jit
def _ranges(stream: tl.tuple, slot: tl.tensor, row_ptr: tl.tensor, size: tl.tuple) -> tl.tuple:
    bits, in_pixels = _bits(stream, slot, 0), tl.load(row_ptr + samplers.RANGES.in_pixels) != 0
    op = tl.zeros(stream[1].shape, tl.int32) + tl.load(row_ptr + samplers.RANGES.op).to(tl.int32)
    out: tl.tuple = (op,)
    for entry in tl.static_range(4):
        ends_ptr = row_ptr + samplers.RANGES.ends + 2 * entry
        value = tl.load(ends_ptr) + _share(bits[entry]) * tl.load(ends_ptr + 1)
        pixels = _rounded(tl.abs(value * size[1 - entry % 2]))
        out += (tl.where(in_pixels, tl.where(value < 0, 0.0 - pixels, pixels), value),)
    return out


@triton.jit
def _corners(stream: tl.tuple, slot: tl.tensor, row_ptr: tl.tensor, size: tl.tuple) -> tl.tuple:
    link = tl.load(row_ptr + samplers.CORNERS.link).to(tl.int32)
    distortion = tl.load(row_ptr + samplers.CORNERS.distortion)
    corners: tl.tuple = ()
    for entry in tl.static_range(8):
        if entry % 4 == 0:
            bits = _bits(stream, slot - link, entry // 4)
        side = size[1 - entry % 2]
        inward = _below(bits[entry % 4], tl.floor(distortion * tl.floor(side * 0.5)) + 1.0)
        corners += (side - 1.0 - inward if 0b10110100 >> entry & 1 else inward,)
    gate = _share(_bits(stream, slot - link, 2)[0]) < tl.load(row_ptr + samplers.CORNERS.chance)
    op = tl.load(row_ptr + samplers.CORNERS.op).to(tl.int32)
    out: tl.tuple = (tl.where(gate & _is_convex(corners), op, codes.SKIP),)
    for entry in tl.static_range(4):
        out += (tl.where(link == 0, corners[entry], corners[4 + entry]),)
    return out


@triton.jit
def _scaled(stream: tl.tuple, slot: tl.tensor, row_ptr: tl.tensor, size: tl.tuple) -> tl.tuple:
    bits, of = _bits(stream, slot, 0), tl.load(row_ptr + samplers.SCALED.of).to(tl.int32)
    factor = _share(bits[2]) * tl.load(row_ptr + samplers.SCALED.span)
    factor, zero = tl.load(row_ptr + samplers.SCALED.least) + factor, tl.zeros_like(factor)
    below = zero + 1.0
    if of == samplers.FITTED:
        down = tl.load(row_ptr + samplers.SCALED.fit_height) / size[0]
        factor *= tl.minimum(down, tl.load(row_ptr + samplers.SCALED.fit_width) / size[1])
    elif of == samplers.SHORT_SIDE:
        factor, below = tl.floor(factor), zero + tl.minimum(size[0], size[1])
    tall = tl.minimum(tl.maximum(tl.floor(size[0] * factor / below + 1e-9), 1.0), 65536.0)
    wide = tl.minimum(tl.maximum(tl.floor(size[1] * factor / below + 1e-9), 1.0), 65536.0)
    centred = tl.load(row_ptr + samplers.SCALED.centred) != 0
    top = _offset(bits[0], tall - tl.load(row_ptr + samplers.SCALED.height), centred)
    left = _offset(bits[1], wide - tl.load(row_ptr + samplers.SCALED.width), centred)
    return (zero + tl.load(row_ptr + samplers.SCALED.op)).to(tl.int32), top, left, tall, wide


@triton.jit
def _is_open(stream: tl.tuple, slot: tl.tensor, gate_ptr: tl.tensor) -> tl.tensor:
    first = slot - tl.load(gate_ptr + samplers.GATE.slots_back).to(tl.int32)
    block = samplers.FIRST_GATE_BLOCK + tl.load(gate_ptr + samplers.GATE.depth).to(tl.int32)
    share = _share(_bits(stream, first, block)[0])
    low, high = tl.load(gate_ptr + samplers.GATE.low), tl.load(gate_ptr + samplers.GATE.high)
    return (share >= low) & (share < high)


@triton.jit
def _count(calls_ptr: tl.tensor, arrivals_ptr: tl.tensor) -> tl.tensor:
    """The calls so far. The last program to read that number adds this call."""
    calls = tl.atomic_or(calls_ptr, 0, sem="relaxed")  # adding 0 would compile to a load
    arrived = tl.atomic_add(arrivals_ptr, 1) + 1
    if arrived % (tl.num_programs(0) * tl.num_programs(1)) == 0:
        tl.atomic_add(calls_ptr, 1, sem="relaxed")
    return calls


@triton.jit(
    do_not_specialize=["salt", "first_image", "batch", "first_slot", "counts"],
    do_not_specialize_on_alignment=["state_ptr", "arrivals_ptr", "live_ptr", "sizes_ptr"],
)
def draw_kernel(
    state_ptr: tl.tensor,
    arrivals_ptr: tl.tensor,
    table_ptr: tl.tensor,
    live_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    salt: tl.int64,
    first_image: tl.int64,
    batch: tl.tensor,
    first_slot: tl.tensor,
    counts: tl.tensor,
    COUNTED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program draws one slot for BLOCK images.

    A tape sets `counts`, and gives an int64 zero of its own as `arrivals_ptr`. The kernel then
    counts the call itself, which saves a launch.
    """
    column = tl.program_id(1)
    image = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = image < batch
    seed = tl.load(state_ptr) ^ salt
    call = seed * 0
    if COUNTED:
        call = _count(state_ptr + 1, arrivals_ptr) if counts != 0 else tl.load(state_ptr + 1) - 1
    stream = seed, (first_image + image).to(tl.uint32), call
    slot, row_ptr = first_slot + column, table_ptr + column * samplers.ROW_WIDTH
    kind, op = tl.load(row_ptr + samplers.HEADER.kind), tl.zeros([BLOCK], tl.int32)
    a = tl.zeros([BLOCK], tl.float64)
    b, c, d = a, a, a
    tall = tl.load(row_ptr + samplers.HEADER.height)
    wide = tl.load(row_ptr + samplers.HEADER.width)
    if sizes_ptr is not None:
        tall, wide = a + tall, a + wide
        own, size_ptr = mask & (tall == 0), sizes_ptr + 2 * (wide.to(tl.int64) * batch + image)
        wide = tl.where(tall == 0, tl.load(size_ptr + 1, own, other=1).to(tl.float64), wide)
        tall = tl.where(tall == 0, tl.load(size_ptr, own, other=1).to(tl.float64), tall)
    size = tall, wide
    if kind == samplers.DRAW_CHAIN:
        op, a, b, c, d = _chain(stream, slot, row_ptr, size, table_ptr, live_ptr)
    elif kind == samplers.DRAW_BOX:
        op, a, b, c, d = _box(stream, slot, row_ptr, size)
    elif kind == samplers.DRAW_AREA:
        op, a, b, c, d = _area(stream, slot, row_ptr, size)
    elif kind == samplers.DRAW_DEVIATES:
        op, a, b, c, d = _deviates(stream, slot, row_ptr)
    elif kind == samplers.DRAW_RANGES:
        op, a, b, c, d = _ranges(stream, slot, row_ptr, size)
    elif kind == samplers.DRAW_CORNERS:
        op, a, b, c, d = _corners(stream, slot, row_ptr, size)
    elif kind == samplers.DRAW_SCALED:
        op, a, b, c, d = _scaled(stream, slot, row_ptr, size)
    gate_ptr = table_ptr + tl.load(row_ptr + samplers.HEADER.gates).to(tl.int32)
    gates = tl.load(row_ptr + samplers.HEADER.gate_count).to(tl.int32)
    while gates > 0:
        gates -= 1
        op = tl.where(_is_open(stream, slot, gate_ptr + gates * samplers.GATE_WIDTH), op, 0)
    place = image * tl.num_programs(1) + column
    tl.store(ops_ptr + place, op, mask)
    drawn = a, b, c, d
    for entry in tl.static_range(len(drawn)):
        value = tl.where(op == codes.SKIP, 0.0, drawn[entry].to(tl.float32))
        tl.store(values_ptr + place * codes.VALUES + entry, value, mask)


def launch(
    state: torch.Tensor,
    table: torch.Tensor,
    live: torch.Tensor | None,
    sizes: torch.Tensor | None,
    ops: torch.Tensor,
    values: torch.Tensor,
    *,
    salt: int,
    first_image: int,
    first_slot: int,
) -> None:
    """`state` is the seed, and perhaps the number of calls, this one included."""
    batch, slots = ops.shape
    launch_exact(
        draw_kernel,
        (-(-batch // BLOCK), slots),
        state_ptr=state,
        arrivals_ptr=state,
        table_ptr=table,
        live_ptr=live,
        sizes_ptr=sizes,
        ops_ptr=ops,
        values_ptr=values,
        salt=salt,
        first_image=first_image,
        batch=batch,
        first_slot=first_slot,
        counts=0,
        COUNTED=state.shape[0] == 2,
        BLOCK=BLOCK,
        warps=BLOCK // 32,
    )
