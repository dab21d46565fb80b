"""What all the nodes of one call share."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from uniaug_gpu.core.plan import Plan

# By first slot and width: a segment's ops and values, and the names of the user's ops among them.
Drawn = dict[tuple[int, int], tuple[Tensor, Tensor, tuple[str, ...]]]
HOST = torch.device("cpu")


class Call(NamedTuple):
    modules: list[Any]  # by the numbers in the program. The first is the one that was called
    backend: str
    plan: Plan | None = None  # to replay
    state: Tensor | None = None  # the seed, and perhaps the number of calls, to draw from
    first_slot: int = 0  # of the program, in the random stream
    drawn: Drawn | None = None  # collects the draws, for `sample`
    wanted: list[bool] | None = None  # the images that will keep the branch in hand, if known
    on_host: bool = False  # the plan and the maps stay on the CPU, whatever the images' device
    only_maps: bool = False  # the call is made for its trail, to invert it

    def plan_place(self, device: torch.device) -> tuple[torch.device, str]:
        """The device and the back end for plans and maps, given the images' device."""
        if device.type == "cpu" or not (self.on_host or device.type == "mps"):  # MPS has no float64
            return device, self.backend
        return HOST, "torch" if self.backend == "torch" else "auto"
