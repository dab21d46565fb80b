"""The path for small images: one program holds one image in registers through a whole run."""

import math

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import (
    affine,
    colour,
    finishing,
    geometry,
    memory,
    settings,
    table,
    traits,
)
from uniaug_gpu.kernels.augment.colour import byte
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.augment.tiling import Source, Target
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import launch_exact


@triton.jit
def _column_row(flat: tl.tensor, width: tl.tensor, magic: tl.tensor) -> tl.tuple:
    y = geometry.row_of(flat, magic, 0)
    return flat - y * width, y


@triton.jit
def _luma(image: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    grey = byte(image, 0)
    if CHANNELS == 3:
        grey = colour.luma(grey, byte(image, 1), byte(image, 2))
    return grey


@triton.jit
def _move(
    image: tl.tensor,
    op: tl.tensor,
    value: tl.tensor,
    grid: tl.tuple,
    fill: tl.tensor,
    RECIPE: tl.constexpr,
) -> tl.tensor:
    flat, width, height, magic = grid
    x, y = _column_row(flat, width, magic)
    if RECIPE.bilinear:
        matrix = affine.matrix_of(op, value, (height, width), affine.BILINEAR)
        u, v, inside = affine.sampled(matrix, (op, value), x, y, (height, width))
        taps, weights = affine.bilinear_taps(u, v, (height, width))
        left, right, top, bottom = taps[0], taps[1], taps[2] * width, taps[3] * width
        a, b = tl.gather(image, top + left, 0), tl.gather(image, top + right, 0)
        c, d = tl.gather(image, bottom + left, 0), tl.gather(image, bottom + right, 0)
        moved = tl.zeros_like(image)
        for lane in tl.static_range(tl.constexpr(RECIPE.channels)):
            levels = byte(a, lane), byte(b, lane), byte(c, lane), byte(d, lane)
            moved |= affine.bilinear_mix(levels, weights) << (8 * lane)
    else:
        matrix = affine.matrix_of(op, value, (height, width), affine.NEAREST)
        x, y = affine.mapped(matrix, x, y, affine.NEAREST)
        inside = geometry.within(x, width) & geometry.within(y, height)
        moved = tl.gather(image, tl.where(inside, y * width + x, 0), 0)
    return tl.where(inside, moved, tl.cast(fill, tl.int32))


@triton.jit
def _smoothed(image: tl.tensor, grid: tl.tuple, CHANNELS: tl.constexpr) -> tl.tensor:
    flat, width, height, magic = grid
    x, y = _column_row(flat, width, magic)
    last: tl.constexpr = image.shape[0] - 1
    # Ten bits a channel hold the sum of a column of three, so four gathers do for nine taps.
    spread = byte(image, 0) | byte(image, 1) << 10 | byte(image, 2) << 20
    column = spread + tl.gather(spread, (flat - width) & last, 0)
    column += tl.gather(spread, (flat + width) & last, 0)
    left, right = tl.gather(column, (flat - 1) & last, 0), tl.gather(column, (flat + 1) & last, 0)
    out = tl.zeros_like(image)
    for lane in tl.static_range(CHANNELS):
        total = 4 * byte(image, lane) + ((column >> (10 * lane)) & 1023)
        total += ((left >> (10 * lane)) & 1023) + ((right >> (10 * lane)) & 1023)
        out |= colour.smooth(total) << (8 * lane)
    interior = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)
    return tl.where(interior, out, image)


