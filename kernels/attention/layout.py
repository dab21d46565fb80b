"""The form in which the kernels read a mask, and the strides of what they write.

Tokens are grouped in cells of 64. For each cell of queries, a record lists the keys that any of
them attends, and holds one bit for each query and listed key. A kernel walks the list, so keys
that a cell does not need cost nothing, wherever they lie. A second set of records does the same
for each cell of keys, for the backward pass.

A ViT has a few tokens more than a multiple of 64, and its first is linked to all the others. Those
leading tokens are therefore set apart as the last cell, which the kernels cover with a 16-row tile.
"""

from __future__ import annotations

import torch
from torch.nn.functional import pad

CELL = 64
EDGE = 16  # the narrowest tile that tensor cores take
HEADER = 16  # words before a record's list: its length, repeated to keep what follows aligned
WHOLE_TOKENS = CELL + EDGE  # up to here one program can hold a head, and every token is listed


def lead_tokens(tokens: int) -> int:
    """How many leading tokens are set apart."""
    return tokens % CELL if tokens > CELL and tokens % CELL <= EDGE else 0


def pack_mask(allowed: torch.Tensor, tokens: int) -> torch.Tensor:
    """Turn bool (batch, heads, N or 1, N or 1) into int32 (batch, heads, 2, cells, record).

    With `slots` for N rounded up to whole cells, a record is its header; `slots` token numbers, the
    unused ones being N; then (slots / 32, CELL) words, whose bits follow the order of the list.
    """
    lead, cells = lead_tokens(tokens), (tokens + CELL - 1) // CELL
    spare = cells * CELL - tokens
    for dim in (0, 1):  # an expanded mask is packed once
        if allowed.shape[dim] > 1 and allowed.stride(dim) == 0:
            allowed = allowed.narrow(dim, 0, 1)
    links = allowed.expand(-1, -1, tokens, tokens).roll((-lead, -lead), (-2, -1))
    links = pad(links, (0, spare, 0, spare))
    links = torch.stack((links, links.mT), 2).unflatten(3, (cells, CELL))
    used = links.any(-2)
    if tokens <= WHOLE_TOKENS:
        used = (torch.arange(cells * CELL, device=allowed.device) < tokens).expand_as(used)
    used, order = used.to(torch.uint8).sort(descending=True, stable=True)
    listed = torch.where(used != 0, (order + lead) % tokens, tokens).int()
    links = links.gather(-1, order.unsqueeze(-2).expand_as(links)).unflatten(-1, (cells * 8, 8))
    places = torch.arange(8, dtype=torch.uint8, device=allowed.device)
    words = (links.to(torch.uint8) << places).sum(-1, dtype=torch.uint8).view(torch.int32)
    header = used.sum(-1, keepdim=True, dtype=torch.int32).expand(-1, -1, -1, -1, HEADER)
    return torch.cat((header, listed, words.mT.flatten(-2)), -1)


def token_major_strides(heads: int, tokens: int, dim: int) -> tuple[int, ...]:
    """Of a (batch, heads, tokens, dim) tensor that is stored as (batch, tokens, heads, dim)."""
    return tokens * heads * dim, dim, heads * dim, 1


def _token_major(like: torch.Tensor, heads: int) -> torch.Tensor:
    batch, _, tokens, dim = like.shape
    strides = token_major_strides(heads, tokens, dim)
    return like.new_empty_strided((batch, heads, tokens, dim), strides)


def empty_forward(q: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The output, laid out so that merging its heads is a view, and the log-sum-exp."""
    shape = q.shape
    return _token_major(q, shape[1]), q.new_empty(shape[:3], dtype=torch.float32)


def empty_gradients(q: torch.Tensor) -> torch.Tensor:
    """dq, dk and dv joined along the heads, laid out like a packed projection."""
    return _token_major(q, 3 * q.shape[1])
