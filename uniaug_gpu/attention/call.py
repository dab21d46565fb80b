"""Masked attention: validate the arguments once, then pick a back end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.attention import choice, on_torch, on_triton
from uniaug_gpu.attention.choice import check_backend
from uniaug_gpu.attention.masks import AttentionMask, four_dimensional
from uniaug_gpu.kernels.attention.layout import pack_mask


def autocast(q: Tensor, *others: Any) -> Sequence[Any]:
    """The tensors as autocast would give them to SDPA. Any after q may be None."""
    if q.is_meta or not torch.is_autocast_enabled(q.device.type):
        return q, *others
    dtype = torch.get_autocast_dtype(q.device.type)
    return [
        x.to(dtype) if x is not None and x.is_floating_point() and x.dtype != torch.float64 else x
        for x in (q, *others)
    ]


def _checked_inputs(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """q, k and v, after autocast."""
    for name, x in (("q", q), ("k", k), ("v", v)):
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
        if not x.is_floating_point():
            raise TypeError(f"{name} must be floating point, not {x.dtype}")
    shape, device = q.shape, q.device
    if len(shape) != 4 or shape[2] == 0 or shape[3] == 0:
        raise ValueError(
            "q must be (batch, heads, tokens, head size), with the last two at least 1, "
            f"not {tuple(shape)}"
        )
    q, k, v = autocast(q, k, v)
    if k.dim() != 4 or k.shape[:2] != shape[:2] or k.shape[3] != shape[3] or k.shape[2] == 0:
        raise ValueError(
            f"k must have q's shape {tuple(shape)}, apart from its number of tokens, which must be "
            f"at least 1, not {tuple(k.shape)}"
        )
    if v.shape != k.shape:
        raise ValueError(f"v must have k's shape {tuple(k.shape)}, not {tuple(v.shape)}")
    for name, x in (("k", k), ("v", v)):
        if x.dtype != q.dtype:
            raise TypeError(f"{name} must have q's dtype {q.dtype}, not {x.dtype}")
        if x.device != device:
            raise ValueError(f"{name} must be on q's device {device}, not {x.device}")
    return q, k, v


def _check_fit(name: str, x: Tensor, q: Tensor, keys: int) -> None:
    """That a mask or a bias of four dimensions goes with the scores."""
    scores = *q.shape[:3], keys
    for size, full in zip(x.shape, scores, strict=True):
        if size != 1 and size != full:
            raise ValueError(
                f"{name} has shape {tuple(x.shape)}, which does not broadcast to "
                f"(batch, heads, queries, keys) = {scores}"
            )
    if x.device != q.device:
        raise ValueError(
            f"{name} must be on q's device {q.device}, not {x.device}: use {name}.to(q.device)"
        )


def _checked_bias(bias: Tensor, q: Tensor, keys: int) -> Tensor:
    if not (isinstance(bias, Tensor) and bias.is_floating_point()):
        found = bias.dtype if isinstance(bias, Tensor) else type(bias).__name__
        raise TypeError(f"bias must be a floating-point tensor, not {found}")
    if bias.dim() > 4:
        raise ValueError(f"bias must have at most 4 dimensions, not {tuple(bias.shape)}")
    bias = bias[(None,) * (4 - bias.dim())]
    _check_fit("bias", bias, q, keys)
    return bias if bias.dtype == q.dtype else bias.to(torch.promote_types(q.dtype, torch.float32))


def masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: AttentionMask | Tensor | None = None,
    bias: Tensor | None = None,
    dropout_p: float = 0,  # with `dynamic=True`, a float would make Dynamo trace twice
    *,
    scale: float | None = None,
    backend: str = "auto",
) -> Tensor:
    """softmax(scale * q k^T + bias) v over the keys that `mask` allows.

    Args:
        q, k, v: (batch, heads, tokens, head size), with one dtype and device. q may have another
            number of tokens than k and v. The kernels take float16, bfloat16 and float32, and head
            sizes up to 128.
        mask: True where a query attends a key; broadcasts to (batch, heads, queries, keys). A
            bool tensor is prepared anew on each call, an `AttentionMask` only once. A query that
            attends nothing gives zeros, and zero gradients.
        bias: Added to the scores. It broadcasts as the mask does, and has a gradient.
        dropout_p: The share of the weights that is dropped. Pass 0 when evaluating.
        scale: 1 / sqrt(head size) by default.
        backend: "triton" for the kernels, "torch" for SDPA, or "auto" for the kernels on CUDA,
            apart from calls where SDPA is known to be faster.

    Returns:
        A tensor of q's shape and dtype.
    """
    check_backend(backend)
    if scale is not None and not isinstance(scale, (int, float)):
        raise TypeError(f"scale must be a float or None, not {type(scale).__name__}")
    if not isinstance(dropout_p, (int, float)) or not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p must be a number from 0 to 1, not {dropout_p!r}")
    q, k, v = _checked_inputs(q, k, v)
    lengths, allowed, packed = (q.shape[2], k.shape[2]), None, None
    if mask is not None:
        allowed = (
            mask._allowed if isinstance(mask, AttentionMask) else four_dimensional("mask", mask)
        )
        _check_fit("mask", allowed, q, lengths[1])
    if bias is not None:
        bias = _checked_bias(bias, q, lengths[1])
    if not choice.takes(q, mask is not None or bias is not None, backend, lengths[1]):
        rows_attend = isinstance(mask, AttentionMask) and mask._every_row_attends
        return on_torch.attend(q, k, v, allowed, scale, bias, dropout_p, rows_attend)
    if isinstance(mask, AttentionMask) and mask._lengths == lengths:
        packed = mask._packed
    elif allowed is not None:
        packed = pack_mask(allowed, *lengths)
    return on_triton.attend(q, k, v, packed, scale, bias, dropout_p)


def projected_attention(qkv: Tensor, mask: AttentionMask | None, backend: str) -> Tensor:
    """The ViT's `masked_attention`, from a projection (batch, tokens, 3, heads, head size).

    The kernels write its gradient in one piece, so autograd need not copy three together.
    """
    check_backend(backend)
    joined = qkv.flatten(2, 3).transpose(1, 2)
    if choice.takes(joined, mask is not None, backend):
        return on_triton.attend_joined(joined, None if mask is None else mask._packed)
    q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
    return masked_attention(q, k, v, mask, backend="torch")