@triton.jit
def _through_tables(
    image: tl.tensor, valid: tl.tensor, EQUALIZE: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tensor:
    out = tl.zeros_like(image)
    for lane in tl.static_range(CHANNELS):
        level = byte(image, lane)
        if EQUALIZE:
            table = colour.equalize_table(tl.histogram(level, 256, mask=valid))
        else:
            low, high = tl.min(tl.where(valid, level, 255), 0), tl.max(tl.where(valid, level, 0), 0)
            table = colour.autocontrast_table(low, high)
        out |= tl.gather(table, level, 0).to(tl.int32) << (8 * lane)
    return out


@triton.jit
def _apply_op(
    image: tl.tensor,
    op: tl.tensor,
    value: tl.tensor,
    values_ptr: tl.tensor,
    grid: tl.tuple,
    fill: tl.tensor,
    RECIPE: tl.constexpr,
) -> tl.tensor:
    flat, width, height, magic = grid
    valid = flat < height * width
    if traits.moves(op):
        image = _move(image, op, value, grid, fill, RECIPE)
    elif traits.blends(op):
        base = tl.zeros_like(image)
        if op == codes.SHARPNESS:
            base = _smoothed(image, grid, RECIPE.channels)
        elif op == codes.COLOR:
            base = _luma(image, RECIPE.channels) * 0x010101
        elif op == codes.CONTRAST:
            total = tl.sum(tl.where(valid, _luma(image, RECIPE.channels), 0), 0)
            base += colour.rounded_mean(total, height * width) * 0x010101
        image = colour.blend(base, image, value, RECIPE.channels)
    elif traits.switches_bits(op):
        threshold, keep = colour.bit_settings(op, value)
        image = colour.switch_bits(image, threshold, keep)
    elif op == codes.EQUALIZE:
        image = _through_tables(image, valid, True, RECIPE.channels)
    elif op == codes.AUTOCONTRAST:
        image = _through_tables(image, valid, False, RECIPE.channels)
    elif op == codes.CUTOUT:
        top, left, side = geometry.cutout_box(values_ptr, height, width)
        x, y = _column_row(flat, width, magic)
        covered = geometry.within(x - left, side) & geometry.within(y - top, side)
        paint: tl.constexpr = codes.CUTOUT_RGB if RECIPE.channels == 3 else codes.CUTOUT_GREY
        image = tl.where(covered, paint, image)
    for n in tl.static_range(len(RECIPE.pixel_ops)):
        if op == RECIPE.pixel_ops[n]:
            r, g, b = byte(image, 0), byte(image, 1), byte(image, 2)
            r, g, b = colour.by_pixel((r, g, b), value, RECIPE.pixel_ops[n], RECIPE.channels)
            image = r | g << 8 | b << 16
    return image


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_y", "stride_x", "source_height", "source_width", "height", "width"),
        *("magic", "out_height", "out_width", "out_magic", "slots", "first", "count"),
    ],
    do_not_specialize_on_alignment=["index_ptr", "ops_ptr", "values_ptr"],
)
def one_program_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    noise_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.tensor,
    stride_c: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pixels: tl.tensor,
    magic: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    out_pixels: tl.tensor,
    out_magic: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    numbers: tl.tuple,
    SIDE: tl.constexpr,
    LAYOUT: tl.constexpr,
    BLOCK: tl.constexpr,
    OUT_BLOCK: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """One program reads one image, applies all of its ops and writes it.

    Threads exchange pixels only through gathers, reductions and histograms, whose barriers
    Triton places. Every branch is on a scalar of the plan, so all threads reach each barrier.
    """
    if SIDE:
        height, width, pixels, magic = SIDE, SIDE, SIDE * SIDE, -(-(1 << 30) // SIDE)
        out_height, out_width, out_pixels, out_magic = height, width, pixels, magic
    number = tl.program_id(0).to(tl.int64)
    ops_ptr += number * slots + first
    values_ptr += (number * slots + first) * codes.VALUES
    # Each op is loaded a step ahead, so that its latency hides behind other work.
    op = tl.load(ops_ptr + RECIPE.before.slots)
    value = tl.load(values_ptr + RECIPE.before.slots * codes.VALUES)

    images_ptr += memory.source_row(index_ptr, number, rows) * stride_n
    flat = tl.arange(0, BLOCK)
    x, y = _column_row(flat, width, magic)
    source, source_x, source_y, inside = flat, x, y, flat < pixels
    if RECIPE.before.slots:
        whole = source_height, source_width
        before = geometry.window(
            (ops_ptr, values_ptr), (height, width), whole, RECIPE.before.slots, RECIPE.before.crop
        )
        source_x, source_y, seen = geometry.through(before, x, y, whole, RECIPE.before.padding)
        source, inside = source_y * source_width + source_x, inside & seen
    images_ptr += memory.offsets(source, source_x, source_y, (stride_c, stride_y, stride_x), LAYOUT)
    image = tl.zeros([BLOCK], tl.int32)  # red | green << 8 | blue << 16
    for channel in tl.static_range(tl.constexpr(RECIPE.channels)):
        level = memory.to_level(tl.load(images_ptr + channel * tl.cast(stride_c, tl.int64), inside))
        image |= level << (8 * channel)
    if RECIPE.before.crop >= 0:
        image = tl.where(inside, image, tl.cast(numbers.before_levels, tl.int32))

    ops_ptr += RECIPE.before.slots
    values_ptr += RECIPE.before.slots * codes.VALUES
    while count > 0:
        count -= 1
        next_op = tl.load(ops_ptr + 1, count > 0, other=0)
        next_value = tl.load(values_ptr + codes.VALUES, count > 0, other=0.0)
        if traits.changes(op):
            grid = geometry.unhoisted(flat, count), width, height, magic
            image = _apply_op(image, op, value, values_ptr, grid, numbers.op_levels, RECIPE)
        op, value = next_op, next_value
        ops_ptr += 1
        values_ptr += codes.VALUES

    out_flat = tl.arange(0, OUT_BLOCK)
    out_x, out_y = _column_row(out_flat, out_width, out_magic)
    plan, size, result, shown = (ops_ptr, values_ptr), (height, width), image, True
    if RECIPE.after.slots:
        after = geometry.window(
            plan, (out_height, out_width), size, RECIPE.after.slots, RECIPE.after.crop
        )
        from_x, from_y, shown = geometry.through(after, out_x, out_y, size, RECIPE.after.padding)
        result = tl.gather(image, tl.where(shown, from_y * width + from_x, 0), 0)
    out_ptr += number * RECIPE.channels * out_pixels
    drawn = finishing.read(memory.plan_from(plan, RECIPE.after.slots), RECIPE, False)
    dtype: tl.constexpr = images_ptr.dtype.element_ty
    for channel in tl.static_range(tl.constexpr(RECIPE.channels)):
        stored = memory.stored(result, channel, dtype, out_ptr, RECIPE)
        place = out_flat, out_x, out_y, out_pixels, shown
        finishing.store_channel(
            out_ptr, stored, place, drawn, numbers, noise_ptr, channel, dtype, RECIPE
        )


def takes(run: Run) -> bool:
    """Bicubic sampling would not fit into its registers."""
    if run.size is None or run.out_size is None or run.recipe.bicubic:
        return False
    return max(math.prod(run.size), math.prod(run.out_size)) <= settings.ONE_PROGRAM_PIXELS


def launch(
    source: Source, plan: tuple[torch.Tensor, torch.Tensor], target: Target, run: Run
) -> None:
    assert run.size is not None
    assert run.out_size is not None
    (height, width), (out_height, out_width) = run.size, run.out_size
    pixels, out_pixels = height * width, out_height * out_width
    block, out_block, warps, registers = table.current().one_program(pixels, out_pixels)
    launch_exact(
        one_program_kernel,
        (target.batch,),
        **memory.source_arguments(source.images, source.rows),
        **memory.plan_arguments(*plan),
        **target.arguments(run),
        source_height=source.size[0],
        source_width=source.size[1],
        height=height,
        width=width,
        pixels=pixels,
        # These magic numbers need no shift, and are exact while width * BLOCK <= 2^30.
        magic=-(-(1 << 30) // width),
        out_height=out_height,
        out_width=out_width,
        out_pixels=out_pixels,
        out_magic=-(-(1 << 30) // out_width),
        first=run.first,
        count=run.op_slots,
        SIDE=settings.compiled_side(run.size) if run.size == run.out_size else 0,
        LAYOUT=source.layout,
        BLOCK=block,
        OUT_BLOCK=out_block,
        warps=warps,
        registers=registers,
    )
