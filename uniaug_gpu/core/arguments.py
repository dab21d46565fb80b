"""Checks of constructor arguments, in the forms that torchvision accepts."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from uniaug_gpu.core.forms import MAX_CHANNELS, MAX_SIDE, Numbers, Size
from uniaug_gpu.core.ops import is_number

Fill = float | Sequence[float] | dict[Any, Any] | None
BACKENDS = ("auto", "triton", "numba", "torch", "kornia")
# What torchvision would see an image as. It looks up a dict of fills by that.
TENSOR, PILLOW, ARRAY = "Tensor", "Pillow", "array"
TENSOR_FOR_PILLOW = "Tensor for Pillow"  # one that a pipeline for Pillow images was given
IMAGE_CLASSES = ("Image", TENSOR, PILLOW, "Video", ARRAY)
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}


def one_of(name: str, value: Any, options: tuple[str, ...]) -> str:
    """A string, or an enum whose value is one."""
    chosen = getattr(value, "value", value)
    if not isinstance(chosen, str) or chosen not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name}={chosen!r} is not supported; use one of {listed}")
    return chosen


def is_nearest_exact(given: Any) -> bool:
    """Whether an interpolation is the one nearest of torch's that samples as Pillow's does."""
    return bool(getattr(given, "value", given) == "nearest-exact")


def interpolation(value: Any, *more: str) -> str:
    options = "nearest", "bilinear", "bicubic", *more
    chosen = getattr(value, "value", value)
    if isinstance(chosen, int):
        chosen = _PILLOW_FILTERS.get(chosen, chosen)
    return one_of("interpolation", "nearest" if chosen == "nearest-exact" else chosen, options)


def sampling(name: str) -> dict[str, Any]:
    """The fields of a `LevelOps` for an interpolation."""
    return {"bilinear": name == "bilinear", "bicubic": name == "bicubic"}


def integer(name: str, value: Any, low: int, high: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low} to {high}, got {value}")
    return int(value)


def number(name: str, value: Any, low: float, high: float) -> float:
    if not is_number(value):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (low <= value <= high and math.isfinite(value)):
        raise ValueError(f"{name} must be a finite number from {low:g} to {high:g}, got {value}")
    return float(value)


def listed(value: Any) -> list[Any]:
    if isinstance(value, (np.ndarray, torch.Tensor)):
        return value.flatten().tolist()
    items = value if isinstance(value, (list, tuple)) else [value]
    return [own.item() if isinstance(own, torch.Tensor) and own.ndim == 0 else own for own in items]


def by_class(value: dict[Any, Any]) -> dict[str, Any]:
    """One of torchvision's dicts of fills or dtypes, by the names of its classes."""
    named = {}
    for kind, entry in value.items():
        is_pillow = getattr(kind, "__module__", "").startswith("PIL.")
        named[PILLOW if is_pillow else getattr(kind, "__name__", kind)] = entry
    return named


def for_images(value: Any, *preferred: str) -> Any:
    """A value, or a dict's entry for images: that of the `preferred` names, or else of any."""
    if not isinstance(value, dict):
        return value
    named = by_class(value)
    return next(
        (named[key] for key in (*preferred, *IMAGE_CLASSES, "others") if key in named), None
    )


def for_masks(value: Any) -> Any:
    """Only a dict says anything of masks."""
    named = by_class(value) if isinstance(value, dict) else {}
    return named.get("Mask", named.get("others"))


def per_channel(name: str, value: Any) -> Numbers:
    items = listed(0 if for_images(value) is None else for_images(value))
    are_numbers = all(is_number(item) and abs(item) < 1e38 for item in items)
    if not (are_numbers and 0 < len(items) <= MAX_CHANNELS):
        raise ValueError(
            f"{name}={value!r} is not supported; give one finite number, or one for each channel"
        )
    return tuple(map(float, items))


def interval(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    items = listed(value)
    if len(items) != 2:
        raise ValueError(f"{name} must be a pair (low, high), got {value!r}")
    first, last = (number(name, item, low, high) for item in items)
    if first > last:
        raise ValueError(f"{name} must be (low, high) with low <= high, got {value!r}")
    return first, last


def size(name: str, value: Any) -> Size:
    items = [integer(name, item, 1, MAX_SIDE) for item in listed(value)]
    if len(items) not in (1, 2):
        raise ValueError(f"{name} must be a side or (height, width), got {value!r}")
    return items[0], items[-1]


def refuse_inplace(inplace: bool) -> None:
    if inplace:
        raise ValueError("inplace=True is not supported: no step changes its input. Leave it out")
