"""Masked attention through PyTorch's scaled_dot_product_attention."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention  # bound before ours can replace it


def attend(
    q: Tensor, k: Tensor, v: Tensor, allowed: Tensor | None, scale: float | None,
    bias: Tensor | None, dropout_p: float, every_row_attends: bool,
) -> Tensor:  # fmt: skip
    def sdpa(mask: Tensor | None) -> Tensor:
        return scaled_dot_product_attention(q, k, v, mask, dropout_p, scale=scale)

    # SDPA's kernels disagree about a row with no key, so such rows are opened and then zeroed.
    if bias is not None:
        if q.is_cuda or bias.dtype != torch.float32 or q.dtype == torch.float64:
            least = torch.finfo(q.dtype).min  # a finite bias stays finite
            bias = torch.where(bias.isfinite(), bias.clamp_min(least), bias).to(q.dtype)
        bias = bias if allowed is None else bias.where(allowed, -torch.inf)
        bias = bias.expand(-1, -1, -1, k.shape[2])
        attends = (bias != -torch.inf).any(-1, keepdim=True)
        return sdpa(bias.where(attends, 0)) * attends
    if allowed is None:
        return sdpa(None)
    allowed = allowed.expand(-1, -1, -1, k.shape[2])
    if every_row_attends:
        return sdpa(allowed.contiguous())
    attends = allowed.any(-1, keepdim=True)
    return sdpa(allowed | ~attends) * attends
