"""Attention over at most 80 tokens, where one program holds a whole head.

The head is a body of up to 64 tokens and, if LEAD, an edge of up to 16 leading ones. There is no
loop, every input is read once, and the backward pass takes five products where `tiled` takes seven.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.attention import scores
from uniaug_gpu.kernels.attention.tiles import (
    CELL,
    EDGE,
    cell_record,
    dot,
    gradient_matrices,
    head_matrix,
    load_rows,
    load_words,
    store_rows,
    unpack_links,
)


@triton.jit
def _pair(queries: tl.tuple, keys: tl.tuple) -> tuple:
    return queries[0][:, None], keys[0][None, :]


@triton.jit
def _logits(
    queries: tl.tuple, keys: tl.tuple, words: tl.tuple, PART: tl.constexpr, terms: tl.tuple,
    lse: tl.tuple, TENSOR_CORES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`queries` is (rows, live, q), and `keys` is (rows, live, k, v)."""
    if words is None:
        links = keys[1][None, :]
    else:
        links = unpack_links(words[PART], keys[2].shape[0])
    return scores.scores(queries[2], keys[2], links, _pair(queries, keys), terms, lse, TENSOR_CORES)


@triton.jit
def _attend(
    queries: tl.tuple, body: tl.tuple, edge: tl.tuple, words: tl.tuple, head_data: tl.tuple,
    DIM: tl.constexpr, LEAD: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    outs, lse_ptr, terms = head_data
    logits = _logits(queries, body, words, 0, terms, (), TENSOR_CORES)
    peak = tl.maximum(tl.max(logits, 1), scores.LOWEST)
    if LEAD:
        edge_logits = _logits(queries, edge, words, 1, terms, (), TENSOR_CORES)
        peak = tl.maximum(peak, tl.max(edge_logits, 1))
    weights = tl.exp2(logits - peak[:, None])
    total = tl.sum(weights, 1)
    out = dot(scores.dropped(weights, _pair(queries, body), terms), body[3], None, TENSOR_CORES)
    if LEAD:
        edge_weights = tl.exp2(edge_logits - peak[:, None])
        total += tl.sum(edge_weights, 1)
        edge_weights = scores.dropped(edge_weights, _pair(queries, edge), terms)
        out = dot(edge_weights, edge[3], out, TENSOR_CORES)
    inverse = scores.normalize(lse_ptr, queries[0], queries[1], peak, total, terms)
    store_rows(outs, queries[0], queries[1], out * inverse[:, None], DIM)


@triton.jit
def _differentiate(
    queries: tl.tuple, body: tl.tuple, edge: tl.tuple, words: tl.tuple, terms: tl.tuple,
    d_scores_ptr: tl.tensor, LEAD: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> tuple:  # fmt: skip
    """dq of some queries, then their `_transposed` tiles for the body's keys and the edge's."""
    _, live, q, grad, lse = queries
    pair, edge_pair = _pair(queries, body), _pair(queries, edge)
    matrix = tl.program_id(0).to(tl.int64)
    weights = tl.exp2(_logits(queries, body, words, 0, terms, lse, TENSOR_CORES))
    if LEAD:
        edge_weights = tl.exp2(_logits(queries, edge, words, 1, terms, lse, TENSOR_CORES))
    d_weights = scores.dropped(dot(grad, body[3].T, None, TENSOR_CORES), pair, terms)
    delta = tl.sum(weights * d_weights, 1)
    if LEAD:
        edge_d_weights = scores.dropped(dot(grad, edge[3].T, None, TENSOR_CORES), edge_pair, terms)
        delta += tl.sum(edge_weights * edge_d_weights, 1)
    d_scores = weights * (d_weights - delta[:, None])
    scores.store_d_scores(d_scores_ptr, matrix, d_scores, (live, body[1]), pair, terms)
    dq = dot(d_scores, body[2], None, TENSOR_CORES)
    on_body = _transposed(d_scores, scores.dropped(weights, pair, terms), q.dtype)
    on_edge = on_body
    if LEAD:
        edge_d_scores = edge_weights * (edge_d_weights - delta[:, None])
        scores.store_d_scores(
            d_scores_ptr, matrix, edge_d_scores, (live, edge[1]), edge_pair, terms
        )
        dq = dot(edge_d_scores, edge[2], dq, TENSOR_CORES)
        edge_weights = scores.dropped(edge_weights, edge_pair, terms)
        on_edge = _transposed(edge_d_scores, edge_weights, q.dtype)
    return dq * terms[0], on_body, on_edge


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
    bits_ptr = cell_record(mask_ptr, mask_strides, sample, head, (tokens, tokens), 0, 0)[1]
    on_body = load_words(bits_ptr, 0, ROWS, ROWS)
    words = on_body, on_body
    edge_words = words
    if LEAD:
        words = on_body, load_words(bits_ptr, CELL, ROWS, EDGE)
        edge_ptr = cell_record(mask_ptr, mask_strides, sample, head, (tokens, tokens), CELL, 0)[1]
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


@triton.jit
def _keys(ks: tl.tuple, vs: tl.tuple, rows: tl.tensor, live: tl.tensor, DIM: tl.constexpr) -> tuple:
    return rows, live, load_rows(ks, rows, live, DIM), load_rows(vs, rows, live, DIM)


@triton.jit(do_not_specialize=["tokens", "heads"])
def whole_forward_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, out_ptr: tl.tensor, lse_ptr: tl.tensor,
    mask_ptr: tl.tensor, bias_ptr: tl.tensor, seed_ptr: tl.tensor, scale: tl.float32,
    dropout_p: tl.float32, q_strides: tl.tuple, k_strides: tl.tuple, v_strides: tl.tuple,
    out_strides: tl.tuple, mask_strides: tl.tuple, bias_strides: tl.tuple, tokens: tl.int32,
    heads: tl.int32, DIM: tl.constexpr, ALIGN: tl.constexpr, LEAD: tl.constexpr,
    ROWS: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes the output and log-sum-exp of one head of one sample."""
    program = tl.program_id(0)
    sample, head = (program // heads).to(tl.int64), (program % heads).to(tl.int64)
    qs = head_matrix(q_ptr, q_strides, sample, head, ALIGN)
    ks = head_matrix(k_ptr, k_strides, sample, head, ALIGN)
    vs = head_matrix(v_ptr, v_strides, sample, head, ALIGN)
    terms = scores.head_terms(
        scale, bias_ptr, bias_strides, seed_ptr, dropout_p, sample, head, (tokens, tokens)
    )
    lse_ptr = scores.head_lse(lse_ptr, program.to(tl.int64), tokens, terms)
    head_data = head_matrix(out_ptr, out_strides, sample, head, ALIGN), lse_ptr, terms
    words, edge_words = None, None
    if mask_ptr is not None:
        words, edge_words = _mask_words(mask_ptr, mask_strides, sample, head, tokens, ROWS, LEAD)

    rows, live, edge_rows, edge_live = _rows(tokens, ROWS, LEAD)
    queries = rows, live, load_rows(qs, rows, live, DIM)
    body = _keys(ks, vs, rows, live, DIM)
    edge_queries = edge_rows, edge_live, load_rows(qs, edge_rows, edge_live, DIM)
    edge = _keys(ks, vs, edge_rows, edge_live, DIM)
    _attend(queries, body, edge, words, head_data, DIM, LEAD, TENSOR_CORES)
    if LEAD:
        _attend(edge_queries, body, edge, edge_words, head_data, DIM, LEAD, TENSOR_CORES)


@triton.jit(do_not_specialize=["tokens", "heads"])
def whole_backward_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, grad_ptr: tl.tensor, lse_ptr: tl.tensor,
    dqkv_ptr: tl.tensor, d_scores_ptr: tl.tensor, mask_ptr: tl.tensor, bias_ptr: tl.tensor,
    seed_ptr: tl.tensor, scale: tl.float32, dropout_p: tl.float32, q_strides: tl.tuple,
    k_strides: tl.tuple, v_strides: tl.tuple, grad_strides: tl.tuple, dqkv_strides: tl.tuple,
    mask_strides: tl.tuple, bias_strides: tl.tuple, tokens: tl.int32, heads: tl.int32,
    DIM: tl.constexpr, ALIGN: tl.constexpr, LEAD: tl.constexpr, ROWS: tl.constexpr,
    TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes dq, dk and dv of one head of one sample."""
    program = tl.program_id(0)
    sample, head = (program // heads).to(tl.int64), (program % heads).to(tl.int64)
    qs = head_matrix(q_ptr, q_strides, sample, head, ALIGN)
    ks = head_matrix(k_ptr, k_strides, sample, head, ALIGN)
    vs = head_matrix(v_ptr, v_strides, sample, head, ALIGN)
    grads = head_matrix(grad_ptr, grad_strides, sample, head, ALIGN)
    dqs, dks, dvs = gradient_matrices(dqkv_ptr, dqkv_strides, sample, head, ALIGN)
    terms = scores.head_terms(
        scale, bias_ptr, bias_strides, seed_ptr, dropout_p, sample, head, (tokens, tokens)
    )
    lse_ptr = scores.head_lse(lse_ptr, program.to(tl.int64), tokens, terms)
    words, edge_words = None, None
    if mask_ptr is not None:
        words, edge_words = _mask_words(mask_ptr, mask_strides, sample, head, tokens, ROWS, LEAD)

    rows, live, edge_rows, edge_live = _rows(tokens, ROWS, LEAD)
    q, grad = load_rows(qs, rows, live, DIM), load_rows(grads, rows, live, DIM)
    body = _keys(ks, vs, rows, live, DIM)
    queries = rows, live, q, grad, scores.load_lse(lse_ptr, rows, live, terms, 1)
    edge = _keys(ks, vs, edge_rows, edge_live, DIM)
    edge_q = load_rows(qs, edge_rows, edge_live, DIM)
    edge_grad = load_rows(grads, edge_rows, edge_live, DIM)
    edge_lse = scores.load_lse(lse_ptr, edge_rows, edge_live, terms, 1)
    edge_queries = edge_rows, edge_live, edge_q, edge_grad, edge_lse

    # Each result is stored as soon as it is known. Summing dk and dv along the way would take 255
    # registers at head size 64 on sm_90, where this takes 141.
    if LEAD:
        edge_dq, edge_on_body, edge_on_edge = _differentiate(
            edge_queries, body, edge, edge_words, terms, d_scores_ptr, LEAD, TENSOR_CORES
        )
        store_rows(dqs, edge_rows, edge_live, edge_dq, DIM)
    dq, on_body, on_edge = _differentiate(
        queries, body, edge, words, terms, d_scores_ptr, LEAD, TENSOR_CORES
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
