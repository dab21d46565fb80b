"""The end of a fork's branch: each image, with its targets and labels, keeps it or leaves it."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from uniaug_gpu.backends.protocol import Images
from uniaug_gpu.inputs.batch import Batch, Masks, Target
from uniaug_gpu.inputs.images import check_images, stacked_if_alike
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import applying
from uniaug_gpu.runtime.applying import Call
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
    if isinstance(earlier.images, Tensor):
        later = replace(later, images=stacked_if_alike(later.images))
    if isinstance(earlier.images, list) or isinstance(later.images, list):
        earlier, later = (replace(each, images=list(each.images)) for each in (earlier, later))
    is_picked = fork.sizes_may_differ and _forms(earlier.images) != _forms(later.images)
    if is_picked:
        images = _picked(takes_later(*drawn), earlier, later)
    else:
        images = applying.apply_to_images(join, earlier, *drawn, call, partners=later.images)
    targets, labels = earlier.targets, earlier.labels
    if targets or labels is not later.labels:
        takes = takes_later(*drawn).to(earlier.device)
        pairs = zip(earlier.targets, later.targets, strict=True)
        targets = tuple([_chosen_target(takes, *pair, is_picked) for pair in pairs])
        if labels is not later.labels:
            labels = _chosen_labels(takes, source.labels, (labels, later.labels), fork)
    latest = later if later.returned_by > earlier.returned_by else earlier
    return latest.followed_by(images, targets, labels)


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


def _chosen_target(takes: Tensor, earlier: Target, later: Target, is_picked: bool) -> Target:
    if not isinstance(later, Masks):
        assert not isinstance(earlier, Masks)
        takes = takes if later.rows is None else takes[later.rows]
        return replace(later, data=_where(takes, earlier.data, later.data))
    if is_picked:
        return replace(later, data=_each(takes, earlier.data, later.data))
    if isinstance(earlier.data, Tensor) and isinstance(later.data, Tensor):
        return replace(later, data=_where(takes, earlier.data, later.data))
    rows = range(len(takes))
    return replace(
        later, data=[later.data[row].where(takes[row], earlier.data[row]) for row in rows]
    )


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
    return _where(takes.to(later.device), earlier, later)
