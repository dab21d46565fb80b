"""Resized crops, as Pillow or torch does them.

A thread owns one output column, and walks down its image's box. It filters each row across, with
its weights in registers, and keeps only the few values that unfinished output rows still need.
So nothing lies in memory between the two directions, and each row ends in the common store.

uint8 is rounded after each direction, and other dtypes are not. So where Pillow goes down first,
which is for about one in seven of ImageNet's crops, uint8 takes a plainer and slower loop.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import geometry, memory, resize_weights, table, tiling
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.augment.resize_weights import ABSENT
from uniaug_gpu.kernels.common import codes, lists
from uniaug_gpu.kernels.common.intrinsics import clamped_bytes, load
from uniaug_gpu.kernels.common.launching import launch_exact

# Up to this many taps beyond the filter's own, each count has a loop with its weights in registers.
MORE_HELD = tl.constexpr(5)


@triton.jit
def _weighed(value: tl.tensor, weight: tl.tensor) -> tl.tensor:
    if value.dtype == tl.int32:  # levels
        out = value * weight
    else:
        out = value.to(tl.float32) * weight.to(tl.float32, bitcast=True)
        out = tl.where(tl.broadcast_to(weight, out.shape) == ABSENT, 0.0, out)
    return out


@triton.jit
def _rounded(sums: tl.tuple, TAPS: tl.constexpr) -> tl.tuple:
    out = sums
    if sums[0].dtype.is_int():
        out = ()
        for channel in tl.static_range(len(sums)):
            level = sums[channel] >> 22
            out += (clamped_bytes(level * 0, level * 0, level) if TAPS == codes.CUBIC else level,)
    return out


@triton.jit
def _with_tap(sums: tl.tuple, planes: tl.tuple, offset: tl.tensor, weight: tl.tensor) -> tl.tuple:
    out: tl.tuple = ()
    for channel in tl.static_range(len(sums)):
        out += (sums[channel] + _weighed(load(planes[channel] + offset), weight),)
    return out


@triton.jit
def _across(sums: tl.tuple, planes: tl.tuple, columns: tl.tuple, held: tl.tuple) -> tl.tuple:
    weights_ptr, pitch, span, stride_x = columns
    for tap in tl.static_range(len(held)):
        sums = _with_tap(sums, planes, tap * stride_x, held[tap])
    if len(held) == 0:
        for tap in range(span):
            sums = _with_tap(sums, planes, tap * stride_x, load(weights_ptr + tap * pitch))
    return sums


@triton.jit
def _end(ends_ptr: tl.tensor, line: tl.tensor, height: tl.tensor) -> tl.tensor:
    return tl.load(ends_ptr + tl.minimum(line, height - 1), line >= 0, other=0)


@triton.jit
def _step(steps_ptr: tl.tensor, step: tl.tensor, TAPS: tl.constexpr) -> tl.tuple:
    pairs_ptr = steps_ptr.to(tl.pointer_type(tl.int64)) + step * (TAPS // 2)
    out: tl.tuple = ()
    for n in tl.static_range(TAPS // 2):
        pair = tl.load(pairs_ptr + n)
        out += (pair.to(tl.int32), (pair >> 32).to(tl.int32))
    return out


@triton.jit
def _empty_sums(source_ptr: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """Those of uint8 start at a half, so that a shift rounds them."""
    if source_ptr.dtype.element_ty == tl.uint8:
        zero = tl.full(source_ptr.shape, 1 << 21, tl.int32)
    else:
        zero = tl.zeros(source_ptr.shape, tl.float32)
    sums: tl.tuple = ()
    for _ in tl.static_range(COUNT):
        sums += (zero,)
    return sums


@triton.jit
def _planes(source_ptr: tl.tensor, stride_c: tl.tensor, CHANNELS: tl.constexpr) -> tl.tuple:
    planes: tl.tuple = ()
    for channel in tl.static_range(CHANNELS):
        planes += (source_ptr + channel * stride_c,)
    return planes


@triton.jit
def _store_row(
    values: tl.tuple,
    at: tl.tensor,
    height: tl.tensor,
    target: tl.tuple,
    dtype: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """Store each channel of resized row `at`, which is padding if it is not within `height`."""
    out_ptr, x, shown, y_sign, top, out_width, out_pixels, finish = target
    y = (at - top) * y_sign + tl.zeros_like(x)
    place = y * out_width + x, x, y, out_pixels, shown & geometry.within(at, height)
    for channel in tl.static_range(len(values)):
        if dtype == tl.uint8:
            value = memory.stored(values[channel], 0, dtype, out_ptr, RECIPE)
        else:
            value = memory.narrow(values[channel], dtype).to(tl.float32)
        memory.store_channel(out_ptr, value, place, finish, channel, dtype, RECIPE)


@triton.jit
def _down(
    source: tl.tuple,
    columns: tl.tuple,
    rows: tl.tuple,
    target: tl.tuple,
    SHRINKS: tl.constexpr,
    HELD: tl.constexpr,
    TAPS: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """Write resized rows `line` up to `stop`, with HELD weights in registers.

    `kept` has the channels of each of TAPS rows: the sums of the unfinished output rows if the
    image shrinks, and otherwise the last source rows.
    """
    source_ptr, stride_c, stride_y = source
    steps_ptr, ends_ptr, line, stop, height = rows
    dtype: tl.constexpr = source_ptr.dtype.element_ty
    C: tl.constexpr = RECIPE.channels
    blank = _empty_sums(source_ptr, C)
    held: tl.tuple = ()
    for tap in tl.static_range(HELD):
        held += (load(columns[0] + tap * columns[1]),)
    kept: tl.tuple = ()
    for _ in tl.static_range(TAPS):
        kept += blank
    if SHRINKS:
        at, row = line - (TAPS - 1), _end(ends_ptr, line - TAPS, height)
    else:
        at, row = line + 0, tl.maximum(_end(ends_ptr, line, height) - TAPS, 0)
    source_ptr += row * stride_y
    end = _end(ends_ptr, at, height)
    while at < stop:
        next_end = _end(ends_ptr, at + 1, height)
        while row < end:
            if SHRINKS:
                weights = _step(steps_ptr, row, TAPS)
            planes = _planes(source_ptr, stride_c, C)
            levels = _rounded(_across(blank, planes, columns, held), TAPS)
            added: tl.tuple = ()
            for n in tl.static_range(C * TAPS):
                if SHRINKS:
                    added += (kept[n] + _weighed(levels[n % C], weights[n // C]),)
                else:
                    added += ((kept + levels)[n + C],)
            kept = added
            source_ptr += stride_y
            row += 1
        if SHRINKS:
            sums, kept = kept[:C], kept[C:] + blank
        else:
            sums, own = blank, _step(steps_ptr, tl.minimum(tl.maximum(at, 0), height - 1), TAPS)
            for tap in tl.static_range(TAPS):
                more: tl.tuple = ()
                for channel in tl.static_range(C):
                    more += (sums[channel] + _weighed(kept[C * tap + channel], own[tap]),)
                sums = more
        if at >= line:
            _store_row(_rounded(sums, TAPS), at, height, target, dtype, RECIPE)
        at += 1
        end = next_end


@triton.jit
def _with_columns(
    sums: tl.tuple,
    source: tl.tuple,
    columns: tl.tuple,
    rows: tl.tuple,
    first: tl.tensor,
    COUNT: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tuple:
    """Filter COUNT source columns down, from tap `first` on, and add them to a pixel's sums."""
    source_ptr, stride_c, stride_y = source
    across_ptr, pitch, _, stride_x = columns
    down_ptr, row_span = rows
    C: tl.constexpr = len(sums)
    source_ptr += first * stride_x
    lowered = _empty_sums(source_ptr, C * COUNT)
    for row in range(row_span):
        planes, weight = _planes(source_ptr, stride_c, C), tl.load(down_ptr + row)
        added: tl.tuple = ()
        for tap in tl.static_range(COUNT):
            added += _with_tap(lowered[C * tap : C * tap + C], planes, tap * stride_x, weight)
        lowered = added
        source_ptr += stride_y
    levels = _rounded(lowered, TAPS)
    for tap in tl.static_range(COUNT):
        factor = load(across_ptr + (first + tap) * pitch)
        more: tl.tuple = ()
        for channel in tl.static_range(C):
            more += (sums[channel] + levels[C * tap + channel] * factor,)
        sums = more
    return sums


