"""What a back end offers. Each is a package or module with these four functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, NoReturn, Protocol

import torch
from torch import Tensor

from uniaug_gpu.core.draws import DrawTable, Stream
from uniaug_gpu.core.layout import Node


class Work(NamedTuple):
    """What a pass is given."""

    images: Tensor | list[Tensor]  # (N, C, H, W), or (C, H, W) images of different sizes
    rows: Tensor | None  # those to take. On a GPU they are unchecked, and must be clamped
    ops: Tensor  # (B, slots), of the whole segment. A GPU's plan is unchecked too
    values: Tensor
    replayed: bool = True  # if not, the plan holds only what its steps can draw


Pass = Callable[[Work], Tensor]  # returns a new (B, C, H, W) tensor, in its last node's form


class Backend(Protocol):
    def draw(self, table: DrawTable, stream: Stream) -> tuple[Tensor, Tensor]:
        """A plan's ops and values, on the stream's device."""

    def place(self, ops: Tensor, values: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """A plan where the passes read it, for images on this device."""

    def lower(self, nodes: tuple[Node, ...]) -> tuple[Pass, ...]:
        """The passes that apply these nodes. How they are fused never changes a byte."""

    def lower_masks(self, nodes: tuple[Node, ...], ignore: int) -> tuple[Pass, ...]:
        """The same for integer labels and nodes that move, with nearest sampling and no colour."""


def refuse(node: Node, backend: str) -> NoReturn:
    """The end of a dispatch on the kind of a step, which has no default."""
    raise NotImplementedError(f'backend="{backend}" cannot run {type(node.step).__name__} steps')
