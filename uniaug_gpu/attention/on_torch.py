"""Masked attention through PyTorch's scaled_dot_product_attention."""

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend(
    q: Tensor, k: Tensor, v: Tensor, allowed: Tensor | None, scale: float | None,
    every_row_attends: bool,
) -> Tensor:  # fmt: skip
    if allowed is None:
        return scaled_dot_product_attention(q, k, v, scale=scale)
    allowed = allowed.expand(-1, -1, -1, q.shape[2])
    if every_row_attends:
        return scaled_dot_product_attention(q, k, v, allowed.contiguous(), scale=scale)
    # SDPA's kernels disagree about a row with no key, so such rows are opened and then zeroed.
    attends = allowed.any(-1, keepdim=True)
    return scaled_dot_product_attention(q, k, v, allowed | ~attends, scale=scale) * attends
