"""The score of a query and a key, and whether dropout keeps their weight. Every kernel uses these.

`terms` is what one head adds to the products: (scale, bias, dropout), where the last two are empty
tuples in a call without them. `pair` is a tile's (queries, keys): token numbers that broadcast to
it, so it may have either along its rows.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.attention.tiles import dot
from uniaug_gpu.kernels.common.intrinsics import load

LOG2_E = tl.constexpr(1.4426950408889634)
# A running maximum starts here, not at -inf, so that a row with no key never computes inf - inf.
LOWEST = tl.constexpr(-3.0e38)


@triton.jit
def head_terms(
    scale: tl.tensor, bias_ptr: tl.tensor, bias_strides: tl.tuple, seed_ptr: tl.tensor,
    dropout_p: tl.tensor, sample: tl.tensor, head: tl.tensor, lengths: tl.tuple,
) -> tuple:  # fmt: skip
    bias: tl.tuple = ()
    if bias_ptr is not None:
        first_ptr = bias_ptr + sample * bias_strides[0] + head * bias_strides[1]
        bias = first_ptr, bias_strides[2], bias_strides[3], lengths[0], lengths[1]
    dropout: tl.tuple = ()
    if seed_ptr is not None:
        for_queries, for_keys, _, _ = tl.randint4x(tl.load(seed_ptr), sample << 32 | head)
        least = (tl.minimum(dropout_p, 0.99999994) * 4294967296.0).to(tl.uint32)
        gain = tl.where(dropout_p < 1, 1 / tl.maximum(1 - dropout_p, 1e-30), 0.0)
        dropout = for_queries, for_keys, least, gain
    return scale, bias, dropout


@triton.jit
def scores(
    rows: tl.tensor, columns: tl.tensor, links: tl.tensor, pair: tl.tuple, terms: tl.tuple,
    lse: tl.tuple, TENSOR_CORES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Logits in base 2, less each part of `lse`, and -inf where there is no link."""
    out, bias = dot(rows, columns.T, None, TENSOR_CORES) * (terms[0] * LOG2_E), terms[1]
    if len(bias) > 0:
        rows_ptr = bias[0] + tl.minimum(pair[0], bias[3] - 1).to(tl.int64) * bias[1]
        columns = tl.minimum(pair[1], bias[4] - 1).to(tl.int64) * bias[2]
        added = load(rows_ptr + columns, True).to(tl.float32)
        # Many masks use a dtype's least value, which must not overflow into meaning -inf.
        if bias[0].dtype.element_ty != tl.float16:
            huge = (added < LOWEST / LOG2_E) & (added > float("-inf"))
            added = tl.where(huge, LOWEST / LOG2_E, added)
        out += added * LOG2_E
    for part in tl.static_range(len(lse)):
        out -= lse[part]
    if len(lse) == 2:  # beside a large bias, another rounding could be worth many doublings
        out = tl.minimum(out, 0.0)
    return tl.where(links, out, float("-inf"))


@triton.jit
def _stirred(x: tl.tensor) -> tl.tensor:
    """The multipliers are those of Chris Wellons's `lowbias32` hash."""
    x *= 0x7FEB352D
    return (x ^ (x >> 15)) * tl.full([], 0x846CA68B, tl.uint32)


@triton.jit
def _token_bits(tokens: tl.tensor, key: tl.tensor) -> tl.tensor:
    x = _stirred(tokens.to(tl.uint32) + key)
    return x ^ (x >> 16)


@triton.jit
def dropped(tile: tl.tensor, pair: tl.tuple, terms: tl.tuple) -> tl.tensor:
    """Dropout, as a function of the pair, so that every walk over the scores draws the same.

    Philox keys each head. For each pair it would cost several times the rest of the kernel.
    """
    dropout = terms[2]
    if len(dropout) > 0:
        bits = _stirred(_token_bits(pair[0], dropout[0]) ^ _token_bits(pair[1], dropout[1]))
        tile = tl.where(bits >= dropout[2], tile * dropout[3], 0.0)
    return tile


@triton.jit
def head_lse(
    lse_ptr: tl.tensor, matrix: tl.tensor, queries: tl.tensor, terms: tl.tuple
) -> tl.tensor:
    """With a bias, a log-sum-exp is kept in two parts, since a large peak would swallow the sum."""
    return lse_ptr + matrix * queries * (1 + (len(terms[1]) > 0))


@triton.jit
def normalize(
    lse_ptr: tl.tensor, rows: tl.tensor, live: tl.tensor, peak: tl.tensor, total: tl.tensor,
    terms: tl.tuple,
) -> tl.tensor:  # fmt: skip
    """Store each row's base-2 log-sum-exp, and give 1 / sum. A row with no key gets finite ones."""
    total = tl.where(total == 0.0, 1.0, total)
    if len(terms[1]) > 0:
        tl.store(lse_ptr + rows, peak, live)
        tl.store(lse_ptr + terms[1][3] + rows, tl.log2(total), live)
    else:
        tl.store(lse_ptr + rows, peak + tl.log2(total), live)
    return 1.0 / total


@triton.jit
def load_lse(
    lse_ptr: tl.tensor, queries: tl.tensor, live: tl.tensor, terms: tl.tuple, AXIS: tl.constexpr
) -> tuple:
    """Its parts, with a size of 1 along AXIS."""
    out: tl.tuple = (tl.expand_dims(tl.load(lse_ptr + queries, live, other=0.0), AXIS),)
    if len(terms[1]) > 0:
        out += (tl.expand_dims(tl.load(lse_ptr + terms[1][3] + queries, live, other=0.0), AXIS),)
    return out


@triton.jit
def store_d_scores(
    d_scores_ptr: tl.tensor, matrix: tl.tensor, tile: tl.tensor, live: tl.tuple, pair: tl.tuple,
    terms: tl.tuple,
) -> None:  # fmt: skip
    """The gradient of a bias that does not broadcast, where one is wanted."""
    if d_scores_ptr is not None:
        bias = terms[1]
        at = (matrix * bias[3] + pair[0]) * bias[4] + pair[1]
        tile = tile.to(d_scores_ptr.dtype.element_ty)
        tl.store(d_scores_ptr + at, tile, live[0][:, None] & live[1][None, :])
