"""The threads among which the CPU kernels share a batch."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

MOST_WORKERS = 16  # that are started by default, on a machine of any size
_MOST_THREADS = 1024


class _Lent(threading.local):
    pool: ThreadPoolExecutor | None = None
    count = 0


_lent = _Lent()


def usable_cores() -> int:
    """Those that this process may run on, which in a container are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _shared_pool() -> ThreadPoolExecutor:
    """Plain threads, made as they are needed: Numba's own pool does not survive a fork."""
    return ThreadPoolExecutor(_MOST_THREADS, "uniaug_gpu")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_pool.cache_clear)


def helpers() -> ThreadPoolExecutor:
    return _lent.pool or _shared_pool()


def thread_count() -> int:
    """The most that a call may use, with its own."""
    return _lent.count or torch.get_num_threads()


@contextlib.contextmanager
def working_on(pool: ThreadPoolExecutor, count: int) -> Iterator[None]:
    """In the block, this thread's calls use a pool of `count` threads, and start no others."""
    before = _lent.pool, _lent.count
    _lent.pool, _lent.count = pool, count
    try:
        yield
    finally:
        _lent.pool, _lent.count = before
