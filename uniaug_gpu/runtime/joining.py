"""The end of a fork's branch: each image, with its targets and labels, keeps it or leaves it."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from uniaug_gpu.backends.protocol import Images
from uniaug_gpu.inputs.batch import Batch, Masks, Points, Target, sent
from uniaug_gpu.inputs.images import check_images, stacked_if_alike
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import applying, settling, trails
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.program import Fork, Segment


def takes_later(ops: Tensor, values: Tensor) -> Tensor:
    """(B,) bool, from a `Join`'s slot."""
    return (ops[:, 0] == codes.BRANCH) & (values[:, 0, 0] > 0.5)


def joined(
    fork: Fork,
    join: Segment,
    source: Batch,
    results: tuple[Batch, Batch],
    drawn: tuple[Tensor, Tensor],
    call: Call,
) -> Batch:
    """`results` are that of the earlier branches, and that of the one which `join` ends."""
    earlier, later = results
    if source.is_single:
        earlier, later = earlier.stacked_if_single(), later.stacked_if_single()
    if isinstance(earlier.images, Tensor):
        later = replace(later, images=stacked_if_alike(later.images))
    if isinstance(earlier.images, list) or isinstance(later.images, list):
        earlier, later = (replace(each, images=list(each.images)) for each in (earlier, later))
    is_picked = fork.sizes_may_differ and _forms(earlier.images) != _forms(later.images)
    if is_picked:
        images = _picked(takes_later(*drawn), earlier, later)
    else:
        images = applying.apply_to_images(join, earlier, *drawn, call, partners=later.images)
    takes, latest = (
        takes_later(*drawn),
        later if later.returned_by > earlier.returned_by else earlier,
    )
    labels, targets, trail = earlier.labels, earlier.targets, earlier.trail
    if labels is not later.labels:
        labels = _chosen_labels(takes, source.labels, (labels, later.labels), fork)
    if targets:
        pairs = zip(earlier.points, later.points, strict=True)
        if any(first.data is not second.data for first, second in pairs):  # a step moved them
            earlier, later = settling.settled(earlier, call), settling.settled(later, call)
        targets = tuple(
            [_chosen_target(takes, n, earlier, later, is_picked) for n in range(len(targets))]
        )
        trail = trails.chosen(takes, earlier, later, call)
    return latest.followed_by(images, targets, labels, trail)


def _forms(images: Images) -> list[tuple[torch.Size, torch.dtype]]:
    return [(each.shape, each.dtype) for each in (images if isinstance(images, list) else [images])]


def _each(takes: Tensor, earlier: Images, later: Images) -> list[Tensor]:
    """Reading `takes` waits for a GPU."""
    return [later[row] if taken else earlier[row] for row, taken in enumerate(takes.tolist())]


def _picked(takes: Tensor, earlier: Batch, later: Batch) -> Images:
    images = _each(takes, earlier.images, later.images)
    if earlier.is_single:
        return images[0][None].clone()
    check_images(images)
    return [image.clone() for image in images]


def _where(takes: Tensor, earlier: Tensor, later: Tensor) -> Tensor:
    return torch.where(takes.view(-1, *[1] * (later.ndim - 1)), later, earlier)


def _chosen_target(
    takes: Tensor, number: int, earlier: Batch, later: Batch, is_picked: bool
) -> Target:
    first, second = earlier.targets[number], later.targets[number]
    shifts = earlier.trail.shifts, later.trail.shifts
    if isinstance(first, Points) and isinstance(second, Points):
        return _chosen_points(takes, first, second, shifts)
    assert isinstance(first, Masks)
    assert isinstance(second, Masks)
    if first.are_objects and shifts[0] != shifts[1]:
        return replace(second, data=_planes_of_both(takes, first.data, second.data))
    if is_picked:
        return replace(second, data=_each(takes, first.data, second.data))
    takes, rows = sent(takes, later.device), range(len(takes))
    if isinstance(first.data, Tensor) and isinstance(second.data, Tensor):
        return replace(second, data=_where(takes, first.data, second.data))
    return replace(
        second, data=[second.data[row].where(takes[row], first.data[row]) for row in rows]
    )


def _planes_of_both(takes: Tensor, earlier: Images, later: Images) -> list[Tensor]:
    """Instance masks for the objects of two branches, of which the other's are empty."""
    results = []
    for row in range(len(takes)):
        first, second = earlier[row], later[row]
        if first.shape[1:] != second.shape[1:] and takes[row]:
            first = first.new_zeros((len(first), *second.shape[1:]))
        elif first.shape[1:] != second.shape[1:]:
            second = second.new_zeros((len(second), *first.shape[1:]))
        taken = sent(takes[row], first.device)
        results.append(torch.cat([first.masked_fill(taken, 0), second.masked_fill(~taken, 0)]))
    return results


def _kept(points: Points, copies: int, device: torch.device) -> Tensor:
    if points.kept is None:
        return torch.ones(copies * sum(points.counts), dtype=torch.bool, device=device)
    return sent(points.kept, device)


def _hold_same_objects(earlier: Points, later: Points) -> bool:
    if earlier.origins is None or later.origins is None or earlier.origins is later.origins:
        return earlier.origins is later.origins
    return earlier.counts == later.counts and earlier.origins.places.equal(later.origins.places)


def _chosen_points(
    takes: Tensor, earlier: Points, later: Points, shifts: tuple[tuple[int, ...], ...]
) -> Points:
    if (earlier.format, earlier.clamping) != (later.format, later.clamping):
        raise ValueError("each image draws its own branch, so all must give boxes of one format")
    if not _hold_same_objects(earlier, later):
        raise ValueError(
            "a branch joins or drops objects and then moves them in a step of your own, so its "
            "labels could not be told from those of the other branches. Put that step after it"
        )
    if earlier.data is not later.data:
        by_group = sent(takes, later.data.device)
        if later.rows is not None:
            by_group = by_group[sent(later.rows, by_group.device)]
        earlier_data = earlier.data.view_as(later.data)
        return later.moved_to(_where(by_group, earlier_data, later.data))
    if earlier.kept is None and later.kept is None:
        return later
    first = _kept(earlier, len(shifts[0]), takes.device)
    second = _kept(later, len(shifts[1]), takes.device)
    if shifts[0] != shifts[1]:
        return replace(later, kept=torch.cat([first, second]))
    by_object = trails.by_object(trails.by_copy(takes, shifts[0]), later, len(shifts[0]))
    return replace(later, kept=torch.where(by_object, second, first))


def _chosen_labels(takes: Tensor, given: Tensor, pair: tuple[Tensor, Tensor], fork: Fork) -> Tensor:
    """A branch may have left the labels as they were `given`. They are smoothed all the same, as
    those that skip a fused step are."""
    earlier, later = pair
    if earlier is given or later is given:
        mixed, smoothing = later if earlier is given else earlier, fork.label_smoothing
        classes, soft = mixed.shape[1], given.to(mixed.device)
        if soft.ndim == 1:
            soft = soft[:, None] == torch.arange(classes, device=soft.device)
        soft = soft.to(mixed.dtype) * (1 - smoothing) + smoothing / classes
        earlier, later = (soft, mixed) if earlier is given else (mixed, soft)
    return _where(sent(takes, later.device), earlier, later)
