"""Brings batches to the model: gathered from the device's memory, or streamed from files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

import uniaug_gpu as ua
from uniaug_gpu.experiments.data import Split
from uniaug_gpu.experiments.data.decoding import loader_options
from uniaug_gpu.experiments.data.framing import Reading
from uniaug_gpu.experiments.training.learner import Batch
from uniaug_gpu.experiments.training.pipelines import Pipelines
from uniaug_gpu.experiments.training.ranks import Ranks
from uniaug_gpu.generators import derived_seed, shuffled

_ORDER, _COPIES = 2, 3  # streams of the run's seed, after those of the subsets
_BYTES_AT_ONCE = 32 << 20  # of images, when making copies


def epoch_rows(count: int, seed: int, epoch: int, batch_size: int, ranks: Ranks) -> np.ndarray:
    """This process's (steps, batch_size) rows. Two processes of 64 see what one of 128 would."""
    order, whole = shuffled(count, (_ORDER, seed, epoch)), batch_size * ranks.count
    return order[: count - count % whole].reshape(-1, ranks.count, batch_size)[:, ranks.rank]


def _streamed(
    split: Split, reading: Reading, batch_size: int, workers: int, device: torch.device
) -> Generator[tuple[list[Tensor], Tensor], None, None]:
    samples = list(zip(split.images.tolist(), split.labels.tolist(), strict=True))
    loader = ua.Loader(samples, None, batch_size, **loader_options(reading, workers, device))
    with contextlib.closing(iter(loader)) as batches:
        for images, labels in batches:
            yield reading.framed(images), labels


class ResidentFeed:
    """Training images that stay on the device as uint8.

    Row `r` of an epoch is copy `r // len(split)` of image `r % len(split)`.
    """

    def __init__(
        self,
        split: Split,
        pipelines: Pipelines,
        policy: nn.Module | None,
        batch_size: int,
        device: torch.device,
    ) -> None:
        config = self._config = pipelines.config
        self._labels, self._backend = split.labels, pipelines.backend
        self._images = self._sources = torch.from_numpy(split.images).to(device)
        self._ahead = policy if config.fixed_copies or config.originals else None
        if self._ahead is not None:
            self._images = self._sources.repeat(config.copies, 1, 1, 1)
        self._copies_of_epoch: int | None = None
        self.pipeline = pipelines.for_training(policy if self._ahead is None else None)
        self._current = torch.zeros(2, batch_size, dtype=torch.int64, device=device)
        self._to_mix: Tensor | None = None  # each row's label, for the pipeline to gather
        if config.mixup or config.cutmix or config.pipeline:
            self._to_mix = torch.from_numpy(np.resize(split.labels, len(self._images))).to(device)

    def _make_copies(self, policy: nn.Module, epoch: int) -> None:
        """Every process makes the same ones: its rank would move its draws, so the first draws."""
        seed = derived_seed(_COPIES, self._config.seed, epoch)
        augment = ua.Compose([policy], seed=seed, backend=self._backend)
        count, device = len(self._sources), self._sources.device
        rows = torch.arange(count if self._config.originals else 0, len(self._images))
        for chunk in rows.to(device).split(max(1, _BYTES_AT_ONCE // self._sources[0].numel())):
            self._images[chunk] = augment(self._sources, index=chunk % count)
        Ranks.join(device).share(self._images)

    def stage(self, rows: np.ndarray, epoch: int) -> Generator[None, None, None]:
        """Make each (batch_size,) item of `rows` in turn the one that `batch` returns."""
        epoch = 0 if self._config.fixed_copies else epoch
        if self._ahead is not None and epoch != self._copies_of_epoch:
            self._make_copies(self._ahead, epoch)
            self._copies_of_epoch = epoch
        table = np.stack((rows % len(self._images), self._labels[rows % len(self._labels)]), 1)
        for rows_and_labels in torch.from_numpy(table).to(self._current.device):
            self._current.copy_(rows_and_labels)
            yield

    def batch(self) -> Batch:
        if self._to_mix is not None:
            return self.pipeline(self._images, index=self._current[0], labels=self._to_mix)
        return self.pipeline(self._images, index=self._current[0]), self._current[1]


class StreamedFeed:
    """Training images that are read and decoded for each batch."""

    def __init__(
        self,
        split: Split,
        pipelines: Pipelines,
        policy: nn.Module | None,
        reading: Reading,
        workers: int,
        device: torch.device,
    ) -> None:
        if pipelines.config.fixed_copies or pipelines.config.originals:
            raise ValueError("fixed_copies and originals need data that does not stream")
        self.pipeline = pipelines.for_training(policy)
        self._split, self._reading, self._workers, self._device = split, reading, workers, device
        self._current: tuple[list[Tensor], Tensor]

    def stage(self, rows: np.ndarray, epoch: int) -> Generator[None, None, None]:
        """The pipeline runs in `batch`, where the user's code draws from the run's generators."""
        chosen = self._split.take(rows.ravel() % len(self._split))
        batches = _streamed(chosen, self._reading, rows.shape[1], self._workers, self._device)
        with contextlib.closing(batches):
            for current in batches:
                self._current = current
                yield

    def batch(self) -> Batch:
        return self.pipeline(self._current[0], labels=self._current[1])


@dataclass(frozen=True)
class ScoredFeed:
    """A split's images in order, each once and none left out."""

    split: Split
    pipeline: ua.Compose
    reading: Reading
    batch_size: int
    workers: int
    device: torch.device

    @functools.cached_property
    def _resident(self) -> Tensor:
        return torch.from_numpy(self.split.images).contiguous().to(self.device)

    def __iter__(self) -> Iterator[Batch]:
        if self.split.streams and len(self.split):
            batches = _streamed(
                self.split, self.reading, self.batch_size, self.workers, self.device
            )
            yield from ((self.pipeline(images), labels) for images, labels in batches)
            return
        labels = torch.from_numpy(self.split.labels).to(self.device)
        for first in range(0, len(labels), self.batch_size):
            part = slice(first, first + self.batch_size)
            yield self.pipeline(self._resident[part]), labels[part]
