"""Batches of full-size images, read from files while the model works on earlier ones.

The workers are threads: reading, Pillow's decoders and nvJPEG all release the interpreter's lock,
and no process can outlive a killed run.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from uniaug_gpu.loading.reading import claim, finished, jpeg_decoder, prepared

_BATCHES_AHEAD = 3


def _finish(
    paths: Sequence[str], reads: list[Future[Tensor]], device: torch.device
) -> list[Tensor]:
    if device.type == "cuda":
        torch.cuda.set_device(device)  # a new thread is on GPU 0, and must not open it
    return finished(paths, [read.result() for read in reads], device)


def stream_batches(
    batches: Iterable[Sequence[str]], device: torch.device, workers: int
) -> Generator[list[Tensor], None, None]:
    """For each list of paths, in order, its images as uint8 (3, H, W) on `device`."""
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    for_gpu = jpeg_decoder(device) == "nvjpeg"
    readers, finisher = ThreadPoolExecutor(workers), ThreadPoolExecutor(1)

    def begin(paths: Sequence[str]) -> Future[list[Tensor]]:
        reads = [readers.submit(prepared, path, for_gpu) for path in paths]
        return finisher.submit(_finish, paths, reads, device)

    begun = map(begin, batches)
    try:
        ahead = deque(itertools.islice(begun, _BATCHES_AHEAD))
        while ahead:
            images = ahead.popleft().result()
            ahead.extend(itertools.islice(begun, 1))
            yield claim(images)
    finally:
        readers.shutdown(cancel_futures=True)
        finisher.shutdown(cancel_futures=True)