@triton.jit
def _down_first(
    work: tl.tuple, row_span: tl.tensor, TAPS: tl.constexpr, RECIPE: tl.constexpr
) -> None:
    """Write resized rows `at` up to `stop`, each from the `row_span` rows before its end."""
    source, columns, rows, target = work
    steps_ptr, ends_ptr, at, stop, height = rows
    while at < stop:
        row = tl.minimum(tl.maximum(at, 0), height - 1)
        above = source[0] + (tl.load(ends_ptr + row) - row_span) * source[2], source[1], source[2]
        weights = steps_ptr + row * row_span, row_span
        sums = _empty_sums(source[0], RECIPE.channels)
        grouped = columns[2] // TAPS * TAPS
        for tap in range(0, grouped, TAPS):
            sums = _with_columns(sums, above, columns, weights, tap, TAPS, TAPS)
        for tap in range(grouped, columns[2]):
            sums = _with_columns(sums, above, columns, weights, tap, 1, TAPS)
        _store_row(_rounded(sums, TAPS), at, height, target, tl.uint8, RECIPE)
        at += 1


@triton.jit
def _by_span(
    work: tl.tuple,
    SHRINKS: tl.constexpr,
    HELD: tl.constexpr,
    TAPS: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """Choose the loop for an image's count of taps, from HELD up."""
    source, columns, rows, target = work
    if HELD > TAPS + MORE_HELD:
        _down(source, columns, rows, target, SHRINKS, 0, TAPS, RECIPE)
    elif columns[2] <= HELD:
        _down(source, columns, rows, target, SHRINKS, HELD, TAPS, RECIPE)
    else:
        _by_span(work, SHRINKS, HELD + 1, TAPS, RECIPE)


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_n", "stride_c", "stride_y", "stride_x", "table_stride", "steps"),
        *("source_height", "source_width", "height", "width", "out_height", "out_width"),
        *("slots", "first", "tiles", "band_rows"),
    ],
    do_not_specialize_on_alignment=["images_ptr", "index_ptr", "ops_ptr", "values_ptr"],
)
def resize_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    list_ptr: tl.tensor,
    sized_ptr: tl.tensor,
    tiles_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    table_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.int64,
    stride_c: tl.int64,
    stride_y: tl.int64,
    stride_x: tl.int64,
    table_stride: tl.tensor,
    steps: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    tiles: tl.tensor,
    band_rows: tl.tensor,
    LAYOUT: tl.constexpr,
    TAPS: tl.constexpr,
    LIKE_TORCH: tl.constexpr,
    EITHER: tl.constexpr,
    COLUMNS: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """One program writes COLUMNS by `band_rows` pixels of one image. A crop of the resized image
    only moves that window, so no other pixel is computed. Where images draw EITHER filter, each has
    a launch. `sized_ptr` has the shapes of resized images that differ."""
    number, tile = tiling.tile_of(tiles_ptr, tiles)
    plan = memory.plan_from((ops_ptr, values_ptr), number * slots + first)
    if EITHER:
        if (tl.load(plan[0]) == codes.BICUBIC_CROP) != (TAPS == codes.CUBIC):
            return
    before = number * out_height * out_width
    held, skipped = (height, width), (0, 0)
    if sized_ptr is not None:
        shape, earlier = tiling.shape_of(sized_ptr, number, ())
        height, width = shape[0], shape[1]
        held = height, width
        if tiles_ptr is not None:
            out_height, out_width, before = height, width, earlier
    strips = tl.cdiv(out_width, COLUMNS)
    strip, y = tile % strips, tile // strips * band_rows
    images = images_ptr, rows, stride_n, stride_c, stride_y, stride_x
    source_ptr, strides = memory.located(images, index_ptr, list_ptr, number)
    stride_c, stride_y, stride_x = strides
    if LAYOUT == memory.PLANAR:
        stride_x = 1
    elif LAYOUT == memory.INTERLEAVED:
        stride_c, stride_x = 1, 3
    source_height, source_width = tiling.source_size(
        list_ptr, number, (source_height, source_width)
    )
    if RECIPE.scaled:
        down, across = (
            resize_weights.kept(plan[1], height, TAPS),
            resize_weights.kept(plan[1] + 1, width, TAPS),
        )
        height, width = down[0], across[0]
        held, skipped = (down[2], across[2]), (down[1], across[1])
        box_top, box_height, box_width = 0, source_height, source_width
    else:
        box_top, box_height = geometry.clamped_span(plan[1], source_height)
        box_width, plan = (
            geometry.clamped_span(plan[1] + 1, source_width)[1],
            memory.plan_from(plan, 1),
        )
    span, size = resize_weights.span(box_width, width, TAPS), (height, width)
    x_sign, left, y_sign, top = geometry.window(
        plan, (out_height, out_width), size, RECIPE.after.slots, RECIPE.after.crop
    )
    finish = memory.read_finish(memory.plan_from(plan, RECIPE.after.slots), RECIPE)

    x = strip * COLUMNS + tl.arange(0, COLUMNS)
    column = x_sign * x + left
    shown, column = geometry.within(column, width), tl.minimum(tl.maximum(column, 0), width - 1)
    if RECIPE.scaled:
        column = tl.minimum(tl.maximum(column - skipped[1], 0), held[1] - 1)
    own = resize_weights.parts(table_ptr + number * table_stride, steps, held, TAPS)
    source_ptr += memory.plane_of(RECIPE) * stride_c
    source_ptr += box_top * stride_y + tl.load(own[2] + column) * stride_x
    count = tl.minimum(band_rows, out_height - y)
    line = top + tl.minimum(y_sign * y, y_sign * (y + count - 1))

    source, columns = (source_ptr, stride_c, stride_y), (own[3] + column, held[1], span, stride_x)
    ends_ptr = own[1] - skipped[0]
    out_pixels = out_height * out_width
    out_ptr = memory.result_at(out_ptr, before, out_pixels, RECIPE)
    x = tl.where(x < out_width, x, out_pixels)  # past the image, so that the store skips it
    target = out_ptr, x, shown, y_sign, top, out_width, out_pixels, finish
    least: tl.constexpr = TAPS + MORE_HELD + 1 if LAYOUT == memory.STRIDED else TAPS
    if images_ptr.dtype.element_ty == tl.uint8 and not LIKE_TORCH:
        if resize_weights.goes_down_first((box_height, box_width), size):
            row_span = resize_weights.span(box_height, height, TAPS)
            rows_used = own[0] - skipped[0] * row_span, ends_ptr, line, line + count, height
            if LAYOUT != memory.STRIDED:  # the table has at least TAPS weights for each column
                columns = own[3] + column, held[1], tl.maximum(span, TAPS), stride_x
            _down_first((source, columns, rows_used, target), row_span, TAPS, RECIPE)
            return
    if box_height > height:
        lines = own[0], ends_ptr, line, line + count, height
        _by_span((source, columns, lines, target), True, least, TAPS, RECIPE)
    else:
        lines = own[0] - skipped[0] * TAPS, ends_ptr, line, line + count, height
        _by_span((source, columns, lines, target), False, least, TAPS, RECIPE)


