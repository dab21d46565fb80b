"""Antialiased resized crops, as Pillow's crop and resize do them: across, then down.

uint8 uses Pillow's 22-bit weights and rounds after each pass. Floats use the same weights in
float32 and round nothing. `shapes` has a `recipe.Listed` for each image of a packed list, and is
None for a batch.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import memory, recipe
from uniaug_gpu.kernels.augment.geometry import whole
from uniaug_gpu.kernels.augment.recipe import Resize, most_taps
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import launch_exact

WEIGHTS_BLOCK = 64
ACROSS = 16, 32, 4  # rows and columns a program, and warps
DOWN = 4, 256, 4


@triton.jit
def _filter(distance: tl.tensor, CUBIC: tl.constexpr) -> tl.tensor:
    x = tl.abs(distance)
    if CUBIC:
        far = tl.where(x < 2.0, (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5, 0.0)
        weight = tl.where(x < 1.0, (1.5 * x - 2.5) * x * x + 1.0, far)
    else:
        weight = tl.where(x < 1.0, 1.0 - x, 0.0)
    return weight


@triton.jit
def listed(shapes_ptr: tl.tensor, number: tl.tensor, field: tl.tensor) -> tl.tensor:
    return tl.load(shapes_ptr + number * recipe.LISTED_WIDTH + field)


@triton.jit
def clamped_span(start_ptr: tl.tensor, side: tl.tensor) -> tl.tuple:
    """The start and length of a plan's box on one axis, forced into the image."""
    start = tl.minimum(tl.maximum(whole(tl.load(start_ptr)), 0), side - 1)
    return start, tl.minimum(tl.maximum(whole(tl.load(start_ptr + 2)), 1), side - start)


