"""Capturing a CUDA graph safely."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def capturing(**options: Any) -> Iterator[torch.cuda.CUDAGraph]:
    """Capture the block in a new graph, with the options of `torch.cuda.graph`.

    Freeing another graph would break the capture, and an earlier run's may be waiting in a cycle.
    So garbage is collected before it, and not during it.
    """
    graph, was_enabled = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        with torch.cuda.graph(graph, **options):
            yield graph
    finally:
        if was_enabled:
            gc.enable()
