"""Draws a plan with Triton. The samplers are in `kernels/formulas/draws.py`."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment.spelling import spelt
from uniaug_gpu.kernels.common import codes, samplers
from uniaug_gpu.kernels.common.launching import launch_exact
from uniaug_gpu.kernels.formulas import draws

BLOCK = 64


_draws = spelt(draws)
_sample, _gates_are_open, _per_image = _draws.sample, _draws.gates_are_open, _draws.per_image


@triton.jit
def _count(calls_ptr: tl.tensor, arrivals_ptr: tl.tensor) -> tl.tensor:
    """The calls so far. The last program to read that number adds this call."""
    calls = tl.atomic_or(calls_ptr, 0, sem="relaxed")  # adding 0 would compile to a load
    arrived = tl.atomic_add(arrivals_ptr, 1) + 1
    if arrived % (tl.num_programs(0) * tl.num_programs(1)) == 0:
        tl.atomic_add(calls_ptr, 1, sem="relaxed")
    return calls


@triton.jit(
    do_not_specialize=["salt", "first_image", "batch", "first_slot", "counts"],
    do_not_specialize_on_alignment=["state_ptr", "arrivals_ptr", "live_ptr", "sizes_ptr"],
)
def draw_kernel(
    state_ptr: tl.tensor,
    arrivals_ptr: tl.tensor,
    table_ptr: tl.tensor,
    live_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    salt: tl.int64,
    first_image: tl.int64,
    batch: tl.tensor,
    first_slot: tl.tensor,
    counts: tl.tensor,
    COUNTED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program draws one slot for BLOCK images.

    A tape sets `counts`, and gives an int64 zero of its own as `arrivals_ptr`. The kernel then
    counts the call itself, which saves a launch.
    """
    column = tl.program_id(1)
    image = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = image < batch
    seed = tl.load(state_ptr) ^ salt
    call = seed * 0
    if COUNTED:
        call = _count(state_ptr + 1, arrivals_ptr) if counts != 0 else tl.load(state_ptr + 1) - 1
    philox = seed, call, (first_image + image).to(tl.uint32)
    slot, row_ptr = first_slot + column, table_ptr + column * samplers.ROW_WIDTH
    height = tl.load(row_ptr + samplers.HEADER.height)
    width = tl.load(row_ptr + samplers.HEADER.width)
    if sizes_ptr is not None:
        height, width = _per_image(philox, height), _per_image(philox, width)
        listed, size_ptr = height == 0, sizes_ptr + 2 * (width.to(tl.int64) * batch + image)
        listed_height = tl.load(size_ptr, mask & listed, other=1).to(tl.float64)
        listed_width = tl.load(size_ptr + 1, mask & listed, other=1).to(tl.float64)
        height = tl.where(listed, listed_height, height)
        width = tl.where(listed, listed_width, width)
    op, values = _sample(philox, slot, row_ptr, height, width, table_ptr, live_ptr)
    are_open = _gates_are_open(philox, slot, row_ptr, table_ptr)
    op = tl.where(are_open, op, codes.SKIP)
    place = image * tl.num_programs(1) + column
    tl.store(ops_ptr + place, op, mask)
    for entry in tl.static_range(len(values)):
        value = tl.where(op == codes.SKIP, 0.0, values[entry].to(tl.float32))
        tl.store(values_ptr + place * codes.VALUES + entry, value, mask)


def launch(
    state: torch.Tensor,
    table: torch.Tensor,
    live: torch.Tensor | None,
    sizes: torch.Tensor | None,
    ops: torch.Tensor,
    values: torch.Tensor,
    *,
    salt: int,
    first_image: int,
    first_slot: int,
) -> None:
    """`state` is the seed, and perhaps the number of calls, this one included."""
    batch, slots = ops.shape
    launch_exact(
        draw_kernel,
        (-(-batch // BLOCK), slots),
        state_ptr=state,
        arrivals_ptr=state,
        table_ptr=table,
        live_ptr=live,
        sizes_ptr=sizes,
        ops_ptr=ops,
        values_ptr=values,
        salt=salt,
        first_image=first_image,
        batch=batch,
        first_slot=first_slot,
        counts=0,
        COUNTED=state.shape[0] == 2,
        BLOCK=BLOCK,
        warps=BLOCK // 32,
    )
