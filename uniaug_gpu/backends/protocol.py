"""What a back end offers. Each is a package or module with these functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import ClassVar, NamedTuple, NoReturn, Protocol

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core.draws import DrawTable, Stream
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.moves import Moves
from uniaug_gpu.kernels.common.geometry import Objects

Images = Tensor | list[Tensor]  # (N, C, H, W), or (C, H, W) images of different sizes


class Work(NamedTuple):
    """What a pass is given."""

    images: Images
    rows: Tensor | None  # those to take. On a GPU they are unchecked, and must be clamped
    ops: Tensor  # (B, slots), of the whole segment. A GPU's plan is unchecked too
    values: Tensor
    replayed: bool = True  # if not, the plan holds only what its steps can draw
    frames: int = 1  # of a clip, and so the rows from a mixing partner to its image
    partners: Images | None = None  # for a `Join`
    sizes: np.ndarray | None = None  # (B, 2), of the results of a step that draws them


# It returns new images in its last node's form. A list is one buffer, as `Form.empty_each` makes.
Pass = Callable[[Work], Images]


class Backend(Protocol):
    def draw(self, table: DrawTable, stream: Stream) -> tuple[Tensor, Tensor]:
        """A plan's ops and values, on the stream's device."""

    def place(self, ops: Tensor, values: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """A plan where the passes read it, for images on this device."""

    def lower(self, nodes: tuple[Node, ...]) -> tuple[Pass, ...]:
        """The passes that apply these nodes. How they are fused never changes a byte."""

    def lower_masks(self, nodes: tuple[Node, ...], ignore: int) -> tuple[Pass, ...]:
        """The same for integer labels and nodes that move, with nearest sampling and no colour."""

    def mix_labels(
        self, node: Node, labels: Tensor, classes: int, ops: Tensor, values: Tensor
    ) -> Tensor:
        """(B, classes) shares after a `Mix` node. The torch back end's serves all but Triton."""

    def map_table(
        self, moves: Moves, ops: Tensor, values: Tensor, sizes: np.ndarray | None
    ) -> Tensor:
        """(B, moves, MAP_WIDTH) float64, beside a contiguous plan. `sizes` are a list's stages."""

    def move_points(self, table: Tensor, objects: Objects) -> tuple[Tensor | None, Tensor | None]:
        """The boxes and the keypoints after all of a table's maps. Neither is empty."""

    def paste(
        self, images: Images, corners: Tensor, spread: int, fill: Tensor, out: Tensor
    ) -> None:
        """Write each of `out` from its channels' fill, and from images with their tops and lefts
        at its (pieces, 2) int32 `corners`. The first is its own, and each further one lies
        `spread` earlier in the batch. The images may be labels."""


class Inputs(NamedTuple):
    """The tensors of a call that is one segment."""

    images: Images
    rows: Tensor | None  # the call's `index`
    masks: Tensor | None
    labels: Tensor | None  # if the segment mixes them
    plan: tuple[Tensor, Tensor] | None
    live: Tensor | None  # the steps' live tables
    gives_plan: bool = False  # whether the job's last two outputs are the ops and values it drew


# From a seed's state to the images, then any masks, then any labels.
Job = Callable[[Tensor | None], list[Images]]
# Runs a job with the state of the module's next call. The flag says that the job counts the call.
WithState = Callable[[Job, bool], list[Images]]


class Recorder(Protocol):
    """Repeats a module's calls with less work on the host. A back end may offer one as `Tapes`."""

    takes_batches: ClassVar[bool]  # and not only single images
    only_queues: ClassVar[bool]  # its jobs return before the work is done

    def run(self, key: Hashable, inputs: Inputs, job: Job, with_state: WithState) -> list[Images]:
        """Do the job, or what it did for this key and inputs of the same form."""


def refuse(node: Node, backend: str) -> NoReturn:
    """The end of a dispatch on the kind of a step, which has no default."""
    raise NotImplementedError(f'backend="{backend}" cannot run {type(node.step).__name__} steps')
