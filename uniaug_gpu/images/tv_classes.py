"""torchvision's `tv_tensors`: their plain tensors, their conventions, and their classes put back.

torchvision is slow to import, and whoever holds one of its tensors has done so already.
"""

from __future__ import annotations

import sys
import warnings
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


def like(own: Tensor, given: Any, size: list[int] | None = None) -> Tensor:
    """A tensor in the class of another. `size` is the new canvas of boxes and keypoints."""
    if not name_of(given):
        return own
    canvas = {"canvas_size": tuple(size)} if size and hasattr(given, "canvas_size") else {}
    return sys.modules["torchvision.tv_tensors"].wrap(own, like=given, **canvas)


def row_of(each: Any, row: int) -> Any:
    """One image's part of a list or of a tensor, in the same class."""
    return like(each[row], each) if isinstance(each, Tensor) else each[row]


def _format(given: Any) -> str:
    return given.format.name if name_of(given) == "BoundingBoxes" else "XYXY"


def check(given: Any, size: list[int]) -> None:
    """Raise unless boxes or keypoints can follow images of this size, if one is given."""
    if _format(given) not in ("XYXY", "XYWH", "CXCYWH"):
        raise ValueError(
            f"rotated boxes, of the format {_format(given)}, are not supported: "
            "pass their corners as keypoints"
        )
    if size and name_of(given) and getattr(given, "clamping_mode", "") is None:
        warnings.warn(
            "boxes are always clipped to the image, whatever their clamping_mode", stacklevel=2
        )
    if size and name_of(given) and list(getattr(given, "canvas_size", size)) != size:
        raise ValueError(
            f"the {name_of(given)} have a canvas_size of {tuple(given.canvas_size)}, "
            f"and their image is {tuple(size)}"
        )


def _are_pixels(given: Tensor) -> bool:
    """Whole keypoints name pixels, whose centres lie half a pixel further."""
    return name_of(given) == "KeyPoints" and not given.is_floating_point()


def in_our_terms(own: Tensor, given: Tensor) -> Tensor:
    if _format(given) == "XYXY":
        return own + 0.5 if _are_pixels(given) else own
    low = own[..., :2] if _format(given) == "XYWH" else own[..., :2] - own[..., 2:] / 2
    return torch.cat([low, low + own[..., 2:]], -1)


def in_their_terms(own: Tensor, given: Tensor) -> Tensor:
    are_whole = name_of(given) != "" and not given.is_floating_point()
    if _format(given) == "CXCYWH":  # whose corners may lie between whole numbers
        own = torch.cat([(own[..., :2] + own[..., 2:]) / 2, own[..., 2:] - own[..., :2]], -1)
    if are_whole:
        own = own.floor() if _are_pixels(given) else (own - 0.5).ceil()
    if _format(given) == "XYWH":
        own = torch.cat([own[..., :2], own[..., 2:] - own[..., :2]], -1)
    return own.to(given.dtype) if are_whole else own
