"""Small constant tables, kept on the device so that a call copies nothing to it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

_MOST_TABLES = 512
_tables: dict[Hashable, torch.Tensor] = {}
_captured: dict[Hashable, torch.Tensor] = {}  # a CUDA graph holds their addresses for good


def _upload(host: torch.Tensor, device: torch.device) -> torch.Tensor:
    stream = torch.cuda.current_stream(device)

    def allocate() -> torch.Tensor:
        torch.cuda.set_device(stream.device)  # a new thread is on GPU 0, and must not open it
        with torch.cuda.stream(stream):
            return torch.empty_like(host, device=device)

    # While torch.compile warms a CUDA graph up, it sends this thread's allocations to the graph's
    # private pool, where nothing may outlive the call.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(allocate).result().copy_(host, non_blocking=True)


def is_resident(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "_uniaug_resident")


def resident(name: Hashable, device: torch.device, build: Callable[[], np.ndarray]) -> torch.Tensor:
    """The table that `name` stands for, built on first use."""
    table = _tables.get((name, device))
    capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    if table is None:
        if capturing:
            raise RuntimeError("call the module once on images of this size before capturing it")
        if len(_tables) >= _MOST_TABLES:
            _tables.pop(next(iter(_tables)))
        table = torch.from_numpy(build())
        table = _upload(table, device) if device.type == "cuda" else table
        vars(table)["_uniaug_resident"] = True
        _tables[name, device] = table
    if capturing:
        _captured[table.data_ptr()] = table
    return table
