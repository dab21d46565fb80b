"""Lists of images, which GPU kernels read where they lie, through a table of their addresses."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.kernels.common.samplers import offsets

_ROUNDED = 256  # pixels. Lists whose largest sides round up alike get the same launches
_MOST_UNPINNED = 1 << 16  # bytes that CUDA copies from any memory without waiting for the GPU
_NARROWEST = 4  # pixels of a row that a kernel may read with no mask


class Listed(NamedTuple):
    """One row of the table."""

    offset: int  # from the list's first image, in values
    channels: int
    height: int
    width: int
    stride_c: int
    stride_y: int
    stride_x: int


class Shape(NamedTuple):
    """One row of the table of a list that is written, whose images follow each other."""

    height: int
    width: int
    pixels: int
    magic: int  # these two divide by the width
    shift: int
    before: int  # the pixels of the earlier images


LISTED, LISTED_WIDTH = offsets(Listed), len(Listed._fields)
SHAPE, SHAPE_WIDTH = offsets(Shape), len(Shape._fields)


class Listing(NamedTuple):
    """The table, and what launches depend on."""

    table: np.ndarray
    least: Listed  # of each field
    most: Listed

    @classmethod
    def of(cls, images: Sequence[Tensor]) -> Listing:
        """Of (C, H, W) images with one dtype."""
        numbers = itertools.chain(*[(x.data_ptr(), *x.shape, *x.stride()) for x in images])
        table = np.fromiter(numbers, np.int64).reshape(len(images), LISTED_WIDTH)
        table[:, 0] = (table[:, 0] - table[0, 0]) // images[0].element_size()
        return cls(table, Listed(*table.min(0).tolist()), Listed(*table.max(0).tolist()))

    @property
    def sizes(self) -> np.ndarray:
        return self.table[:, LISTED.height : LISTED.width + 1].copy()

    @property
    def bound(self) -> tuple[int, int]:
        """A height and a width that no image exceeds."""
        return -(-self.most.height // _ROUNDED) * _ROUNDED, -(
            -self.most.width // _ROUNDED
        ) * _ROUNDED

    @property
    def step(self) -> int:
        """From a pixel to the next: 1 if all rows are dense, 3 if all are interleaved, or 0."""
        least, most = self.least, self.most
        alike = least.width >= _NARROWEST and least.stride_x == most.stride_x
        interleaved = least.stride_x == 3 and least.stride_c == most.stride_c == 1
        return least.stride_x if alike and (least.stride_x == 1 or interleaved) else 0

    @property
    def dense_step(self) -> int:
        """The same, and 0 too unless each row starts where the one above ends."""
        rows_touch = self.table[:, LISTED.stride_y] == self.step * self.table[:, LISTED.width]
        return self.step if rows_touch.all() else 0

    def uploaded(self, images: list[Tensor]) -> Tensor:
        table = uploaded(self.table, images[0].device)
        vars(table)["points_to"] = images  # for the interpreter's and the emulator's bounds checks
        return table


def uploaded(table: np.ndarray, device: torch.device) -> Tensor:
    host = torch.from_numpy(table)
    waits = device.type == "cuda" and table.nbytes > _MOST_UNPINNED
    return (host.pin_memory() if waits else host).to(device, non_blocking=True)
