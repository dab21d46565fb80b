"""Arguments in the forms that Albumentations accepts, and OpenCV's numbers for them."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

from uniaug_gpu.core import arguments
from uniaug_gpu.core.forms import MAX_CHANNELS
from uniaug_gpu.core.ops import is_number
from uniaug_gpu.core.steps.warps import Range
from uniaug_gpu.kernels.common import codes

Limit = float | tuple[float, float]
Fill = float | tuple[float, ...]
NEAREST, LINEAR, CUBIC, AREA, LANCZOS = range(5)  # cv2.INTER_*
CONSTANT, REPLICATE, REFLECT, WRAP, REFLECT_101 = range(5)  # cv2.BORDER_*
_LARGE = 1e6
_BORDERS = {
    CONSTANT: codes.CONSTANT,
    REPLICATE: codes.EDGE,
    REFLECT: codes.SYMMETRIC,
    REFLECT_101: codes.REFLECT,
}


def covered(transform: Any, **allowed: tuple[Any, ...]) -> None:
    """Raise unless each of these arguments has one of the values that we cover."""
    for name, values in allowed.items():
        given = getattr(transform, name)
        if not (isinstance(given, (str, int, float, type(None))) and given in values):
            raise ValueError(
                f"{type(transform).__name__}'s {name}={given!r:.80} is left out of "
                f"uniaug_gpu.albumentations, which takes {' or '.join(map(repr, values))}"
            )


def pair(name: str, value: Any, low: float = -_LARGE, high: float = _LARGE) -> Range:
    """One number stands for both ends."""
    ends = [arguments.number(name, end, low, high) for end in arguments.listed(value)]
    return arguments.interval(name, ends * 2 if is_number(value) else sorted(ends), low, high)


def symmetric(name: str, value: Any, most: float = _LARGE) -> Range:
    """One number reaches to both sides of 0."""
    return pair(name, (-value, value) if is_number(value) else value, -most, most)


def up_to(name: str, value: Any, least: float, most: float = _LARGE) -> Range:
    """One number is the upper end."""
    return pair(name, (least, value) if is_number(value) else value, least, most)


def whole(ends: Range) -> Range:
    """A range that gives each whole number of another equally often, when it is rounded down."""
    return int(ends[0]), int(ends[1]) + 0.9999


def odd_sides(name: str, value: Any) -> tuple[int, int]:
    """The least and the greatest side of a kernel."""
    low, high = (max(int(end), 3) | 1 for end in up_to(name, value, 0, 255))
    return low, high


def mask_fill(value: Any) -> float:
    labels = set(arguments.per_channel("fill_mask", value))
    if len(labels) > 1:
        raise ValueError(f"fill_mask={value!r} is left out: all of a mask's channels get one label")
    return labels.pop()


def border(transform: Any) -> dict[str, Any]:
    """The fields of a step that pads."""
    covered(transform, border_mode=tuple(_BORDERS))
    fill = arguments.per_channel("fill", transform.fill)
    return {"mode": _BORDERS[transform.border_mode], "fill": fill}


def warping(transform: Any) -> dict[str, Any]:
    """The fields of a `Warp`. In OpenCV's warps, AREA means LINEAR."""
    samplings = {
        NEAREST: codes.NEAREST,
        LINEAR: codes.LINEAR,
        CUBIC: codes.CUBIC,
        AREA: codes.LINEAR,
    }
    covered(transform, interpolation=tuple(samplings), mask_interpolation=(NEAREST,))
    return {"sampling": samplings[transform.interpolation], **border(transform)}


def resizing(transform: Any) -> dict[str, Any]:
    """The fields of a `Resample` that works as OpenCV's does."""
    covered(transform, interpolation=(NEAREST, LINEAR, CUBIC), mask_interpolation=(NEAREST,))
    if hasattr(transform, "area_for_downscale"):
        covered(transform, area_for_downscale=(None,))
    return {
        "nearest": transform.interpolation == NEAREST,
        "cubic": transform.interpolation == CUBIC,
        "like_torch": True,
        "antialias": False,
        "masks_floor": True,
    }


def channels_for(values: Sized) -> tuple[int, int]:
    """The least and the most channels that one value, or one for each channel, suit."""
    return (1, MAX_CHANNELS) if len(values) == 1 else (len(values), len(values))
