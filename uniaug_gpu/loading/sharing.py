"""Which samples of an epoch go to which rank, and in which batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
_RANK_ATTRIBUTES = "num_replicas", "rank", "world_size", "_rank", "_world_size"


def rank_and_count() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def knows_its_rank(sampler: Any) -> bool:
    """As `DistributedSampler` and those like it do, which give each rank its own indices."""
    return any(hasattr(sampler, name) for name in _RANK_ATTRIBUTES)


def is_same_on_all_ranks(digest: str) -> bool:
    digests: list[Any] = [None] * rank_and_count()[1]
    torch.distributed.all_gather_object(digests, digest)
    return len(set(digests)) == 1


@dataclass(frozen=True)
class Share:
    """One rank's. All ranks get equally many batches, so that none waits for another's step."""

    batch_size: int
    drop_last: bool
    pads: bool  # with repeats, so that the ranks' last batches are equal too
    rank: int = 0
    ranks: int = 1

    def _last_batches(self, items: list[Item]) -> Iterator[list[Item]]:
        size, whole = self.batch_size, self.batch_size * self.ranks
        if self.drop_last:
            items = items[: len(items) - len(items) % whole]
        elif self.pads:
            items = items + list(itertools.islice(itertools.cycle(items), -len(items) % self.ranks))
        ours, count = items[self.rank :: self.ranks], -(-len(items) // whole)
        # A rank that would be a batch short keeps a sample back for that batch.
        starts = [max(0, min(n * size, len(ours) - count + n)) for n in range(count)]
        for start, end in itertools.pairwise([*starts, len(ours)]):
            if start < end:
                yield ours[start:end]

    def batches(self, items: Iterable[Item]) -> Iterator[list[Item]]:
        remaining, whole = iter(items), self.batch_size * self.ranks
        current = list(itertools.islice(remaining, whole))
        while len(following := list(itertools.islice(remaining, whole))) == whole:
            yield current[self.rank :: self.ranks]
            current = following
        yield from self._last_batches(current + following)

    def count(self, samples: int) -> int:
        """How many batches that many samples make."""
        whole = self.batch_size * self.ranks
        early = max(0, samples // whole - 1)
        return early + len(list(self._last_batches(list(range(early * whole, samples)))))