def launch(
    source: tiling.Source,
    plan: tuple[torch.Tensor, torch.Tensor],
    target: tiling.Target,
    run: Run,
    sizes: np.ndarray | None,
) -> None:
    """`sizes` are those of the resized images, if they differ."""
    listing, how = source.listing or lists.Listing.of([source.images[0]]), table.current().resize
    largest, layout = listing.bound if source.listing else source.size, memory.BY_STEP[listing.step]
    sized = target.shapes
    if sizes is not None and sized is None:
        sized = tiling.shapes_of(sizes, target.out)
    height, width = run.size or (0, 0) if sizes is None else sizes.max(0).tolist()
    if (
        run.recipe.scaled
    ):  # the rows before a crop's first, and the one after its last, are read too
        height, width = height + codes.CUBIC + 1, width + codes.CUBIC + 1
    columns, (out_height, out_width) = 32 * how.warps, target.size
    band_rows = how.pixels // columns or 1
    if target.sizes is None:
        band_rows = -(-out_height // -(-out_height // band_rows))
    programs, tiles = target.programs(-(-out_height // band_rows) * -(-out_width // columns))
    steps = max(largest[0], height) + height // 2 + 1  # going down first rounds each row's span up
    out_size = run.out_size or (0, 0)
    for kind in run.filters:
        taps = kind or codes.LINEAR
        length = steps * taps + height + 2 * width + taps * max(largest[1], width)
        weights = plan[0].new_empty((target.batch, length + length % 2))
        shared: dict[str, Any] = {
            "values_ptr": plan[1],
            "slots": plan[0].shape[1],
            "first": run.first,
        }
        shared |= {"sized_ptr": sized, "table_ptr": weights, "table_stride": weights.shape[1]}
        shared |= {"source_height": largest[0], "source_width": largest[1], "steps": steps}
        shared |= {"height": height, "width": width, "TAPS": taps, "LIKE_TORCH": run.like_torch}
        launch_exact(
            resize_weights.weights_kernel,
            (target.batch, -(-max(height, width) // 32), 2),
            **shared,
            list_ptr=source.table,
            LEAST=1 if layout == memory.STRIDED.value else taps,
            NEAREST=kind == codes.NEAREST,
            ANTIALIAS=run.antialias,
            FIXED=source.images.dtype == torch.uint8,
            SCALED=run.recipe.scaled,
            BLOCK=32,
            warps=1,
        )
        launch_exact(
            resize_kernel,
            (programs, run.recipe.planes),
            **shared,
            **source.arguments(),
            **tiles,
            ops_ptr=plan[0],
            out_ptr=target.out,
            out_height=out_size[0],
            out_width=out_size[1],
            band_rows=band_rows,
            LAYOUT=layout,
            EITHER=len(run.filters) > 1,
            COLUMNS=columns,
            RECIPE=run.recipe,
            warps=how.warps,
            registers=how.registers,
        )
