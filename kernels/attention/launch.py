"""Allocate the results and launch the attention kernels on the current device.

Inputs are already validated: (batch, heads, tokens, head size), with one shape and dtype. `mask`
comes from `layout.pack_mask`, or is None.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from triton import knobs
from triton.runtime import driver

from uniaug_gpu.kernels.attention import tiled, whole
from uniaug_gpu.kernels.attention.layout import (
    WHOLE_TOKENS,
    empty_forward,
    empty_gradients,
    lead_tokens,
)
from uniaug_gpu.kernels.attention.settings import Settings, Tiles, choose_settings

_INTERPRETED = knobs.runtime.interpret
_DELTA_ROWS = 64


@functools.cache
def _arch(device: Any) -> int:
    return driver.active.get_current_target().arch


def _settings(q: Tensor) -> Settings:
    if _INTERPRETED and q.dtype == torch.bfloat16:
        raise TypeError("q is bfloat16, which Triton's interpreter computes wrongly; use a GPU")
    arch = 80 if _INTERPRETED else _arch(driver.active.get_current_device())
    return choose_settings(arch, q.dtype, q.shape[2], q.shape[3])


def _dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(3) == 1 else x.contiguous()


def _strides(*tensors: Tensor) -> tuple[list[tuple[int, int, int]], int]:
    """Batch, head and token strides in a unit that divides them all, and that unit."""
    strides, bits = [x.stride() for x in tensors], 0
    for sample, head, token, _ in strides:
        bits |= sample | head | token
    unit = 1 if bits % 8 else 8
    return [(s[0] // unit, s[1] // unit, s[2] // unit) for s in strides], unit


def _mask_strides(mask: Tensor | None) -> tuple[int, int]:
    if mask is None:
        return 0, 0
    shape, strides = mask.shape, mask.stride()
    return strides[0] * (shape[0] > 1), strides[1] * (shape[1] > 1)


def _tile_count(tokens: int, lead: int, rows: int) -> int:
    return (tokens - lead + rows - 1) // rows + (lead > 0)


def _options(tiles: Tiles) -> dict[str, Any]:
    cap = tiles.registers or None
    return {"num_warps": tiles.warps, "num_stages": tiles.stages, "maxnreg": cap}


def forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float,
    settings: Settings | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The output, and each query's base-2 log-sum-exp for `backward`."""
    batch, heads, tokens, dim = q.shape
    settings = settings or _settings(q)
    tiles, lead = settings.forward, lead_tokens(tokens)
    q, k, v = _dense_rows(q), _dense_rows(k), _dense_rows(v)
    out, lse = empty_forward(q)
    strides, align = _strides(q, k, v, out)
    operands = q, k, v, out, lse, mask, scale, *strides, _mask_strides(mask), tokens
    if tiles.step:
        tiled.tiled_forward_kernel[(batch * heads * _tile_count(tokens, lead, tiles.rows),)](
            *operands, lead, heads, dim, align, tiles.rows, tiles.step,
            tiles.edge_step if lead else 0, settings.tensor_cores, **_options(tiles),
        )  # fmt: skip
    else:
        whole.whole_forward_kernel[(batch * heads,)](
            *operands, heads, dim, align, lead > 0, tiles.rows, settings.tensor_cores,
            **_options(tiles),
        )  # fmt: skip
    return out, lse


def backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, mask: Tensor | None,
    scale: float, settings: Settings | None = None,
) -> Tensor:  # fmt: skip
    """dq, dk and dv, joined along the heads."""
    batch, heads, tokens, dim = q.shape
    settings = settings or _settings(q)
    tiles, lead = settings.backward, lead_tokens(tokens)
    q, k, v, grad = _dense_rows(q), _dense_rows(k), _dense_rows(v), _dense_rows(grad)
    dqkv, lse = empty_gradients(q), lse.contiguous()
    if not tiles.step:
        strides, align = _strides(q, k, v, grad, dqkv)
        whole.whole_backward_kernel[(batch * heads,)](
            q, k, v, grad, lse, dqkv, mask, scale, *strides, _mask_strides(mask), tokens, heads,
            dim, align, lead > 0, tiles.rows, settings.tensor_cores, **_options(tiles),
        )  # fmt: skip
        return dqkv
    out = _dense_rows(out)
    strides, align = _strides(q, k, v, out, grad, dqkv)
    delta = None
    if tokens > WHOLE_TOKENS:  # below that, recomputing it in each tile costs less than a launch
        delta = torch.empty_like(lse)
        tiled.delta_kernel[(batch * heads * _tile_count(tokens, 0, _DELTA_ROWS),)](
            out, grad, delta, strides[3], strides[4], tokens, heads, dim, align, _DELTA_ROWS
        )
    tiled.tiled_backward_kernel[(batch * heads * _tile_count(tokens, lead, tiles.rows),)](
        q, k, v, out, grad, lse, delta, dqkv, mask, scale, *strides, _mask_strides(mask), tokens,
        lead, heads, dim, align, tiles.rows, tiles.step, tiles.edge_step if lead else 0,
        settings.tensor_cores, **_options(tiles),
    )  # fmt: skip
    return dqkv
