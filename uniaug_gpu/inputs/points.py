"""Boxes and keypoints: from the forms in which they come to a `Batch`'s, and back."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.images import converting, tv_classes
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs import rotated
from uniaug_gpu.inputs.batch import BOXES, Batch, Points, rows_of


def _numbers(kind: str, given: Any, size: list[int] | None, least_axes: int) -> Tensor:
    """One tensor of boxes or keypoints, as floats in our conventions."""
    if not isinstance(given, Tensor):
        raise TypeError(f"{kind} must be a tensor or a list of them, got {type(given).__name__}")
    widths, numbers = (4, 8) if kind == BOXES else (2,), tv_classes.plain(given)
    if numbers.shape == (0,):  # as `torch.tensor([])` is
        numbers = numbers.view(0, widths[0])
    tv_classes.check(given, size)
    if numbers.ndim < least_axes or (numbers is given and numbers.shape[-1] not in widths):
        form = "(B, N, 4) or a list of (n, 4)" if kind == BOXES else "(B, ..., 2) or a list"
        meaning = (
            "x1, y1, x2, y2, or four corners"
            if kind == BOXES
            else "x, y. Keep any visibility apart"
        )
        got = tuple(numbers.shape)
        raise ValueError(f"{kind} must be {form}, and got {got}. Each is {meaning}")
    numbers = numbers if numbers.dtype == torch.float64 else numbers.float()
    return tv_classes.in_our_terms(numbers, given)


def _mirrored_order(flip_pairs: Any, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """The order of an object's keypoints in a mirror, for images with (..., keypoints) of them."""
    counts = [shape[-1] if shape else 1 for shape in shapes]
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


def _are_plain(given: list[Any], width: int) -> bool:
    """Whether a list holds nothing but (n, width) float32, which need no look at each."""
    forms = {(type(each), each.dtype, each.shape[1:]) for each in given if isinstance(each, Tensor)}
    is_usual = forms == {(Tensor, torch.float32, (width,))}
    return is_usual and all(isinstance(each, Tensor) for each in given)


def take_points(
    kind: str, given: Any, batch: Batch, flip_pairs: Any = None, least_share: float = 0.0
) -> Points:
    count = len(batch.images)
    axes = 2 if kind == BOXES else 1  # the least of one image's
    if batch.is_single or not isinstance(given, (list, tuple, ImageList)):
        given = converting.as_labels(given)
        data = _numbers(kind, given, batch.size_of(0), axes if batch.is_single else axes + 1)
        shape = tuple(data.shape[0 if batch.is_single else 1 : -1])
        if not batch.is_single and data.shape[0] != count:
            raise ValueError(f"there are {count} images, and {kind} for {data.shape[0]}")
        order = _mirrored_order(flip_pairs, [shape] if data.numel() else [])
        data = data.reshape(count, math.prod(shape), data.shape[-1])
        clamping = tv_classes.clamping_of([given])
        return Points(data, given, kind, None, [shape], order, clamping, least_share)

    each = given = list(given)
    if len(given) != count:
        raise ValueError(f"{count} images need a list of as many {kind}, got {len(given)}")
    if torch.compiler.is_compiling() or not _are_plain(given, 4 if kind == BOXES else 2):
        given = [converting.as_labels(points) for points in given]
        each = [_numbers(kind, given[row], batch.size_of(row), axes) for row in range(count)]
    shapes = [tuple(points.shape)[:-1] for points in each]
    filled = [row for row in range(count) if math.prod(shapes[row])]
    order = _mirrored_order(flip_pairs, [shapes[row] for row in filled])
    together = len(order) or 1  # points that must stay side by side, to change places
    data = _in_turn([each[row] for row in filled] or each[:1] or [torch.empty(0, 2 * axes)])
    data = data.view(data.shape[0] // together, together, data.shape[1])
    rows = rows_of([math.prod(shape) // together for shape in shapes], data.device)
    clamping = tv_classes.clamping_of(given)
    return Points(data, given, kind, rows, shapes, order, clamping, least_share)


def _in_turn(each: list[Tensor]) -> Tensor:
    if len({points.shape[-1] for points in each}) > 1:
        raise ValueError("either all of a batch's boxes are rotated, or none is")
    return torch.cat([p if p.ndim == 2 else p.reshape(-1, p.shape[-1]) for p in each])


def _like(numbers: Tensor, given: Tensor, points: Points, size: list[int]) -> Tensor:
    if numbers.shape[-1] == 8:
        numbers = rotated.clamped(rotated.rectangles(numbers), size, points.clamping)
    form = points.format or tv_classes.format_of(given)
    numbers = tv_classes.in_their_terms(numbers, given, form)
    if tv_classes.name_of(given) == "BoundingBoxes":
        return tv_classes.as_boxes(numbers, size, form, points.clamping)
    return tv_classes.like(numbers, given, size)


def give_points(points: Points, batch: Batch) -> Tensor | list[Tensor]:
    """They must be settled."""
    data, given, shapes, width = points.data, points.given, points.shapes, points.data.shape[2]
    if points.rows is None:
        assert isinstance(given, Tensor)
        shape = shapes[0] if batch.is_single else (data.shape[0], *shapes[0])
        return _like(data.reshape(*shape, width), given, points, batch.size_of(0))
    if not shapes:
        return []
    each = list(data.reshape(-1, width).split([math.prod(shape) for shape in shapes]))
    for row, shape in enumerate(shapes):
        like = given if isinstance(given, Tensor) else given[row]
        if len(shape) != 1:
            each[row] = each[row].view(*shape, width)
        if points.format or type(like) is not Tensor or like.dtype != data.dtype:
            each[row] = _like(each[row], like, points, batch.size_of(row))
    return each[0] if batch.is_single else each


def visible(boxes: Any, min_size: float = 1.0) -> Any:
    """Which boxes are still at least `min_size` pixels wide and high, and not empty.

    For (..., 4) boxes it gives a bool tensor of shape (...), and for a list, a list of those.
    """
    if isinstance(boxes, (list, tuple, ImageList)):
        return [visible(each, min_size) for each in boxes]
    sides = sides_of(_numbers(BOXES, boxes, None, 1))
    return ((sides >= min_size) & (sides > 0)).all(-1)


def sides_of(boxes: Tensor) -> Tensor:
    """(..., 2) widths and heights."""
    return rotated.sides(boxes) if boxes.shape[-1] == 8 else boxes[..., 2:] - boxes[..., :2]


def boxes_of(masks: Any) -> Any:
    """The tight boxes of instance masks: (..., 4) float32 for (..., H, W), or a list for a list.

    A box ends after its last pixel, and an empty mask gives an empty box.
    """
    if isinstance(masks, (list, tuple, ImageList)):
        return [boxes_of(each) for each in masks]
    painted, lows, highs = tv_classes.plain(masks) != 0, [], []
    for marks in (painted.any(-2), painted.any(-1)):
        places = torch.arange(marks.shape[-1], device=marks.device)
        highs.append(torch.where(marks, places + 1, 0).amax(-1))
        lows.append(torch.where(marks, places, highs[-1][..., None]).amin(-1))
    return torch.stack(lows + highs, -1).float()
