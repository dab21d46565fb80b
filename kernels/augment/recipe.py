"""What the Triton kernels are told to do. They take a `Recipe` as a compile-time value.

A run does, in order: a view, 8-bit ops, another view, lighting, normalising and erasing. Its
slots follow each other in the plan in that order.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import offsets

Size = tuple[int, int]
Colour = tuple[float, float, float]


class View(NamedTuple):
    """Flips and at most one crop, which together map output pixels to source pixels."""

    slots: int = 0
    crop: int = -1  # which of the slots is the crop
    padding: int = codes.CONSTANT
    fill: Colour = (0.0, 0.0, 0.0)  # 8-bit levels before the ops, the image's units after them


class Finish(NamedTuple):
    """What the final store does to each value."""

    lighting: int = 0  # slots: 0 or 1
    normalize: bool = False
    scale: Colour = (1.0, 1.0, 1.0)
    shift: Colour = (0.0, 0.0, 0.0)
    erases: int = 0
    erase_fills: tuple[float, ...] = (0.0,)  # three for each erase


class Recipe(NamedTuple):
    channels: int
    channels_last: bool  # of the output
    before: View = View()
    bilinear: bool = False
    pixel_ops: tuple[int, ...] = ()  # those of `codes.BY_PIXEL` to compile in
    fill: int = 0  # red | green << 8 | blue << 16
    after: View = View()
    finish: Finish = Finish()


class Run(NamedTuple):
    recipe: Recipe
    first: int  # its first slot in the plan
    op_slots: int  # of 8-bit ops. With none, nothing is rounded and only `after` is used
    size: Size  # while the ops run
    out_size: Size
    out_dtype: torch.dtype


class Resize(NamedTuple):
    """A resized crop, and the flips that follow it."""

    first: int
    flips: int
    cubic: bool
    out_size: Size
    channels_last: bool


class Move(NamedTuple):
    """One slot, as a segmentation mask sees it, with the size of its input."""

    slot: int
    height: int  # 0 where each image has its own
    width: int
    kind: int  # a crop's padding, MOVE_OP or MOVE_RESIZED


class Listed(NamedTuple):
    """One image of a list that was packed into a (C, pixels) tensor."""

    offset: int
    height: int
    width: int
    first_row: int  # the sum of the heights before it


MOVE_OP, MOVE_RESIZED = -1, -2
# The fields' places in a table of such records.
MOVE, MOVE_WIDTH = offsets(Move), len(Move._fields)
LISTED, LISTED_WIDTH = offsets(Listed), len(Listed._fields)


def most_taps(source_size: Size, resize: Resize) -> int:
    """Pillow's bound on the source pixels that one output pixel reads along an axis."""
    scale = max(1.0, source_size[0] / resize.out_size[0], source_size[1] / resize.out_size[1])
    return 2 * math.ceil(scale * (2 if resize.cubic else 1)) + 1
