"""Mixes labels by the share of each image that its partner gave it."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import memory
from uniaug_gpu.kernels.augment.colour import clamp
from uniaug_gpu.kernels.augment.view_reads import cut
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import launch_exact

BLOCK = 1024


@triton.jit(
    do_not_specialize=[
        "stride_n",
        "stride_k",
        "classes",
        "height",
        "width",
        "slots",
        "first",
        "count",
    ],
    do_not_specialize_on_alignment=["labels_ptr", "ops_ptr", "values_ptr"],
)
def labels_kernel(
    labels_ptr: tl.tensor,
    ops_ptr: tl.tensor,
    values_ptr: tl.tensor,
    out_ptr: tl.tensor,
    stride_n: tl.int64,
    stride_k: tl.int64,
    classes: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    kept: tl.tensor,
    added: tl.tensor,
    SHARES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program writes BLOCK classes of one image. Smoothing keeps so much, and adds so much."""
    number, batch = tl.program_id(0), tl.num_programs(0)
    taken = tl.zeros([], tl.float32)
    for slot in range(count):
        plan = memory.plan_from((ops_ptr, values_ptr), number.to(tl.int64) * slots + first + slot)
        op, share = tl.load(plan[0]), clamp(tl.load(plan[1]), 0.0, 1.0)
        if op == codes.CUTMIX:
            area = (
                cut(share, tl.load(plan[1] + 2), height)[1]
                * cut(share, tl.load(plan[1] + 1), width)[1]
            )
            taken = (area.to(tl.float64) / (height * width).to(tl.float64)).to(tl.float32)
        elif op == codes.MIXUP:
            taken = share
    place = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    own_ptr, other_ptr = (
        labels_ptr + number * stride_n,
        labels_ptr + (number + batch - 1) % batch * stride_n,
    )
    if SHARES:
        own = tl.load(own_ptr + place * stride_k, place < classes).to(tl.float32)
        other = tl.load(other_ptr + place * stride_k, place < classes).to(tl.float32)
    else:
        own, other = (
            (tl.load(own_ptr) == place).to(tl.float32),
            (tl.load(other_ptr) == place).to(tl.float32),
        )
    mixed = (own * (1.0 - taken) + other * taken) * kept + added
    out_ptr += number.to(tl.int64) * classes + place
    tl.store(out_ptr, memory.narrow(mixed, out_ptr.dtype.element_ty), place < classes)


def launch(
    labels: torch.Tensor,
    plan: tuple[torch.Tensor, torch.Tensor],
    slots: range,
    size: tuple[int, int],
    smoothing: float,
    out: torch.Tensor,
) -> None:
    batch, classes = out.shape
    launch_exact(
        labels_kernel,
        (batch, -(-classes // BLOCK)),
        **memory.plan_arguments(*plan),
        labels_ptr=labels,
        out_ptr=out,
        stride_n=labels.stride(0),
        stride_k=labels.stride(-1),
        classes=classes,
        height=size[0],
        width=size[1],
        first=slots.start,
        count=len(slots),
        kept=1.0 - smoothing,
        added=smoothing / classes,
        SHARES=labels.ndim == 2,
        BLOCK=BLOCK,
        warps=4,
    )
