"""Attention over at most 80 tokens, where one program holds a whole head.

The head is a body of up to 64 tokens and, if LEAD, an edge of up to 16 leading ones. There is no
loop, every input is read once, and the backward pass takes five products where `tiled` takes seven.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.attention.tiles import (
    CELL,
    EDGE,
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


@triton.jit
def _scores(
    q: tl.tensor, k: tl.tensor, live_keys: tl.tensor, words: tl.tuple, PART: tl.constexpr,
    scale: tl.tensor, TENSOR_CORES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """(queries, keys) logits in base 2, and -inf where masked."""
    if words is None:
        links = live_keys[None, :]
    else:
        links = unpack_links(words[PART], k.shape[0])
    return tl.where(links, dot(q, k.T, None, TENSOR_CORES) * (scale * LOG2_E), float("-inf"))


@triton.jit
def _attend(
    q: tl.tensor, body: tl.tuple, edge: tl.tuple, words: tl.tuple, scale: tl.tensor,
    LEAD: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> tuple:  # fmt: skip
    """Output and log-sum-exp of some queries. `body` and `edge` are (k, v, live)."""
    scores = _scores(q, body[0], body[2], words, 0, scale, TENSOR_CORES)
    peak = tl.maximum(tl.max(scores, 1), LOWEST)
    if LEAD:
        edge_scores = _scores(q, edge[0], edge[2], words, 1, scale, TENSOR_CORES)
        peak = tl.maximum(peak, tl.max(edge_scores, 1))
    weights = tl.exp2(scores - peak[:, None])
    total = tl.sum(weights, 1)
    out = dot(weights, body[1], None, TENSOR_CORES)
    if LEAD:
        edge_weights = tl.exp2(edge_scores - peak[:, None])
        total += tl.sum(edge_weights, 1)
        out = dot(edge_weights, edge[1], out, TENSOR_CORES)
    inverse, lse = normalizers(peak, total)
    return out * inverse[:, None], lse


@triton.jit
def _differentiate(
    q: tl.tensor, grad: tl.tensor, lse: tl.tensor, body: tl.tuple, edge: tl.tuple, words: tl.tuple,
    scale: tl.tensor, LEAD: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> tuple:  # fmt: skip
    """dq of some queries, then their `_transposed` tiles for the body's keys and the edge's."""
    weights = tl.exp2(_scores(q, body[0], body[2], words, 0, scale, TENSOR_CORES) - lse[:, None])
    if LEAD:
        edge_scores = _scores(q, edge[0], edge[2], words, 1, scale, TENSOR_CORES)
        edge_weights = tl.exp2(edge_scores - lse[:, None])
    d_weights = dot(grad, body[1].T, None, TENSOR_CORES)
    delta = tl.sum(weights * d_weights, 1)
    if LEAD:
        edge_d_weights = dot(grad, edge[1].T, None, TENSOR_CORES)
        delta += tl.sum(edge_weights * edge_d_weights, 1)
    d_scores = weights * (d_weights - delta[:, None])
    dq = dot(d_scores, body[0], None, TENSOR_CORES)
    on_body = _transposed(d_scores, weights, q.dtype)
    on_edge = on_body
    if LEAD:
        edge_d_scores = edge_weights * (edge_d_weights - delta[:, None])
        dq = dot(edge_d_scores, edge[0], dq, TENSOR_CORES)
        on_edge = _transposed(edge_d_scores, edge_weights, q.dtype)
    return dq * scale, on_body, on_edge


@triton.jit
def _transposed(d_scores: tl.tensor, weights: tl.tensor, DTYPE: tl.constexpr) -> tuple:
    """The (keys, queries) factors of dk and of dv."""
    return d_scores.to(DTYPE).T, weights.to(DTYPE).T


@triton.jit
def _mask_words(
    mask_ptr: tl.tensor, mask_strides: tl.tuple, sample: tl.tensor, head: tl.tensor,
    tokens: tl.tensor, ROWS: tl.constexpr, LEAD: tl.constexpr,
) -> tuple:  # fmt: skip
    """The bits of the body's queries and of the edge's, each for the body's keys and the edge's."""
    bits_ptr = cell_record(mask_ptr, mask_strides, sample, head, tokens, 0, 0)[1]
    on_body = load_words(bits_ptr, 0, ROWS, ROWS)
    words = on_body, on_body
    edge_words = words
    if LEAD:
        words = on_body, load_words(bits_ptr, CELL, ROWS, EDGE)
        edge_ptr = cell_record(mask_ptr, mask_strides, sample, head, tokens, CELL, 0)[1]
        edge_words = load_words(edge_ptr, 0, EDGE, ROWS), load_words(edge_ptr, CELL, EDGE, EDGE)
    return words, edge_words


@triton.jit
def _rows(tokens: tl.tensor, ROWS: tl.constexpr, LEAD: tl.constexpr) -> tuple:
    """Token numbers of the body and of the edge, each with which of them exist."""
    rows, edge_rows = tl.arange(0, ROWS), tl.arange(0, EDGE)
    if LEAD:
        rows, live = rows + (tokens - ROWS), tl.full((ROWS,), True, tl.int1)
    else:
        live = rows < tokens
    return rows, live, edge_rows, edge_rows < tokens - ROWS


@triton.jit(do_not_specialize=["tokens", "heads"])
def whole_forward_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, out_ptr: tl.tensor, lse_ptr: tl.tensor,
    mask_ptr: tl.tensor, scale: tl.float32, q_strides: tl.tuple, k_strides: tl.tuple,
    v_strides: tl.tuple, out_strides: tl.tuple, mask_strides: tl.tuple, tokens: tl.int32,
    heads: tl.int32, DIM: tl.constexpr, ALIGN: tl.constexpr, LEAD: tl.constexpr,
    ROWS: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes the output and log-sum-exp of one head of one sample."""
    program = tl.program_id(0)
    sample, head = (program // heads).to(tl.int64), (program % heads).to(tl.int64)
    qs = head_matrix(q_ptr, q_strides, sample, head, ALIGN)
    ks = head_matrix(k_ptr, k_strides, sample, head, ALIGN)
    vs = head_matrix(v_ptr, v_strides, sample, head, ALIGN)
    outs = head_matrix(out_ptr, out_strides, sample, head, ALIGN)
    lse_ptr += program.to(tl.int64) * tokens
    words, edge_words = None, None
    if mask_ptr is not None:
        words, edge_words = _mask_words(mask_ptr, mask_strides, sample, head, tokens, ROWS, LEAD)

    rows, live, edge_rows, edge_live = _rows(tokens, ROWS, LEAD)
    q = load_rows(qs, rows, live, DIM)
    body = load_rows(ks, rows, live, DIM), load_rows(vs, rows, live, DIM), live
    edge_q = load_rows(qs, edge_rows, edge_live, DIM)
    edge_k = load_rows(ks, edge_rows, edge_live, DIM)
    edge = edge_k, load_rows(vs, edge_rows, edge_live, DIM), edge_live

    out, lse = _attend(q, body, edge, words, scale, LEAD, TENSOR_CORES)
    store_rows(outs, rows, live, out, DIM)
    tl.store(lse_ptr + rows, lse, live)
    if LEAD:
        edge_out, edge_lse = _attend(edge_q, body, edge, edge_words, scale, LEAD, TENSOR_CORES)
        store_rows(outs, edge_rows, edge_live, edge_out, DIM)
        tl.store(lse_ptr + edge_rows, edge_lse, edge_live)


@triton.jit(do_not_specialize=["tokens", "heads"])
def whole_backward_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, grad_ptr: tl.tensor, lse_ptr: tl.tensor,
    dqkv_ptr: tl.tensor, mask_ptr: tl.tensor, scale: tl.float32, q_strides: tl.tuple,
    k_strides: tl.tuple, v_strides: tl.tuple, grad_strides: tl.tuple, dqkv_strides: tl.tuple,
    mask_strides: tl.tuple, tokens: tl.int32, heads: tl.int32, DIM: tl.constexpr,
    ALIGN: tl.constexpr, LEAD: tl.constexpr, ROWS: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes dq, dk and dv of one head of one sample."""
    program = tl.program_id(0)
    sample, head = (program // heads).to(tl.int64), (program % heads).to(tl.int64)
    qs = head_matrix(q_ptr, q_strides, sample, head, ALIGN)
    ks = head_matrix(k_ptr, k_strides, sample, head, ALIGN)
    vs = head_matrix(v_ptr, v_strides, sample, head, ALIGN)
    grads = head_matrix(grad_ptr, grad_strides, sample, head, ALIGN)
    dqs = head_matrix(dqkv_ptr, dqkv_strides, sample, head, ALIGN)
    dks = head_matrix(dqkv_ptr, dqkv_strides, sample, head + heads, ALIGN)
    dvs = head_matrix(dqkv_ptr, dqkv_strides, sample, head + 2 * heads, ALIGN)
    lse_ptr += program.to(tl.int64) * tokens
    words, edge_words = None, None
    if mask_ptr is not None:
        words, edge_words = _mask_words(mask_ptr, mask_strides, sample, head, tokens, ROWS, LEAD)

    rows, live, edge_rows, edge_live = _rows(tokens, ROWS, LEAD)
    q, grad = load_rows(qs, rows, live, DIM), load_rows(grads, rows, live, DIM)
    body = load_rows(ks, rows, live, DIM), load_rows(vs, rows, live, DIM), live
    lse = tl.load(lse_ptr + rows, live, other=0.0)
    edge_k = load_rows(ks, edge_rows, edge_live, DIM)
    edge = edge_k, load_rows(vs, edge_rows, edge_live, DIM), edge_live
    edge_q = load_rows(qs, edge_rows, edge_live, DIM)
    edge_grad = load_rows(grads, edge_rows, edge_live, DIM)
    edge_lse = tl.load(lse_ptr + edge_rows, edge_live, other=0.0)

    # Each result is stored as soon as it is known. Summing dk and dv along the way would take 255
    # registers at head size 64 on sm_90, where this takes 141.
    if LEAD:
        edge_dq, edge_on_body, edge_on_edge = _differentiate(
            edge_q, edge_grad, edge_lse, body, edge, edge_words, scale, LEAD, TENSOR_CORES
        )
        store_rows(dqs, edge_rows, edge_live, edge_dq, DIM)
    dq, on_body, on_edge = _differentiate(
        q, grad, lse, body, edge, words, scale, LEAD, TENSOR_CORES
    )
    store_rows(dqs, rows, live, dq, DIM)
    dv = dot(on_body[1], grad, None, TENSOR_CORES)
    if LEAD:
        dv = dot(edge_on_body[1], edge_grad, dv, TENSOR_CORES)
    store_rows(dvs, rows, live, dv, DIM)
    dk = dot(on_body[0], q, None, TENSOR_CORES)
    if LEAD:
        dk = dot(edge_on_body[0], edge_q, dk, TENSOR_CORES)
    store_rows(dks, rows, live, dk * scale, DIM)
    if LEAD:
        edge_dv = dot(on_edge[1], grad, None, TENSOR_CORES)
        edge_dv = dot(edge_on_edge[1], edge_grad, edge_dv, TENSOR_CORES)
        store_rows(dvs, edge_rows, edge_live, edge_dv, DIM)
        edge_dk = dot(on_edge[0], q, None, TENSOR_CORES)
        edge_dk = dot(edge_on_edge[0], edge_q, edge_dk, TENSOR_CORES)
        store_rows(dks, edge_rows, edge_live, edge_dk * scale, DIM)
