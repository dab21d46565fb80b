"""A compiled pipeline: a frozen tree of plain data. It names a module by its number in the call.

`torch.compile` reads a program as a constant, which works for fields and not for properties.
"""

from __future__ import annotations

from typing import NamedTuple

from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.core.sizes import Rule
from uniaug_gpu.inputs.arguments import Returns


class Segment(NamedTuple):
    """Consecutive built-in steps, which one operator draws for and one applies."""

    steps: str  # the operators' text
    widths: tuple[int, ...] = ()  # the slots of each step
    first_slot: int = 0
    rules: tuple[Rule, ...] = ()  # by which it changes sizes
    channels: int | None = None  # of its result, if it sets them
    channels_last: bool = False  # whether it interleaves a list's channels
    starts_with_resize: bool = False  # to one size
    live: tuple[int, ...] = ()  # modules whose chains come in a tensor
    own_ops: int | None = None  # a policy that may hold the user's ops. It is the only step
    colour_step: str = ""  # the name of the first step that needs 8-bit colour
    converts_first: bool = False  # to floats, before that step
    mixes: bool = False
    needs_labels: bool = False
    mask_fill: float | None = None  # for a positional `Mask`
    moves: bool = False
    distorts: bool = False  # boxes or keypoints. Then it is one `Distort` step
    draws_sizes: bool = False  # then it is one `Sized` step


class Tiling(NamedTuple):
    draws: Segment  # its `Tiles` step
    crop: Segment  # that puts one image on the canvas
    size: tuple[int, int]


class Edit(NamedTuple):
    action: str  # one of those in `declarations`
    kind: str  # of the targets that it changes
    setting: str | None = None  # a format, or a clamping mode
    min_size: float = 0.0
    min_area: float = 0.0
    min_visibility: float = 0.0


class ImageClass(NamedTuple):
    """What the images would be in torchvision, unless the user's code has changed that since."""

    name: str
    since: int = -1  # the number of the conversion that made them so
    is_square: bool = True  # it is only looked up for a program that `asks_for_shape`


class UserCode(NamedTuple):
    module: int
    is_per_image: bool
    image_class: ImageClass
    is_last: bool = False  # so that it may return anything


class Hooked(NamedTuple):
    """One of our modules with the user's hooks or `forward`, which must be called."""

    module: int
    training: bool
    widths: tuple[int, ...]
    first_slot: int
    nodes: tuple[Node, ...]  # what it would do without them


class Branch(NamedTuple):
    nodes: tuple[Node, ...]
    join: Segment | None  # blends it into the earlier branches. The first has none


class Fork(NamedTuple):
    """Branches on one source, of which each image keeps one, or a blend."""

    branches: tuple[Branch, ...]
    label_smoothing: float
    sizes_may_differ: bool


class Views(NamedTuple):
    branches: tuple[tuple[Node, ...], ...]


Node = Segment | Tiling | Edit | UserCode | Hooked | Fork | Views


class Program(NamedTuple):
    nodes: tuple[Node, ...]
    widths: tuple[int, ...]  # the slots of each place in a plan
    is_one_step: bool  # and no container, so that its plans have no `widths`
    is_random: bool
    special_ops: tuple[int, ...]  # that its plans may hold
    nodes_needing_pixels: int  # to draw a plan: up to the last user's code before a draw
    stacks: bool  # it mixes, so it takes a list of one size as a batch
    blends: bool  # an image with changed copies of itself, so that no target can follow
    mixes_up: bool
    cuts: bool
    mirroring_step: str  # the name of one whose border reflects the image
    rearranges: bool  # it joins or drops objects
    reads_boxes: bool  # to draw
    on_host: bool  # a shape depends on a draw, so the plan stays on the CPU
    keeps_indices: bool  # of a palette, since no step needs colours
    mask_fills: tuple[float, ...]  # those that its steps' dicts name
    fills_by_step: bool  # they name several, and each step that pads names its own
    asks_for_shape: bool  # it has another way for images that are not square
    returns: Returns


NO_STEPS = Segment(segment_text([]))  # it only gathers rows, or gives the sizes
