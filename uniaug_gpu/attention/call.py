"""Masked attention: validate the arguments once, then pick a back end."""

from __future__ import annotations

import torch
from torch import Tensor

from uniaug_gpu.attention import on_torch, on_triton
from uniaug_gpu.attention.masks import AttentionMask, four_dimensional
from uniaug_gpu.kernels.attention.layout import pack_mask

_BACKENDS = ("auto", "triton", "torch")


def check_backend(backend: object) -> None:
    if backend not in _BACKENDS:
        raise ValueError(f"backend must be one of {_BACKENDS} for attention, not {backend!r}")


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
    if not q.is_meta and torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
        q, k, v = [x if x.dtype == torch.float64 else x.to(dtype) for x in (q, k, v)]
    for name, x in (("k", k), ("v", v)):
        if x.shape != shape:
            raise ValueError(f"{name} must have q's shape {tuple(shape)}, not {tuple(x.shape)}")
        if x.dtype != q.dtype:
            raise TypeError(f"{name} must have q's dtype {q.dtype}, not {x.dtype}")
        if x.device != device:
            raise ValueError(f"{name} must be on q's device {device}, not {x.device}")
    return q, k, v


def _checked_mask(mask: AttentionMask | Tensor, q: Tensor) -> Tensor:
    """The mask as a bool tensor of four dimensions."""
    allowed = mask._allowed if isinstance(mask, AttentionMask) else four_dimensional("mask", mask)
    batch, heads, tokens, _ = q.shape
    for size, full in zip(allowed.shape, (batch, heads, tokens, tokens), strict=True):
        if size != 1 and size != full:
            raise ValueError(
                f"mask has shape {tuple(allowed.shape)}, which does not broadcast to "
                f"(batch, heads, tokens, tokens) = {(batch, heads, tokens, tokens)}"
            )
    if allowed.device != q.device:
        raise ValueError(
            f"mask must be on q's device {q.device}, not {allowed.device}: use mask.to(q.device)"
        )
    return allowed


def masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: AttentionMask | Tensor | None = None,
    *,
    scale: float | None = None,
    backend: str = "auto",
) -> Tensor:
    """softmax(scale * q k^T) v over the keys that `mask` allows.

    Args:
        q, k, v: (batch, heads, tokens, head size), all with one shape, dtype and device. The
            kernels take float16, bfloat16 and float32, and head sizes up to 128.
        mask: True where a query attends a key; broadcasts to (batch, heads, tokens, tokens). A
            bool tensor is prepared anew on each call, an `AttentionMask` only once. A query that
            attends nothing gives zeros, and zero gradients.
        scale: 1 / sqrt(head size) by default.
        backend: "triton" for the kernels, "torch" for SDPA, or "auto" for the kernels on CUDA,
            apart from shapes where a tuned table records that SDPA was faster.

    Returns:
        A tensor of q's shape and dtype.
    """
    check_backend(backend)
    if scale is not None and not isinstance(scale, (int, float)):
        raise TypeError(f"scale must be a float or None, not {type(scale).__name__}")
    q, k, v = _checked_inputs(q, k, v)
    allowed = None if mask is None else _checked_mask(mask, q)
    if not on_triton.takes(q, allowed is not None, backend):
        rows_attend = isinstance(mask, AttentionMask) and mask._every_row_attends
        return on_torch.attend(q, k, v, allowed, scale, rows_attend)
    if allowed is None:
        packed = None
    elif isinstance(mask, AttentionMask) and q.shape[2] in allowed.shape[2:]:
        packed = mask._packed
    else:
        packed = pack_mask(allowed, q.shape[2])
    return on_triton.attend(q, k, v, packed, scale)


def projected_attention(qkv: Tensor, mask: AttentionMask | None, backend: str) -> Tensor:
    """The ViT's `masked_attention`, from a projection (batch, tokens, 3, heads, head size).

    The kernels write its gradient in one piece, so autograd need not copy three together.
    """
    check_backend(backend)
    joined = qkv.flatten(2, 3).transpose(1, 2)
    if on_triton.takes(joined, mask is not None, backend):
        return on_triton.attend_joined(joined, None if mask is None else mask._packed)
    q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
    return masked_attention(q, k, v, mask, backend="torch")
