"""The form in which the kernels read a mask, and the strides of what they write.

Tokens are grouped in cells of 64. For each cell of queries, a record lists the keys that any of
them attends, and holds one bit for each query and listed key. A kernel walks the list, so keys
that a cell does not need cost nothing, wherever they lie. A second set of records does the same
for each cell of keys, for the backward pass.

A ViT has a few tokens more than a multiple of 64, and its first is linked to all the others. Those
leading tokens are therefore set apart as the last cell, which the kernels cover with a 16-row tile.
That is done only where there are as many keys as queries.
"""

from __future__ import annotations

import torch
from torch.nn.functional import pad

CELL = 64
EDGE = 16  # the narrowest tile that tensor cores take
HEADER = 16  # words before a record's list: its length, repeated to keep what follows aligned
WHOLE_TOKENS = CELL + EDGE  # up to here one program can hold a head, and every token is listed


def lead_tokens(queries: int, keys: int) -> int:
    """How many leading tokens are set apart."""
    return keys % CELL if queries == keys and keys > CELL and keys % CELL <= EDGE else 0


def _records(links: torch.Tensor, tokens: int, lead: int, list_all: bool) -> torch.Tensor:
    """One side's records, from padded links whose columns stand for `tokens` tokens."""
    slots, links = links.shape[3], links.unflatten(2, (links.shape[2] // CELL, CELL))
    used = links.any(-2)
    if list_all:
        used = (torch.arange(slots, device=links.device) < tokens).expand_as(used)
    used, order = used.to(torch.uint8).sort(descending=True, stable=True)
    listed = torch.where(used != 0, (order + lead) % tokens, tokens).int()
    links = links.gather(-1, order.unsqueeze(-2).expand_as(links)).unflatten(-1, (slots // 8, 8))
    places = torch.arange(8, dtype=torch.uint8, device=links.device)
    words = (links.to(torch.uint8) << places).sum(-1, dtype=torch.uint8).view(torch.int32)
    header = used.sum(-1, keepdim=True, dtype=torch.int32).expand(-1, -1, -1, HEADER)
    return torch.cat((header, listed, words.mT.flatten(-2)), -1).flatten(2)


def pack_mask(allowed: torch.Tensor, queries: int, keys: int | None = None) -> torch.Tensor:
    """Turn bool (batch, heads, queries or 1, keys or 1) into int32 (batch, heads, records).

    The queries' records come first. With `slots` for the other side's N tokens rounded up to whole
    cells, a record is its header; `slots` token numbers, the unused ones being N; then
    (slots / 32, CELL) words, whose bits follow the order of the list.
    """
    keys = queries if keys is None else keys
    lead, list_all = lead_tokens(queries, keys), queries == keys <= WHOLE_TOKENS
    for dim in (0, 1):  # an expanded mask is packed once
        if allowed.shape[dim] > 1 and allowed.stride(dim) == 0:
            allowed = allowed.narrow(dim, 0, 1)
    links = allowed.expand(-1, -1, queries, keys).roll((-lead, -lead), (-2, -1))
    links = pad(links, (0, -keys % CELL, 0, -queries % CELL))
    if queries == keys:  # half as many launches
        return _records(torch.cat((links, links.mT), 2), keys, lead, list_all)
    return torch.cat((_records(links, keys, 0, False), _records(links.mT, queries, 0, False)), 2)


def token_major_strides(heads: int, tokens: int, dim: int) -> tuple[int, ...]:
    """Of a (batch, heads, tokens, dim) tensor that is stored as (batch, tokens, heads, dim)."""
    return tokens * heads * dim, dim, heads * dim, 1


def _token_major(like: torch.Tensor, heads: int, tokens: int) -> torch.Tensor:
    batch, _, _, dim = like.shape
    strides = token_major_strides(heads, tokens, dim)
    return like.new_empty_strided((batch, heads, tokens, dim), strides)


def empty_forward(q: torch.Tensor, biased: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """The output, laid out so that merging its heads is a view, and the log-sum-exp."""
    batch, heads, tokens, _ = q.shape
    lse = q.new_empty((batch, heads, tokens * (1 + biased)), dtype=torch.float32)
    return _token_major(q, heads, tokens), lse


def empty_gradients(q: torch.Tensor, keys: int) -> torch.Tensor:
    """dq, dk and dv joined along the heads, like a packed projection, or else along the tokens."""
    _, heads, queries, _ = q.shape
    if queries == keys:
        return _token_major(q, 3 * heads, keys)
    return _token_major(q, heads, queries + 2 * keys)


def gradient_strides(heads: int, queries: int, keys: int, dim: int) -> tuple[int, ...]:
    """Those of a sample, a head and a token, then the ways from dq to dk and to dv."""
    row = heads * dim
    if queries == keys:
        return *token_major_strides(3 * heads, keys, dim)[:3], row, 2 * row
    return (queries + 2 * keys) * row, dim, row, queries * row, (queries + keys) * row


def split_gradients(dqkv: torch.Tensor, queries: int, keys: int) -> tuple[torch.Tensor, ...]:
    return dqkv.chunk(3, 1) if queries == keys else dqkv.split_with_sizes((queries, keys, keys), 2)


def empty_d_scores(q: torch.Tensor, keys: int, bias: torch.Tensor | None) -> torch.Tensor:
    """The gradient of every score, to be summed into that of `bias`. It is empty without one."""
    return q.new_empty(0) if bias is None else bias.new_empty((*q.shape[:3], keys))
