"""The processes of one run under torchrun. With one process, all of this does nothing."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def several_processes() -> bool:
    return (dist.get_world_size() if _joined() else int(os.environ.get("WORLD_SIZE", 1))) > 1


def _leave() -> None:
    if _joined():
        dist.destroy_process_group()


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @classmethod
    def join(cls, device: torch.device) -> Ranks:
        """Use the caller's process group, or start one that lasts as long as the process."""
        if not several_processes():
            return cls()
        if not _joined():
            if device.type == "cuda":
                dist.init_process_group("nccl", device_id=device)
            else:
                dist.init_process_group("gloo")
            atexit.register(_leave)
        return cls(dist.get_rank(), dist.get_world_size())

    def on_first(self, work: Callable[[], Value]) -> Value:
        """Work in the first process only. All get its value, or its refusal."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except (ValueError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def total(self, values: Tensor) -> list[float]:
        if self.count > 1:
            values = values.clone()
            dist.all_reduce(values)
        return values.tolist()

    def share(self, *tensors: Tensor) -> None:
        """Overwrite tensors with the first process's."""
        for tensor in tensors if self.count > 1 else ():
            dist.broadcast(tensor, 0)
