"""Allocate the results and launch the attention kernels on the current device.

Inputs are already validated: (batch, heads, tokens, head size), with one shape and dtype. `mask`
comes from `layout.pack_mask`, or is None.

All that follows from shapes and strides is worked out once, and kept in a `Launch`.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from triton import knobs

from uniaug_gpu.kernels.attention import tiled, whole
from uniaug_gpu.kernels.attention.layout import (
    WHOLE_TOKENS,
    empty_forward,
    empty_gradients,
    lead_tokens,
    token_major_strides,
)
from uniaug_gpu.kernels.attention.settings import Settings, Tiles
from uniaug_gpu.kernels.attention.table import choose_settings
from uniaug_gpu.kernels.common.devices import current_arch
from uniaug_gpu.kernels.common.launching import Launch

Strides = tuple[int, ...]

_INTERPRETED = knobs.runtime.interpret
_DELTA_TILES = Tiles(64, 0)


def _aligned(*tensors: Tensor | None) -> bool:
    addresses = 0
    for x in tensors:
        if x is not None:
            addresses |= x.data_ptr()
    return addresses % 16 == 0


def _settings(q: Tensor, mask: Tensor | None) -> Settings:
    if _INTERPRETED and q.dtype == torch.bfloat16:
        raise TypeError("q is bfloat16, which Triton's interpreter computes wrongly; use a GPU")
    arch = 80 if _INTERPRETED else current_arch()
    _, _, tokens, dim = q.shape
    return choose_settings(arch, q.dtype, tokens, dim, mask is not None)


def _dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(3) == 1 else x.contiguous()


def _in_units(strides: dict[str, Strides]) -> dict[str, Any]:
    """Batch, head and token strides in a unit that divides them all, and that unit."""
    unit = 1 if any(stride % 8 for each in strides.values() for stride in each[:3]) else 8
    scaled = {name: tuple(stride // unit for stride in each[:3]) for name, each in strides.items()}
    return {"ALIGN": unit, **scaled}


def _mask_strides(mask: Tensor | None) -> Strides | None:
    if mask is None:
        return None
    shape, strides = mask.shape, mask.stride()
    return strides[0] * (shape[0] > 1), strides[1] * (shape[1] > 1)


def _tile_count(tokens: int, lead: int, rows: int) -> int:
    return (tokens - lead + rows - 1) // rows + (lead > 0)


@functools.lru_cache(maxsize=1024)
def _bind(
    kernel: str, binary: tuple[int, torch.dtype], shape: torch.Size, names: tuple[str, ...],
    strides: tuple[Strides, ...], mask_strides: Strides | None, tiles: Tiles, tensor_cores: bool,
) -> Launch:  # fmt: skip
    """`binary` is the device and dtype, which change the compiled code but no argument."""
    batch, heads, tokens, dim = shape
    lead, matrices = lead_tokens(tokens), batch * heads
    options = {"num_warps": tiles.warps, "num_stages": tiles.stages}
    options |= {"maxnreg": tiles.registers or None}  # type: ignore[dict-item]
    named = {n.replace("_ptr", "_strides"): own for n, own in zip(names, strides, strict=True)}
    fixed: dict[str, Any] = {"tokens": tokens, "heads": heads, "DIM": dim, "ROWS": tiles.rows}
    if kernel == "delta":
        grid = (matrices * _tile_count(tokens, 0, tiles.rows),)
        return Launch(tiled.delta_kernel, grid, options, **fixed, **_in_units(named))
    forward = kernel == "forward"
    written = token_major_strides(heads if forward else 3 * heads, tokens, dim)
    fixed |= _in_units(named | {"out_strides" if forward else "dqkv_strides": written})
    fixed |= {"mask_strides": mask_strides or (0, 0), "TENSOR_CORES": tensor_cores}
    if not tiles.step:
        chosen = whole.whole_forward_kernel if forward else whole.whole_backward_kernel
        return Launch(chosen, (matrices,), options, **fixed, LEAD=lead > 0)
    chosen = tiled.tiled_forward_kernel if forward else tiled.tiled_backward_kernel
    fixed |= {"lead": lead, "STEP": tiles.step, "EDGE_STEP": tiles.edge_step if lead else 0}
    return Launch(chosen, (matrices * _tile_count(tokens, lead, tiles.rows),), options, **fixed)


def _launch(
    kernel: str, read: dict[str, Tensor], mask: Tensor | None, tiles: Tiles, cores: bool
) -> Launch:
    first, strides = next(iter(read.values())), tuple([x.stride() for x in read.values()])
    binary, layout = (first.get_device(), first.dtype), (first.shape, tuple(read), strides)
    return _bind(kernel, binary, *layout, _mask_strides(mask), tiles, cores)


def forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float,
    settings: Settings | None = None,
) -> tuple[Tensor, Tensor, Launch]:  # fmt: skip
    """The output, each query's base-2 log-sum-exp for `backward`, and what was launched."""
    settings = settings or _settings(q, mask)
    read = {"q_ptr": _dense_rows(q), "k_ptr": _dense_rows(k), "v_ptr": _dense_rows(v)}
    out, lse = empty_forward(q)
    launch = _launch("forward", read, mask, settings.forward, settings.tensor_cores)
    aligned = _aligned(*read.values(), mask)
    launch(aligned, **read, out_ptr=out, lse_ptr=lse, mask_ptr=mask, scale=scale)
    return out, lse, launch


def backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, mask: Tensor | None,
    scale: float, settings: Settings | None = None,
) -> tuple[Tensor, Launch]:  # fmt: skip
    """dq, dk and dv joined along the heads, and what was launched to compute them."""
    settings = settings or _settings(q, mask)
    tiles, dqkv, lse = settings.backward, empty_gradients(q), lse.contiguous()
    read = {"q_ptr": _dense_rows(q), "k_ptr": _dense_rows(k), "v_ptr": _dense_rows(v)}
    read["grad_ptr"] = _dense_rows(grad)
    rest: dict[str, Any] = {"lse_ptr": lse, "dqkv_ptr": dqkv, "mask_ptr": mask, "scale": scale}
    if tiles.step:
        read["out_ptr"], rest["delta_ptr"] = _dense_rows(out), None
    aligned = _aligned(*read.values(), lse, mask)
    # Up to WHOLE_TOKENS, recomputing delta in each tile saves a launch.
    if tiles.step and q.shape[2] > WHOLE_TOKENS:
        own = {"out_ptr": read["out_ptr"], "grad_ptr": read["grad_ptr"]}
        delta = rest["delta_ptr"] = torch.empty_like(lse)
        _launch("delta", own, None, _DELTA_TILES, False)(aligned, **own, delta_ptr=delta)
    launch = _launch("backward", read, mask, tiles, settings.tensor_cores)
    launch(aligned, **read, **rest)
    return dqkv, launch
