"""Cutting a batch into pieces that bound scratch memory and stay in the CPU's cache."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_FEWEST_VALUES = 1 << 16  # below this, the fixed cost of each torch call dominates
_MOST_CPU_VALUES = 1 << 19


def piece_values(total: int, device: torch.device) -> int:
    """Values in a piece. Temporaries take under 20 bytes a value, so well under one batch."""
    share = max(total // 32, _FEWEST_VALUES)
    return min(share, _MOST_CPU_VALUES * torch.get_num_threads()) if device.type == "cpu" else share


def spans(count: int, each: int, most: int) -> Iterator[slice]:
    """Split `count` items of `each` values into runs of at most `most` values, or of one item."""
    step = max(1, most // max(each, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def on(array: np.ndarray, like: Tensor, dtype: type | None = None) -> Tensor:
    """A numpy array as a tensor on the device of `like`."""
    return torch.from_numpy(np.array(array, dtype, order="C")).to(like.device)


def per_image(array: np.ndarray, like: Tensor, dtype: type) -> Tensor:
    return on(array.reshape(-1, 1, 1, 1), like, dtype)


def to_bytes(values: Tensor) -> Tensor:
    """Truncate floats in [0, 256). Going through int16 is three times as fast on a CPU."""
    return values.to(torch.int16).to(torch.uint8)


def put_rows(target: Tensor, rows: Tensor, source: Tensor) -> None:
    """`target[rows] = source` for a contiguous target. torch copies value by value, so wider
    values are quicker."""
    target, source = target.flatten(1), source.contiguous().flatten(1)
    if target.shape[1] * target.element_size() % 8 == 0:
        target, source = target.view(torch.int64), source.view(torch.int64)
    target.index_put_((rows,), source)
