"""Resized crops, as Pillow or torch does them: `resize_weights`, and then `resize_rows`."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import (
    finishing,
    geometry,
    memory,
    resize_rows,
    resize_weights,
    table,
    tiling,
)
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.common import codes, lists
from uniaug_gpu.kernels.common.launching import launch_exact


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
    noise_ptr: tl.tensor,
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
    numbers: tl.tuple,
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
    drawn = finishing.read(memory.plan_from(plan, RECIPE.after.slots), RECIPE, False)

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
    target = out_ptr, x, shown, y_sign, top, out_width, out_pixels, drawn, numbers, noise_ptr
    least: tl.constexpr = TAPS + resize_rows.MORE_HELD + 1 if LAYOUT == memory.STRIDED else TAPS
    if images_ptr.dtype.element_ty == tl.uint8 and not LIKE_TORCH:
        if resize_weights.goes_down_first((box_height, box_width), size):
            row_span = resize_weights.span(box_height, height, TAPS)
            rows_used = own[0] - skipped[0] * row_span, ends_ptr, line, line + count, height
            if LAYOUT != memory.STRIDED:  # the table has at least TAPS weights for each column
                columns = own[3] + column, held[1], tl.maximum(span, TAPS), stride_x
            resize_rows.down_first((source, columns, rows_used, target), row_span, TAPS, RECIPE)
            return
    if box_height > height:
        lines = own[0], ends_ptr, line, line + count, height
        resize_rows.by_span((source, columns, lines, target), True, least, TAPS, RECIPE)
    else:
        lines = own[0] - skipped[0] * TAPS, ends_ptr, line, line + count, height
        resize_rows.by_span((source, columns, lines, target), False, least, TAPS, RECIPE)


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
            **target.arguments(run),
            ops_ptr=plan[0],
            out_height=out_size[0],
            out_width=out_size[1],
            band_rows=band_rows,
            LAYOUT=layout,
            EITHER=len(run.filters) > 1,
            COLUMNS=columns,
            warps=how.warps,
            registers=how.registers,
        )
