"""Attention over any number of tokens, a tile of rows to a program.

A program walks its cell's list in steps of STEP tokens. In the backward pass it does so twice,
as queries for dq and as keys for dk and dv. No two programs write the same element, so there are
no atomics and the gradients are deterministic.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.attention import scores
from uniaug_gpu.kernels.attention.tiles import (
    EDGE,
    HEADER,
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
    qs, ks, vs, outs, lse_ptr, terms, lengths = head_data
    ROWS: tl.constexpr = rows.shape[0]
    length, ahead = _open_list(record, lengths[1], ROWS, STEP)
    q = load_rows(qs, rows, live, DIM)
    peak = tl.full((ROWS,), scores.LOWEST, tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    out = tl.zeros(q.shape, tl.float32)
    for start in range(0, length, STEP):
        keys, links, ahead = _step(record, ahead, start, length, ROWS, STEP)
        listed, pair = keys < lengths[1], (rows[:, None], keys[None, :])
        k, v = load_rows(ks, keys, listed, DIM), load_rows(vs, keys, listed, DIM)
        logits = scores.scores(q, k, links, pair, terms, (), TENSOR_CORES)  # (ROWS, STEP)
        new_peak = tl.maximum(peak, tl.max(logits, 1))
        weights, decay = tl.exp2(logits - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        out = dot(scores.dropped(weights, pair, terms), v, out * decay[:, None], TENSOR_CORES)
        peak = new_peak
    inverse = scores.normalize(lse_ptr, rows, live, peak, total, terms)
    store_rows(outs, rows, live, out * inverse[:, None], DIM)


@triton.jit
def _delta(
    grad: tl.tensor, outs: tl.tuple, rows: tl.tensor, live: tl.tensor, DIM: tl.constexpr
) -> tl.tensor:
    """Each query's sum of weight times weight gradient, which equals grad . out."""
    return tl.sum(grad.to(tl.float32) * load_rows(outs, rows, live, DIM).to(tl.float32), 1)


