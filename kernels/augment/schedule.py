"""Splits each image's ops into as few passes over memory as possible, for the tiled path.

A pass reads the image once, plainly, through a map or with the sharpness filter, and then
applies any number of pointwise ops in registers. Those commute with a nearest-neighbour map, so
they may stand before it too. An op that needs statistics opens a pass, and the pass before it
gathers them from what it writes. So n ops take at most n + 1 passes.

Views add none. The one before the ops is the first pass's map. The one after them is a window
that the last pass looks through, whichever way it reads.
"""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import affine, geometry, memory, tiling, traits
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import launch_exact

# The record of one pass over one image: its length in int32, then its fields.
RECORD = tl.constexpr(240)
LEFT = tl.constexpr(0)  # passes after this one; negative once the image is finished
FIRST = tl.constexpr(1)  # its slots, up to END, without the idle ones at each end
END = tl.constexpr(2)
READER = tl.constexpr(3)  # the op that decides how it reads, CROP for a view, or SKIP
READER_VALUE = tl.constexpr(4)  # the bits of that op's value
MEASURE = tl.constexpr(5)  # the op that wants statistics of this pass's result, or SKIP
CHANGED = tl.constexpr(6)  # 2 if the image was changed before this pass, plus 1 if it is in it
WINDOWED = tl.constexpr(7)  # whether it looks through the window
FIRST_OP = tl.constexpr(8)  # what slot FIRST holds, which spares most tiles a dependent load
FIRST_VALUE = tl.constexpr(9)
ARRIVED = tl.constexpr(10)  # the tiles that have been measured
LUMA = tl.constexpr(12)  # int64: its sum, for contrast
WINDOW = tl.constexpr(16)  # four numbers from `geometry.window`
MATRIX = tl.constexpr(20)  # six from `affine.matrix_of`. A view's has no bits after the point
BOX = tl.constexpr(32)  # of a cutout. The nth record has the nth op's, whichever pass applies it
TABLES = tl.constexpr(48)  # 256 bytes for each channel, which the op in MEASURE looks up

COUNTS = tl.constexpr(768)  # int32 after an image's records: a histogram of each channel


@triton.jit
def _store_all(first_ptr: tl.tensor, numbers: tl.tuple) -> None:
    first_ptr = first_ptr.to(tl.pointer_type(numbers[0].dtype))
    for entry in tl.static_range(len(numbers)):
        tl.store(first_ptr + entry, numbers[entry])


@triton.jit
def _read_through(record_ptr: tl.tensor, view: tl.tuple) -> None:
    zero = tl.zeros_like(view[0])
    _store_all(record_ptr + MATRIX, (view[0], zero, view[1], zero, view[2], view[3]))


@triton.jit
def _matters(view: tl.tuple, VIEW: tl.constexpr) -> tl.tensor:
    return ((view[0] < 0) | (view[2] < 0) | (VIEW.crop >= 0)).to(tl.int32)


