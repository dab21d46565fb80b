"""Time the rivals of a case against each other."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from uniaug_gpu.benchmarks.harness.rows import Row, case_title, device_name
from uniaug_gpu.experiments.training.graphs import capturing
from uniaug_gpu.host_memory import SHARED_POOL

Call = Callable[[int], Any]  # given a running count, with which it rotates its inputs
_CALLS_A_GRAPH = 16
_CACHE_BYTES = {"cuda": 128 << 20, "cpu": 64 << 20}  # over twice an H100's L2 and a common L3


class Unavailable(Exception):
    """Raised by a rival that cannot run here. The message goes into its row."""


@dataclass(frozen=True)
class Rival:
    """One way to do a case's work. `prepare` does the untimed set-up and checks agreement."""

    name: str
    prepare: Callable[[], Call]
    note: str = ""
    capturable: bool = False  # free of host syncs, so a CUDA graph can give its device time
    uses_torch_memory: bool = True
    backlog: int = 0  # results that its workers prepare ahead, which a turn must not get for free
    threads: int = 0  # torch's CPU threads during its turns; 0 leaves them as they are


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    shape: Sequence[int]  # the batch comes first
    dtype: torch.dtype
    rivals: Sequence[Rival]
    inputs: int = (
        1  # that its rivals take in turn. A graph holds a call for each, to miss the cache
    )

    @property
    def title(self) -> str:
        return case_title(self.name, self.shape, str(self.dtype).removeprefix("torch."))


def rotation(nbytes: int, device: torch.device) -> int:
    """How many inputs of this size to take in turn so that the cache holds none of them."""
    return min(max(2, -(-_CACHE_BYTES[device.type] // nbytes)), 256)


@dataclass
class _Timer:
    call: Call
    device: torch.device
    backlog: int
    threads: int
    counter: itertools.count[int] = field(default_factory=itertools.count)
    calls: int = 1
    graph: torch.cuda.CUDAGraph | None = None
    graph_calls: int = 0
    host_us: list[float] = field(default_factory=list)
    device_us: list[float] = field(default_factory=list)

    def seconds(self, calls: int) -> float:
        others = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            self._wait()
            start = time.perf_counter()
            for _ in range(calls):
                self.call(next(self.counter))
            self._wait()
            return (time.perf_counter() - start) / calls
        finally:
            torch.set_num_threads(others)

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def capture(self, inputs: int) -> None:
        self.graph_calls = max(_CALLS_A_GRAPH, self.calls, inputs)
        with capturing() as self.graph:
            for _ in range(self.graph_calls):
                self.call(next(self.counter))
        self.graph.replay()

    def sample(self) -> None:
        if self.backlog:
            self.seconds(self.backlog)
        each = self.seconds(self.calls)
        self.host_us.append(1e6 * each)
        time.sleep(each * self.backlog)  # its workers must be idle before another rival's turn
        if self.graph is not None:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            self.graph.replay()  # keeps the GPU busy while the timed replay is queued
            start.record()
            self.graph.replay()
            end.record()
            end.synchronize()
            self.device_us.append(1e3 * start.elapsed_time(end) / self.graph_calls)

    def peak_bytes(self) -> int:
        if self.device.type == "cuda":
            before = torch.cuda.memory_allocated(self.device)
            torch.cuda.reset_peak_memory_stats(self.device)
            self.seconds(1)
            return torch.cuda.max_memory_allocated(self.device) - before
        return cpu_peak_bytes(lambda: self.seconds(1))


def cpu_peak_bytes(call: Callable[[], Any]) -> int:
    """The most CPU memory that torch holds at once during a call, beyond what it held before."""
    SHARED_POOL.clear()  # what the library has kept for reuse counts too
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]  # type: ignore[union-attr]
    changes = (e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))
    return max(itertools.accumulate(changes, initial=0))


def _summary(samples: list[float]) -> tuple[float | None, float | None]:
    if not samples:
        return None, None
    low, median, high = np.percentile(samples, [25, 50, 75])
    return round(float(median), 2), round(float(high - low), 2)


def measure(case: Case, device: torch.device, *, rounds: int, seconds: float) -> list[Row]:
    """Give each rival `rounds` turns of about `seconds`, interleaved so that drift hits all alike.

    A rival so slow that its shortest turn lasts ten times that gets three turns.
    """
    rows: list[Row] = []
    timers: dict[int, tuple[_Timer, int]] = {}
    timer: _Timer | None
    for place, rival in enumerate(case.rivals):
        dtype = str(case.dtype).removeprefix("torch.")
        row = Row(case.suite, case.name, rival.name, list(case.shape), dtype, rival.note)
        row = replace(
            row, device=device_name(device), threads=rival.threads or torch.get_num_threads()
        )
        try:
            start = time.perf_counter()
            timer = _Timer(rival.prepare(), device, rival.backlog, row.threads)
            timer.seconds(1)
            row = replace(row, first_call_s=round(time.perf_counter() - start, 4))
            once = timer.seconds(max(1, 2 * rival.backlog))
            if once < seconds and not rival.backlog:
                once = timer.seconds(3)
            timer.calls = max(min(max(1, round(seconds / once)), 256), rival.backlog)
            if rival.uses_torch_memory:
                row = replace(row, peak_bytes=timer.peak_bytes())
            if rival.capturable and device.type == "cuda":
                timer.capture(case.inputs)
            timers[place] = timer, rounds if once * timer.calls < 10 * seconds else min(rounds, 3)
        except Unavailable as error:
            row = replace(row, status=f"unavailable: {error}")
        except torch.OutOfMemoryError:
            row = replace(row, status="out of memory")
        timer = None  # one that failed must not keep its graph
        rows.append(row)
    for turn in range(rounds):
        for place in list(timers):
            try:
                if turn < timers[place][1]:
                    timers[place][0].sample()
            except torch.OutOfMemoryError:  # the other rivals' graphs hold memory by now
                rows[place] = replace(rows[place], status="out of memory", peak_bytes=None)
                del timers[place]
    for place, (own, _) in timers.items():
        median, spread = _summary(own.host_us)
        on_device, device_spread = _summary(own.device_us)
        rows[place] = replace(
            rows[place],
            median_us=median,
            spread_us=spread,
            device_us=on_device,
            device_spread_us=device_spread,
        )
    return rows
