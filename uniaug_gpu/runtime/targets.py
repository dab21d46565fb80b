"""Masks, boxes and keypoints: their checks, the form in which they follow the images, and the way
back to the form in which they came. Dynamo traces this."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uniaug_gpu.images import tv_classes
from uniaug_gpu.images.lists import ImageList, as_tensors

IGNORE_INDEX = 255  # by default. Bool masks take it as False
MASKS, BOXES, KEYPOINTS = "masks", "boxes", "keypoints"


@dataclass(frozen=True)
class Frames:
    """What targets must agree with."""

    images: list[Tensor]  # one batch, with any `index` still to come, or each of a list
    single: bool  # they came as one (C, H, W) image

    @property
    def listed(self) -> bool:
        return self.images[0].ndim == 3

    @property
    def count(self) -> int:
        return len(self.images) if self.listed else self.images[0].shape[0]

    @property
    def sizes(self) -> list[int]:
        """The height and width, of each image in turn for a list."""
        return [side for image in self.images for side in (image.shape[-2], image.shape[-1])]


class Target(NamedTuple):
    """Masks are held as images are: one (B, K, H, W) tensor, or each (K, H, W) of a list. Boxes and
    keypoints are one (B, N, numbers) tensor.

    Where the images have different numbers of things, each thing has a place of its own among the
    B, and `rows` names its image.
    """

    kind: str
    held: list[Tensor]
    rows: Tensor | None
    sizes: list[int]  # of the images that it now fits
    given: Any  # a tensor, or a list with one for each image
    ignore: float = 0.0  # the label of what lies outside a mask
    order: tuple[int, ...] = ()  # of keypoints in a mirror


def _checked_ignore(ignore_index: float, dtype: torch.dtype) -> float:
    if dtype == torch.bool and ignore_index == IGNORE_INDEX:
        return 0.0
    if not dtype.is_floating_point:
        low, high = 0, 1
        if dtype != torch.bool:
            low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        if not (max(low, -(2**53)) <= ignore_index <= min(high, 2**53)) or ignore_index % 1:
            raise ValueError(f"ignore_index={ignore_index} does not fit masks of {dtype}")
    return float(ignore_index)


def _check_masks(masks: Any, shape: Sequence[int], device: torch.device) -> None:
    if not isinstance(masks, Tensor):
        raise TypeError(f"masks must be a tensor or a list of them, got {type(masks).__name__}")
    lead = len(shape) - 3
    same = masks.shape[:lead] == shape[:lead] and masks.shape[-2:] == shape[-2:]
    if not (same and lead + 2 <= masks.ndim <= lead + 3):
        raise ValueError(
            f"masks must have the images' shape {tuple(shape)}, with any number of "
            f"channels or no channel axis, got {tuple(masks.shape)}"
        )
    if masks.device != device:
        raise ValueError(f"masks are on {masks.device}, and the images on {device}")
    if masks.is_complex():
        raise TypeError(f"masks must be integers, bools or floats, got {masks.dtype}")


def _check_count(kind: str, count: int, frames: Frames) -> None:
    if count != frames.count:
        raise ValueError(f"{frames.count} images need a list of as many {kind}, got {count}")


def _rows(counts: list[int], device: torch.device) -> Tensor:
    rows = [row for row, count in enumerate(counts) for _ in range(count)]
    host = torch.tensor(rows, dtype=torch.int64, device="cpu")
    return host.to(device, non_blocking=device.type == "cuda")


def _masks(given: Any, frames: Frames, ignore_index: float) -> Target:
    given, first = as_tensors(given, masks=True), frames.images[0]
    if frames.listed and isinstance(given, Tensor) and given.ndim > 2:
        given = [tv_classes.like(own, given) for own in tv_classes.plain(given).unbind()]
    if frames.single or not (isinstance(given, (list, tuple)) or frames.listed):
        masks = tv_classes.plain(given)
        _check_masks(masks, first.shape[frames.single :], first.device)
        masks = masks[None] if frames.single else masks
        held = [masks[:, None] if masks.ndim == 3 else masks.flatten(1, -3)]
        return Target(
            MASKS, held, None, frames.sizes, given, _checked_ignore(ignore_index, masks.dtype)
        )
    _check_count(MASKS, len(given) if isinstance(given, (list, tuple)) else 1, frames)
    each = [tv_classes.plain(own) for own in given]
    for number, own in enumerate(each):
        shape = frames.images[number].shape if frames.listed else first.shape[1:]
        # One mask may serve all the frames of a clip.
        _check_masks(own, shape if getattr(own, "ndim", 0) > 3 else shape[-3:], first.device)
        if own.dtype != each[0].dtype:
            raise ValueError(
                f"a list's masks must agree in dtype, got {each[0].dtype} and {own.dtype}"
            )
    counts = [math.prod(own.shape[:-2]) for own in each]
    held = [own.reshape(count, *own.shape[-2:]) for own, count in zip(each, counts, strict=True)]
    ignore = _checked_ignore(ignore_index, each[0].dtype) if each else 0.0
    if frames.listed and counts[0] and all(own.shape[:-2] == each[0].shape[:-2] for own in each):
        return Target(MASKS, held, None, frames.sizes, list(given), ignore)
    if frames.listed or not sum(counts):
        held = [plane for own in held for plane in own[:, None].unbind()]
    else:
        held = [torch.cat(held)[:, None]]
    return Target(MASKS, held, _rows(counts, first.device), frames.sizes, list(given), ignore)


def _order(pairs: Any, count: int) -> tuple[int, ...]:
    order = list(range(count))
    for pair in pairs.tolist() if hasattr(pairs, "tolist") else pairs:
        is_pair = isinstance(pair, (list, tuple)) and len(pair) == 2
        if not (is_pair and all(own in range(count) and order[own] == own for own in pair)):
            raise ValueError(
                f"flip_pairs must pair off different ones of the {count} keypoints, got {pair!r}"
            )
        order[pair[0]], order[pair[1]] = pair[1], pair[0]
    return tuple(order)


def _numbers(kind: str, given: Any, size: list[int], least_axes: int) -> Tensor:
    """One tensor of boxes or keypoints, as floats in our conventions."""
    if not isinstance(given, Tensor):
        raise TypeError(f"{kind} must be a tensor or a list of them, got {type(given).__name__}")
    width, own = 4 if kind == BOXES else 2, tv_classes.plain(given)
    own = own.view(0, width) if own.shape == (0,) else own  # as `torch.tensor([])` is
    tv_classes.check(given, size)
    if own.ndim < least_axes or own.shape[-1] != width:
        form = "(B, N, 4) or a list of (n, 4)" if kind == BOXES else "(B, ..., 2) or a list"
        meaning = "x1, y1, x2, y2" if kind == BOXES else "x, y. Keep any visibility apart"
        raise ValueError(f"{kind} must be {form}, and got {tuple(own.shape)}. Each is {meaning}")
    return tv_classes.in_our_terms(own if own.dtype == torch.float64 else own.float(), given)


def _points(kind: str, given: Any, frames: Frames, pairs: Any) -> Target:
    sizes, rows = frames.sizes, None
    given, width = as_tensors(given, masks=True), 4 if kind == BOXES else 2
    pairs = None if kind == BOXES or pairs is None or len(pairs) == 0 else pairs
    if frames.single or not isinstance(given, (list, tuple)):
        held = _numbers(kind, given, sizes[:2], (kind == BOXES) + 2 - frames.single)
        held = held[None] if frames.single else held
        if held.shape[0] != frames.count:
            raise ValueError(f"there are {frames.count} images, and {kind} for {held.shape[0]}")
        at_a_time = held.shape[-2] if held.ndim > 2 else 1
        held = held.reshape(frames.count, math.prod(held.shape[1:-1]), width)
    else:
        _check_count(kind, len(given), frames)
        each = [
            _numbers(kind, own, sizes[2 * number * frames.listed :][:2], 1 + (kind == BOXES))
            for number, own in enumerate(given)
        ]
        lengths = [own.shape[-2] if own.ndim > 1 else 1 for own in each if own.numel()]
        at_a_time = lengths[0] if pairs is not None and lengths else 1
        if pairs is not None and any(own != at_a_time for own in lengths):
            raise ValueError(f"flip_pairs needs as many keypoints for each object, got {lengths}")
        each = [own.reshape(own.numel() // (at_a_time * width), at_a_time, width) for own in each]
        held = torch.cat(each) if each else torch.empty(0, 1, width)
        rows, given = _rows([len(own) for own in each], held.device), list(given)
    order = _order(pairs, at_a_time) if pairs is not None and held.numel() else ()
    return Target(kind, [held], rows, sizes, given, order=order)


def target_of(kind: str, given: Any, frames: Frames, ignore_index: float, pairs: Any) -> Target:
    if kind == MASKS:
        return _masks(given, frames, ignore_index)
    return _points(kind, given, frames, pairs)


def _given_back(kind: str, own: Tensor, given: Tensor, size: list[int], lead: Sequence[int]) -> Any:
    if kind == MASKS:
        return tv_classes.like(own.reshape(*lead, *size), given)
    own = tv_classes.in_their_terms(own.reshape(*lead, own.shape[-1]), given)
    return tv_classes.like(own.to(given.dtype) if given.is_floating_point() else own, given, size)


def given_back(target: Target, single: bool) -> Any:
    """A target in the form in which it came. A list of masks that are alike is stacked once the
    images are."""
    kind, held, rows, sizes, given = target[:5]
    axes = 2 if kind == MASKS else 1  # of one thing
    if kind == BOXES:
        outline = held[0].unflatten(2, (8, 2))[:, :, 4:]
        held = [torch.cat([outline.amin(2), outline.amax(2)], 2)]
    if not isinstance(given, list) or (rows is None and held[0].ndim == 4):
        like = given[0] if isinstance(given, list) else given
        lead = (0,) if like.shape == (0,) else like.shape[:-axes]
        if not single:  # an index may have changed the count
            lead = held[0].shape[0], *lead[not isinstance(given, list) :]
        return _given_back(kind, held[0], like, sizes[:2], lead)
    leads = [(0,) if own.shape == (0,) else own.shape[:-axes] for own in given]
    counts = [math.prod(lead) for lead in leads]
    if kind != MASKS:
        held = list(held[0].flatten(0, 1).split(counts)) if counts else []
    elif rows is not None and held and held[0].ndim == 4:
        held = list(held[0].split(counts))
    elif rows is not None:
        planes, held, first = held, [], 0
        for own, count in zip(given, counts, strict=True):
            nothing = tv_classes.plain(own).new_empty(0)
            held.append(torch.cat(planes[first : first + count]) if count else nothing)
            first += count
    return [
        _given_back(kind, held[n], given[n], sizes[2 * n * (len(sizes) > 2) :][:2], leads[n])
        for n in range(len(given))
    ]


def chosen(takes: Tensor, later: Target, earlier: Target) -> Target:
    """Each image's target from the branch that it took."""
    own = takes if later.rows is None else takes[later.rows]
    is_list = later.kind == MASKS and len(later.held) > 0 and later.held[0].ndim == 3
    each = own.unbind() if is_list else [own.view(-1, *[1] * (x.ndim - 1)) for x in later.held]
    both = zip(each, later.held, earlier.held, strict=True)
    return later._replace(held=[torch.where(*own) for own in both])


def visible(boxes: Any, min_size: float = 1.0) -> Any:
    """Which boxes are still at least `min_size` pixels wide and high, and not empty.

    For (..., 4) boxes it gives a bool tensor of shape (...), and for a list, a list of those.
    """
    if isinstance(boxes, (list, tuple, ImageList)):
        return [visible(own, min_size) for own in boxes]
    own = _numbers(BOXES, boxes, [], 1)
    sides = own[..., 2:] - own[..., :2]
    return ((sides >= min_size) & (sides > 0)).all(-1)
