"""Where images of any dtype and layout lie, and how their values convert."""

from typing import Any

import torch
import triton
import triton.language as tl

from uniaug_gpu.kernels.augment.colour import byte, clamp
from uniaug_gpu.kernels.common import codes, lists
from uniaug_gpu.kernels.common.intrinsics import byte_plus_2_23

# How an image lies in memory.
PLANAR, INTERLEAVED, STRIDED = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
BY_STEP = {1: PLANAR.value, 3: INTERLEAVED.value, 0: STRIDED.value}  # of a `lists.Listing`
DTYPES = {
    torch.uint8: tl.uint8,
    torch.uint16: tl.uint16,
    torch.int16: tl.int16,
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
}


@triton.jit
def source_row(index_ptr: tl.tensor, image: tl.tensor, rows: tl.tensor) -> tl.tensor:
    """The row of the data set that an image comes from. A wild index is clamped."""
    row = image
    if index_ptr is not None:
        row = tl.minimum(tl.maximum(tl.load(index_ptr + image).to(tl.int64), 0), rows - 1)
    return row


@triton.jit
def listed(list_ptr: tl.tensor, number: tl.tensor, field: tl.tensor) -> tl.tensor:
    """A field of one image's `lists.Listed`."""
    return tl.load(list_ptr + number * lists.LISTED_WIDTH + field)


@triton.jit
def located(
    images: tl.tuple, index_ptr: tl.tensor, list_ptr: tl.tensor, number: tl.tensor
) -> tl.tuple:
    """An image of a batch or of a list: its pointer, and its strides as `offsets` takes them."""
    images_ptr, rows, stride_n, stride_c, stride_y, stride_x = images
    if list_ptr is None:
        images_ptr += source_row(index_ptr, number, rows) * stride_n
    else:
        images_ptr += listed(list_ptr, number, lists.LISTED.offset)
        stride_c = listed(list_ptr, number, lists.LISTED.stride_c)
        stride_y = listed(list_ptr, number, lists.LISTED.stride_y)
        stride_x = listed(list_ptr, number, lists.LISTED.stride_x)
    return images_ptr, (stride_c, stride_y, stride_x)


@triton.jit
def plan_from(plan: tl.tuple, slot: tl.tensor) -> tl.tuple:
    """The pointers to a plan's ops and values, so many slots on."""
    return plan[0] + slot, plan[1] + slot * codes.VALUES


@triton.jit
def offsets(
    flat: tl.tensor, x: tl.tensor, y: tl.tensor, strides: tl.tuple, LAYOUT: tl.constexpr
) -> tl.tensor:
    """Where a pixel's first channel lies. `strides` are for channels, rows and columns."""
    if LAYOUT == PLANAR:
        place = flat
    elif LAYOUT == INTERLEAVED:
        place = 3 * flat
    else:
        place = y.to(tl.int64) * strides[1] + x.to(tl.int64) * strides[2]
    return place


@triton.jit
def to_level(value: tl.tensor) -> tl.tensor:
    """A stored value as an int32 from 0 to 255. Floats round half to even."""
    if value.dtype == tl.uint8:
        level = value.to(tl.int32)
    else:
        scaled = clamp(value.to(tl.float32), 0.0, 1.0) * 255.0
        level = (scaled + 8388608.0).to(tl.int32, bitcast=True) & 255
    return level


@triton.jit
def from_levels(levels: tl.tuple, given: tl.tuple, is_drawn: tl.tensor) -> tl.tuple:
    """Each channel's level in the units of what was `given`, which stays if nothing was drawn."""
    out: tl.tuple = ()
    for channel in tl.static_range(len(levels)):
        value = levels[channel]
        if given[0].dtype != tl.uint8:  # as in `stored`
            value = value.to(tl.float32)
            value = value * (257 / 65536) + value * (1 / 255 - 257 / 65536)
        out += (tl.where(is_drawn, value, given[channel].to(value.dtype)),)
    return out


@triton.jit
def narrow(value: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Cast a float32 or a level, rounding half to even. 16-bit integers saturate."""
    if DTYPE == tl.bfloat16:  # by hand, since the interpreter's cast truncates
        bits = value.to(tl.int32, bitcast=True)
        bits = tl.where(value == value, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        out = bits.to(tl.int16).to(tl.bfloat16, bitcast=True)
    elif DTYPE == tl.uint8 and value.dtype.is_floating():
        out = (value + 8388608.0).to(tl.int32, bitcast=True).to(tl.uint8)
    elif DTYPE == tl.uint16 or DTYPE == tl.int16:
        least: tl.constexpr = -32768.0 if DTYPE == tl.int16 else 0.0
        out = (
            (clamp(value, least, least + 65535.0) + 12582912.0).to(tl.int32, bitcast=True).to(DTYPE)
        )
    else:
        out = value.to(DTYPE)
    return out


@triton.jit
def stored(
    word: tl.tensor,
    LANE: tl.constexpr,
    DTYPE: tl.constexpr,
    out_ptr: tl.tensor,
    RECIPE: tl.constexpr,
) -> tl.tensor:
    """A word's byte as `finishing.store_channel` takes it: the float32 that it is in an image of
    `DTYPE`, or the level itself if no arithmetic follows."""
    if out_ptr.dtype.element_ty == tl.uint8 and not RECIPE.finish.lighting:
        value = byte(word, LANE)
    else:
        value = byte_plus_2_23(word, LANE) - 8388608.0
    if DTYPE != tl.uint8:
        # Equals level / 255 for all 256 levels; multiplying by one reciprocal misses 126.
        value = value * (257 / 65536) + value * (1 / 255 - 257 / 65536)
        value = narrow(value, DTYPE).to(tl.float32)
    return value


@triton.jit
def plane_of(RECIPE: tl.constexpr) -> tl.tensor:
    """The first channel that this program takes."""
    return tl.program_id(1).to(tl.int64) if RECIPE.planes > 1 else 0


@triton.jit
def result_at(
    out_ptr: tl.tensor, before: tl.tensor, pixels: tl.tensor, RECIPE: tl.constexpr
) -> tl.tensor:
    """Where `finishing.store_channel` writes an image that has so many pixels `before` it."""
    out_ptr += RECIPE.channels * RECIPE.planes * before
    if RECIPE.planes > 1:
        out_ptr += plane_of(RECIPE) * (1 if RECIPE.channels_last else pixels)
    return out_ptr


def layout_of(images: torch.Tensor) -> int:
    """The simplest addressing that reaches every pixel of (B, C, H, W) images."""
    _, channels, height, width = images.shape
    _, per_channel, per_row, per_column = images.stride()
    if (per_column == 1 or width == 1) and (per_row == width or height == 1):
        return PLANAR.value
    if channels == 3 and (per_channel, per_row, per_column) == (1, 3 * width, 3):
        return INTERLEAVED.value
    return STRIDED.value


def source_arguments(images: torch.Tensor, index: torch.Tensor | None) -> dict[str, Any]:
    """The arguments with which a kernel reads (N, C, H, W) images, or a list from its first."""
    strides = images.stride() if images.ndim == 4 else (0, 0, 0, 0)
    named = dict(zip(("stride_n", "stride_c", "stride_y", "stride_x"), strides, strict=True))
    return {"images_ptr": images, "index_ptr": index, "rows": images.shape[0], **named}


def plan_arguments(ops: torch.Tensor, values: torch.Tensor) -> dict[str, Any]:
    return {"ops_ptr": ops, "values_ptr": values, "slots": ops.shape[1]}
