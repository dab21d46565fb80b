"""Runs with no 8-bit op: a reader, and then the store that lights, normalises and erases.

The reader is a view, which crops and flips, a `warp`, one of `view_reads`, or that of `filters`,
`clahe` or `jpeg`.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import (
    clahe,
    filters,
    finishing,
    formulas,
    geometry,
    jpeg,
    memory,
    recipe,
    tiling,
    traits,
    view_reads,
    warp,
)
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.augment.tiling import Source, Target
from uniaug_gpu.kernels.common import codes, lists
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCK = 1024
_PARTNER = "images_ptr", "list_ptr", "stride_n", "stride_c", "stride_y", "stride_x"


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_y", "stride_x", "source_height", "source_width", "height", "width"),
        *("magic", "shift", "tiles", "slots", "first", "batch", "back", "table_pitch"),
        *("partner_stride_y", "partner_stride_x"),
    ],
    do_not_specialize_on_alignment=["index_ptr", "ops_ptr", "values_ptr"],
)
def view_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    list_ptr: tl.tensor,
    partner_images_ptr: tl.tensor,
    partner_list_ptr: tl.tensor,
    shapes_ptr: tl.tensor,
    tiles_ptr: tl.tensor,
    table_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    noise_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.tensor,
    stride_c: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    partner_stride_n: tl.tensor,
    partner_stride_c: tl.tensor,
    partner_stride_y: tl.tensor,
    partner_stride_x: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pixels: tl.tensor,
    magic: tl.tensor,
    shift: tl.tensor,
    tiles: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    batch: tl.tensor,
    back: tl.tensor,
    table_pitch: tl.tensor,
    numbers: tl.tuple,
    DTYPE: tl.constexpr,
    LAYOUT: tl.constexpr,
    PARTNER_LAYOUT: tl.constexpr,
    BLOCK: tl.constexpr,
    RECIPE: tl.constexpr,
    FORMULAS: tl.constexpr,
    DISTORTION: tl.constexpr,
) -> None:
    """One program writes BLOCK consecutive pixels of one output image, in all channels or in
    one plane."""
    C: tl.constexpr = RECIPE.channels
    READER: tl.constexpr = RECIPE.reader
    number, tile = tiling.tile_of(tiles_ptr, tiles)
    size, before = tiling.shape_of(shapes_ptr, number, (height, width, pixels, magic, shift))
    plan = memory.plan_from((ops_ptr, values_ptr), number * slots + first)
    if READER.kind == recipe.UNCHANGED:
        is_changed = tl.load(plan[0]) < 0
        for slot in tl.static_range(tl.constexpr(READER.ops_from), tl.constexpr(READER.ops_to)):
            is_changed |= traits.changes(tl.load(plan[0] + slot))
        if is_changed:
            return
    flat = tile * BLOCK + tl.arange(0, BLOCK)
    y = geometry.row_of(flat, size[3], size[4])
    x = flat - y * size[1]
    if list_ptr is None and shapes_ptr is not None:
        source_ptr, strides = images_ptr + C * RECIPE.planes * before, (size[2], size[1], 1)
    else:
        images = images_ptr, rows, stride_n, stride_c, stride_y, stride_x
        source_ptr, strides = memory.located(images, index_ptr, list_ptr, number)
    read, inside = (flat, x, y), flat < size[2]
    whole = tiling.source_size(list_ptr, number, (source_height, source_width))
    early_slots: tl.constexpr = RECIPE.early.lighting + len(RECIPE.early.erases)
    after = memory.plan_from(plan, early_slots + RECIPE.before.slots + READER.slots)
    if RECIPE.after.slots:
        view = geometry.window(after, size, whole, RECIPE.after.slots, RECIPE.after.crop)
        source_x, source_y, seen = geometry.through(view, x, y, whole, RECIPE.after.padding)
        read, inside = (source_y * whole[1] + source_x, source_x, source_y), inside & seen
    source = source_ptr + memory.plane_of(RECIPE) * strides[0], strides
    row_ptr = table_ptr if table_pitch is None else table_ptr + number * table_pitch
    if READER.kind == recipe.WARP:
        values = warp.warped(
            (source[0], strides, whole),
            row_ptr,
            plan,
            read[1],
            read[2],
            numbers.warp_fill,
            LAYOUT,
            RECIPE,
            DISTORTION,
        )
    else:
        values = view_reads.pixels_at(source, read, inside, LAYOUT, C)
    if READER.kind == recipe.MIX:
        other = (number.to(tl.int32) + batch - back) % batch
        partners = (
            partner_images_ptr,
            rows,
            partner_stride_n,
            partner_stride_c,
            partner_stride_y,
            partner_stride_x,
        )
        partner = memory.located(partners, index_ptr, partner_list_ptr, other.to(tl.int64))
        partner = partner[0] + memory.plane_of(RECIPE) * partner[1][0], partner[1]
        partner_plan = memory.plan_from((ops_ptr, values_ptr), other.to(tl.int64) * slots + first)
        early = (flat, x, y, size[2], inside), numbers.early, noise_ptr
        values = view_reads.finished_early(values, plan, early, DTYPE, RECIPE)
        mixes = memory.plan_from(plan, early_slots)
        values = view_reads.mixed(
            values, partner, partner_plan, mixes, early, size, PARTNER_LAYOUT, RECIPE
        )
    elif READER.kind == recipe.BLUR:
        weights_ptr = table_ptr + (2 * number + READER.axis) * view_reads.BLUR_ROW
        values = view_reads.blurred(values, source, weights_ptr, read, size, LAYOUT, READER.axis)
    elif READER.kind == recipe.NOISE:
        values = view_reads.noisy(values, plan, noise_ptr, numbers, read, size, RECIPE)
    elif READER.kind == recipe.FILTER and READER.how == codes.MEDIAN:
        values = filters.medians(values, source, row_ptr, read, size, LAYOUT, RECIPE)
    elif READER.kind == recipe.FILTER:
        values = filters.filtered(values, source, row_ptr, read, size, LAYOUT, RECIPE)
    elif READER.kind == recipe.CLAHE:
        values = clahe.equalised(values, plan, row_ptr, read, size, RECIPE)
    elif READER.kind == recipe.JPEG:
        values = jpeg.decoded(values, plan, row_ptr, table_pitch, read, size, RECIPE)
    out_ptr = memory.result_at(out_ptr, before, size[2], RECIPE)
    drawn = finishing.read(memory.plan_from(after, RECIPE.after.slots), RECIPE, False)
    stored: tl.tuple = ()
    for channel in tl.static_range(C):
        if DTYPE == tl.uint8:
            value = memory.stored(values[channel].to(tl.int32), 0, DTYPE, out_ptr, RECIPE)
        elif READER.kind == recipe.VIEW or READER.kind == recipe.UNCHANGED:
            value = values[channel].to(tl.float32)
        else:
            value = memory.narrow(values[channel].to(tl.float32), DTYPE).to(tl.float32)
        stored += (value,)
    if FORMULAS is not None:
        padded: tl.tuple = ()
        for channel in tl.static_range(C):
            value = finishing.padded(stored[channel], inside, numbers, channel, RECIPE)
            padded += (value.to(tl.float32),)
        where = formulas.place_of(x, y, size, memory.plane_of(RECIPE))
        stored, inside = FORMULAS(padded, where, after, DTYPE), flat < size[2]
    for channel in tl.static_range(C):
        place = flat, x, y, size[2], inside
        finishing.store_channel(
            out_ptr, stored[channel], place, drawn, numbers, noise_ptr, channel, DTYPE, RECIPE
        )


def _program_shape(run: Run, source: Source) -> tuple[int, int]:
    """Its pixels and its warps. A sample's taps are all in registers at once."""
    reader = run.recipe.reader
    is_long = run.formulas or run.distortion
    if is_long or reader.kind in (recipe.FILTER, recipe.CLAHE, recipe.JPEG):
        return BLOCK // max(reader.sampling, 2), 8
    is_affine = reader.op != codes.TOP_CORNERS and reader.mode == codes.CONSTANT
    has_bytes = source.images.dtype == torch.uint8 and source.layout != memory.STRIDED.value
    if reader.sampling == codes.LINEAR and is_affine and has_bytes:
        return BLOCK, 4  # with 2 pixels a thread, a quarter of the instructions only set it up
    return BLOCK // (reader.sampling or 1), 4 if reader.kind in (recipe.VIEW, recipe.MIX) else 8


