"""The path for large images: one launch for each pass that `schedule` may ask for."""

import functools
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import (
    geometry,
    memory,
    schedule,
    settings,
    table,
    tile_pass,
    tiling,
)
from uniaug_gpu.kernels.augment.recipe import Finish, Run
from uniaug_gpu.kernels.augment.tile_pass import Tile
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import launch_exact


class _Source(NamedTuple):
    """What the choice of a binary needs to know of the input."""

    dtype: torch.dtype
    layout: int
    dense: bool
    aligned: bool  # every image starts at a multiple of 16 bytes
    word_rows: bool


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_y", "stride_x", "source_height", "source_width", "height", "width"),
        *("magic", "shift", "out_height", "out_width", "out_magic", "out_shift", "tiles"),
        *("slots", "first_op", "count", "batch", "group", "step"),
    ],
    do_not_specialize_on_alignment=["index_ptr", "ops_ptr", "values_ptr"],
)
def tiled_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    list_ptr: tl.tensor,
    shapes_ptr: tl.tensor,
    tiles_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.tensor,
    stride_c: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    work_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    noise_ptr: tl.tensor,
    out_ptr: tl.tensor,
    work_stride: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pixels: tl.tensor,
    magic: tl.tensor,
    shift: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    out_pixels: tl.tensor,
    out_magic: tl.tensor,
    out_shift: tl.tensor,
    slots: tl.tensor,
    first_op: tl.tensor,
    count: tl.tensor,
    batch: tl.tensor,
    tiles: tl.tensor,
    group: tl.tensor,
    step: tl.tensor,
    numbers: tl.tuple,
    DTYPE: tl.constexpr,
    TILE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """One program does pass `step` for one tile: of one image in the first pass, and later of
    those among `group` images that still need it. Few do, and an idle program is not free."""
    crops: tl.constexpr = TILE.first and RECIPE.before.crop >= 0
    if TILE.side:
        height, width, pixels = TILE.side, TILE.side, TILE.side * TILE.side
        tiles = (pixels - 1) // (4 * TILE.words) + 1
        if not crops:
            stride_c = pixels if TILE.layout == memory.PLANAR else 1
    size = height, width, pixels, magic, shift
    out_size = (out_height, out_width, out_pixels, out_magic, out_shift) if TILE.resized else size
    sizes = (source_height, source_width) if crops else size, size, out_size
    number = tl.program_id(0) // tiles
    start = (tl.program_id(0) - number * tiles) * (4 * TILE.words)
    images = images_ptr, index_ptr, rows, stride_n, stride_c, stride_y, stride_x
    plan, work = (ops_ptr, values_ptr, slots, first_op), (work_ptr, work_stride, count, step)
    targets = scratch_ptr, out_ptr, batch.to(tl.int64) * RECIPE.channels * pixels, noise_ptr
    if shapes_ptr is not None:
        image, tile = tiling.tile_of(tiles_ptr, tiles)
        if tl.load(work_ptr + image * work_stride + step * schedule.RECORD + schedule.LEFT) < 0:
            return
        shape, before = tiling.shape_of(shapes_ptr, image, size)
        source_ptr, strides = scratch_ptr, (shape[2], shape[1], 1)
        if TILE.first:
            source_ptr, strides = memory.located((images_ptr, 0, 0, 0, 0, 0), None, list_ptr, image)
        # A pass takes the earlier images to be of this one's size, so it is told the difference.
        moved = RECIPE.channels * (before - image * shape[2])
        one = source_ptr, index_ptr, rows, 0, strides[0], strides[1], strides[2]
        places, shapes = (scratch_ptr + moved, out_ptr + moved, 0, noise_ptr), (shape, shape, shape)
        tile_pass.run(
            image,
            tile * (4 * TILE.words),
            one,
            plan,
            work,
            places,
            shapes,
            numbers,
            DTYPE,
            TILE,
            RECIPE,
        )
    elif TILE.first:
        image = number.to(tl.int64)
        has_tile = True
        if TILE.resized:
            passes_left = tl.load(work_ptr + image * work_stride + schedule.LEFT)
            has_tile = start < tl.where(passes_left == 0, out_pixels, pixels)
        if has_tile:
            tile_pass.run(
                image, start, images, plan, work, targets, sizes, numbers, DTYPE, TILE, RECIPE
            )
    else:
        lane = tl.arange(0, settings.MOST_GROUP)
        grouped = number * group + lane
        record_ptr = work_ptr + grouped.to(tl.int64) * work_stride + step * schedule.RECORD
        left = tl.load(record_ptr + schedule.LEFT, (lane < group) & (grouped < batch), other=-1)
        wanted = (left >= 0) & (start < tl.where(left == 0, out_size[2], pixels))
        pending = tl.sum(wanted.to(tl.int32) << lane, 0)
        if pending == 0:
            return
        # Whatever is worked out before this loop holds a register all through it.
        for n in tl.range(group, disable_licm=True):
            if (pending >> n) & 1 != 0:
                program = geometry.unhoisted(tl.program_id(0), pending >> n)
                own = (program // tiles * group + n).to(tl.int64)
                here = program % tiles * (4 * TILE.words)
                tile_pass.run(
                    own, here, images, plan, work, targets, sizes, numbers, DTYPE, TILE, RECIPE
                )


@functools.lru_cache(maxsize=1024)
def _passes(
    run: Run, source: _Source, own: settings.Settings
) -> tuple[tuple[Tile, settings.Launch], ...]:
    """How the first pass and the later ones are launched."""
    recipe, sizes = run.recipe, (run.size or (1, 1), run.out_size or (1, 1))  # a list has no words
    crops, resized = recipe.before.crop >= 0, run.size != run.out_size
    in_bytes = source.dtype == torch.uint8
    whole_words = all(height * width % 16 == 0 for height, width in sizes)
    planar = in_bytes and source.layout == memory.PLANAR.value and source.dense
    rereads = planar and not crops and (source.aligned or not whole_words)
    pads = recipe.after.crop >= 0 and recipe.after.padding == codes.CONSTANT
    unfinished = in_bytes and recipe.finish == Finish() and not pads
    interleaved = in_bytes and source.aligned and source.layout == memory.INTERLEAVED.value
    passes = []
    for first in (True, False):
        reads_words = whole_words and (rereads or not first)
        word_rows = planar and source.word_rows if first and crops else reads_words
        word_rows = word_rows and all(width % 4 == 0 for _, width in sizes)
        side = 0 if resized or (first and not source.dense) else settings.compiled_side(sizes[0])
        launch = own.tiled(first, word_rows, side > 0, recipe)
        tile = Tile(
            words=launch.pixels // 4,
            first=first,
            side=side,
            layout=source.layout if first else memory.PLANAR.value,
            rereads=rereads,
            resized=resized,
            reads_words=reads_words,
            word_rows=word_rows,
            interleaved_words=first and interleaved and whole_words,
            writes_words=whole_words,
            plain_output=unfinished and not recipe.channels_last,
            interleaved_output=unfinished and recipe.channels_last and whole_words,
        )
        passes.append((tile, launch))
    return tuple(passes)


def _described(source: tiling.Source) -> _Source:
    images = source.images
    if source.listing is not None:
        return _Source(images.dtype, source.layout, False, False, False)
    (_, channels, height, width), strides = images.shape, images.stride()
    layout, planes_touch = memory.layout_of(images), channels == 1 or strides[1] == height * width
    dense = layout == memory.INTERLEAVED.value or (layout == memory.PLANAR.value and planes_touch)
    starts = images.data_ptr() | strides[0]
    return _Source(images.dtype, layout, dense, starts % 16 == 0, (starts | width) % 4 == 0)


def launch(
    source: tiling.Source, plan: tuple[torch.Tensor, torch.Tensor], target: tiling.Target, run: Run
) -> None:
    batch, recipe, out = target.batch, run.recipe, target.out
    first, later = _passes(run, _described(source), table.current())
    sizes = {"source_height": source.size[0], "source_width": source.size[1]}
    sizes |= tiling.size_arguments(run.size or (1, 1)) | target.size_arguments("out_")
    work = schedule.launch(*plan, source, run)
    copies = batch * (2 if first[0].resized and run.op_slots > 1 else 1)
    if first[0].rereads and run.op_slots == 1 and not recipe.before.slots:
        copies = 0
    shape = out.shape if run.size is None else (copies, recipe.channels, *run.size)
    scratch, dtype = out.new_empty(shape, dtype=torch.uint8), source.images.dtype
    programs_for = functools.cache(lambda each: target.programs(-(-math.prod(target.size) // each)))
    for step in range(run.passes):
        tile, how = later if step else first
        if step == 1 and not tile.rereads:
            source = tiling.Source(scratch)
        if run.size is None:
            (programs, tiles), group = programs_for(4 * tile.words), 1
        else:
            count = -(-max(sizes["pixels"], sizes["out_pixels"]) // (4 * tile.words))
            group = settings.group(step, batch * count)
            programs, tiles = -(-batch // group) * count, {"tiles": count, "tiles_ptr": None}
        launch_exact(
            tiled_kernel,
            (programs,),
            **source.arguments(),
            **sizes,
            **tiles,
            **memory.plan_arguments(*plan),
            **target.arguments(run),
            shapes_ptr=target.shapes,
            work_ptr=work,
            scratch_ptr=scratch,
            work_stride=work.shape[1],
            first_op=run.first + recipe.before.slots,
            count=run.op_slots,
            batch=batch,
            group=group,
            step=step,
            DTYPE=memory.DTYPES[dtype],
            TILE=tile,
            warps=how.warps,
            registers=how.registers,
        )
