"""Boxes and keypoints: from the forms in which they come to a `Batch`'s, and back."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.images import converting, tv_classes
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs.batch import BOXES, Batch, Points, rows_of


def _numbers(kind: str, given: Any, size: list[int] | None, least_axes: int) -> Tensor:
    """One tensor of boxes or keypoints, as floats in our conventions."""
    if not isinstance(given, Tensor):
        raise TypeError(f"{kind} must be a tensor or a list of them, got {type(given).__name__}")
    width, numbers = 4 if kind == BOXES else 2, tv_classes.plain(given)
    if numbers.shape == (0,):  # as `torch.tensor([])` is
        numbers = numbers.view(0, width)
    tv_classes.check(given, size)
    if numbers.ndim < least_axes or numbers.shape[-1] != width:
        form = "(B, N, 4) or a list of (n, 4)" if kind == BOXES else "(B, ..., 2) or a list"
        meaning = "x1, y1, x2, y2" if kind == BOXES else "x, y. Keep any visibility apart"
        got = tuple(numbers.shape)
        raise ValueError(f"{kind} must be {form}, and got {got}. Each is {meaning}")
    numbers = numbers if numbers.dtype == torch.float64 else numbers.float()
    return tv_classes.in_our_terms(numbers, given)


def _mirrored_order(flip_pairs: Any, each: list[Tensor]) -> tuple[int, ...]:
    """The order of an object's keypoints in a mirror, for tensors of (..., keypoints, 2)."""
    counts = [points.shape[-2] if points.ndim > 1 else 1 for points in each if points.numel()]
    if flip_pairs is None or len(flip_pairs) == 0 or not counts:
        return ()
    if any(count != counts[0] for count in counts):
        raise ValueError(f"flip_pairs needs as many keypoints for each object, got {counts}")
    order = list(range(counts[0]))
    for pair in flip_pairs.tolist() if hasattr(flip_pairs, "tolist") else flip_pairs:
        is_pair = isinstance(pair, (list, tuple)) and len(pair) == 2
        if not (is_pair and all(n in range(len(order)) and order[n] == n for n in pair)):
            raise ValueError(
                f"flip_pairs must pair off different ones of the {len(order)} keypoints, "
                f"got {pair!r}"
            )
        order[pair[0]], order[pair[1]] = pair[1], pair[0]
    return tuple(order)


def take_points(kind: str, given: Any, batch: Batch, flip_pairs: Any = None) -> Points:
    count = len(batch.images)
    width, axes = (4, 2) if kind == BOXES else (2, 1)  # the least axes of one image's
    if batch.is_single or not isinstance(given, (list, tuple, ImageList)):
        given = converting.as_labels(given)
        data = _numbers(kind, given, batch.size_of(0), axes if batch.is_single else axes + 1)
        data = data[None] if batch.is_single else data
        if data.shape[0] != count:
            raise ValueError(f"there are {count} images, and {kind} for {data.shape[0]}")
        order = _mirrored_order(flip_pairs, [data if data.ndim > 2 else data[:, None]])
        data = data.reshape(count, math.prod(data.shape[1:-1]), width)
        return Points(data, given, kind, None, order, tv_classes.are_clipped([given]))

    given = [converting.as_labels(points) for points in given]
    if len(given) != count:
        raise ValueError(f"{count} images need a list of as many {kind}, got {len(given)}")
    each = [_numbers(kind, points, batch.size_of(row), axes) for row, points in enumerate(given)]
    order = _mirrored_order(flip_pairs, each)
    together = len(order) or 1  # points that must stay side by side, to change places
    each = [
        points.reshape(points.numel() // (together * width), together, width) for points in each
    ]
    data = torch.cat(each) if each else torch.empty(0, 1, width)
    rows = rows_of([len(points) for points in each], data.device)
    return Points(data, given, kind, rows, order, tv_classes.are_clipped(given))


def _leading_shape(given: Tensor) -> tuple[int, ...]:
    """Its shape without the numbers of one box or point."""
    return (0,) if given.shape == (0,) else tuple(given.shape[:-1])


def _like(numbers: Tensor, given: Tensor, lead: tuple[int, ...], size: list[int]) -> Tensor:
    numbers = tv_classes.in_their_terms(numbers.reshape(*lead, numbers.shape[-1]), given)
    numbers = numbers.to(given.dtype) if given.is_floating_point() else numbers
    return tv_classes.like(numbers, given, size)


def give_points(points: Points, batch: Batch) -> Tensor | list[Tensor]:
    data, given = points.data, points.given
    if data.shape[2] > 4:  # boxes, as `runtime.points` carries them
        outline = data.unflatten(2, (8, 2))[:, :, 4:]
        data = torch.cat([outline.amin(2), outline.amax(2)], 2)
    if isinstance(given, Tensor):
        lead = (
            _leading_shape(given)
            if batch.is_single
            else (data.shape[0], *_leading_shape(given)[1:])
        )
        return _like(data, given, lead, batch.size_of(0))
    leads = [_leading_shape(numbers) for numbers in given]
    each = data.flatten(0, 1).split([math.prod(lead) for lead in leads]) if given else ()
    return [
        _like(each[row], given[row], leads[row], batch.size_of(row)) for row in range(len(each))
    ]


def visible(boxes: Any, min_size: float = 1.0) -> Any:
    """Which boxes are still at least `min_size` pixels wide and high, and not empty.

    For (..., 4) boxes it gives a bool tensor of shape (...), and for a list, a list of those.
    """
    if isinstance(boxes, (list, tuple, ImageList)):
        return [visible(each, min_size) for each in boxes]
    corners = _numbers(BOXES, boxes, None, 1)
    sides = corners[..., 2:] - corners[..., :2]
    return ((sides >= min_size) & (sides > 0)).all(-1)
