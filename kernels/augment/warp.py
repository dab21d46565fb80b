"""The `Warp` step. `backends/tensor_warps.py` says what it computes.

A small launch makes each image's matrix in float64, so that an affine map's pixels need only
integers. It writes a row of int64 for each image: the fields below, and then each column's and each
row's source, for a map that only scales.
"""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import finishing, formulas, geometry, memory
from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.augment.geometry import within
from uniaug_gpu.kernels.augment.recipe import Reader
from uniaug_gpu.kernels.augment.spelling import spelt
from uniaug_gpu.kernels.common import codes, matrices
from uniaug_gpu.kernels.common.intrinsics import jitted, load
from uniaug_gpu.kernels.common.launching import launch_exact
from uniaug_gpu.kernels.common.matrices import MATRIX_BITS, PART_BITS
from uniaug_gpu.kernels.formulas import maps

EXACT, FIXED, MODE, PLACES = (tl.constexpr(n) for n in (0, 8, 14, 16))  # the fields
AFFINE, SCALES, PROJECTS = (tl.constexpr(n) for n in range(3))  # the modes
_BITS, _PIXEL = tl.constexpr(MATRIX_BITS), tl.constexpr(2.0**MATRIX_BITS)
_DROPPED = tl.constexpr(MATRIX_BITS - PART_BITS)
# From a position to the same from the first pixel's centre, rounded to the bits that are kept.
_BACK = tl.constexpr((1 << MATRIX_BITS - 1) - (1 << _DROPPED.value - 1))
_DOUBT = tl.constexpr(1 << 16)  # fixed point strays less far than this from float64
_HALF = tl.constexpr(1 << codes.DISTORTION_BITS - 1)  # of a pixel, in a distortion's position
_FINER = tl.constexpr(MATRIX_BITS - codes.DISTORTION_BITS)
_BIAS = tl.constexpr(2.0**23)
_FAR = tl.constexpr(1.0 * codes.MOST_OUTSIDE)
_warp_matrix, _cubic_rise = spelt(maps).warp_matrix, jitted(matrices.cubic_rise)


@triton.jit
def _values(plan: tl.tuple, SLOT: tl.constexpr, OP: tl.constexpr) -> tl.tuple:
    drew = tl.load(plan[0] + SLOT) == OP
    out: tl.tuple = ()
    for entry in tl.static_range(tl.constexpr(codes.VALUES)):
        value = clamp(tl.load(plan[1] + SLOT * codes.VALUES + entry), -1e9, 1e9)
        out += (tl.where(drew, value, 0.0).to(tl.float64),)
    return out


@triton.jit
def _matrix(plan: tl.tuple, tall: tl.tensor, wide: tl.tensor, READER: tl.constexpr) -> tl.tuple:
    """Its entries, and then the height and the width of the result."""
    zero = tl.full([], 0, tl.float64)
    more, centre, result = (zero, zero, zero, zero), (wide * 0.5, tall * 0.5), (tall, wide)
    if len(READER.centre):
        centre = zero + READER.centre[0], zero + READER.centre[1]
    if READER.more_op:
        more = _values(plan, 1, READER.more_op)
    if READER.more_op == codes.SIZE:
        result = more[0], more[1]
    drawn = _warp_matrix(READER.op, _values(plan, 0, READER.op), more, centre, (tall, wide))
    out: tl.tuple = ()
    for entry in tl.static_range(8):
        identity = zero + (1.0 if entry % 4 == 0 else 0.0)
        out += (tl.where(tl.load(plan[0]) == READER.op, drawn[entry], identity),)
    return out + result


@triton.jit
def _reach(own: tl.tuple, tall: tl.tensor, wide: tl.tensor) -> tl.tensor:
    """The furthest that one coordinate of the four corners goes."""
    right, below = wide * own[0], tall * own[1]
    far = tl.maximum(tl.abs(right + below + own[2]), tl.abs(below + own[2]))
    return tl.maximum(far, tl.maximum(tl.abs(right + own[2]), tl.abs(own[2])))


@triton.jit
def _add_up(places_ptr: tl.tensor, step: tl.tensor, start: tl.tensor, side: tl.tensor) -> None:
    """Where a map only scales, Pillow adds its way along, and the sums' last bits decide ties."""
    position = start + step * 0.5
    for at in range(side):
        tl.store(places_ptr + at, tl.floor(clamp(position, -_FAR, _FAR)).to(tl.int64))
        position += step


