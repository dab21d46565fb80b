"""`Loader`: its arguments, and where in its epochs the caller is."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.core import arguments
from uniaug_gpu.host_memory import MemoryPool
from uniaug_gpu.interop.of_torchvision import from_torchvision, is_ported
from uniaug_gpu.kernels.common.threads import MOST_WORKERS, usable_cores
from uniaug_gpu.loading import to_gpu
from uniaug_gpu.loading.batches import files_of, put_together
from uniaug_gpu.loading.cache import Cache
from uniaug_gpu.loading.epochs import Epoch, SeededPipeline
from uniaug_gpu.loading.files import Decoding, Unreadable, Window
from uniaug_gpu.loading.order import Order, Position
from uniaug_gpu.loading.reading import Reader
from uniaug_gpu.loading.samples import Sample
from uniaug_gpu.loading.sharing import rank_and_count
from uniaug_gpu.loading.sources import samples_and_classes
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.runtime.seeds import new_state

STATE_VERSION = 1
_CALLS_OF_A_STREAM = 1 << 20  # that `set_epoch` allows for each of its epochs


def _as_ours(pipeline: Any) -> Augmentation | None:
    pipeline = getattr(pipeline, "_orig_mod", pipeline)  # inside `torch.compile`'s wrapper
    if pipeline is None or isinstance(pipeline, Augmentation):
        return pipeline
    if not callable(pipeline):
        raise TypeError(f"pipeline must be a transform or None, got {type(pipeline).__name__}")
    return pipeline.batched() if is_ported(pipeline) else from_torchvision(pipeline)


def _default_threads() -> int:
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return min(max(1, usable_cores() // ranks_here), MOST_WORKERS)


class Loader:
    """Reads, decodes and augments batches on threads, ahead of the training step.

    Each `for` loop over it is a new epoch. A batch has the structure of its samples.

    Args:
        source: a folder of class folders, an `ImageFolder`, or a sequence or an iterable of
            samples. A sample is a file, or a tuple or dict that holds one with its labels, masks,
            boxes or keypoints. A file is a path or its bytes.
        pipeline: ours, torchvision's or `uniaug_gpu.albumentations`'. With None,
            the images come as a list.
        batch_size: for each rank.
        shuffle: a new order for each epoch. With a sampler, only within each of its batches.
        sampler: one of torch's, or any indices with a length.
        drop_last: leave out a last batch that is not full.
        device: where the batches are augmented, and end up.
        threads: by default this rank's share of the cores, up to 16.
        seed: of the order and the draws, and the same on all ranks. By default a seeded pipeline
            makes its own draws, and the rest comes from torch's generator.
        cache: a folder for the decoded images, which the first epoch fills.
        max_side: an image with a longer side is shrunk to this, and its targets with it.
        skip_unreadable: go on without such files, and list them in `unreadable`.
        shard: whether each rank of `torch.distributed` takes its share of the samples. By default
            it does, unless the sampler or the iterable already differs from rank to rank.
        mode: as in `read_images`.
        bits: as in `read_images`.
        decode: your own decoder, from a file to a Pillow image, an (H, W, C) array or a (C, H, W)
            tensor. It runs on several threads.
        ignore_index: as in a pipeline's call.
        flip_pairs: as in a pipeline's call.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Iterable[Any] | torch.utils.data.Dataset[Any],
        pipeline: Callable[..., Any] | None,
        batch_size: int,
        *,
        shuffle: bool = False,
        sampler: Iterable[int] | None = None,
        drop_last: bool = False,
        device: torch.device | str = "cpu",
        threads: int | None = None,
        seed: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        max_side: int | None = None,
        skip_unreadable: bool = False,
        shard: bool | None = None,
        mode: str = "rgb",
        bits: int | Window | None = None,
        decode: Callable[[Any], Any] | None = None,
        ignore_index: float | None = None,
        flip_pairs: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        if decode is not None and cache is not None:
            raise ValueError("a cache cannot tell when your decode changes, so give only one")
        self.pipeline: Any = _as_ours(pipeline)
        self._box_format = getattr(pipeline, "bbox_params", None)
        if max_side is not None and self._box_format and not self._box_format.in_pixels:
            raise ValueError('with max_side, give boxes in pixels: as "pascal_voc" or "coco"')
        self.device, self.skip_unreadable = torch.device(device), skip_unreadable
        self.threads = None if threads is None else arguments.integer("threads", threads, 1, 1024)
        self.unreadable: dict[str, str] = {}  # why, for each file that was skipped
        self._decoding, self._decode = Decoding.checked(mode, bits, max_side), decode
        self._options = {"ignore_index": ignore_index, "flip_pairs": flip_pairs}
        self._cache_folder = None if cache is None else Path(cache).expanduser().absolute()
        self._has_checked_room = False

        batch_size = arguments.integer("batch_size", batch_size, 1, 1 << 20)
        samples, self.classes = samples_and_classes(source, self._cache_folder)
        self._order = Order(samples, batch_size, shuffle, sampler, drop_last, shard)
        self._position, self._resumes = Position(), False

        self._is_seeded = self._ranks_agree_on_seed = seed is not None
        if seed is None:
            seed = int(torch.randint(2**62, (), device="cpu"))
        self._own_draws = new_state(seed)
        self._seed = int(seed) % 2**64

    @property
    def batch_size(self) -> int:
        return self._order.batch_size

    @property
    def sampler(self) -> Any:
        """With none, the loader stands in for it, so that `loader.sampler.set_epoch` works."""
        return self if self._order.sampler is None else self._order.sampler

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """Lightning resumes between two epochs by calling this one's `sampler.set_epoch` alone."""
        return SimpleNamespace(sampler=self)

    @property
    def _order_seed(self) -> int:
        """As in `DistributedSampler`, it is 0 where each rank may have drawn another."""
        return self._seed if self._ranks_agree_on_seed or rank_and_count()[1] == 1 else 0

    @property
    def _draws(self) -> Tensor:
        """The seed of the pipeline's draws, and the number of its calls so far."""
        state = getattr(self.pipeline, "state", None)
        return self._own_draws if self._is_seeded or state is None else state

    def __len__(self) -> int:
        """The batches that this rank gets in an epoch."""
        if (count := self._order.batch_count()) is None:
            raise TypeError("the loader's length is unknown, since its source is a stream")
        return count

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop the order and the draws of that epoch. No loop needs this call."""
        epoch, position = arguments.integer("epoch", epoch, 0, 2**31), self._position
        if epoch != position.epoch or (position.batches and not self._resumes):
            self._position = Position(epoch)
            self._draws[1].fill_(epoch * (self._order.batch_count() or _CALLS_OF_A_STREAM))

    def _cache(self, probes: Iterator[Sample]) -> Cache | None:
        if self._cache_folder is None:
            return None
        cache = Cache(self._cache_folder)
        if not self._has_checked_room:
            files = [list(files_of(sample, self._decoding)) for sample in probes]
            cache.check_room(files, self._order.sample_count)
            self._has_checked_room = True
        return cache

    def _skip(self, fault: Unreadable) -> None:
        if not self.skip_unreadable:
            raise fault
        if fault.name not in self.unreadable:
            warnings.warn(f"skipped a sample: {fault}", stacklevel=4)
        self.unreadable[fault.name] = fault.reason

    def _rest_of_epoch(self) -> Generator[Any, None, bool]:
        """It returns whether there was any."""
        position, count = self._position, self._order.batch_count()
        first, (seed, calls) = position.batches, self._draws.tolist()
        batches, probes = self._order.remaining(position, self._order_seed)
        pipeline = None
        if (ours := _as_ours(self.pipeline)) is not None:
            pipeline = SeededPipeline(ours, seed, calls - first, self._options, self._box_format)
        pool = MemoryPool()
        reader = Reader(self._decoding, to_gpu.indexed(self.device), pool, self._cache(probes))
        epoch = Epoch(reader, self._decode, pipeline, self.threads or _default_threads())
        with closing(pool), closing(epoch.outcomes(enumerate(batches, first))) as outcomes:
            for outcome in outcomes:
                for fault in outcome.faults:
                    self._skip(fault)
                position.batches = outcome.number + 1
                self._position, self._resumes = position, False
                self._draws[1].fill_(calls + position.batches - first)
                if position.batches == count:  # a caller that knows it may never ask for more
                    self._position = Position(position.epoch + 1)
                if outcome.batch is not None:
                    yield put_together(outcome.batch)
        self._position, self._resumes = Position(position.epoch + 1), False
        return position.batches > first

    def __iter__(self) -> Generator[Any, None, None]:
        if (epoch := self._order.epoch_set_by_caller()) is not None:
            self.set_epoch(epoch)
        if self._position.batches and not self._resumes:  # the last loop was left early
            self._position = Position(self._position.epoch + 1)
        starts_within_epoch = self._position.batches > 0
        had_batches = yield from self._rest_of_epoch()
        if starts_within_epoch and not had_batches:  # a stream's state was saved at its very end
            yield from self._rest_of_epoch()

    def _layout(self) -> dict[str, int | None]:
        whole_batch = self.batch_size * rank_and_count()[1]
        return {"samples": self._order.sample_count, "whole_batch": whole_batch}

    def state_dict(self) -> dict[str, Any]:
        """Where the loader is: after the last batch that it gave. One rank's serves them all."""
        position = self._position
        if position.sampler_state is None:
            position = replace(position, sampler_state=self._order.sampler_state())
        seed, calls = self._draws.tolist()
        seeds = {"order_seed": self._order_seed, "seed": seed, "calls": calls}
        return {"version": STATE_VERSION, **vars(position), **seeds, **self._layout()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next loop goes on from there, and decodes none of the files before."""
        if (version := state.get("version")) != STATE_VERSION:
            raise ValueError(
                f"a loader's state has version {STATE_VERSION}, and this has {version}. If that is "
                "higher, upgrade uniaug_gpu"
            )
        stored = {name: state[name] for name in self._layout()}
        if state["batches"] and stored != self._layout():
            raise ValueError(
                f"the state is from within an epoch with {stored}, and here it is {self._layout()}"
            )
        self._position = Position(state["epoch"], state["batches"], state["sampler_state"])
        self._seed, self._ranks_agree_on_seed = state["order_seed"], True
        self._draws.copy_(torch.tensor([state["seed"], state["calls"]], device="cpu"))
        self._resumes = True
