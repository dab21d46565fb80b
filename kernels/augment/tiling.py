"""Which image and tile a program has, and where that image lies: in a batch, or in a list.

A list is read through a table of `lists.Listed`. One that is written is a single buffer, with a
table of `lists.Shape`. Another table gives each program its image, so a large one among small
ones costs no idle programs.
"""

from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl
from torch import Tensor

from uniaug_gpu.kernels.augment import geometry, memory
from uniaug_gpu.kernels.augment.recipe import Run
from uniaug_gpu.kernels.common import lists
from uniaug_gpu.kernels.common.launching import unrecorded


class Source(NamedTuple):
    """Images to read. A flat buffer with no table is planar, and has the target's sizes."""

    images: Tensor  # a batch, a list's first image, or such a buffer
    rows: Tensor | None = None  # those of a batch to take
    listing: lists.Listing | None = None
    table: Tensor | None = None

    @property
    def layout(self) -> int:
        if self.listing is None:
            return memory.layout_of(self.images) if self.images.ndim == 4 else memory.PLANAR.value
        return memory.BY_STEP[self.listing.dense_step]

    @property
    def size(self) -> tuple[int, int]:
        return (self.images.shape[2], self.images.shape[3]) if self.images.ndim == 4 else (0, 0)

    def arguments(self) -> dict[str, Any]:
        return memory.source_arguments(self.images, self.rows) | {"list_ptr": self.table}


class Target(NamedTuple):
    """Images to write."""

    out: Tensor  # a batch, or a list's buffer
    sizes: np.ndarray | None = None
    shapes: Tensor | None = None
    noise: Tensor | None = None  # `noise.table`, if the run makes any

    def arguments(self, run: Run) -> dict[str, Any]:
        """Those of `finishing.store_channel`."""
        return {
            "out_ptr": self.out,
            "noise_ptr": self.noise,
            "numbers": run.numbers,
            "RECIPE": run.recipe,
        }

    @property
    def batch(self) -> int:
        return len(self.out if self.sizes is None else self.sizes)

    @property
    def size(self) -> tuple[Any, Any]:
        """The height and width, of each image for a list."""
        return (self.out.shape[2], self.out.shape[3]) if self.sizes is None else (*self.sizes.T,)

    def size_arguments(self, prefix: str = "") -> dict[str, int]:
        height, width = self.size if self.sizes is None else (1, 1)
        return size_arguments((height, width), prefix)

    def programs(self, tiles: Any) -> tuple[int, dict[str, Any]]:
        """How many there are for so many tiles an image, and the arguments of `tile_of`."""
        if self.sizes is None:
            return self.batch * tiles, {"tiles": tiles, "tiles_ptr": None}
        total = int(tiles.sum())
        firsts = (np.arange(self.batch) << 32) - (tiles.cumsum() - tiles)
        table = lists.uploaded(np.repeat(firsts, tiles) + np.arange(total), self.out.device)
        return total, {"tiles": 1, "tiles_ptr": table}


def size_arguments(size: tuple[int, int], prefix: str = "") -> dict[str, int]:
    own = {"height": size[0], "width": size[1], "pixels": size[0] * size[1]}
    return {prefix + name: n for name, n in (own | geometry.row_divisor(size[1])).items()}


def shapes_of(sizes: np.ndarray, beside: Tensor) -> Tensor:
    """The table of `lists.Shape` for (B, 2) sizes."""
    unrecorded()
    (height, width), pixels = sizes.T, sizes.prod(1)
    shift = np.frexp(width - 1)[1].astype(np.int64)  # as `geometry.row_divisor`
    row = lists.Shape(
        height, width, pixels, -(-(1 << 30 + shift) // width), shift, pixels.cumsum() - pixels
    )
    return lists.uploaded(np.stack(row, 1), beside.device)


@triton.jit
def tile_of(tiles_ptr: tl.tensor, tiles: tl.tensor) -> tl.tuple:
    """This program's image, as int64, and its tile within that."""
    if tiles_ptr is None:
        number, tile = (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles
    else:
        entry = tl.load(tiles_ptr + tl.program_id(0))
        number, tile = entry >> 32, entry.to(tl.int32)
    return number, tile


@triton.jit
def shape_of(shapes_ptr: tl.tensor, number: tl.tensor, size: tl.tuple) -> tl.tuple:
    """An image's (height, width, pixels, magic, shift), and the pixels of those before it.
    `size` is that of a batch's images."""
    if shapes_ptr is None:
        own, before = size, number * size[2]
    else:
        own, row_ptr = (), shapes_ptr + number * lists.SHAPE_WIDTH
        for field in tl.static_range(5):
            own += (tl.load(row_ptr + field).to(tl.int32),)
        before = tl.load(row_ptr + lists.SHAPE.before)
    return own, before


@triton.jit
def source_size(list_ptr: tl.tensor, number: tl.tensor, size: tl.tuple) -> tl.tuple:
    """The height and width of an image that is read. `size` is that of a batch's images."""
    height, width = size[0], size[1]
    if list_ptr is not None:
        height = memory.listed(list_ptr, number, lists.LISTED.height).to(tl.int32)
        width = memory.listed(list_ptr, number, lists.LISTED.width).to(tl.int32)
    return height, width
