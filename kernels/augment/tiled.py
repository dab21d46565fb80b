"""The path for large images: one launch for each pass that `schedule` may ask for."""

import functools

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import geometry, memory, schedule, settings, table, tile_pass
from uniaug_gpu.kernels.augment.recipe import Finish, Run
from uniaug_gpu.kernels.augment.tile_pass import Tile
from uniaug_gpu.kernels.common.launching import launch_exact

_DTYPES = {
    torch.uint8: tl.uint8,
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
}


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_y", "stride_x", "height", "width", "magic", "shift", "tiles"),
        *("slots", "finish_slot", "count", "batch", "group", "step"),
    ],
    do_not_specialize_on_alignment=["index_ptr", "ops_ptr", "values_ptr"],
)
def tiled_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.tensor,
    stride_c: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    work_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    out_ptr: tl.tensor,
    work_stride: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pixels: tl.tensor,
    magic: tl.tensor,
    shift: tl.tensor,
    slots: tl.tensor,
    finish_slot: tl.tensor,
    count: tl.tensor,
    batch: tl.tensor,
    tiles: tl.tensor,
    group: tl.tensor,
    step: tl.tensor,
    DTYPE: tl.constexpr,
    TILE: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """One program does pass `step` for one tile: of one image in the first pass, and later of
    those among `group` images that still need it. Few do, and an idle program is not free."""
    if TILE.side:
        height, width, pixels = TILE.side, TILE.side, TILE.side * TILE.side
        tiles = (pixels - 1) // (4 * TILE.words) + 1
        stride_c = pixels if TILE.layout == memory.PLANAR else 1
    number = tl.program_id(0) // tiles
    tile = tl.program_id(0) - number * tiles
    images = images_ptr, index_ptr, rows, stride_n, stride_c, stride_y, stride_x
    plan, work = (ops_ptr, values_ptr, slots, finish_slot), (work_ptr, work_stride, count, step)
    targets, grid = (scratch_ptr, out_ptr), (height, width, pixels, magic, shift)
    if TILE.first:
        tile_pass.run(
            number.to(tl.int64), tile, images, plan, work, targets, grid, DTYPE, TILE, RECIPE
        )
    else:
        image, lane = number.to(tl.int64) * group, tl.arange(0, settings.MOST_GROUP)
        left_ptr = work_ptr + (image + lane) * work_stride + step * schedule.RECORD + schedule.LEFT
        left = tl.load(left_ptr, (lane < group) & (image + lane < batch), other=-1)
        pending = tl.sum(tl.where(left >= 0, 1, 0) << lane, 0)
        while pending != 0:
            if pending & 1 != 0:
                here = geometry.unhoisted(tile, pending)
                tile_pass.run(image, here, images, plan, work, targets, grid, DTYPE, TILE, RECIPE)
            pending >>= 1
            image += 1


@functools.lru_cache(maxsize=1024)
def _passes(
    run: Run, dtype: torch.dtype, layout: int, dense: bool, aligned: bool, own: settings.Settings
) -> tuple[tuple[Tile, settings.Launch], ...]:
    """How the first pass and the later ones are launched."""
    recipe, (height, width) = run.recipe, run.size
    in_bytes, whole_words = dtype == torch.uint8, height * width % 16 == 0
    planar = in_bytes and layout == memory.PLANAR.value and dense
    rereads = planar and (aligned or not whole_words)
    unfinished = in_bytes and recipe.finish == Finish()
    passes = []
    for first in (True, False):
        reads_words = whole_words and (rereads or not first)
        interleaved_words = first and in_bytes and aligned and layout == memory.INTERLEAVED.value
        word_rows = reads_words and width % 4 == 0
        launch = own.tiled(first, word_rows, recipe)
        tile = Tile(
            words=launch.pixels // 4,
            first=first,
            side=settings.compiled_side(run.size) if dense or not first else 0,
            layout=layout if first else memory.PLANAR.value,
            rereads=rereads,
            reads_words=reads_words,
            word_rows=word_rows,
            interleaved_words=interleaved_words and whole_words,
            writes_words=whole_words,
            plain_output=unfinished and not recipe.channels_last,
            interleaved_output=unfinished and recipe.channels_last and whole_words,
        )
        passes.append((tile, launch))
    return tuple(passes)


def launch(
    images: torch.Tensor,
    index: torch.Tensor | None,
    ops: torch.Tensor,
    values: torch.Tensor,
    out: torch.Tensor,
    run: Run,
) -> None:
    """Apply a run that has no views."""
    batch, channels, height, width = out.shape
    pixels, layout, strides = height * width, memory.layout_of(images), images.stride()
    planes_touch = channels == 1 or strides[1] == pixels
    dense = layout == memory.INTERLEAVED.value or (layout == memory.PLANAR.value and planes_touch)
    aligned = (images.data_ptr() | strides[0]) % 16 == 0
    own = table.current()
    first, later = _passes(run, images.dtype, layout, dense, aligned, own)
    rereads = first[0].rereads

    work = schedule.launch(ops, values, run)
    copies = 0 if rereads and run.op_slots == 1 else batch
    scratch = out.new_empty((copies, channels, height, width), dtype=torch.uint8)
    source = memory.source_arguments(images, index)
    for step in range(run.op_slots + 1):
        tile, how = later if step else first
        if step == 1 and not rereads:
            source = memory.source_arguments(scratch, None)
        tiles = -(-pixels // (4 * tile.words))
        group = settings.group(step, batch * tiles)
        launch_exact(
            tiled_kernel,
            (-(-batch // group) * tiles,),
            **source,
            **memory.plan_arguments(ops, values),
            work_ptr=work,
            scratch_ptr=scratch,
            out_ptr=out,
            work_stride=work.shape[1],
            height=height,
            width=width,
            pixels=pixels,
            **geometry.row_divisor(width),
            finish_slot=run.first + run.op_slots,
            count=run.op_slots,
            batch=batch,
            tiles=tiles,
            group=group,
            step=step,
            DTYPE=_DTYPES[images.dtype],
            TILE=tile,
            RECIPE=run.recipe,
            warps=how.warps,
            registers=how.registers,
        )