@triton.jit(
    do_not_specialize=[
        *("source_height", "source_width", "height", "width", "out_height", "out_width"),
        *("slots", "first", "count"),
    ],
    do_not_specialize_on_alignment=["ops_ptr", "values_ptr"],
)
def schedule_kernel(
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    list_ptr: tl.tensor,
    work_ptr: tl.tensor,
    work_stride: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    BEFORE: tl.constexpr,
    AFTER: tl.constexpr,
    BILINEAR: tl.constexpr,
) -> None:
    """One program writes the count + 1 records of one image, and clears its histograms."""
    number = tl.program_id(0).to(tl.int64)
    size = tiling.source_size(list_ptr, number, (height, width))  # a list's run has no crop
    whole = tiling.source_size(list_ptr, number, (source_height, source_width))
    out_size = tiling.source_size(list_ptr, number, (out_height, out_width))
    plan = memory.plan_from((ops_ptr, values_ptr), number * slots)
    work_ptr += number * work_stride
    slot, done = first + BEFORE.slots, first * 0
    end = slot + count
    # These take their values from `slot`, so they must not start as the same tensor: Triton's
    # compiler would see no change, and would not carry them round the loop.
    opened, last = done, done
    # `busy`: the pass has an op. `pinned`: it has something that no later map may join.
    reader, busy, pinned, changed = done, done, done, done
    if BEFORE.slots:
        before = geometry.window(
            memory.plan_from(plan, first), size, whole, BEFORE.slots, BEFORE.crop
        )
        _read_through(work_ptr, before)
        pinned = _matters(before, BEFORE)
        reader = pinned * codes.CROP
    while slot <= end:  # one step past the last slot, to close the last pass
        op = tl.load(plan[0] + slot, slot < end, other=0)
        value = tl.load(plan[1] + slot * codes.VALUES, slot < end, other=0.0)
        measures = traits.measures(op)
        moves, sharpens = traits.moves(op), op == codes.SHARPNESS
        if (slot == end) | measures | (sharpens & (busy | pinned > 0)) | (moves & (pinned > 0)):
            record_ptr, windowed = work_ptr + done * RECORD, done * 0
            if AFTER.slots:
                one, zero = windowed + 1, windowed
                after = one, zero, one, zero
                if slot == end:
                    after = geometry.window(
                        memory.plan_from(plan, end), out_size, size, AFTER.slots, AFTER.crop
                    )
                    windowed = _matters(after, AFTER)
                    if (windowed > 0) & (reader == codes.SKIP):
                        reader = one * codes.CROP
                        _read_through(record_ptr, (one, zero, one, zero))
                _store_all(record_ptr + WINDOW, after)
            tl.store(record_ptr + FIRST, opened)
            tl.store(record_ptr + END, tl.where(busy > 0, last + 1, opened))
            tl.store(record_ptr + READER, reader)
            tl.store(record_ptr + MEASURE, tl.where(measures, op, 0))
            tl.store(record_ptr + CHANGED, 2 * changed + (busy | pinned))
            tl.store(record_ptr + WINDOWED, windowed)
            if measures:
                tl.store(record_ptr + ARRIVED + tl.arange(0, 4), 0)  # and LUMA
                counts_ptr = work_ptr + (count + 1) * RECORD + tl.arange(0, 256)
                for channel in tl.static_range(3):
                    tl.store(counts_ptr + 256 * channel, 0)
            changed |= busy | pinned
            done += 1
            reader, busy, pinned = done * 0, done * 0, done * 0
        if moves | sharpens:
            reader = op
            tl.store(work_ptr + done * RECORD + READER_VALUE, value.to(tl.int32, bitcast=True))
        if moves:
            bits: tl.constexpr = affine.BILINEAR if BILINEAR else affine.NEAREST
            _store_all(work_ptr + done * RECORD + MATRIX, affine.matrix_of(op, value, size, bits))
        if op == codes.CUTOUT:
            box = geometry.cutout_box(plan[1] + slot * codes.VALUES, size[0], size[1])
            _store_all(work_ptr + (slot - (end - count)) * RECORD + BOX, box)
        if traits.changes(op):
            if busy == 0:
                opened = slot
                tl.store(work_ptr + done * RECORD + FIRST_OP, op)
                tl.store(work_ptr + done * RECORD + FIRST_VALUE, value.to(tl.int32, bitcast=True))
            busy, last = busy | 1, slot
        pinned |= busy if BILINEAR else (moves | sharpens | (op == codes.CUTOUT)).to(tl.int32)
        slot += 1
    step = done * 0
    while step <= count:
        tl.store(work_ptr + step * RECORD + LEFT, done - 1 - step)
        step += 1


def launch(
    ops: torch.Tensor, values: torch.Tensor, source: tiling.Source, run: Run
) -> torch.Tensor:
    """(B, n) int32: each image's records, then its histograms."""
    batch, stride = ops.shape[0], (run.op_slots + 1) * RECORD.value + COUNTS.value
    work = torch.empty((batch, stride), dtype=torch.int32, device=ops.device)
    size, out_size = run.size or (0, 0), run.out_size or (0, 0)
    launch_exact(
        schedule_kernel,
        (batch,),
        **memory.plan_arguments(ops, values),
        list_ptr=source.table,
        work_ptr=work,
        work_stride=stride,
        source_height=source.size[0],
        source_width=source.size[1],
        height=size[0],
        width=size[1],
        out_height=out_size[0],
        out_width=out_size[1],
        first=run.first,
        count=run.op_slots,
        BEFORE=run.recipe.before._replace(padding=0),
        AFTER=run.recipe.after._replace(padding=0),
        BILINEAR=run.recipe.bilinear,
        warps=1,
    )
    return work