def launch(
    source: Source,
    plan: tuple[torch.Tensor, torch.Tensor],
    target: Target,
    run: Run,
    *,
    dtype: torch.dtype | None = None,
    table: torch.Tensor | None = None,
    partner: Source | None = None,
    back: int | None = None,
) -> None:
    """`dtype` is what the reader's result counts as, if not the source's. `table` is the reader's.
    A partner lies `back` images earlier."""
    height, width = target.size
    reader = run.recipe.reader
    block, warps = _program_shape(run, source)
    programs, tiles = target.programs(-(-height * width // block))
    other: dict[str, Any] = {} if partner is None else partner.arguments()
    launch_exact(
        view_kernel,
        (programs, run.recipe.planes),
        **source.arguments(),
        **{f"partner_{name}": other.get(name) for name in _PARTNER},
        **memory.plan_arguments(*plan),
        **target.size_arguments(),
        **tiles,
        **target.arguments(run),
        shapes_ptr=target.shapes,
        table_ptr=table,
        source_height=source.size[0],
        source_width=source.size[1],
        first=run.first,
        batch=target.batch,
        back=back,
        table_pitch=table.shape[1] if table is not None and reader.kind != recipe.BLUR else None,
        DTYPE=memory.DTYPES[dtype or source.images.dtype],
        LAYOUT=source.layout,
        PARTNER_LAYOUT=None if partner is None else partner.layout,
        BLOCK=block,
        FORMULAS=formulas.in_turn(run.formulas),
        DISTORTION=formulas.in_turn(run.distortion),
        warps=warps,
        registers=0 if reader.kind == recipe.VIEW and not run.formulas else 128,
    )


def launch_unchanged(
    source: Source, plan: tuple[torch.Tensor, torch.Tensor], target: Target, run: Run
) -> None:
    """After a run of 8-bit ops on floats, write those images again that drew none, unrounded. The
    run's two views have one crop between them, so with the ops' slots they are one view."""
    before, after, ops_to = (
        run.recipe.before,
        run.recipe.after,
        run.recipe.before.slots + run.op_slots,
    )
    view = before if after.crop < 0 else after._replace(crop=ops_to + after.crop)
    unchanged = recipe.Recipe(
        run.recipe.channels,
        run.recipe.channels_last,
        reader=recipe.Reader(recipe.UNCHANGED, ops_from=before.slots, ops_to=ops_to),
        after=view._replace(slots=ops_to + after.slots),
        finish=run.recipe.finish,
    )
    launch(source, plan, target, run._replace(recipe=unchanged))


def launch_warp(
    source: Source, plan: tuple[torch.Tensor, torch.Tensor], target: Target, run: Run
) -> None:
    if run.distortion:
        launch(source, plan, target, run)
        return
    reader, largest = run.recipe.reader, source.listing.bound if source.listing else source.size
    table = plan[0].new_empty((target.batch, warp.row_length(reader, largest)), dtype=torch.int64)
    size = (
        largest if source.table is None else (source.table, lists.LISTED.height, lists.LISTED_WIDTH)
    )
    warp.launch_matrices(plan, run.first + run.recipe.before.slots, reader, size, table)
    centred = run.recipe._replace(reader=reader._replace(centre=()))  # only the matrices need it
    launch(source, plan, target, run._replace(recipe=centred), table=table)


def launch_blur(
    source: Source, plan: tuple[torch.Tensor, torch.Tensor], target: Target, run: Run
) -> None:
    """The weights, then across into a scratch of levels or float32, and then down."""
    dtype, reader = source.images.dtype, run.recipe.reader
    weights = plan[0].new_empty((target.batch, 2, view_reads.BLUR_ROW.value))
    launch_exact(
        view_reads.blur_weights_kernel,
        (target.batch, 2),
        **memory.plan_arguments(*plan),
        table_ptr=weights,
        first=run.first,
        down=run.radii[0],
        across=run.radii[1],
        FIXED=dtype == torch.uint8,
        BLOCK=max(32, 1 << max(run.radii).bit_length()),
        warps=1,
    )
    between = target.out.new_empty(
        target.out.shape, dtype=dtype if dtype == torch.uint8 else torch.float32
    )
    across = run._replace(
        recipe=recipe.Recipe(
            run.recipe.channels, False, run.recipe.planes, reader=reader._replace(axis=1)
        ),
        numbers=recipe.Numbers(),
        formulas=(),
    )
    launch(source, plan, target._replace(out=between), across, dtype=between.dtype, table=weights)
    launch(Source(between), plan, target, run, dtype=dtype, table=weights)
