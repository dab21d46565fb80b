"""Splits each image's ops into as few passes over memory as possible, for the tiled path.

A pass reads the image once, plainly, through a map or with the sharpness filter, and then
applies any number of pointwise ops in registers. Those commute with a nearest-neighbour map, so
they may stand before it too. An op that needs statistics opens a pass, and the pass before it
gathers them from what it writes. So n ops take at most n + 1 passes.
"""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import geometry, memory, traits
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import launch_exact

# The record of one pass over one image: its length in int32, then its fields.
RECORD = tl.constexpr(16)
LEFT = tl.constexpr(0)  # passes after this one; negative once the image is finished
FIRST = tl.constexpr(1)  # its slots, up to END, without the idle ones at each end
END = tl.constexpr(2)
READER = tl.constexpr(3)  # the op that decides how it reads, or SKIP
READER_VALUE = tl.constexpr(4)  # the bits of that op's value
MEASURE = tl.constexpr(5)  # the op that wants statistics of this pass's result, or SKIP
CHANGED = tl.constexpr(6)  # 2 if the image was changed before this pass, plus 1 if it is in it
MATRIX = tl.constexpr(8)  # six numbers from `geometry.fixed_affine`
FIRST_OP = tl.constexpr(14)  # what slot FIRST holds, which spares most tiles a dependent load
FIRST_VALUE = tl.constexpr(15)

STATISTICS = tl.constexpr(768)  # int32 in a table: 256 for each channel
RING = tl.constexpr(3)  # tables an image: one being read, one being filled, one being cleared


@triton.jit
def clear_statistics(table_ptr: tl.tensor) -> None:
    for channel in tl.static_range(3):
        tl.store(table_ptr + 256 * channel + tl.arange(0, 256), 0)


@triton.jit(
    do_not_specialize=["height", "width", "slots", "first", "count"],
    do_not_specialize_on_alignment=["ops_ptr", "values_ptr"],
)
def schedule_kernel(
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    work_ptr: tl.tensor,
    work_stride: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    BILINEAR: tl.constexpr,
) -> None:
    """One program writes the count + 1 records of one image, and clears its first table."""
    number = tl.program_id(0).to(tl.int64)
    ops_ptr += number * slots
    values_ptr += number * slots * codes.VALUES
    work_ptr += number * work_stride
    slot, end, done = first, first + count, first * 0
    # These take their values from `slot`, so they must not start as the same tensor: Triton's
    # compiler would see no change, and would not carry them round the loop.
    opened, last = done, done
    # `busy`: the pass has an op. `pinned`: it has one that no later map may join.
    reader, busy, pinned, changed = done, done, done, done
    while slot <= end:  # one step past the last slot, to close the last pass
        op = tl.load(ops_ptr + slot, slot < end, other=0)
        value = tl.load(values_ptr + slot * codes.VALUES, slot < end, other=0.0)
        measures = traits.measures(op)
        moves, sharpens = traits.moves(op), op == codes.SHARPNESS
        if (slot == end) | measures | (sharpens & (busy > 0)) | (moves & (pinned > 0)):
            record_ptr = work_ptr + done * RECORD
            tl.store(record_ptr + FIRST, opened)
            tl.store(record_ptr + END, tl.where(busy > 0, last + 1, opened))
            tl.store(record_ptr + READER, reader)
            tl.store(record_ptr + MEASURE, tl.where(measures, op, 0))
            tl.store(record_ptr + CHANGED, 2 * changed + busy)
            if measures & (done == 0):
                clear_statistics(work_ptr + (count + 1) * RECORD)
            changed |= busy
            done += 1
            reader, busy, pinned = done * 0, done * 0, done * 0
        if moves | sharpens:
            reader = op
            tl.store(work_ptr + done * RECORD + READER_VALUE, value.to(tl.int32, bitcast=True))
        if not BILINEAR:
            if moves:
                matrix = geometry.fixed_affine(op, value, height, width)
                for entry in tl.static_range(6):
                    tl.store(work_ptr + done * RECORD + MATRIX + entry, matrix[entry])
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


def launch(ops: torch.Tensor, values: torch.Tensor, run: Run) -> torch.Tensor:
    """(B, n) int32: each image's records, then its tables of statistics."""
    batch = ops.shape[0]
    stride = (run.op_slots + 1) * RECORD.value + min(run.op_slots, RING.value) * STATISTICS.value
    work = torch.empty((batch, stride), dtype=torch.int32, device=ops.device)
    launch_exact(
        schedule_kernel,
        (batch,),
        **memory.plan_arguments(ops, values),
        work_ptr=work,
        work_stride=stride,
        height=run.size[0],
        width=run.size[1],
        first=run.first,
        count=run.op_slots,
        BILINEAR=run.recipe.bilinear,
        warps=1,
    )
    return work