@triton.jit(
    do_not_specialize=[
        "slots",
        "first",
        "height",
        "width",
        "size_start",
        "size_pitch",
        "start",
        "pitch",
    ],
    do_not_specialize_on_alignment=["ops_ptr", "values_ptr", "sizes_ptr"],
)
def matrix_kernel(
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    table_ptr: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    size_start: tl.tensor,
    size_pitch: tl.tensor,
    start: tl.tensor,
    pitch: tl.tensor,
    READER: tl.constexpr,
) -> None:
    """One program writes one image's row, `start` rows into the table."""
    number = tl.program_id(0).to(tl.int64)
    if sizes_ptr is not None:
        sizes_ptr += size_start + number * size_pitch
        height, width = tl.load(sizes_ptr).to(tl.int32), tl.load(sizes_ptr + 1).to(tl.int32)
    tall, wide = tl.cast(height, tl.float64), tl.cast(width, tl.float64)
    plan = memory.plan_from((ops_ptr, values_ptr), number * slots + first)
    matrix, row_ptr = _matrix(plan, tall, wide, READER), table_ptr + (start + number) * pitch
    for entry in tl.static_range(8):
        tl.store(row_ptr + EXACT + entry, matrix[entry].to(tl.int64, bitcast=True))
    a, b, c, d, e, f, _, _, tall, wide = matrix
    mode, grain = tl.full([], AFFINE, tl.int64), tl.full([], 1, tl.int64)
    if READER.op == codes.TOP_CORNERS:
        mode = tl.where(tl.load(plan[0]) == codes.TOP_CORNERS, PROJECTS, mode)
    elif READER.sampling == codes.NEAREST:
        if (b != 0) | (d != 0):  # Pillow has 16 bits where they reach
            far = tl.maximum(_reach((a, b, c), tall, wide), _reach((d, e, f), tall, wide))
            grain = tl.where(far < 32768, 65536, grain)
        elif READER.op != codes.ROTATE:
            if (tl.abs(a) != 1) | (tl.abs(e) != 1):
                mode += SCALES
                _add_up(row_ptr + PLACES, a, c, width)
                _add_up(row_ptr + PLACES + width, e, f, height)
    tl.store(row_ptr + MODE, mode)
    own = a, b, c + a * 0.5 + b * 0.5, d, e, f + d * 0.5 + e * 0.5
    for entry in tl.static_range(6):
        limited = clamp(own[entry], -matrices.MOST_START, matrices.MOST_START)
        if entry % 3 != 2:
            limited = clamp(own[entry], -matrices.MOST_STEP, matrices.MOST_STEP)
        grains = limited * (tl.full([], _PIXEL, tl.float64) / grain.to(tl.float64))
        fixed = tl.floor(grains + 0.5).to(tl.int64) * grain
        if entry % 3 == 2 and READER.sampling != codes.NEAREST:  # from the first pixel's centre
            fixed -= _BACK
        tl.store(row_ptr + FIXED + entry, fixed)


@triton.jit
def _exact(row_ptr: tl.tensor, x: tl.tensor, y: tl.tensor, PERSPECTIVE: tl.constexpr) -> tl.tuple:
    own: tl.tuple = ()
    for entry in tl.static_range(8 if PERSPECTIVE else 6):
        own += (tl.load(row_ptr + EXACT + entry).to(tl.float64, bitcast=True),)
    column, line = x.to(tl.float64) + 0.5, y.to(tl.float64) + 0.5
    u, v = own[0] * column + own[1] * line + own[2], own[3] * column + own[4] * line + own[5]
    if PERSPECTIVE:
        below = own[6] * column + own[7] * line + 1.0
        u, v = u / below, v / below
    return u, v


@triton.jit
def _is_inside(exact: tl.tuple, size: tl.tuple) -> tl.tensor:
    u, v = exact
    return (
        (u >= 0)
        & (u < tl.cast(size[1], tl.float64))
        & (v >= 0)
        & (v < tl.cast(size[0], tl.float64))
    )


