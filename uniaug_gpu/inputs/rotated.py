"""Rotated boxes, as (..., 8) corners."""

from __future__ import annotations

import torch
from torch import Tensor

from uniaug_gpu.images.tv_classes import CORNERS


def _edges(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """From the first corner to the second and to the last, averaged with the opposite edges."""
    first, second, third, last = boxes.split(2, -1)
    return (second - first + third - last) / 2, (last - first + third - second) / 2


def sides(boxes: Tensor) -> Tensor:
    return torch.stack([torch.linalg.vector_norm(edge, dim=-1) for edge in _edges(boxes)], -1)


def _turned(edge: Tensor) -> Tensor:
    """A quarter turn clockwise."""
    return torch.stack([-edge[..., 1], edge[..., 0]], -1)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)


def rectangles(boxes: Tensor) -> Tensor:
    """The rectangle around each quadrilateral, along its longer edge, with its corners clockwise.

    A shear, or a resize that changes the aspect, leaves a rotated box no rectangle.
    """
    across, down = _edges(boxes)
    across = torch.where(_dot(_turned(across), down) < 0, -across, across)  # it was mirrored
    along = torch.where(_dot(across, across) >= _dot(down, down), across, -_turned(down))
    along = torch.nn.functional.normalize(along, dim=-1)[..., None, :]
    corners = boxes.unflatten(-1, (4, 2))
    first = corners[..., :1, :]
    (left, right), (top, bottom) = (
        _dot(corners - first, axis).aminmax(dim=-2, keepdim=True)
        for axis in (along, _turned(along))
    )
    x, y = torch.cat([left, right, right, left], -2), torch.cat([top, top, bottom, bottom], -2)
    return (first + x * along + y * _turned(along)).flatten(-2)


def clamped(boxes: Tensor, size: list[int], mode: str | None) -> Tensor:
    """By torchvision's rule. An empty box stays as it is."""
    if mode is None or boxes.numel() == 0:
        return boxes
    from torchvision.transforms.v2.functional import clamp_bounding_boxes
    from torchvision.tv_tensors import BoundingBoxFormat

    within = clamp_bounding_boxes(boxes.reshape(-1, 8), BoundingBoxFormat[CORNERS], size, mode)
    return torch.where((sides(boxes) > 0).all(-1, keepdim=True), within.view_as(boxes), boxes)
