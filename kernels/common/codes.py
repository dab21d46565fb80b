"""The table of ops: each one's code, name, values and traits. Code asks for an op by its name,
or for a named set such as `MOVES`, and never tests a range of codes.

Stored plans hold the codes, so never renumber. A new op takes a free code below `FIRST_CUSTOM`.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

FLOAT32_MAX = 3.4028234663852886e38
VALUES = 4  # float32 values that follow each op in a plan
SKIP = 0  # a slot that leaves its image as it is
FIRST_CUSTOM = 64  # the user's own ops


class Trait(enum.Flag):
    NONE = 0
    LEVELS = enum.auto()  # defined on 8-bit levels. Any other op belongs to the step that drew it
    MOVES = enum.auto()  # an affine map, which masks follow
    SWITCHES_BITS = enum.auto()
    BLENDS = enum.auto()  # with a plainer image
    MEASURES = enum.auto()  # needs statistics of the whole image
    # Any other function of one pixel's channels. It is compiled only into steps that name it.
    BY_PIXEL = enum.auto()


class Value(NamedTuple):
    meaning: str
    low: float = -FLOAT32_MAX
    high: float = FLOAT32_MAX


class Op(NamedTuple):
    code: int
    name: str
    values: tuple[Value, ...]
    traits: Trait = Trait.NONE


TABLE: dict[int, Op] = {}


def _row(code: int, name: str, traits: Trait, *values: Value) -> int:
    assert code not in TABLE, f"{name} and {TABLE[code].name} share a code"
    TABLE[code] = Op(code, name, values, traits)
    return code


def _level_op(code: int, name: str, traits: Trait, *values: Value) -> int:
    return _row(code, name, traits | Trait.LEVELS, *values)


_FACTOR = Value("factor", 0.0)
_CORNER = Value("top", -65536, 65536), Value("left", -65536, 65536)
_BOX = *_CORNER, Value("height", 0, 65536), Value("width", 0, 65536)
_SHARES = "side as a share of the width", "centre x as a share", "centre y as a share"

IDENTITY = _level_op(1, "identity", Trait.NONE)
SHEAR_X = _level_op(2, "shear_x", Trait.MOVES, Value("shear factor"))
SHEAR_Y = _level_op(3, "shear_y", Trait.MOVES, Value("shear factor"))
TRANSLATE_X = _level_op(4, "translate_x", Trait.MOVES, Value("share of the width"))
TRANSLATE_Y = _level_op(5, "translate_y", Trait.MOVES, Value("share of the height"))
ROTATE = _level_op(6, "rotate", Trait.MOVES, Value("angle in degrees", -1e9, 1e9))
HFLIP = _level_op(7, "hflip", Trait.MOVES)
VFLIP = _level_op(8, "vflip", Trait.MOVES)
INVERT = _level_op(9, "invert", Trait.SWITCHES_BITS)
SOLARIZE = _level_op(10, "solarize", Trait.SWITCHES_BITS, Value("threshold", 0, 256))
POSTERIZE = _level_op(11, "posterize", Trait.SWITCHES_BITS, Value("number of bits", 0, 8))
AUTOCONTRAST = _level_op(12, "autocontrast", Trait.MEASURES)
EQUALIZE = _level_op(13, "equalize", Trait.MEASURES)
CONTRAST = _level_op(14, "contrast", Trait.BLENDS | Trait.MEASURES, _FACTOR)
COLOR = _level_op(15, "color", Trait.BLENDS, _FACTOR)
BRIGHTNESS = _level_op(16, "brightness", Trait.BLENDS, _FACTOR)
SHARPNESS = _level_op(17, "sharpness", Trait.BLENDS, _FACTOR)
CUTOUT = _level_op(18, "cutout", Trait.NONE, *(Value(share, 0, 1) for share in _SHARES))
HUE = _level_op(19, "adjust_hue", Trait.BY_PIXEL, Value("share of a turn", -0.5, 0.5))
CROP = _row(20, "crop", Trait.NONE, *_BOX)
RESIZED_CROP = _row(21, "resized_crop", Trait.NONE, *_BOX)
ERASE = _row(22, "erase", Trait.NONE, *_BOX)
LIGHTING = _row(23, "lighting", Trait.NONE, *(Value(f"{c} offset", -1e6, 1e6) for c in "RGB"))
SOLARIZE_ADD = _level_op(24, "solarize_add", Trait.BY_PIXEL, Value("levels", 0, 128))
BICUBIC_CROP = _row(25, "bicubic_crop", Trait.NONE, *_BOX)  # where the filter is drawn too
BLUR = _row(26, "blur", Trait.NONE, Value("sigma", 0))
NOISE = _row(27, "noise", Trait.NONE, Value("first key"), Value("second key"))
MIXUP = _row(28, "mixup", Trait.NONE, Value("the partner's share", 0, 1))
CUTMIX = _row(29, "cutmix", Trait.NONE, *(Value(share, 0, 1) for share in _SHARES))
BRANCH = _row(30, "branch", Trait.NONE, Value("the share of the branch before it", 0, 1))
PAD = _row(31, "pad", Trait.NONE, *_CORNER)  # the result's corner, as a crop's
_SCALED = (Value(f"scaled {side}", 1, 65536) for side in ("height", "width"))
SCALED_CROP = _row(32, "scaled_crop", Trait.NONE, *_CORNER, *_SCALED)
_ANGLES = [Value(f"{name} in degrees", -1e6, 1e6) for name in ("angle", "x shear", "y shear")]
AFFINE = _row(33, "affine", Trait.NONE, _ANGLES[0], Value("scale", 1e-4, 1e4), *_ANGLES[1:])
SHIFT = _row(34, "shift", Trait.NONE, *(Value(f"{axis} in pixels", -65536, 65536) for axis in "xy"))
_POINTS = [Value(f"{axis} of a corner", -65536, 65536) for axis in "xyxy"]
TOP_CORNERS = _row(35, "top_corners", Trait.NONE, *_POINTS)  # of a perspective: left, then right
BOTTOM_CORNERS = _row(36, "bottom_corners", Trait.NONE, *_POINTS)  # right, then left
SIZE = _row(37, "size", Trait.NONE, Value("height", 1, 65536), Value("width", 1, 65536))  # drawn
PERMUTE = _row(38, "permute_channels", Trait.NONE, *[Value("key", 0, 1)] * VALUES)
MOSAIC = _row(39, "mosaic", Trait.NONE, *(Value(share, 0, 1) for share in _SHARES[1:]))
_PARAMETERS = [Value("parameter")] * VALUES
FORMULA = _row(40, "formula", Trait.NONE, *_PARAMETERS)
DISTORTION = _row(41, "distortion", Trait.NONE, *_PARAMETERS)
FILTER = _row(42, "filter", Trait.NONE, *_PARAMETERS)
SIZED_BLUR = _row(43, "sized_blur", Trait.NONE, Value("sigma", 0), Value("the kernel's side", 0))
CLAHE = _row(44, "clahe", Trait.NONE, Value("clip limit", 0))
JPEG = _row(45, "jpeg", Trait.NONE, Value("quality", 1, 100))
_SCALES = Value("x scale", 1e-4, 1e4), Value("y scale, or 0 for the same", 0, 1e4)
STRETCH = _row(46, "stretch", Trait.NONE, _ANGLES[0], *_SCALES, Value("shifts are fractions", 0, 1))
_SHIFTS = [Value(f"{axis} shift", -65536, 65536) for axis in "xy"]
SKEW = _row(47, "skew", Trait.NONE, *_SHIFTS, *_ANGLES[1:])


def _having(trait: Trait) -> frozenset[int]:
    return frozenset(code for code, op in TABLE.items() if trait in op.traits)


LEVEL_OPS = _having(Trait.LEVELS)
MOVES = _having(Trait.MOVES)
SWITCHES_BITS = _having(Trait.SWITCHES_BITS)
BLENDS = _having(Trait.BLENDS)
MEASURES = _having(Trait.MEASURES)
BY_PIXEL = _having(Trait.BY_PIXEL)
COMMON = LEVEL_OPS - BY_PIXEL  # what every policy can replay
PADS = MOVES - {HFLIP, VFLIP}  # they may bring in pixels from outside
NEED_COLOUR = frozenset((COLOR, HUE))
SHEARS = frozenset((SHEAR_X, SHEAR_Y))
TRANSLATIONS = frozenset((TRANSLATE_X, TRANSLATE_Y))

# What the cutout op paints, as red | green << 8 | blue << 16.
CUTOUT_RGB = 125 | 123 << 8 | 114 << 16
CUTOUT_GREY = 123

POSITION_BITS = 12  # after the point, in the position of an interpolated sample
DISTORTION_BITS = 10  # the same in a distortion's
CUBIC_BITS = 11  # in each of a bicubic sample's weights
BLUR_BITS, FLOAT_BLUR_BITS = 16, 24  # in a blur's weights

NEAREST, LINEAR, CUBIC = 0, 2, 4  # filters, by the pixels that they weigh when they do not reduce
SUM, MEAN, LEAST, MOST, MEDIAN = range(5)  # what a `Filter` makes of a pixel's neighbours
MOST_RADIUS, MOST_MEDIAN_RADIUS = 31, 7  # a median counts its taps in a byte
FLAT, BY_CHANNEL, BY_VALUE = 0, 1, 2  # an erased box has a fill, or so many normal deviates

CONSTANT, EDGE, REFLECT, SYMMETRIC = 0, 1, 2, 3  # what lies outside the image
MIRRORS = frozenset((REFLECT, SYMMETRIC))
MOST_OUTSIDE = 1 << 20  # pixels. A warp's border is followed this far
