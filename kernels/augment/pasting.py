"""Pastes images of a batch or a list onto a canvas, as a mosaic does."""

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import memory, tiling
from uniaug_gpu.kernels.augment.geometry import within
from uniaug_gpu.kernels.common.launching import launch_exact

ROWS, COLUMNS = 8, 128


@triton.jit(
    do_not_specialize=[
        *("rows", "stride_n", "stride_c", "stride_y", "stride_x", "source_height", "source_width"),
        *("batch", "pieces", "spread", "channels", "height"),
    ],
    do_not_specialize_on_alignment=["images_ptr"],
)
def paste_kernel(
    images_ptr: tl.tensor,
    index_ptr: tl.tensor,
    list_ptr: tl.tensor,
    corners_ptr: tl.tensor,
    fill_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    stride_n: tl.int64,
    stride_c: tl.int64,
    stride_y: tl.int64,
    stride_x: tl.int64,
    source_height: tl.tensor,
    source_width: tl.tensor,
    batch: tl.tensor,
    pieces: tl.tensor,
    spread: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One program writes ROWS by COLUMNS values of one plane."""
    plane = tl.program_id(0).to(tl.int64)
    number, channel = plane // channels, plane % channels
    y = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    x = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    values = tl.broadcast_to(tl.load(fill_ptr + channel), (ROWS, COLUMNS))
    images = images_ptr, rows, stride_n, stride_c, stride_y, stride_x
    for piece in range(pieces):
        source = (number + piece * (batch - spread)) % batch
        source_ptr, strides = memory.located(images, index_ptr, list_ptr, source)
        size = tiling.source_size(list_ptr, source, (source_height, source_width))
        corner_ptr = corners_ptr + 2 * (number * pieces + piece)
        down, across = y - tl.load(corner_ptr), x - tl.load(corner_ptr + 1)
        taken = within(down, size[0]) & within(across, size[1])
        source_ptr += channel * strides[0]
        places = down.to(tl.int64) * strides[1] + across.to(tl.int64) * strides[2]
        values = tl.where(taken, tl.load(source_ptr + places, taken), values)
    tl.store(out_ptr + (plane * height + y) * width + x, values, (y < height) & (x < width))


def launch(
    source: tiling.Source, corners: torch.Tensor, spread: int, fill: torch.Tensor, out: torch.Tensor
) -> None:
    """As `Backend.paste`. All but the source are contiguous."""
    batch, channels, height, width = out.shape
    launch_exact(
        paste_kernel,
        (batch * channels, -(-height // ROWS), -(-width // COLUMNS)),
        **source.arguments(),
        corners_ptr=corners,
        fill_ptr=fill,
        out_ptr=out,
        source_height=source.size[0],
        source_width=source.size[1],
        batch=batch,
        pieces=corners.shape[1],
        spread=spread,
        channels=channels,
        height=height,
        width=width,
        ROWS=ROWS,
        COLUMNS=COLUMNS,
        warps=4,
    )
