"""What the Triton kernels are told to do. They take a `Recipe` as a compile-time value.

A run does, in order: a view, 8-bit ops, another view, lighting, normalising and erasing. A
resized crop may stand in place of the first two, a warp in place of the ops, or another `Reader` in
place of the first three. A run's slots follow each other in that order.
"""

from __future__ import annotations

from typing import NamedTuple

import torch

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import offsets

Size = tuple[int, int]
Colour = tuple[float, ...]  # one for each channel, and at least three


class View(NamedTuple):
    """Flips and at most one crop, which together map output pixels to source pixels."""

    slots: int = 0
    crop: int = -1  # which of the slots is the crop
    padding: int = codes.CONSTANT
    fill: Colour = (0.0, 0.0, 0.0)  # 8-bit levels before the ops, the image's units after them


VIEW, MIX, BLUR, NOISE, WARP = range(5)


class Reader(NamedTuple):
    """What a run with no 8-bit op does before its store, if that is more than a view."""

    kind: int = VIEW
    slots: int = 0
    axis: int = 0  # of a blur's launch
    erasing: int = codes.FLAT  # otherwise the noise fills a box
    in_place: bool = False  # of such a box, on the run before's result
    mean: float = 0.0
    sigma: float = 1.0
    clips: bool = False
    op: int = codes.SKIP  # these four are a warp's
    sampling: int = codes.NEAREST
    centre: tuple[float, ...] = ()
    fill: Colour = ()


class Finish(NamedTuple):
    """What the final store does to each value."""

    lighting: int = 0  # slots: 0 or 1
    factors: tuple[float, float] = (1.0, 0.0)  # of a conversion of levels
    normalize: bool = False
    scale: Colour = (1.0, 1.0, 1.0)
    shift: Colour = (0.0, 0.0, 0.0)
    erases: int = 0
    erase_fills: tuple[float, ...] = (0.0,)  # a colour for each erase


class Recipe(NamedTuple):
    channels: int  # that a program takes: 1 or 3
    channels_last: bool  # of the output
    planes: int = 1  # for any other count of channels, each has programs of its own
    scaled: bool = False  # its resize takes its size from the plan, and is the crop of `after`
    before: View = View()
    reader: Reader = Reader()
    bilinear: bool = False  # or bicubic
    bicubic: bool = False
    pixel_ops: tuple[int, ...] = ()  # those of `codes.BY_PIXEL` to compile in
    fill: int = 0  # red | green << 8 | blue << 16
    after: View = View()
    finish: Finish = Finish()


class Run(NamedTuple):
    recipe: Recipe
    first: int  # its first slot in the plan
    op_slots: int  # of 8-bit ops. With none, nothing is rounded and only `after` is used
    size: Size | None  # between the two views. None where each image has its own
    out_size: Size | None
    out_dtype: torch.dtype
    passes: int = 0  # the most that an image may need on the tiled path
    filters: tuple[int, ...] = ()  # those that its resized crop draws from, which has one slot
    radii: Size = (0, 0)  # of its blur
    like_torch: bool = False  # these two are its resize's
    antialias: bool = True


class Move(NamedTuple):
    """One slot, as a segmentation mask sees it, with the size of its input."""

    slot: int
    height: int  # 0 where each image has its own
    width: int  # then the stage of their sizes
    kind: int  # a crop's padding, or one of the kinds below


MOVE_OP, MOVE_RESIZED, MOVE_SCALED, MOVE_WARP = -1, -2, -3, -4
MOVE, MOVE_WIDTH = offsets(Move), len(Move._fields)  # the fields' places in a table of them
