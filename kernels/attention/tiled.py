"""Attention over any number of tokens, a tile of rows to a program.

A program walks its cell's list in steps of STEP tokens. In the backward pass it does so twice,
as queries for dq and as keys for dk and dv. No two programs write the same element, so there are
no atomics and the gradients are deterministic.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.attention.tiles import (
    EDGE,
    HEADER,
    LOG2_E,
    LOWEST,
    cell_record,
    dot,
    head_matrix,
    load_rows,
    load_words,
    normalizers,
    store_rows,
    unpack_links,
)

if triton.knobs.runtime.interpret:

    def _bound(count: tl.tensor) -> int:
        # With numpy 2.4, Triton 3.6's interpreter cannot turn a scalar into a loop bound.
        return count.handle.data.item()

else:

    @triton.jit
    def _bound(count: tl.tensor) -> tl.tensor:
        return count


@triton.jit
def _place(tokens: tl.tensor, lead: tl.tensor, heads: tl.tensor, ROWS: tl.constexpr) -> tuple:
    """This program's sample, head and tile. The edge, with the longest list, is tile -1."""
    edges = (lead > 0).to(tl.int32)
    tiles = (tokens - lead + ROWS - 1) // ROWS + edges
    matrix = tl.program_id(0) // tiles
    tile = tl.program_id(0) % tiles - edges
    return (matrix // heads).to(tl.int64), (matrix % heads).to(tl.int64), tile


@triton.jit
def _entries(record: tl.tuple, start: tl.tensor, ROWS: tl.constexpr, STEP: tl.constexpr) -> tuple:
    low, high = load_words(record[1], start, ROWS, STEP)
    return tl.load(record[0] + start + tl.arange(0, STEP)), low, high


@triton.jit
def _open_list(
    record: tl.tuple, tokens: tl.tensor, ROWS: tl.constexpr, STEP: tl.constexpr
) -> tuple:
    """The list's length and its first entries. Without a mask, every token is listed."""
    if record is None:
        length, ahead = tokens, tokens
    else:
        length, ahead = tl.load(record[0] - HEADER), _entries(record, 0, ROWS, STEP)
    return length, ahead


@triton.jit
def _step(
    record: tl.tuple, ahead: tl.tuple, start: tl.tensor, length: tl.tensor, ROWS: tl.constexpr,
    STEP: tl.constexpr,
) -> tuple:  # fmt: skip
    """The STEP tokens listed from `start`, each row's links to them, and the next entries.

    Entries are read a step early, since the loads of the tokens' rows have to wait for them.
    """
    if record is None:
        others = start + tl.arange(0, STEP)
        links = (others < length)[None, :]
    else:
        others, links = ahead[0], unpack_links((ahead[1], ahead[2]), STEP)
        ahead = _entries(record, tl.where(start + STEP < length, start + STEP, 0), ROWS, STEP)
    return others, links, ahead


@triton.jit
def _attend(
    head_data: tl.tuple, record: tl.tuple, rows: tl.tensor, live: tl.tensor, DIM: tl.constexpr,
    STEP: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    qs, ks, vs, outs, lse_ptr, scale, tokens = head_data
    ROWS: tl.constexpr = rows.shape[0]
    length, ahead = _open_list(record, tokens, ROWS, STEP)
    q = load_rows(qs, rows, live, DIM)
    peak = tl.full((ROWS,), LOWEST, tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    out = tl.zeros(q.shape, tl.float32)
    for start in range(0, _bound(length), STEP):
        keys, links, ahead = _step(record, ahead, start, length, ROWS, STEP)
        listed = keys < tokens
        k, v = load_rows(ks, keys, listed, DIM), load_rows(vs, keys, listed, DIM)
        scores = dot(q, k.T, None, TENSOR_CORES) * (scale * LOG2_E)  # (ROWS, STEP)
        scores = tl.where(links, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        out = dot(weights, v, out * decay[:, None], TENSOR_CORES)
        peak = new_peak
    inverse, lse = normalizers(peak, total)
    store_rows(outs, rows, live, out * inverse[:, None], DIM)
    tl.store(lse_ptr + rows, lse, live)


@triton.jit
def _delta(
    grad: tl.tensor, outs: tl.tuple, delta_ptr: tl.tensor, rows: tl.tensor, live: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Each query's sum of weight times weight gradient, which equals grad . out."""
    if delta_ptr is None:
        delta = tl.sum(grad.to(tl.float32) * load_rows(outs, rows, live, DIM).to(tl.float32), 1)
    else:
        delta = tl.load(delta_ptr + rows, live, other=0.0)
    return delta


@triton.jit
def _differentiate_queries(
    head_data: tl.tuple, delta_ptr: tl.tensor, record: tl.tuple, rows: tl.tensor, live: tl.tensor,
    DIM: tl.constexpr, STEP: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    qs, ks, vs, outs, grads, dqs, _, _, lse_ptr, scale, tokens = head_data
    ROWS: tl.constexpr = rows.shape[0]
    length, ahead = _open_list(record, tokens, ROWS, STEP)
    q, grad = load_rows(qs, rows, live, DIM), load_rows(grads, rows, live, DIM)
    lse = tl.load(lse_ptr + rows, live, other=0.0)
    delta = _delta(grad, outs, delta_ptr, rows, live, DIM)
    dq = tl.zeros(q.shape, tl.float32)
    for start in range(0, _bound(length), STEP):
        keys, links, ahead = _step(record, ahead, start, length, ROWS, STEP)
        listed = keys < tokens
        k, v = load_rows(ks, keys, listed, DIM), load_rows(vs, keys, listed, DIM)
        scores = dot(q, k.T, None, TENSOR_CORES) * (scale * LOG2_E) - lse[:, None]  # (ROWS, STEP)
        d_weights = dot(grad, v.T, None, TENSOR_CORES)
        weights = tl.exp2(tl.where(links, scores, float("-inf")))
        dq = dot(weights * (d_weights - delta[:, None]), k, dq, TENSOR_CORES)
    store_rows(dqs, rows, live, dq * scale, DIM)


@triton.jit
def _differentiate_keys(
    head_data: tl.tuple, delta_ptr: tl.tensor, record: tl.tuple, rows: tl.tensor, live: tl.tensor,
    DIM: tl.constexpr, STEP: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    qs, ks, vs, outs, grads, _, dks, dvs, lse_ptr, scale, tokens = head_data
    ROWS: tl.constexpr = rows.shape[0]
    length, ahead = _open_list(record, tokens, ROWS, STEP)
    k, v = load_rows(ks, rows, live, DIM), load_rows(vs, rows, live, DIM)
    dk, dv = tl.zeros(k.shape, tl.float32), tl.zeros(k.shape, tl.float32)
    for start in range(0, _bound(length), STEP):
        queries, links, ahead = _step(record, ahead, start, length, ROWS, STEP)
        listed = queries < tokens
        if record is None:
            links = live[:, None]  # absent queries add zeros, but absent keys could overflow
        q, grad = load_rows(qs, queries, listed, DIM), load_rows(grads, queries, listed, DIM)
        lse = tl.load(lse_ptr + queries, listed, other=0.0)
        delta = _delta(grad, outs, delta_ptr, queries, listed, DIM)
        scores = dot(k, q.T, None, TENSOR_CORES) * (scale * LOG2_E) - lse[None, :]  # (ROWS, STEP)
        d_weights = dot(v, grad.T, None, TENSOR_CORES)
        weights = tl.exp2(tl.where(links, scores, float("-inf")))
        dv = dot(weights, grad, dv, TENSOR_CORES)
        dk = dot(weights * (d_weights - delta[None, :]), q, dk, TENSOR_CORES)
    store_rows(dks, rows, live, dk * scale, DIM)
    store_rows(dvs, rows, live, dv, DIM)


@triton.jit(do_not_specialize=["tokens", "lead", "heads"])
def tiled_forward_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, out_ptr: tl.tensor, lse_ptr: tl.tensor,
    mask_ptr: tl.tensor, scale: tl.float32, q_strides: tl.tuple, k_strides: tl.tuple,
    v_strides: tl.tuple, out_strides: tl.tuple, mask_strides: tl.tuple, tokens: tl.int32,
    lead: tl.int32, heads: tl.int32, DIM: tl.constexpr, ALIGN: tl.constexpr, ROWS: tl.constexpr,
    STEP: tl.constexpr, EDGE_STEP: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes the output and log-sum-exp of one tile of queries."""
    sample, head, tile = _place(tokens, lead, heads, ROWS)
    head_data = (
        head_matrix(q_ptr, q_strides, sample, head, ALIGN),
        head_matrix(k_ptr, k_strides, sample, head, ALIGN),
        head_matrix(v_ptr, v_strides, sample, head, ALIGN),
        head_matrix(out_ptr, out_strides, sample, head, ALIGN),
        lse_ptr + (sample * heads + head) * tokens,
        scale,
        tokens,
    )
    slot = tl.where(tile < 0, tokens - lead, tile * ROWS)
    record = None
    if mask_ptr is not None:
        record = cell_record(mask_ptr, mask_strides, sample, head, tokens, slot, 0)
    if EDGE_STEP > 0 and tile < 0:
        edge = tl.arange(0, EDGE)
        _attend(head_data, record, edge, edge < lead, DIM, EDGE_STEP, TENSOR_CORES)
    else:
        rows = tl.where(tile < 0, 0, lead + slot) + tl.arange(0, ROWS)
        live = rows < tl.where(tile < 0, lead, tokens)
        _attend(head_data, record, rows, live, DIM, STEP, TENSOR_CORES)


@triton.jit(do_not_specialize=["tokens", "heads"])
def delta_kernel(
    out_ptr: tl.tensor, grad_ptr: tl.tensor, delta_ptr: tl.tensor, out_strides: tl.tuple,
    grad_strides: tl.tuple, tokens: tl.int32, heads: tl.int32, DIM: tl.constexpr,
    ALIGN: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes grad . out for one tile of queries."""
    sample, head, tile = _place(tokens, tokens * 0, heads, ROWS)
    rows = tile * ROWS + tl.arange(0, ROWS)
    live = rows < tokens
    grad = load_rows(head_matrix(grad_ptr, grad_strides, sample, head, ALIGN), rows, live, DIM)
    outs = head_matrix(out_ptr, out_strides, sample, head, ALIGN)
    delta_ptr += (sample * heads + head) * tokens
    tl.store(delta_ptr + rows, _delta(grad, outs, None, rows, live, DIM), live)


@triton.jit(do_not_specialize=["tokens", "lead", "heads"])
def tiled_backward_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, out_ptr: tl.tensor, grad_ptr: tl.tensor,
    lse_ptr: tl.tensor, delta_ptr: tl.tensor, dqkv_ptr: tl.tensor, mask_ptr: tl.tensor,
    scale: tl.float32, q_strides: tl.tuple, k_strides: tl.tuple, v_strides: tl.tuple,
    out_strides: tl.tuple, grad_strides: tl.tuple, dqkv_strides: tl.tuple, mask_strides: tl.tuple,
    tokens: tl.int32, lead: tl.int32, heads: tl.int32, DIM: tl.constexpr, ALIGN: tl.constexpr,
    ROWS: tl.constexpr, STEP: tl.constexpr, EDGE_STEP: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes dq, dk and dv of one tile of tokens."""
    sample, head, tile = _place(tokens, lead, heads, ROWS)
    head_data = (
        head_matrix(q_ptr, q_strides, sample, head, ALIGN),
        head_matrix(k_ptr, k_strides, sample, head, ALIGN),
        head_matrix(v_ptr, v_strides, sample, head, ALIGN),
        head_matrix(out_ptr, out_strides, sample, head, ALIGN),
        head_matrix(grad_ptr, grad_strides, sample, head, ALIGN),
        head_matrix(dqkv_ptr, dqkv_strides, sample, head, ALIGN),
        head_matrix(dqkv_ptr, dqkv_strides, sample, head + heads, ALIGN),
        head_matrix(dqkv_ptr, dqkv_strides, sample, head + 2 * heads, ALIGN),
        lse_ptr + (sample * heads + head) * tokens,
        scale,
        tokens,
    )
    if delta_ptr is not None:
        delta_ptr += (sample * heads + head) * tokens
    slot = tl.where(tile < 0, tokens - lead, tile * ROWS)
    as_queries, as_keys = None, None
    if mask_ptr is not None:
        as_queries = cell_record(mask_ptr, mask_strides, sample, head, tokens, slot, 0)
        as_keys = cell_record(mask_ptr, mask_strides, sample, head, tokens, slot, 1)
    if EDGE_STEP > 0 and tile < 0:
        edge = tl.arange(0, EDGE)
        _differentiate_queries(
            head_data, delta_ptr, as_queries, edge, edge < lead, DIM, EDGE_STEP, TENSOR_CORES
        )
        _differentiate_keys(
            head_data, delta_ptr, as_keys, edge, edge < lead, DIM, EDGE_STEP, TENSOR_CORES
        )
    else:
        rows = tl.where(tile < 0, 0, lead + slot) + tl.arange(0, ROWS)
        live = rows < tl.where(tile < 0, lead, tokens)
        _differentiate_queries(
            head_data, delta_ptr, as_queries, rows, live, DIM, STEP, TENSOR_CORES
        )
        _differentiate_keys(head_data, delta_ptr, as_keys, rows, live, DIM, STEP, TENSOR_CORES)
