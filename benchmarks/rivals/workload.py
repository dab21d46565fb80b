"""An augmentation job as every rival gets it: the steps, the pictures, and our own result."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness.timing import Call, rotation
from uniaug_gpu.pictures import photo_crops

_DISTINCT = 256  # pictures; a larger batch repeats them, in memory of its own
# How ours is called. "index" also picks its rows from a data set. "list" has mixed sizes, of which
# the shape's is typical. "each" is one image a call, as in a data set's `__getitem__`, and
# "pillow" is the same on Pillow images.
Given = Literal["batch", "index", "list", "each", "pillow"]


@dataclass(frozen=True)
class Workload:
    """Steps to apply to uint8 batches."""

    steps: Sequence[nn.Module]
    shape: tuple[int, int, int, int]
    device: torch.device
    given: Given = "batch"

    @functools.cached_property
    def pictures(self) -> Any:
        return _mixed_sizes(self.shape[2:]) if self.given == "list" else _pictures(self.shape[2:])

    @property
    def batches(self) -> int:
        return rotation(int(np.prod(self.shape)), self.device)

    @functools.cached_property
    def data(self) -> Any:
        """Enough batches, taken in turn, that the cache holds none: (n, B, C, H, W), or lists."""
        batch = self.shape[0]
        count = batch * self.batches
        if self.given == "list":
            own = [self.pictures[n % _DISTINCT].to(self.device, copy=True) for n in range(count)]
            return [own[first : first + batch] for first in range(0, count, batch)]
        rows = torch.arange(count, device=self.device) % _DISTINCT
        return self.pictures.to(self.device)[rows].view(-1, *self.shape)

    @functools.cached_property
    def expected(self) -> Tensor:
        """Our own result for the first batch."""
        return self.ours("auto", seed=1)(self.data[0])

    def ours(self, backend: str, seed: int | None = None) -> ua.Compose:
        return ua.Compose(copy.deepcopy(list(self.steps)), seed=seed, backend=backend)

    def rotating(self, function: Callable[[Any], Any]) -> Call:
        batches = list(self.data)
        return lambda count: function(batches[count % len(batches)])

    def check_alike(
        self, name: str, found: Tensor, *, per_image: bool = True, expected: Tensor | None = None
    ) -> None:
        """A rival makes its own draws, so compare the distribution of brightness and contrast."""
        expected = self.expected if expected is None else expected
        if found.shape != expected.shape or not found.isfinite().all():
            raise AssertionError(f"{name} returned {tuple(found.shape)}, or values not finite")
        if per_image:
            theirs, ours = _moments(found), _moments(expected)
            error = ((theirs.var(1) + ours.var(1)) / self.shape[0]).sqrt()
            if ((theirs.mean(1) - ours.mean(1)).abs() > 5 * error + 0.1 * ours[1].mean()).any():
                raise AssertionError(f"{name}'s pictures are unlike ours")


@functools.lru_cache(maxsize=2)
def _pictures(size: tuple[int, int]) -> Tensor:
    return photo_crops(_DISTINCT, 3, size)


@functools.lru_cache(maxsize=1)
def _mixed_sizes(size: tuple[int, int]) -> list[Tensor]:
    """Each side is within a fifth of the given one, and a quarter stand upright. The channels are
    interleaved, as decoders leave them."""
    longest = max(size) * 6 // 5
    sides = (np.random.default_rng(0).uniform(0.8, 1.2, (_DISTINCT, 2)) * size).astype(int)
    sides[::4] = sides[::4, ::-1]
    pairs = zip(photo_crops(_DISTINCT, 3, (longest, longest)), sides, strict=True)
    return [own[:, :h, :w].movedim(0, 2).contiguous().movedim(2, 0) for own, (h, w) in pairs]


def _moments(images: Tensor) -> Tensor:
    values = images.flatten(1).float()
    return torch.stack([values.mean(1), values.std(1)]).cpu()
