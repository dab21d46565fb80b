"""Processes that compile candidates side by side, since that is most of a search's time."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager

import torch

from uniaug_gpu.kernels.common.devices import current_arch, triton_refusal
from uniaug_gpu.kernels.common.threads import MOST_WORKERS, usable_cores


@contextmanager
def compilers(device: torch.device) -> Iterator[tuple[int, Executor]]:
    """The GPU's architecture, such as 90, and a pool.

    Its workers are spawned, so a script needs the usual `if __name__ == "__main__"` guard.
    """
    if device.type != "cuda":
        raise ValueError(f"tuning needs a CUDA GPU, and the device is {device}")
    if reason := triton_refusal("cuda"):
        raise ValueError(f"the kernels cannot be tuned: {reason}")
    workers = min(usable_cores(), MOST_WORKERS)  # each holds a CUDA context
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        with torch.cuda.device(device):
            yield current_arch() or 0, pool
    except BrokenExecutor as error:
        raise OSError(f"a compiling process died, perhaps for lack of memory: {error}") from None
    finally:
        pool.shutdown(cancel_futures=True)