@triton.jit
def _differentiate_queries(
    head_data: tl.tuple, d_scores_ptr: tl.tensor, record: tl.tuple, rows: tl.tensor,
    live: tl.tensor, DIM: tl.constexpr, STEP: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    qs, ks, vs, outs, grads, targets, lse_ptr, terms, lengths, matrix = head_data
    ROWS: tl.constexpr = rows.shape[0]
    length, ahead = _open_list(record, lengths[1], ROWS, STEP)
    q, grad = load_rows(qs, rows, live, DIM), load_rows(grads, rows, live, DIM)
    lse = scores.load_lse(lse_ptr, rows, live, terms, 1)
    delta = _delta(grad, outs, rows, live, DIM)
    dq = tl.zeros(q.shape, tl.float32)
    for start in range(0, length, STEP):
        keys, links, ahead = _step(record, ahead, start, length, ROWS, STEP)
        listed, pair = keys < lengths[1], (rows[:, None], keys[None, :])
        k, v = load_rows(ks, keys, listed, DIM), load_rows(vs, keys, listed, DIM)
        logits = scores.scores(q, k, links, pair, terms, lse, TENSOR_CORES)  # (ROWS, STEP)
        d_weights = scores.dropped(dot(grad, v.T, None, TENSOR_CORES), pair, terms)
        d_scores = tl.exp2(logits) * (d_weights - delta[:, None])
        scores.store_d_scores(d_scores_ptr, matrix, d_scores, (live, listed), pair, terms)
        dq = dot(d_scores, k, dq, TENSOR_CORES)
    store_rows(targets[0], rows, live, dq * terms[0], DIM)


@triton.jit
def _differentiate_keys(
    head_data: tl.tuple, record: tl.tuple, rows: tl.tensor, live: tl.tensor, DIM: tl.constexpr,
    STEP: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    qs, ks, vs, outs, grads, targets, lse_ptr, terms, lengths, _ = head_data
    ROWS: tl.constexpr = rows.shape[0]
    length, ahead = _open_list(record, lengths[0], ROWS, STEP)
    k, v = load_rows(ks, rows, live, DIM), load_rows(vs, rows, live, DIM)
    dk, dv = tl.zeros(k.shape, tl.float32), tl.zeros(k.shape, tl.float32)
    for start in range(0, length, STEP):
        queries, links, ahead = _step(record, ahead, start, length, ROWS, STEP)
        listed, pair = queries < lengths[0], (queries[None, :], rows[:, None])
        if record is None:
            links = live[:, None]  # absent queries add zeros, but absent keys could overflow
        q, grad = load_rows(qs, queries, listed, DIM), load_rows(grads, queries, listed, DIM)
        lse = scores.load_lse(lse_ptr, queries, listed, terms, 0)
        delta = _delta(grad, outs, queries, listed, DIM)
        logits = scores.scores(k, q, links, pair, terms, lse, TENSOR_CORES)  # (ROWS, STEP)
        d_weights = scores.dropped(dot(v, grad.T, None, TENSOR_CORES), pair, terms)
        weights = tl.exp2(logits)
        dv = dot(scores.dropped(weights, pair, terms), grad, dv, TENSOR_CORES)
        dk = dot(weights * (d_weights - delta[None, :]), q, dk, TENSOR_CORES)
    store_rows(targets[1], rows, live, dk * terms[0], DIM)
    store_rows(targets[2], rows, live, dv, DIM)


@triton.jit(do_not_specialize=["tokens", "key_tokens", "lead", "heads"])
def tiled_forward_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, out_ptr: tl.tensor, lse_ptr: tl.tensor,
    mask_ptr: tl.tensor, bias_ptr: tl.tensor, seed_ptr: tl.tensor, scale: tl.float32,
    dropout_p: tl.float32, q_strides: tl.tuple, k_strides: tl.tuple, v_strides: tl.tuple,
    out_strides: tl.tuple, mask_strides: tl.tuple, bias_strides: tl.tuple, tokens: tl.int32,
    key_tokens: tl.int32, lead: tl.int32, heads: tl.int32, DIM: tl.constexpr, ALIGN: tl.constexpr,
    ROWS: tl.constexpr, STEP: tl.constexpr, EDGE_STEP: tl.constexpr, SQUARE: tl.constexpr,
    TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes the output and log-sum-exp of one tile of queries."""
    sample, head, tile = _place(tokens, lead, heads, ROWS)
    lengths = tokens, tokens if SQUARE else key_tokens
    terms = scores.head_terms(
        scale, bias_ptr, bias_strides, seed_ptr, dropout_p, sample, head, lengths
    )
    head_data = (
        head_matrix(q_ptr, q_strides, sample, head, ALIGN),
        head_matrix(k_ptr, k_strides, sample, head, ALIGN),
        head_matrix(v_ptr, v_strides, sample, head, ALIGN),
        head_matrix(out_ptr, out_strides, sample, head, ALIGN),
        scores.head_lse(lse_ptr, sample * heads + head, tokens, terms),
        terms,
        lengths,
    )
    slot = tl.where(tile < 0, tokens - lead, tile * ROWS)
    record = None
    if mask_ptr is not None:
        record = cell_record(mask_ptr, mask_strides, sample, head, lengths, slot, 0)
    if EDGE_STEP > 0 and tile < 0:
        edge = tl.arange(0, EDGE)
        _attend(head_data, record, edge, edge < lead, DIM, EDGE_STEP, TENSOR_CORES)
    else:
        rows = tl.where(tile < 0, 0, lead + slot) + tl.arange(0, ROWS)
        live = rows < tl.where(tile < 0, lead, tokens)
        _attend(head_data, record, rows, live, DIM, STEP, TENSOR_CORES)


@triton.jit(do_not_specialize=["tokens", "key_tokens", "lead", "heads"])
def tiled_backward_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, out_ptr: tl.tensor, grad_ptr: tl.tensor,
    lse_ptr: tl.tensor, dqkv_ptr: tl.tensor, d_scores_ptr: tl.tensor, mask_ptr: tl.tensor,
    bias_ptr: tl.tensor, seed_ptr: tl.tensor, scale: tl.float32, dropout_p: tl.float32,
    q_strides: tl.tuple, k_strides: tl.tuple, v_strides: tl.tuple, out_strides: tl.tuple,
    grad_strides: tl.tuple, dqkv_strides: tl.tuple, mask_strides: tl.tuple, bias_strides: tl.tuple,
    tokens: tl.int32, key_tokens: tl.int32, lead: tl.int32, heads: tl.int32, DIM: tl.constexpr,
    ALIGN: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr, EDGE_STEP: tl.constexpr,
    SQUARE: tl.constexpr, TENSOR_CORES: tl.constexpr,
) -> None:  # fmt: skip
    """One program computes dq of one tile of queries, and dk and dv of the same tile of keys."""
    lengths = tokens, tokens if SQUARE else key_tokens
    sample, head, tile = _place(tl.maximum(lengths[0], lengths[1]), lead, heads, ROWS)
    matrix = sample * heads + head
    terms = scores.head_terms(
        scale, bias_ptr, bias_strides, seed_ptr, dropout_p, sample, head, lengths
    )
    head_data = (
        head_matrix(q_ptr, q_strides, sample, head, ALIGN),
        head_matrix(k_ptr, k_strides, sample, head, ALIGN),
        head_matrix(v_ptr, v_strides, sample, head, ALIGN),
        head_matrix(out_ptr, out_strides, sample, head, ALIGN),
        head_matrix(grad_ptr, grad_strides, sample, head, ALIGN),
        gradient_matrices(dqkv_ptr, dqkv_strides, sample, head, ALIGN),
        scores.head_lse(lse_ptr, matrix, tokens, terms),
        terms,
        lengths,
        matrix,
    )
    slot = tl.where(tile < 0, tokens - lead, tile * ROWS)
    as_queries, as_keys = None, None
    if mask_ptr is not None:
        as_queries = cell_record(mask_ptr, mask_strides, sample, head, lengths, slot, 0)
        as_keys = cell_record(mask_ptr, mask_strides, sample, head, lengths, slot, 1)
    if EDGE_STEP > 0 and tile < 0:
        edge = tl.arange(0, EDGE)
        _differentiate_queries(
            head_data, d_scores_ptr, as_queries, edge, edge < lead, DIM, EDGE_STEP, TENSOR_CORES
        )
        _differentiate_keys(head_data, as_keys, edge, edge < lead, DIM, EDGE_STEP, TENSOR_CORES)
    else:
        rows = tl.where(tile < 0, 0, lead + slot) + tl.arange(0, ROWS)
        if SQUARE or slot < lengths[0]:
            live = rows < tl.where(tile < 0, lead, lengths[0])
            _differentiate_queries(
                head_data, d_scores_ptr, as_queries, rows, live, DIM, STEP, TENSOR_CORES
            )
        if SQUARE or slot < lengths[1]:
            live = rows < tl.where(tile < 0, lead, lengths[1])
            _differentiate_keys(head_data, as_keys, rows, live, DIM, STEP, TENSOR_CORES)
