"""Device functions that the attention kernels share.

A `matrix` is one head's (tokens, DIM) slice of a tensor: its first element and its row stride.
A `record` is a cell's part of the packed mask that `layout` describes.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.attention import layout

CELL = tl.constexpr(layout.CELL)
EDGE = tl.constexpr(layout.EDGE)
HEADER = tl.constexpr(layout.HEADER)


@triton.constexpr_function
def _padded(dim: int) -> int:
    return max(16, 1 << (dim - 1).bit_length())


@triton.jit
def head_matrix(
    ptr: tl.tensor, strides: tl.tuple, sample: tl.tensor, head: tl.tensor, ALIGN: tl.constexpr
) -> tuple:
    """Strides come in units of ALIGN elements, which lets head sizes like 40 use wide loads."""
    first = (sample * strides[0] + head * strides[1]) * ALIGN
    return ptr + first, tl.cast(strides[2], tl.int64) * ALIGN


@triton.jit
def gradient_matrices(
    ptr: tl.tensor, strides: tl.tuple, sample: tl.tensor, head: tl.tensor, ALIGN: tl.constexpr
) -> tuple:
    """dq, dk and dv share a tensor. Its last two strides lead from dq to the others."""
    first_ptr, stride = head_matrix(ptr, strides, sample, head, ALIGN)
    dk_ptr = first_ptr + tl.cast(strides[3], tl.int64) * ALIGN
    dv_ptr = first_ptr + tl.cast(strides[4], tl.int64) * ALIGN
    return (first_ptr, stride), (dk_ptr, stride), (dv_ptr, stride)


@triton.jit
def _elements(matrix: tl.tuple, rows: tl.tensor, live: tl.tensor, DIM: tl.constexpr) -> tuple:
    columns = tl.arange(0, _padded(DIM))[None, :]
    inside = live[:, None]
    if DIM != _padded(DIM):
        inside = inside & (columns < DIM)
    return matrix[0] + rows[:, None] * matrix[1] + columns, inside


@triton.jit
def load_rows(matrix: tl.tuple, rows: tl.tensor, live: tl.tensor, DIM: tl.constexpr) -> tl.tensor:
    """A (rows, padded DIM) tile, zero outside the matrix."""
    pointers, inside = _elements(matrix, rows, live, DIM)
    return tl.load(pointers, inside, other=0.0)


@triton.jit
def store_rows(
    matrix: tl.tuple, rows: tl.tensor, live: tl.tensor, tile: tl.tensor, DIM: tl.constexpr
) -> None:
    pointers, inside = _elements(matrix, rows, live, DIM)
    tl.store(pointers, tile.to(pointers.dtype.element_ty), inside)


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, TENSOR_CORES: tl.constexpr) -> tl.tensor:
    """`total + a @ b` in float32, where `b` has the inputs' dtype and `total` may be None."""
    if not TENSOR_CORES:
        # Half-precision operands would take more than twice the registers on this path.
        total = tl.dot(a.to(tl.float32), b.to(tl.float32), total, input_precision="ieee")
    elif b.dtype == tl.float32:
        total = tl.dot(a, b, total, input_precision="tf32x3")
    else:
        total = tl.dot(a.to(b.dtype), b, total)
    return total


@triton.jit
def cell_record(
    mask_ptr: tl.tensor, mask_strides: tl.tuple, sample: tl.tensor, head: tl.tensor,
    lengths: tl.tuple, slot: tl.tensor, SIDE: tl.constexpr,
) -> tuple:  # fmt: skip
    """The list and the bits of the tile that starts at `slot`. SIDE 0 is queries, 1 is keys."""
    slot, own = tl.cast(slot, tl.int32), (lengths[SIDE] + CELL - 1) // CELL
    others = (lengths[1 - SIDE] + CELL - 1) // CELL
    list_ptr = mask_ptr + sample * mask_strides[0] + head * mask_strides[1] + HEADER
    if SIDE == 1:
        list_ptr += others.to(tl.int64) * (HEADER + 3 * CELL * own)
    list_ptr += (slot // CELL).to(tl.int64) * (HEADER + 3 * CELL * others)
    return list_ptr, list_ptr + CELL * others + slot % CELL


@triton.jit
def load_words(
    bits_ptr: tl.tensor, start: tl.tensor, ROWS: tl.constexpr, WIDTH: tl.constexpr
) -> tuple:
    """Each row's bits for WIDTH list entries from `start`: the first 32, then the rest."""
    start = tl.cast(start, tl.int32)
    words_ptr = bits_ptr + start // 32 * CELL + tl.arange(0, ROWS)
    low = tl.load(words_ptr)
    if WIDTH == 16:
        low = low >> (start % 32)
    return low, (tl.load(words_ptr + CELL) if WIDTH == 64 else low)


@triton.jit
def unpack_links(words: tl.tuple, WIDTH: tl.constexpr) -> tl.tensor:
    """Bool (rows, WIDTH), from `load_words`."""
    columns = tl.arange(0, WIDTH)[None, :]
    words = tl.where(columns < 32, words[0][:, None], words[1][:, None])
    # In a tensor-core tile only bits 1 and 2 of a column depend on the thread. Shifting by those
    # first leaves one shift a word, and tests against constants.
    return ((words >> (columns & 6)) & (1 << (columns & 25))) != 0
