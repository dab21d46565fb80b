"""The closed set of ways to draw one slot of a plan, and the float64 table that holds them.

A table has a row for each slot: a `Header`, then one sampler's fields. The rows of choices
and of gates follow. Code reads a field through its offset by name, as in `row + AREA.chance`.
`formulas/draws.py` has each sampler's arithmetic.

Draws come from Philox 4x32-10, keyed by the seed. Its counter is (image, 32 * slot + block, call),
and each block gives four numbers. Seeded results depend on which number each field takes, so that
never changes for a released sampler.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

BLOCKS = 32  # of random numbers for each slot
FIRST_GATE_BLOCK, MOST_GATES = 24, 8  # the last blocks are for the containers that start at a slot
UNIFORM_PROBABILITY = -1.0  # a choice whose probability is itself drawn
BETWEEN, EITHER = 0, 1  # a magnitude lies between a choice's two, or is one of them
AS_IS, PIXELS, WHOLE_PIXELS = 0, 1, 2  # the last: a share of the side, rounded to zero in pixels
OWN_SIZE, FITTED, SHORT_SIDE = 0, 1, 2  # what a `Scaled` factor multiplies
DOWNWARD = 2  # for a centred `Box`
TO_SIZE, TO_MULTIPLE = 1, 2  # how a `Box` pads each side that is too short


class Header(NamedTuple):
    kind: int
    height: int  # of the images that the slot gets, or 0 where each has its own
    width: int  # then it is the stage of their sizes, as `core.sizes.stages` has them
    gates: int  # where they start in the table
    gate_count: int


class Gate(NamedTuple):
    """It is open where its container's one uniform number lies in [low, high)."""

    slots_back: int  # to the container's first slot
    depth: int  # of the containers within that one
    low: float
    high: float
    # Or the container draws a number for each of `steps`, and it is the rank of that of `step`.
    steps: int = 0
    step: int = 0


class Choice(NamedTuple):
    """One op with its chance and its magnitudes."""

    op: int
    probability: float = 1.0
    low: float = 0.0
    high: float = 0.0
    mix: int = BETWEEN
    unit: int = AS_IS


class Chain(NamedTuple):
    """One link of a chain of choices. The chain is picked uniformly, by its first link's slot."""

    link: int
    length: int
    chains: int  # how many. A live table starts with its own count
    start: int = 0  # of the chains, in this table or among the live ones
    live: bool = False  # the chains are in a tensor that a module may rewrite between calls


class Box(NamedTuple):
    """A box of one size, at a uniform place.

    On each axis its room is the image's side plus `spare`. If that is negative, the image lies
    within the box. Its place is counted from `margin` before the image.
    """

    op: int
    centred: int  # 1 rounds half to even, and DOWNWARD down
    spare_y: int
    spare_x: int
    margin_y: int
    margin_x: int
    height: int
    width: int
    corner: int = 0  # 1 to 4 put it into one, in reading order
    padding: int = 0  # TO_SIZE or TO_MULTIPLE. It then holds the whole image, and has no margin


class Area(NamedTuple):
    """torchvision's search for a box of uniform area and log-uniform aspect."""

    op: int
    chance: float
    attempts: int
    inset: bool  # the box must be smaller than the image, and is skipped if none is found
    least_scale: float
    scale_span: float
    least_log_ratio: float
    log_ratio_span: float
    least_ratio: float  # these two shape the centred box that stands in if none is found
    most_ratio: float
    other_op: int = 0  # if there is one, half of the images get it


class Deviates(NamedTuple):
    """Three values, each a weighted sum of the same three normal deviates."""

    op: int
    weights: tuple[float, ...]  # 3x3, which takes the rest of the row


class Ranges(NamedTuple):
    """Four values, each uniform in a range of its own."""

    op: int
    in_pixels: bool  # they are shares of the width and the height in turn, and get rounded
    ends: tuple[float, ...]  # each one's low end and span, which take the rest of the row

    @classmethod
    def of(cls, op: int, ranges: Sequence[tuple[float, float]], in_pixels: bool = False) -> Ranges:
        return cls(op, in_pixels, tuple(end for low, high in ranges for end in (low, high - low)))


class Corners(NamedTuple):
    """Two of a perspective's four corners. All are drawn at its first slot, as torchvision draws
    them, and the image is skipped unless they are convex."""

    op: int
    link: int  # 0 for the top two, and 1 for the bottom two
    chance: float
    distortion: float


class Scaled(NamedTuple):
    """A size from a uniform factor, and a place in it for a box, as `Box` has."""

    op: int
    centred: bool
    height: int  # of the box
    width: int
    least: float
    span: float
    of: int  # OWN_SIZE, FITTED into the next two, or a SHORT_SIDE of one pixel
    fit_height: int
    fit_width: int


class Insets(NamedTuple):
    """Two of a perspective's corners, as `Corners`, for Albumentations' draw: four points move
    inward by normal deviates, and what they enclose fills the image."""

    op: int
    link: int
    least: float  # of the deviates' spread, as a fraction of the sides
    span: float


Sampler = Chain | Box | Area | Deviates | Ranges | Corners | Scaled | Insets
KINDS = (Chain, Box, Area, Deviates, Ranges, Corners, Scaled, Insets)
DRAW_CHAIN, DRAW_BOX, DRAW_AREA, DRAW_DEVIATES = range(4)
DRAW_RANGES, DRAW_CORNERS, DRAW_SCALED, DRAW_INSETS = range(4, 8)


def offsets(record: Any, first: int = 0) -> Any:
    """A record whose fields hold their own places in a row."""
    return record(*range(first, first + len(record._fields)))


def flat_fields(record: tuple[Any, ...]) -> list[Any]:
    """A record's numbers in order, with those of the tuples that it holds."""
    flat: list[Any] = []
    for field in record:
        flat += flat_fields(field) if isinstance(field, tuple) else (field,)
    return flat


HEADER, CHOICE, GATE = offsets(Header), offsets(Choice), offsets(Gate)
CHAIN, BOX, AREA, DEVIATES, RANGES, CORNERS, SCALED, INSETS = (
    offsets(own, len(HEADER)) for own in KINDS
)
CHOICE_WIDTH, GATE_WIDTH = len(CHOICE), len(GATE)
ROW_WIDTH = len(HEADER) + len(AREA)
