"""One pass of a loader: its threads, its memory, and the pipeline with that pass's draws."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from uniaug_gpu.generators import derived_seed, generators_seeded
from uniaug_gpu.inputs.batch import BOXES
from uniaug_gpu.loading import batches, to_gpu
from uniaug_gpu.loading.ahead import Ahead
from uniaug_gpu.loading.files import Unreadable
from uniaug_gpu.loading.reading import Reader
from uniaug_gpu.loading.samples import IMAGE, Sample, with_tensors
from uniaug_gpu.loading.sharing import rank_and_count
from uniaug_gpu.runtime.declarations import holds_user_code
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.transforms.containers import Compose

if TYPE_CHECKING:
    from uniaug_gpu.albumentations.targets import BboxParams

_MOST_BATCHES_AHEAD = 3
_BYTES_AHEAD = 2 << 30  # of decoded images, unless one batch is more


class Outcome(NamedTuple):
    number: int  # of the batch, in its epoch
    batch: batches.Gathered | None  # None if none of its samples could be read
    faults: list[Unreadable]
    decoded_bytes: int


class SeededPipeline:
    """A pipeline whose draws for a batch depend only on the batch's number, on any thread."""

    def __init__(
        self,
        pipeline: Augmentation,
        seed: int,
        first_call: int,
        options: dict[str, Any],
        box_format: BboxParams | None = None,
    ) -> None:
        self._module = Compose([pipeline._without_seed()], seed=seed, backend=pipeline.backend)
        self._module.training = pipeline.training
        self._seed, self._first_call, self._options = seed, first_call, options
        self._box_format = box_format
        self.holds_user_code = holds_user_code(self._module._outline([], pipeline.training))

    def _call(self, module: Augmentation, outcome: Outcome) -> Outcome:
        if outcome.batch is None:
            return outcome
        assert module.state is not None
        module.state[1].fill_(self._first_call + outcome.number)
        pipeline = functools.partial(module, **self._options)
        if self._box_format is None or BOXES not in outcome.batch.fields:
            return outcome._replace(batch=batches.augmented(outcome.batch, pipeline))
        batch = batches.with_boxes(outcome.batch, self._box_format.as_ours)
        batch = batches.augmented(batch, pipeline)
        return outcome._replace(batch=batches.with_boxes(batch, self._box_format.from_ours))

    def on_any_thread(self, outcome: Outcome) -> Outcome:
        return self._call(copy.copy(self._module), outcome)

    def on_callers_thread(self, outcome: Outcome, reader: Reader) -> Outcome:
        if not self.holds_user_code:
            return self._call(self._module, outcome)
        call, rank = self._first_call + outcome.number, rank_and_count()[0]
        with generators_seeded(derived_seed(self._seed % 2**64, call, rank), reader.device):
            return self._call(self._module, outcome)


@dataclass(frozen=True)
class Epoch:
    reader: Reader
    decode: Callable[[Any], Any] | None
    pipeline: SeededPipeline | None
    threads: int

    @property
    def _augments_ahead(self) -> bool:
        """A GPU's work belongs on the caller's stream. The user's code draws from global
        generators, which the caller's training step uses too."""
        if self.pipeline is None or self.reader.device.type != "cpu":
            return False
        return not self.pipeline.holds_user_code

    def _read(self, sample: Sample) -> Sample | Unreadable:
        return batches.read_sample(sample, self.reader, self.decode, self.pipeline is not None)

    def _finish(self, number: int, samples: list[Sample | Unreadable]) -> Outcome:
        batch, faults = batches.gather(samples, self.reader, moves_points=self.pipeline is None)
        nbytes = 0 if batch is None else sum(image.nbytes for image in batch.fields[IMAGE])
        outcome = Outcome(number, batch, faults, nbytes)
        if self.pipeline is not None and self._augments_ahead:
            return self.pipeline.on_any_thread(outcome)
        return outcome

    def outcomes(
        self, numbered: Iterator[tuple[int, list[Sample]]]
    ) -> Generator[Outcome, None, None]:
        """Of numbered batches of samples, in order. Closing it ends its threads."""
        ahead = Ahead(numbered, self._read, self._finish, self.threads, self.reader.device)
        try:
            while (outcome := ahead.take()) is not None:
                if self.reader.device.type == "cuda":
                    with_tensors(outcome.batch, to_gpu.claim)
                if self.pipeline is not None and not self._augments_ahead:
                    with ahead.lent():
                        outcome = self.pipeline.on_callers_thread(outcome, self.reader)
                fitting = _BYTES_AHEAD // max(1, outcome.decoded_bytes)
                ahead.keep_ahead(min(max(1, fitting), _MOST_BATCHES_AHEAD))
                yield outcome
        finally:
            ahead.close()
