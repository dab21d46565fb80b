"""The float64 table of a call's maps, and the list of moves that it is made from.

The table has a `Map` for each image and each move. `formulas/maps.py` makes it, and boxes,
keypoints and inversion read nothing else.
"""

from typing import NamedTuple

from torch import Tensor

from uniaug_gpu.kernels.common.samplers import offsets

STAYS, BY_OP, CROPS, RESIZES, SCALES, WARPS = range(6)  # the kinds of move
# What a frame does to the objects beyond it. It clips boxes; it also empties those whose centre is
# outside; or it is all that is shown of its image, so that keypoints outside are gone too.
CLIPS, KEEPS_CENTRES, CONFINES = range(3)
MOST_VERTICES = 20  # of what is left of a box. Each frame that is turned against it adds up to 4
NAN = float("nan")  # a keypoint that is gone
POLYGON_ROOM = 4 * MOST_VERTICES  # the float64 that a box needs to work in


class Move(NamedTuple):
    """One slot of a plan that moves pixels."""

    kind: int
    slot: int
    height: int  # of its source, or 0 where each image has its own
    width: int  # then the stage of their sizes
    result_height: int  # the same for its result
    result_width: int
    frame: int = CLIPS
    whole_pixels: bool = False  # a policy's translations are rounded
    op: int = 0  # the rest are a warp's
    more_op: int = 0  # of its second slot
    has_centre: bool = False
    centre_x: float = 0.0
    centre_y: float = 0.0


class Map(NamedTuple):
    """A 3x3 matrix, row by row, from a point of a move's source to its result. Its divisor is 1 at
    the source's centre. The first map of a table stays, and gives the size of the source."""

    a: float
    b: float
    c: float
    d: float
    e: float
    f: float
    g: float
    h: float
    i: float
    width: float  # of the result
    height: float
    frame: float


MOVE, MOVE_WIDTH = offsets(Move), len(Move._fields)
MAP, MAP_WIDTH = offsets(Map), len(Map._fields)


class Objects(NamedTuple):
    """What goes through a table. Boxes and keypoints are contiguous (groups, N, numbers) floats, or
    None. A group has the row of the table that its `rows` name, or else that of its own number."""

    boxes: Tensor | None = None
    box_rows: Tensor | None = None
    clips: bool = True
    least_share: float = 0.0  # a box of which less is visible becomes empty
    keypoints: Tensor | None = None
    keypoint_rows: Tensor | None = None
    order: tuple[int, ...] = ()  # of an object's keypoints in a mirror

    @property
    def are_rotated(self) -> bool:
        return self.boxes is not None and self.boxes.shape[2] == 8
