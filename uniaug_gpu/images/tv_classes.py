"""torchvision's `tv_tensors`: their plain tensors, their conventions, and their classes put back.

torchvision is slow to import, and whoever holds one of its tensors has done so already.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

TARGETS = {"Mask": "masks", "BoundingBoxes": "boxes", "KeyPoints": "keypoints"}
_NAMES = ("Image", "Video", *TARGETS)


def name_of(given: Any) -> str:
    """That of its class in torchvision, or ""."""
    if type(given) is Tensor or not isinstance(given, Tensor):
        return ""
    theirs = sys.modules.get("torchvision.tv_tensors")
    for name in () if theirs is None else _NAMES:
        if isinstance(given, getattr(theirs, name)):
            return name
    return ""


def plain(given: Any) -> Any:
    return given.as_subclass(Tensor) if name_of(given) else given


def like(values: Tensor, given: Any, size: list[int] | None = None) -> Tensor:
    """A tensor in the class of another. `size` is the new canvas of boxes and keypoints."""
    if not name_of(given):
        return values
    canvas = {"canvas_size": tuple(size)} if size and hasattr(given, "canvas_size") else {}
    return sys.modules["torchvision.tv_tensors"].wrap(values, like=given, **canvas)


def row_of(each: Any, row: int) -> Any:
    """One image's part of a list or of a tensor, in the same class."""
    return like(each[row], each) if isinstance(each, Tensor) else each[row]


def format_of(given: Any) -> str:
    return given.format.name if name_of(given) == "BoundingBoxes" else "XYXY"


def check(given: Any, size: list[int] | None) -> None:
    """Raise unless boxes or keypoints can follow images of this size, if one is given."""
    if format_of(given) not in ("XYXY", "XYWH", "CXCYWH"):
        raise ValueError(
            f"rotated boxes, of the format {format_of(given)}, are not supported: "
            "pass their corners as keypoints"
        )
    if size and name_of(given) and list(getattr(given, "canvas_size", size)) != size:
        raise ValueError(
            f"the {name_of(given)} have a canvas_size of {tuple(given.canvas_size)}, "
            f"and their image is {tuple(size)}"
        )


def are_clipped(boxes: list[Tensor]) -> bool:
    """Whether the boxes of a batch are to be clipped to their images."""
    answers = {
        not name_of(each) or getattr(each, "clamping_mode", "") is not None for each in boxes
    }
    if len(answers) > 1:
        raise ValueError("either all of a batch's boxes have clamping_mode=None, or none has")
    return False not in answers


def _are_pixels(given: Tensor) -> bool:
    """Whole keypoints name pixels, whose centres lie half a pixel further."""
    return name_of(given) == "KeyPoints" and not given.is_floating_point()


def in_our_terms(numbers: Tensor, given: Tensor) -> Tensor:
    if format_of(given) == "XYXY":
        return numbers + 0.5 if _are_pixels(given) else numbers
    low = (
        numbers[..., :2] if format_of(given) == "XYWH" else numbers[..., :2] - numbers[..., 2:] / 2
    )
    return torch.cat([low, low + numbers[..., 2:]], -1)


def in_their_terms(numbers: Tensor, given: Tensor) -> Tensor:
    are_whole = name_of(given) != "" and not given.is_floating_point()
    if format_of(given) == "CXCYWH":  # whose corners may lie between whole numbers
        numbers = torch.cat(
            [(numbers[..., :2] + numbers[..., 2:]) / 2, numbers[..., 2:] - numbers[..., :2]], -1
        )
    if are_whole:
        numbers = numbers.floor() if _are_pixels(given) else (numbers - 0.5).ceil()
    if format_of(given) == "XYWH":
        numbers = torch.cat([numbers[..., :2], numbers[..., 2:] - numbers[..., :2]], -1)
    return numbers.to(given.dtype) if are_whole else numbers
