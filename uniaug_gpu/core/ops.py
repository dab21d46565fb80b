"""Every op that a plan can name, with the values that it takes."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from uniaug_gpu.kernels.common import codes

MAX_OPS = 32  # for one image in one policy
MAX_SIDE = 16384  # keeps Pillow, and us, in 16.16 fixed point
FLOAT32_MAX = 3.4028234663852886e38


class Value(NamedTuple):
    meaning: str
    low: float = -FLOAT32_MAX
    high: float = FLOAT32_MAX


class Op(NamedTuple):
    code: int
    values: tuple[Value, ...] = ()


_FACTOR = (Value("factor", 0.0),)
_CORNER = Value("top", -65536, 65536), Value("left", -65536, 65536)
_BOX = *_CORNER, Value("height", 0, 65536), Value("width", 0, 65536)
OPS = {
    "identity": Op(codes.IDENTITY),
    "shear_x": Op(codes.SHEAR_X, (Value("shear factor"),)),
    "shear_y": Op(codes.SHEAR_Y, (Value("shear factor"),)),
    "translate_x": Op(codes.TRANSLATE_X, (Value("share of the width"),)),
    "translate_y": Op(codes.TRANSLATE_Y, (Value("share of the height"),)),
    "rotate": Op(codes.ROTATE, (Value("angle in degrees", -1e9, 1e9),)),
    "hflip": Op(codes.HFLIP),
    "vflip": Op(codes.VFLIP),
    "invert": Op(codes.INVERT),
    "solarize": Op(codes.SOLARIZE, (Value("threshold", 0, 256),)),
    "posterize": Op(codes.POSTERIZE, (Value("number of bits", 0, 8),)),
    "autocontrast": Op(codes.AUTOCONTRAST),
    "equalize": Op(codes.EQUALIZE),
    "contrast": Op(codes.CONTRAST, _FACTOR),
    "color": Op(codes.COLOR, _FACTOR),
    "brightness": Op(codes.BRIGHTNESS, _FACTOR),
    "sharpness": Op(codes.SHARPNESS, _FACTOR),
    "cutout": Op(
        codes.CUTOUT,
        (
            Value("side as a share of the width", 0, 1),
            Value("centre x as a share", 0, 1),
            Value("centre y as a share", 0, 1),
        ),
    ),
    "adjust_hue": Op(codes.HUE, (Value("share of a turn", -0.5, 0.5),)),
    "crop": Op(codes.CROP, _BOX),
    "resized_crop": Op(codes.RESIZED_CROP, _BOX),
    "erase": Op(codes.ERASE, _BOX),
    "lighting": Op(codes.LIGHTING, tuple(Value(f"{c} offset", -1e6, 1e6) for c in "RGB")),
}
NAMES = {op.code: name for name, op in OPS.items()}
POLICY_OPS = tuple(name for name, op in OPS.items() if op.code <= codes.HUE)


def unknown_op(name: object, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"unknown op {name!r}.{hint} The ops are {', '.join(known)}"


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def check_magnitudes(name: str, kinds: Sequence[Value], values: Sequence[object]) -> None:
    """Raise a ValueError unless `values` are possible for an op that takes `kinds`."""
    if len(values) != len(kinds):
        wanted = ", ".join(kind.meaning for kind in kinds) or "no value"
        raise ValueError(f"{name} takes {len(kinds)} value(s) ({wanted}), got {list(values)}")
    for kind, value in zip(kinds, values, strict=True):
        if is_number(value) and kind.low <= value <= kind.high:  # type: ignore[operator]
            continue
        allowed = f"a number from {kind.low:g} to {kind.high:g}"
        if kind.high == FLOAT32_MAX:
            allowed = "a finite number" + (" of at least 0" if kind.low == 0 else "")
        shown = "NaN" if isinstance(value, float) and math.isnan(value) else repr(value)
        raise ValueError(f"{name}'s magnitude ({kind.meaning}) must be {allowed}, got {shown}")
