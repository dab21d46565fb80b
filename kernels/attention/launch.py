"""Allocate the results and launch the attention kernels on the current device.

Inputs are already validated: (batch, heads, tokens, head size), with one shape and dtype. `mask`
comes from `layout.pack_mask`, or is None.

A short sequence takes the GPU less time than Triton takes to bind a kernel's arguments. So all
that follows from shapes and strides is worked out once, and kept in a `Launch`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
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
    token_major_strides,
)
from uniaug_gpu.kernels.attention.settings import Settings, Tiles
from uniaug_gpu.kernels.attention.table import choose_settings

Strides = tuple[int, ...]

_INTERPRETED = knobs.runtime.interpret
_DELTA_TILES = Tiles(64, 0)


@dataclass
class Launch:
    """A kernel with its grid, and the arguments that come after its tensors and scale."""

    kernel: Any
    programs: int
    constants: tuple[Any, ...]
    tiles: Tiles
    compiled: Any = None  # Triton's binary for 16-byte aligned tensors, once it has run
    _start: Callable[..., None] | None = None

    def __call__(self, direct: bool, *operands: Any) -> None:
        if direct and self._start is not None:
            self._start(*operands, *self.constants)
            return
        tiles = self.tiles
        compiled = self.kernel[(self.programs,)](
            *operands, *self.constants, num_warps=tiles.warps, num_stages=tiles.stages,
            maxnreg=tiles.registers or None,
        )  # fmt: skip
        if direct and compiled is not None and compiled.module:
            self.compiled, self._start = compiled, compiled[(self.programs, 1, 1)]


def _direct(q: Tensor, *others: Tensor | None) -> bool:
    """Whether a kept binary may run. Triton compiles another for each misaligned pointer."""
    addresses = q.data_ptr()
    for x in others:
        if x is not None:
            addresses |= x.data_ptr()
    return addresses % 16 == 0


@functools.cache
def _arch(device: Any) -> int:
    return driver.active.get_current_target().arch


def _settings(q: Tensor, mask: Tensor | None) -> Settings:
    if _INTERPRETED and q.dtype == torch.bfloat16:
        raise TypeError("q is bfloat16, which Triton's interpreter computes wrongly; use a GPU")
    arch = 80 if _INTERPRETED else _arch(driver.active.get_current_device())
    _, _, tokens, dim = q.shape
    return choose_settings(arch, q.dtype, tokens, dim, mask is not None)


def _dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(3) == 1 else x.contiguous()


def _in_units(*strides: Strides) -> tuple[list[Strides], int]:
    """Batch, head and token strides in a unit that divides them all, and that unit."""
    unit = 1 if any(stride % 8 for each in strides for stride in each[:3]) else 8
    return [tuple(stride // unit for stride in each[:3]) for each in strides], unit


def _mask_strides(mask: Tensor | None) -> Strides | None:
    if mask is None:
        return None
    shape, strides = mask.shape, mask.stride()
    return strides[0] * (shape[0] > 1), strides[1] * (shape[1] > 1)


def _tile_count(tokens: int, lead: int, rows: int) -> int:
    return (tokens - lead + rows - 1) // rows + (lead > 0)


@functools.lru_cache(maxsize=1024)
def _bind(
    kernel_name: str, binary: tuple[int, torch.dtype], shape: torch.Size,
    strides: tuple[Strides, ...], mask_strides: Strides | None, tiles: Tiles, tensor_cores: bool,
) -> Launch:  # fmt: skip
    """`binary` is the device and dtype, which change the compiled code but no argument."""
    batch, heads, tokens, dim = shape
    lead, matrices = lead_tokens(tokens), batch * heads
    if kernel_name == "delta":
        scaled, unit = _in_units(*strides)
        programs = matrices * _tile_count(tokens, 0, tiles.rows)
        sizes: tuple[int, ...] = tokens, heads, dim, unit, tiles.rows
        return Launch(tiled.delta_kernel, programs, (*scaled, *sizes), tiles)
    forward = kernel_name == "forward"
    written = token_major_strides(heads if forward else 3 * heads, tokens, dim)
    scaled, unit = _in_units(*strides, written)
    if tiles.step:
        kernel = tiled.tiled_forward_kernel if forward else tiled.tiled_backward_kernel
        programs = matrices * _tile_count(tokens, lead, tiles.rows)
        edge_step = tiles.edge_step if lead else 0
        sizes = tokens, lead, heads, dim, unit, tiles.rows, tiles.step, edge_step
    else:
        kernel = whole.whole_forward_kernel if forward else whole.whole_backward_kernel
        programs, sizes = matrices, (tokens, heads, dim, unit, lead > 0, tiles.rows)
    return Launch(kernel, programs, (*scaled, mask_strides or (0, 0), *sizes, tensor_cores), tiles)


def _launch(
    kernel_name: str, read: tuple[Tensor, ...], mask: Tensor | None, tiles: Tiles, cores: bool
) -> Launch:
    first, strides = read[0], tuple([x.stride() for x in read])
    binary = first.get_device(), first.dtype
    return _bind(kernel_name, binary, first.shape, strides, _mask_strides(mask), tiles, cores)


def forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float,
    settings: Settings | None = None,
) -> tuple[Tensor, Tensor, Launch]:  # fmt: skip
    """The output, each query's base-2 log-sum-exp for `backward`, and what was launched."""
    settings = settings or _settings(q, mask)
    read = _dense_rows(q), _dense_rows(k), _dense_rows(v)
    out, lse = empty_forward(q)
    launch = _launch("forward", read, mask, settings.forward, settings.tensor_cores)
    launch(_direct(*read, mask), *read, out, lse, mask, scale)
    return out, lse, launch


def backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, mask: Tensor | None,
    scale: float, settings: Settings | None = None,
) -> tuple[Tensor, Launch]:  # fmt: skip
    """dq, dk and dv joined along the heads, and what was launched to compute them."""
    settings = settings or _settings(q, mask)
    tiles, dqkv, lse = settings.backward, empty_gradients(q), lse.contiguous()
    inputs = (q, k, v, out, grad) if tiles.step else (q, k, v, grad)
    read = tuple(map(_dense_rows, inputs))
    direct = _direct(*read, lse, mask)
    launch = _launch("backward", read, mask, tiles, settings.tensor_cores)
    if not tiles.step:
        launch(direct, *read, lse, dqkv, mask, scale)
        return dqkv, launch
    delta = None
    if q.shape[2] > WHOLE_TOKENS:  # below that, recomputing it in each tile saves a launch
        delta = torch.empty_like(lse)
        _launch("delta", read[3:], None, _DELTA_TILES, False)(direct, *read[3:], delta)
    launch(direct, *read, lse, delta, dqkv, mask, scale)
    return dqkv, launch
