"""Threads that work on the next batches while the caller uses this one."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import torch

from uniaug_gpu.kernels.common.threads import working_on
from uniaug_gpu.loading import to_gpu

Result = TypeVar("Result")
_NAME = "uniaug_gpu loader"
_TASKS_A_THREAD = 8  # for each batch, so that the threads finish it at nearly the same time


class Ahead(Generic[Result]):
    """One thread takes numbered batches from `batches`, since a source may not be thread-safe.
    `count` threads `read` each of their samples, and then one of them can `finish` the batch."""

    def __init__(
        self,
        batches: Iterator[tuple[int, list[Any]]],
        read: Callable[[Any], Any],
        finish: Callable[[int, list[Any]], Result],
        count: int,
        device: torch.device,
    ) -> None:
        self._batches, self._read, self._finish, self._count = batches, read, finish, count
        self._fetcher = ThreadPoolExecutor(1, _NAME)
        self._workers = ThreadPoolExecutor(count, _NAME, to_gpu.enter, (device,))
        self._begun = deque[Future[Future[Result] | None]]()
        self._is_closed = False

    def _read_some(self, samples: list[Any]) -> list[Any]:
        return [self._read(sample) for sample in samples if not self._is_closed]

    def _finish_when_read(self, number: int, parts: list[Future[list[Any]]]) -> Result:
        """Tasks start in order, so those that this one waits for are running."""
        samples = [sample for part in parts for sample in part.result()]
        parts.clear()
        if self._is_closed:
            raise InterruptedError
        with self.lent():
            return self._finish(number, samples)

    def _begin(self) -> Future[Result] | None:
        for number, samples in self._batches:
            step = max(1, len(samples) // (_TASKS_A_THREAD * self._count))
            parts = [
                self._workers.submit(self._read_some, samples[first : first + step])
                for first in range(0, len(samples), step)
            ]
            return self._workers.submit(self._finish_when_read, number, parts)
        return None

    def lent(self) -> Any:
        """In this block, the CPU kernels share their work with our threads."""
        return working_on(self._workers, self._count)

    def keep_ahead(self, batches: int) -> None:
        while len(self._begun) < batches:
            self._begun.append(self._fetcher.submit(self._begin))

    def take(self) -> Result | None:
        """The next batch's result, or None after the last."""
        self.keep_ahead(1)
        finishing = self._begun.popleft().result()
        return None if finishing is None else finishing.result()

    def close(self) -> None:
        """Wait for each thread to leave the sample or the batch that it has in hand."""
        self._is_closed = True
        self._begun.clear()
        is_ours = threading.current_thread().name.startswith(_NAME)  # collecting garbage
        self._workers.shutdown(wait=False, cancel_futures=True)
        self._fetcher.shutdown(wait=not is_ours, cancel_futures=True)
        self._workers.shutdown(wait=not is_ours)
