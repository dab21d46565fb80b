"""torchvision's `tv_tensors`: their plain tensors, their conventions, and their classes put back.

torchvision is slow to import, and whoever holds one of its tensors has done so already.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch
from torch import Tensor

TARGETS = {"Mask": "masks", "BoundingBoxes": "boxes", "KeyPoints": "keypoints"}
CORNERS = "XYXYXYXY"
UPRIGHT, ROTATED = ("XYXY", "XYWH", "CXCYWH"), (CORNERS, "XYWHR", "CXCYWHR")  # formats of boxes
_NAMES = ("Image", "Video", *TARGETS)


def name_of(given: Any) -> str:
    """That of its class in torchvision, or ""."""
    if type(given) is Tensor or not isinstance(given, Tensor):
        return ""
    return _name_of_class(type(given))


@functools.cache
def _name_of_class(kind: type) -> str:
    theirs = sys.modules.get("torchvision.tv_tensors")
    for name in () if theirs is None else _NAMES:
        if issubclass(kind, getattr(theirs, name)):
            return name
    return ""


def plain(given: Any) -> Any:
    return given.as_subclass(Tensor) if name_of(given) else given


def like(values: Tensor, given: Any, size: list[int] | None = None) -> Tensor:
    """A tensor in the class of another. `size` is the new canvas of boxes and keypoints."""
    name = name_of(given)
    if not name:
        return values
    if name in ("Image", "Mask"):  # which have no attributes
        return values.as_subclass(type(given))
    canvas = {"canvas_size": tuple(size)} if size and hasattr(given, "canvas_size") else {}
    return sys.modules["torchvision.tv_tensors"].wrap(values, like=given, **canvas)


def row_of(each: Any, row: int) -> Any:
    """One image's part of a list or of a tensor, in the same class."""
    return like(each[row], each) if isinstance(each, Tensor) else each[row]


def format_of(given: Any) -> str:
    if name_of(given) == "BoundingBoxes":
        return given.format.name
    return CORNERS if plain(given).shape[-1:] == (8,) else "XYXY"


def check(given: Any, size: list[int] | None) -> None:
    """Raise unless boxes or keypoints can follow images of this size, if one is given."""
    if size and name_of(given) and list(getattr(given, "canvas_size", size)) != size:
        raise ValueError(
            f"the {name_of(given)} have a canvas_size of {tuple(given.canvas_size)}, "
            f"and their image is {tuple(size)}"
        )


def clamping_of(boxes: list[Tensor]) -> str | None:
    """The `clamping_mode` of a batch's boxes."""
    modes = [getattr(each, "clamping_mode", "soft") for each in boxes] or ["soft"]
    if len({mode is None for mode in modes}) > 1:
        raise ValueError("either all of a batch's boxes have clamping_mode=None, or none has")
    return modes[0]


def as_boxes(boxes: Tensor, size: list[int], form: str, clamping: str | None) -> Tensor:
    theirs = sys.modules["torchvision.tv_tensors"]
    wrapped: Any = boxes.as_subclass(theirs.BoundingBoxes)
    wrapped.format, wrapped.canvas_size = theirs.BoundingBoxFormat[form], tuple(size)
    wrapped.clamping_mode = clamping
    return wrapped


def _converted(boxes: Tensor, old: str, new: str) -> Tensor:
    from torchvision.transforms.v2.functional import convert_bounding_box_format

    return convert_bounding_box_format(boxes, old, new)


def _are_pixels(given: Tensor) -> bool:
    """Whole keypoints name pixels, whose centres lie half a pixel further."""
    return name_of(given) == "KeyPoints" and not given.is_floating_point()


def in_our_terms(numbers: Tensor, given: Tensor) -> Tensor:
    form = format_of(given)
    if form in ("XYXY", CORNERS):
        return numbers + 0.5 if _are_pixels(given) else numbers
    if form in ROTATED:
        return _converted(numbers, form, CORNERS)
    low = numbers[..., :2] if form == "XYWH" else numbers[..., :2] - numbers[..., 2:] / 2
    return torch.cat([low, low + numbers[..., 2:]], -1)


def in_their_terms(numbers: Tensor, given: Tensor, form: str) -> Tensor:
    dtype = plain(given).dtype  # each look at a subclass takes several microseconds
    are_whole = not dtype.is_floating_point and name_of(given) != ""
    if form in ROTATED:
        numbers = _converted(numbers, CORNERS, form)
    if form == "CXCYWH":  # whose corners may lie between whole numbers
        numbers = torch.cat(
            [(numbers[..., :2] + numbers[..., 2:]) / 2, numbers[..., 2:] - numbers[..., :2]], -1
        )
    if are_whole:
        numbers = numbers.floor() if _are_pixels(given) else (numbers - 0.5).ceil()
    if form == "XYWH":
        numbers = torch.cat([numbers[..., :2], numbers[..., 2:] - numbers[..., :2]], -1)
    return numbers.to(dtype) if are_whole or dtype.is_floating_point else numbers
