"""What the Triton kernels are told to do. They take a `Recipe` as a compile-time value, and its
`Numbers` as an argument.

A run does, in order: a view, 8-bit ops, another view, lighting, normalising and erasing. A
resized crop may stand in place of the first two, a warp in place of the ops, or another `Reader` in
place of the first three. Mixing may finish both of its images before it. Formulas may follow the
last view of a run with no ops and no resize. A run's slots follow each other in that order.
"""

from __future__ import annotations

from typing import NamedTuple

import torch

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import offsets
from uniaug_gpu.kernels.formulas.expressions import Formula

Size = tuple[int, int]
Colour = tuple[float, ...]  # one for each channel, or one for them all


class View(NamedTuple):
    """Flips and at most one crop, which together map output pixels to source pixels."""

    slots: int = 0
    crop: int = -1  # which of the slots is the crop
    padding: int = codes.CONSTANT


# UNCHANGED is a view for only those images that have no op of a policy among its slots.
VIEW, MIX, BLUR, NOISE, WARP, UNCHANGED, FILTER, CLAHE, JPEG = range(9)


class Reader(NamedTuple):
    """What a run with no 8-bit op does before its store, if that is more than a view."""

    kind: int = VIEW
    slots: int = 0
    axis: int = 0  # of a blur's launch
    clips: bool = False  # of noise
    how: int = 0  # a filter's kind, CLAHE's `first_only`, or JPEG's `swapped`
    tiles_down: int = 1  # of CLAHE
    tiles_across: int = 1
    ops_from: int = 0  # the slots that UNCHANGED looks at
    ops_to: int = 0
    op: int = codes.SKIP  # the rest are a warp's
    more_op: int = codes.SKIP
    sampling: int = codes.NEAREST
    centre: tuple[float, ...] = ()
    mode: int = codes.CONSTANT


class Finish(NamedTuple):
    """What the final store does to each value."""

    lighting: int = 0  # slots: 0 or 1
    factors: tuple[float, float] = (1.0, 0.0)  # of a conversion of levels
    normalize: bool = False
    erases: tuple[int, ...] = ()  # what fills each box: `codes.FLAT`, or a kind of noise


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
    after: View = View()
    finish: Finish = Finish()
    early: Finish = Finish()  # of each image, before they are mixed

    def makes_noise(self) -> bool:
        erases = self.early.erases + self.finish.erases
        return self.reader.kind == NOISE or any(kind != codes.FLAT for kind in erases)


class FinishNumbers(NamedTuple):
    scale: Colour = (1.0,)
    shift: Colour = (0.0,)
    erase_fills: tuple[Colour, ...] = ((0.0,),)


class Numbers(NamedTuple):
    """The user's own constants, so that new ones compile nothing. They are all floats, since Triton
    has a binary for each kind of integer. Levels are red + 256 * green + 65536 * blue."""

    before_levels: float = 0.0  # the padding of the view before the ops
    op_levels: float = 0.0  # the fill of the ops that move pixels
    warp_fill: Colour = (0.0,)
    after_fill: Colour = (0.0,)
    noise_mean: float = 0.0
    noise_sigma: float = 1.0
    finish: FinishNumbers = FinishNumbers()
    early: FinishNumbers = FinishNumbers()


class Slotted(NamedTuple):
    """A formula, which applies if its slot holds its op."""

    formula: Formula
    op: int
    slot: int


class Run(NamedTuple):
    recipe: Recipe
    numbers: Numbers
    first: int  # its first slot in the plan
    op_slots: int  # of 8-bit ops. With none, nothing is rounded and only `after` is used
    size: Size | None  # between the two views. None where each image has its own
    out_size: Size | None
    out_dtype: torch.dtype
    passes: int = 0  # the most that an image may need on the tiled path
    filters: tuple[int, ...] = ()  # those that its resized crop draws from, which has one slot
    radii: Size = (0, 0)  # of its blur or filter
    like_torch: bool = False  # these two are its resize's
    antialias: bool = True
    mixed_dtype: torch.dtype | None = None  # after the early finish
    formulas: tuple[Slotted, ...] = ()  # on values, with their slots counted among those of `after`
    distortion: tuple[Slotted, ...] = ()  # the one that its warp is, if any
    weights: tuple[Slotted, ...] = ()  # those of its filter


class Move(NamedTuple):
    """One slot, as a segmentation mask sees it, with the size of its input."""

    slot: int
    height: int  # 0 where each image has its own
    width: int  # then the stage of their sizes
    kind: int  # a crop's padding, or one of the kinds below


MOVE_OP, MOVE_RESIZED, MOVE_SCALED = -1, -2, -3
MOVE_WARP, MOVE_DISTORTION = -4, -8  # each less its padding
MOVE, MOVE_WIDTH = offsets(Move), len(Move._fields)  # the fields' places in a table of them