@triton.jit(
    do_not_specialize=["height", "width", "out_height", "out_width", "slots", "first", "taps"],
    do_not_specialize_on_alignment=["ops_ptr", "values_ptr"],
)
def weights_kernel(
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    shapes_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    taps: tl.tensor,
    FLIPS: tl.constexpr,
    CUBIC: tl.constexpr,
    FIXED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program weighs BLOCK output rows (axis 0) or columns (axis 1) of one image.

    An image's table is (2 + taps, out_height + out_width): first source, count, then weights.
    """
    number, axis = tl.program_id(0).to(tl.int64), tl.program_id(2)
    side = tl.where(axis == 0, height, width)
    if shapes_ptr is not None:
        side = listed(shapes_ptr, number, recipe.LISTED.height + axis).to(tl.int32)
    start, length = clamped_span(values_ptr + (number * slots + first) * codes.VALUES + axis, side)
    out_side = tl.where(axis == 0, out_height, out_width)
    place = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask, unflipped = place < out_side, place
    for flip in tl.static_range(FLIPS):
        op = tl.load(ops_ptr + number * slots + first + 1 + flip)
        unflipped = tl.where(op == codes.VFLIP - axis, out_side - 1 - unflipped, unflipped)

    scale = length.to(tl.float64) / out_side.to(tl.float64)
    stretch = tl.maximum(scale, 1.0)
    support, shrink = stretch * (2.0 if CUBIC else 1.0), 1.0 / stretch
    centre = (unflipped.to(tl.float64) + 0.5) * scale
    low = tl.maximum((centre - support + 0.5).to(tl.int32), 0)
    count = tl.where(mask, tl.minimum((centre + support + 0.5).to(tl.int32), length) - low, 0)
    pitch = out_height + out_width
    weights_ptr += number * (2 + taps) * pitch + axis * out_height + place
    tl.store(weights_ptr, start + low, mask)
    tl.store(weights_ptr + pitch, count, mask)

    total, tap, most = tl.zeros_like(centre), axis * 0, tl.max(count, 0)
    while tap < most:
        weight = _filter(((low + tap).to(tl.float64) - centre + 0.5) * shrink, CUBIC)
        total += tl.where(tap < count, weight, 0.0)
        tap += 1
    total, tap = tl.where(total == 0.0, 1.0, total), axis * 0
    while tap < most:
        weight = _filter(((low + tap).to(tl.float64) - centre + 0.5) * shrink, CUBIC) / total
        if FIXED:
            stored = (weight * 4194304.0 + tl.where(weight < 0.0, -0.5, 0.5)).to(tl.int32)
        else:
            stored = weight.to(tl.float32).to(tl.int32, bitcast=True)
        tl.store(weights_ptr + (2 + tap) * pitch, stored, tap < count)
        tap += 1


@triton.jit
def _weighted_sums(
    source_ptr: tl.tensor,
    mask: tl.tensor,
    strides: tl.tuple,
    weights_ptr: tl.tensor,
    count: tl.tensor,
    pitch: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    """Filter a (rows, columns) tile. `strides` are for channels and taps."""
    fixed: tl.constexpr = source_ptr.dtype.element_ty == tl.uint8
    zero = tl.full(mask.shape, 1 << 21, tl.int32) if fixed else tl.zeros(mask.shape, tl.float32)
    sums, tap, most = (zero, zero, zero), pitch * 0, tl.max(count)
    while tap < most:
        weight = tl.load(weights_ptr + (2 + tap) * pitch, tap < count, other=0)
        added: tl.tuple = ()
        for channel in tl.static_range(3):
            plane_ptr = source_ptr + channel % CHANNELS * tl.cast(strides[0], tl.int64)
            value = tl.load(plane_ptr, mask & (tap < count), other=0).to(zero.dtype)
            added += (sums[channel] + value * weight.to(zero.dtype, bitcast=True),)
        sums = added
        source_ptr += strides[1]
        tap += 1
    out: tl.tuple = ()
    for channel in tl.static_range(3):
        if fixed:
            out += (tl.minimum(tl.maximum(sums[channel] >> 22, 0), 255).to(tl.uint8),)
        else:
            out += (sums[channel],)
    return out


@triton.jit(
    do_not_specialize=["rows", "stride_y", "height", "out_height", "slots", "first", "taps"],
    do_not_specialize_on_alignment=["images_ptr", "index_ptr", "values_ptr"],
)
def across_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    values_ptr: tl.tensor,
    shapes_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    middle_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.tensor,
    stride_c: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    height: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    taps: tl.tensor,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One program filters a (ROWS, COLUMNS) tile of a box into `middle`, (rows, C, out_width)."""
    number = tl.program_id(0).to(tl.int64)
    if shapes_ptr is None:
        images_ptr += memory.source_row(index_ptr, number, rows) * stride_n
        first_row = number * height
    else:
        images_ptr += listed(shapes_ptr, number, recipe.LISTED.offset)
        height = listed(shapes_ptr, number, recipe.LISTED.height).to(tl.int32)
        stride_y = listed(shapes_ptr, number, recipe.LISTED.width)
        first_row = listed(shapes_ptr, number, recipe.LISTED.first_row)
    top, length = clamped_span(values_ptr + (number * slots + first) * codes.VALUES, height)
    if tl.program_id(1) * ROWS < length:
        y = top + tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
        x = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        pitch = out_height + out_width
        own_ptr = weights_ptr + number * (2 + taps) * pitch + out_height + x
        start = tl.load(own_ptr, x < out_width, other=0)
        count = tl.load(own_ptr + pitch, x < out_width, other=0)
        mask = (y < top + length) & (x < out_width)
        first_ptr = images_ptr + y.to(tl.int64) * stride_y + start.to(tl.int64) * stride_x
        sums = _weighted_sums(
            first_ptr, mask, (stride_c, stride_x), own_ptr, count, pitch, CHANNELS
        )
        row_ptr = middle_ptr + (first_row + y) * (CHANNELS * out_width) + x
        for channel in tl.static_range(CHANNELS):
            tl.store(row_ptr + channel * out_width, sums[channel], mask)


@triton.jit(do_not_specialize=["height", "out_height", "taps"])
def down_kernel(
    middle_ptr: tl.tensor,
    shapes_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    out_ptr: tl.tensor,
    height: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    taps: tl.tensor,
    CHANNELS: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One program filters a (ROWS, COLUMNS) tile of the output from `middle`."""
    number = tl.program_id(0).to(tl.int64)
    first_row = number * height
    if shapes_ptr is not None:
        first_row = listed(shapes_ptr, number, recipe.LISTED.first_row)
    y = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    x = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    pitch = out_height + out_width
    weights_ptr += number * (2 + taps) * pitch + y
    start = tl.load(weights_ptr, y < out_height, other=0)
    count = tl.load(weights_ptr + pitch, y < out_height, other=0)
    mask = (y < out_height) & (x < out_width)
    middle_ptr += (first_row + start) * (CHANNELS * out_width) + x
    strides = out_width, CHANNELS * out_width
    sums = _weighted_sums(middle_ptr, mask, strides, weights_ptr, count, pitch, CHANNELS)
    out_ptr += number * CHANNELS * out_height * out_width
    for channel in tl.static_range(CHANNELS):
        if CHANNELS_LAST:
            place = (y * out_width + x) * CHANNELS + channel
        else:
            place = (channel * out_height + y) * out_width + x
        value = sums[channel]
        if value.dtype != tl.uint8:
            value = memory.narrow(value, out_ptr.dtype.element_ty)
        tl.store(out_ptr + place, value, mask)


def launch(
    images: torch.Tensor,
    index: torch.Tensor | None,
    shapes: torch.Tensor | None,
    extent: tuple[int, int, int],
    ops: torch.Tensor,
    values: torch.Tensor,
    out: torch.Tensor,
    resize: Resize,
) -> None:
    """`extent` is the greatest height and width of a source image, and the sum of the heights."""
    batch, channels, out_height, out_width = out.shape
    height, width, all_rows = extent
    fixed, taps = out.dtype == torch.uint8, most_taps((height, width), resize)
    weights = ops.new_empty((batch, 2 + taps, out_height + out_width))
    middle = out.new_empty((all_rows, channels, out_width), dtype=None if fixed else torch.float32)
    shared: dict[str, Any] = {
        "shapes_ptr": shapes,
        "weights_ptr": weights,
        "taps": taps,
        "height": height,
    }
    shared |= {"out_height": out_height, "out_width": out_width}
    launch_exact(
        weights_kernel,
        (batch, -(-max(resize.out_size) // WEIGHTS_BLOCK), 2),
        **shared,
        **memory.plan_arguments(ops, values),
        width=width,
        first=resize.first,
        FLIPS=resize.flips,
        CUBIC=resize.cubic,
        FIXED=fixed,
        BLOCK=WEIGHTS_BLOCK,
        warps=WEIGHTS_BLOCK // 32,
    )
    rows, columns, warps = ACROSS
    launch_exact(
        across_kernel,
        (batch, -(-height // rows), -(-out_width // columns)),
        **shared,
        **memory.source_arguments(images, index),
        values_ptr=values,
        middle_ptr=middle,
        slots=ops.shape[1],
        first=resize.first,
        CHANNELS=channels,
        ROWS=rows,
        COLUMNS=columns,
        warps=warps,
    )
    rows, columns, warps = DOWN
    launch_exact(
        down_kernel,
        (batch, -(-out_height // rows), -(-out_width // columns)),
        **shared,
        middle_ptr=middle,
        out_ptr=out,
        CHANNELS=channels,
        CHANNELS_LAST=resize.channels_last,
        ROWS=rows,
        COLUMNS=columns,
        warps=warps,
    )