@triton.jit
def _fixed(fixed_ptr: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    long_x, long_y = x.to(tl.uint32).to(tl.int64), y.to(tl.uint32).to(tl.int64)
    return tl.load(fixed_ptr) * long_x + tl.load(fixed_ptr + 1) * long_y + tl.load(fixed_ptr + 2)


@triton.jit
def nearest(
    row_ptr: tl.tensor, x: tl.tensor, y: tl.tensor, size: tl.tuple, OP: tl.constexpr
) -> tl.tuple:
    """The source's column and row, which may be outside. `OP` is the warp's, or None for any."""
    u = (_fixed(row_ptr + FIXED, x, y) >> _BITS).to(tl.int32)
    v = (_fixed(row_ptr + FIXED + 3, x, y) >> _BITS).to(tl.int32)
    if OP is None or (OP == codes.AFFINE or OP == codes.STRETCH):
        if tl.load(row_ptr + MODE) == SCALES:
            u = tl.load(row_ptr + PLACES + x, within(x, size[1]), other=-1).to(tl.int32)
            v = tl.load(row_ptr + PLACES + size[1] + y, within(y, size[0]), other=-1).to(tl.int32)
    if OP is None or OP == codes.TOP_CORNERS:
        if tl.load(row_ptr + MODE) == PROJECTS:
            exact = _exact(row_ptr, x, y, True)
            u = tl.floor(clamp(exact[0], -_FAR, _FAR)).to(tl.int32)
            v = tl.floor(clamp(exact[1], -_FAR, _FAR)).to(tl.int32)
    return u, v


@triton.jit
def distorted(
    plan: tl.tuple, x: tl.tensor, y: tl.tensor, size: tl.tuple, DISTORTION: tl.constexpr
) -> tl.tuple:
    """Where a distortion reads, in fixed point from the image's corner."""
    place = formulas.place_of(x, y, size, 0)
    unmoved = place[0] * (2 * _HALF) + _HALF, place[1] * (2 * _HALF) + _HALF
    u, v = DISTORTION(unmoved, place, plan, tl.float32)
    return u.to(tl.int32), v.to(tl.int32)


@triton.jit
def _near_border(position: tl.tensor, side: tl.tensor) -> tl.tuple:
    """Whether a position is within a side, and whether it is too near an end to tell."""
    moved = position + _BACK + _DOUBT
    pixel = (moved >> _BITS).to(tl.int32)
    return within(pixel, side), within(moved.to(tl.int32), 2 * _DOUBT) & (
        (pixel == 0) | (pixel == side)
    )


@triton.jit
def _between_pixels(
    row_ptr: tl.tensor, x: tl.tensor, y: tl.tensor, size: tl.tuple, OP: tl.constexpr
) -> tl.tuple:
    """Positions in fixed point from the first pixel's centre, and whether they are in the image.
    Pillow's float64 decides that for the rare one that lies on the border."""
    u, v = _fixed(row_ptr + FIXED, x, y), _fixed(row_ptr + FIXED + 3, x, y)
    across, down = _near_border(u, size[1]), _near_border(v, size[0])
    inside = across[0] & down[0]
    if OP == codes.TOP_CORNERS:
        if tl.load(row_ptr + MODE) == PROJECTS:
            exact = _exact(row_ptr, x, y, True)
            inside, back = _is_inside(exact, size), tl.full([], _BACK / _PIXEL, tl.float64)
            u = tl.floor((clamp(exact[0], -_FAR, _FAR) - back) * _PIXEL).to(tl.int64)
            v = tl.floor((clamp(exact[1], -_FAR, _FAR) - back) * _PIXEL).to(tl.int64)
    elif tl.max((across[1] | down[1]).to(tl.int32), 0) > 0:
        inside = _is_inside(_exact(row_ptr, x, y, False), size)
    return u, v, inside


@triton.jit
def bordered(pixel: tl.tensor, side: tl.tensor, mode: tl.tensor) -> tl.tensor:
    """Bring a pixel into the image, through its repeated or reflected border."""
    near = tl.minimum(tl.maximum(pixel, -codes.MOST_OUTSIDE), codes.MOST_OUTSIDE)
    return geometry.pad(near, side, mode)


@triton.jit
def _taps(position: tl.tensor, side: tl.tensor, flip: tl.tuple, READER: tl.constexpr) -> tl.tuple:
    """The pixels around a position, through a flip's (sign, offset), and its part of the way."""
    pixel = (position >> _BITS).to(tl.int32)
    places: tl.tuple = ()
    for tap in tl.static_range(tl.constexpr(READER.sampling)):
        place = pixel + (tap + 1 - READER.sampling // 2)
        if READER.mode == codes.CONSTANT:
            place = tl.minimum(tl.maximum(place, 0), side - 1)
        else:
            place = bordered(place, side, READER.mode)
        places += (flip[0] * place + flip[1],)
    part = (position.to(tl.uint32) >> _DROPPED).to(tl.int32) | 0x3F800000
    return places, part.to(tl.float32, bitcast=True) - 1.0


@triton.jit
def _between(
    taps: tl.tuple, part: tl.tensor, BIAS: tl.constexpr, FLOATS: tl.constexpr
) -> tl.tensor:
    if len(taps) == 2:
        first, rise = taps[0] - BIAS if BIAS > 0 else taps[0], taps[1] - taps[0]
    else:
        if BIAS > 0:
            taps = taps[0] - BIAS, taps[1] - BIAS, taps[2] - BIAS, taps[3] - BIAS
        first, rise = taps[1], _cubic_rise(taps, part)
    value = first + rise * part
    if FLOATS:  # a NaN that is not weighed stays out
        value = tl.where(part == 0, first, value)
    return value


@triton.jit
def _read(
    plane_ptr: tl.tensor, x: tl.tensor, y: tl.tensor, source: tl.tuple, LAYOUT: tl.constexpr
) -> tl.tensor:
    """A byte comes with `_BIAS` added, which drops out of differences."""
    value = load(plane_ptr + memory.offsets(y * source[2][1] + x, x, y, source[1], LAYOUT), True)
    if plane_ptr.dtype.element_ty == tl.uint8:  # a conversion runs at a quarter of the rate
        value = (value | 0x4B000000).to(tl.float32, bitcast=True)
    return value.to(tl.float32)


@triton.jit
def warped(
    source: tl.tuple,
    row_ptr: tl.tensor,
    plan: tl.tuple,
    x: tl.tensor,
    y: tl.tensor,
    fill: tl.tuple,
    LAYOUT: tl.constexpr,
    RECIPE: tl.constexpr,
    DISTORTION: tl.constexpr,
) -> tl.tuple:
    """Each channel's float32 values at (x, y) of the warp's result. `source` is a pointer, strides
    and a size, and `plan` points at the flips that come before the warp."""
    READER: tl.constexpr = RECIPE.reader
    dtype: tl.constexpr = source[0].dtype.element_ty
    bias: tl.constexpr = _BIAS if dtype == tl.uint8 else 0.0
    size = source[2]
    flips = geometry.window(plan, size, size, RECIPE.before.slots, -1)
    if DISTORTION is not None:
        u, v = distorted(memory.plan_from(plan, RECIPE.before.slots), x, y, size, DISTORTION)
    if READER.sampling == codes.NEAREST:
        if DISTORTION is None:
            u, v = nearest(row_ptr, x, y, size, READER.op)
        else:
            u, v = u >> codes.DISTORTION_BITS, v >> codes.DISTORTION_BITS
        if READER.mode != codes.CONSTANT:
            u, v = bordered(u, size[1], READER.mode), bordered(v, size[0], READER.mode)
        inside = within(u, size[1]) & within(v, size[0])
        u, v = (
            tl.where(inside, flips[0] * u + flips[1], 0),
            tl.where(inside, flips[2] * v + flips[3], 0),
        )
    else:
        if DISTORTION is None:
            u, v, inside = _between_pixels(row_ptr, x, y, size, READER.op)
        else:
            inside = within(u >> codes.DISTORTION_BITS, size[1]) & within(
                v >> codes.DISTORTION_BITS, size[0]
            )
            u, v = (u - _HALF).to(tl.int64) << _FINER, (v - _HALF).to(tl.int64) << _FINER
        columns, across = _taps(u, size[1], flips[:2], READER)
        lines, down = _taps(v, size[0], flips[2:], READER)
    out: tl.tuple = ()
    for channel in tl.static_range(tl.constexpr(RECIPE.channels)):
        plane_ptr = source[0] + channel * tl.cast(source[1][0], tl.int64)
        if READER.sampling == codes.NEAREST:
            value = _read(plane_ptr, u, v, source, LAYOUT)
            if bias > 0:
                value -= bias
        else:
            rows: tl.tuple = ()
            for line in tl.static_range(tl.constexpr(READER.sampling)):
                taps: tl.tuple = ()
                for column in tl.static_range(tl.constexpr(READER.sampling)):
                    taps += (_read(plane_ptr, columns[column], lines[line], source, LAYOUT),)
                rows += (_between(taps, across, bias, dtype.is_floating()),)
            value = _between(rows, down, 0.0, dtype.is_floating())
            if dtype == tl.uint8 and READER.sampling == codes.CUBIC:
                value = tl.minimum(tl.maximum(value, 0.0), 255.0)
        if READER.mode == codes.CONSTANT:
            value = tl.where(inside, value, finishing.of_channel(fill, channel, RECIPE))
        out += (value,)
    return out


def row_length(reader: Reader, size: tuple[int, int]) -> int:
    """For images of up to this size."""
    scales = reader.op in (codes.AFFINE, codes.STRETCH) and reader.sampling == codes.NEAREST
    return PLACES.value + sum(size) * scales


def launch_matrices(
    plan: tuple[torch.Tensor, torch.Tensor],
    slot: int,
    reader: Reader,
    size: tuple[int, int] | tuple[torch.Tensor, int, int],
    table: torch.Tensor,
    start: int = 0,
) -> None:
    """`size` is that of all images, or a table of each one's, with its start and its pitch."""
    sizes, size_start, size_pitch = size if len(size) == 3 else (None, 0, 0)
    height, width = size if len(size) == 2 else (0, 0)
    launch_exact(
        matrix_kernel,
        (len(plan[0]),),
        **memory.plan_arguments(*plan),
        sizes_ptr=sizes,
        table_ptr=table,
        first=slot,
        height=height,
        width=width,
        size_start=size_start,
        size_pitch=size_pitch,
        start=start,
        pitch=table.shape[1],
        READER=reader,
        warps=1,
    )
