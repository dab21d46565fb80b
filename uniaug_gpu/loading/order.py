"""The samples of each epoch, in this rank's batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.generators import derived_seed, generators_seeded, shuffled
from uniaug_gpu.loading import sharing
from uniaug_gpu.loading.samples import Sample, digest_of, taken_apart
from uniaug_gpu.loading.sources import is_sequence

_PROBES = 100
# The batches that are still to come, and a few samples that stand for the whole source.
Remaining = tuple[Iterator[list[Sample]], Iterator[Sample]]


def _each_shuffled(batches: Iterator[list[Any]], seed: int, epoch: int) -> Iterator[list[Any]]:
    """A sampler may put an image's repeats side by side, where they would mix with each other."""
    for number, batch in enumerate(batches):
        yield [batch[place] for place in shuffled(len(batch), (seed, epoch, number))]


@dataclass
class Position:
    epoch: int = 0
    batches: int = 0  # of that epoch, which the caller has had
    sampler_state: Tensor | None = None  # of the sampler's own generator, as that epoch began


@dataclass
class Order:
    """It has the arguments of `Loader`."""

    samples: Any
    batch_size: int
    shuffle: bool
    sampler: Any
    drop_last: bool
    shard: bool | None

    def __post_init__(self) -> None:
        self.is_stream = not is_sequence(self.samples)
        self._sampler_epoch = getattr(self.sampler, "epoch", None)  # as we last left it
        if self.is_stream and (self.shuffle or self.sampler is not None):
            raise ValueError(
                "shuffle and sampler need a source with a length and indices. Make a list of this "
                "one, or let it shuffle itself"
            )
        if self.sampler is not None and not hasattr(self.sampler, "__len__"):
            raise TypeError("sampler must have a length, which is that of an epoch")
        if not self.is_stream and len(self.samples) == 0:
            raise ValueError("source has no samples")

    @property
    def sample_count(self) -> int | None:
        return None if self.is_stream else len(self.samples)

    def _is_sharded(self) -> bool | None:
        """None for a stream, whose first samples must tell."""
        if self.shard is not None or sharing.rank_and_count()[1] == 1:
            return bool(self.shard)
        return None if self.is_stream else not sharing.knows_its_rank(self.sampler)

    def _share(self, is_sharded: bool) -> sharing.Share:
        pads = self.shuffle or self.sampler is not None
        rank, ranks = sharing.rank_and_count() if is_sharded else (0, 1)
        return sharing.Share(self.batch_size, self.drop_last, pads, rank, ranks)

    def batch_count(self) -> int | None:
        counted = self.samples if self.sampler is None else self.sampler
        if (is_sharded := self._is_sharded()) is None or not hasattr(counted, "__len__"):
            return None
        return self._share(is_sharded).count(len(counted))

    def epoch_set_by_caller(self) -> int | None:
        """That of the sampler, unless it is as we left it."""
        epoch = getattr(self.sampler, "epoch", None)
        return None if epoch == self._sampler_epoch else epoch

    def sampler_state(self) -> Tensor | None:
        generator = getattr(self.sampler, "generator", None)
        return generator.get_state() if isinstance(generator, torch.Generator) else None

    def _sampled_rows(self, position: Position, seed: int) -> np.ndarray:
        """torch's samplers draw by their epoch, from their own generator or from the global one."""
        sampler = self.sampler
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(position.epoch)
            self._sampler_epoch = getattr(sampler, "epoch", None)
        if position.sampler_state is not None and self.sampler_state() is not None:
            sampler.generator.set_state(position.sampler_state.cpu())
        position.sampler_state = self.sampler_state()
        with generators_seeded(derived_seed(seed, position.epoch)):
            return np.fromiter(sampler, np.int64)

    def _sample_at(self, row: np.integer) -> Sample:
        return taken_apart(self.samples[int(row)], int(row))

    def _of_sequence(self, position: Position, seed: int) -> Remaining:
        count = len(self.samples)
        if self.sampler is not None:
            rows = self._sampled_rows(position, seed)
        else:
            rows = shuffled(count, (seed, position.epoch)) if self.shuffle else np.arange(count)
        batches = self._share(bool(self._is_sharded())).batches(rows)
        if self.shuffle and self.sampler is not None:
            batches = _each_shuffled(batches, seed, position.epoch)
        remaining = itertools.islice(batches, position.batches, None)
        spread = np.linspace(0, count - 1, min(count, _PROBES)).round().astype(int)
        samples = ([self._sample_at(row) for row in batch] for batch in remaining)
        return samples, map(self._sample_at, spread)

    def _of_stream(self, position: Position) -> Remaining:
        if hasattr(self.samples, "set_epoch"):
            self.samples.set_epoch(position.epoch)
        numbered = enumerate(self.samples)
        leading = list(itertools.islice(numbered, self.batch_size))
        if not leading and position.epoch and isinstance(self.samples, Iterator):
            raise ValueError("source is an iterator that is used up. For more epochs, give a list")
        probes = [taken_apart(sample, number) for number, sample in leading]
        if (is_sharded := self._is_sharded()) is None:
            is_sharded = sharing.is_same_on_all_ranks(digest_of(probes))
        batches = self._share(is_sharded).batches(itertools.chain(leading, numbered))
        remaining = itertools.islice(batches, position.batches, None)
        samples = ([taken_apart(sample, number) for number, sample in batch] for batch in remaining)
        return samples, iter(probes)

    def remaining(self, position: Position, seed: int) -> Remaining:
        """It notes in `position` what a sampler would need to repeat this epoch."""
        return self._of_stream(position) if self.is_stream else self._of_sequence(position, seed)
