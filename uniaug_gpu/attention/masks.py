"""Attention masks, prepared once for the kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from uniaug_gpu.kernels.attention.layout import pack_mask

KINDS = ("global", "local", "sparse", "band")


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def as_pair(name: str, size: int | Sequence[int]) -> tuple[int, int]:
    """(height, width) from a pair, or from one side of a square."""
    pair = tuple(size) if isinstance(size, (tuple, list)) else (size, size)
    if len(pair) != 2:
        raise ValueError(f"{name} must be an int or (height, width), not {size!r}")
    for side in pair:
        check_count(name, side)
    return pair


def four_dimensional(name: str, allowed: object) -> Tensor:
    """Check a boolean mask, and view it as (batch, heads, queries, keys)."""
    if not isinstance(allowed, Tensor):
        raise TypeError(f"{name} must be a bool tensor, not {type(allowed).__name__}")
    if allowed.dtype != torch.bool:
        advice = "If 1 attends, pass `mask.bool()`"
        if allowed.is_floating_point():
            advice += ". Additive masks go in `bias=`; for one of 0 and -inf, pass `mask == 0`"
        raise TypeError(
            f"{name} must be bool, with True where a query attends a key, not {allowed.dtype}. "
            + advice
        )
    if allowed.dim() > 4:
        raise ValueError(f"{name} must have at most 4 dimensions, not {tuple(allowed.shape)}")
    return allowed[(None,) * (4 - allowed.dim())]


def _pattern(kind: str, grid: tuple[int, int], radius: int, stride: int, first: int) -> Tensor:
    """Bool (N, N) on the CPU, where the patches start at token `first`."""
    token = torch.arange(first + grid[0] * grid[1], device="cpu")
    if kind == "band":
        return (token[:, None] - token).abs() <= radius
    row, column = (token - first) // grid[1], (token - first) % grid[1]
    if kind == "local":
        linked = ((row[:, None] - row).abs() <= radius) & (
            (column[:, None] - column).abs() <= radius
        )
    else:
        gap = stride if kind == "sparse" else 1
        linked = (row[:, None] % gap == row % gap) & (column[:, None] % gap == column % gap)
    return linked | (token[:, None] < first) | (token < first)


class AttentionMask(nn.Module):
    """A boolean mask, prepared for `masked_attention`. Build it once and reuse it.

    `allowed` broadcasts to (batch, heads, queries, keys), and is True where a query attends a key.
    It is copied, so changing it afterwards has no effect. As a module, the mask follows the `.to()`
    of the model that holds it; it adds nothing to the `state_dict`.
    """

    _allowed: Tensor
    _packed: Tensor

    def __init__(self, allowed: Tensor) -> None:
        super().__init__()
        allowed = four_dimensional("allowed", allowed)
        queries, keys = allowed.shape[2:]
        if min(queries, keys) == 0:
            raise ValueError(
                "allowed must broadcast to (batch, heads, queries, keys) with at least 1 of each, "
                f"but its last two sizes are {queries} and {keys}"
            )
        # A single row or column is taken to broadcast for self-attention.
        self._lengths = (queries, keys) if min(queries, keys) > 1 else (max(queries, keys),) * 2
        copy = allowed.clone(memory_format=torch.contiguous_format)
        self.register_buffer("_allowed", copy, persistent=False)
        self.register_buffer("_packed", pack_mask(allowed, *self._lengths), persistent=False)
        # Spares SDPA the handling of empty rows. Finding out on a GPU would take a host sync.
        readable = type(copy) is Tensor and copy.is_cpu and not torch.compiler.is_compiling()
        self._every_row_attends = readable and bool(copy.any(-1).all())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> AttentionMask:
        """Follow the device only: `to_empty` and `type` would garble what the kernels read."""
        device = fn(self._allowed.new_empty(0)).device
        if self._allowed.is_meta and device.type != "meta":
            raise ValueError("an AttentionMask on the meta device has no contents; build it anew")
        return super()._apply(lambda buffer: buffer.to(device), recurse)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the bool tensor alone, so it outlives any change to the packed form."""
        return type(self), (self._allowed,), {"_every_row_attends": self._every_row_attends}

    @property
    def allowed(self) -> Tensor:
        """A copy of the mask, as bool (batch, heads, queries, keys), of size 1 to broadcast."""
        return self._allowed.clone()

    @classmethod
    def for_grid(
        cls,
        grid: int | tuple[int, int],
        kind: str | Sequence[str],
        *,
        radius: int = 1,
        stride: int = 2,
        class_token: bool = True,
        prefix_tokens: int | None = None,
        device: torch.device | str | None = None,
    ) -> AttentionMask:
        """A mask over a grid of (rows, columns) patches, taken row by row after the class token.

        `kind` is one of these, or a sequence with one for each head:

        - "global": every patch.
        - "local": patches within `radius` rows and columns. Windows are cut off at the borders.
        - "sparse": patches whose row and column both differ by a multiple of `stride`.
        - "band": tokens within `radius` places in the sequence, ignoring the grid.

        The class token attends every token and is attended by all, except in a band, where it is
        merely the first token. `prefix_tokens` puts that many such tokens in its place, such as 5
        for a class token and four registers.
        """
        shape = as_pair("grid", grid)
        check_count("radius", radius, least=0)
        check_count("stride", stride)
        if class_token not in (True, False, None):
            raise ValueError(
                f"class_token must be True or False, not {class_token!r}: for several leading "
                "tokens, pass prefix_tokens"
            )
        first = int(bool(class_token)) if prefix_tokens is None else prefix_tokens
        check_count("prefix_tokens", first, least=0)
        kinds = list(kind) if isinstance(kind, (list, tuple)) else [str(kind)]
        if not kinds or any(name not in KINDS for name in kinds):
            raise ValueError(f"kind must be one of {KINDS}, or one for each head, not {kind!r}")
        patterns = [_pattern(name, shape, radius, stride, first) for name in kinds]
        return cls(torch.stack(patterns)).to(
            torch.get_default_device() if device is None else device
        )

    def extra_repr(self) -> str:
        return f"shape={tuple(self._allowed.shape)}"
