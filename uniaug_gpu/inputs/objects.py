"""What has an entry for each object, and so follows when a step joins or drops objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.images import converting
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs.batch import BOXES, Batch, Masks, Points, Target, sent


def goes_with(target: Target, objects: Points | None, batch: Batch) -> bool:
    """Whether it has a mask, a box or a set of keypoints for each of these objects."""
    if objects is None or target is objects:
        return objects is not None
    if isinstance(target, Points):
        has_axis = target.kind == BOXES or all(
            len(shape) > 1 or shape == (0,) for shape in target.shapes
        )
        return has_axis and target.counts == objects.counts
    return objects.kind == BOXES and _plane_counts(target, batch) == objects.counts


def _plane_counts(masks: Masks, batch: Batch) -> list[int] | None:
    """None if they came with no axis for planes."""
    if isinstance(masks.given, list):
        has_axis = all(planes.ndim == 3 for planes in masks.given)
    else:
        has_axis = masks.given.ndim == (3 if batch.is_single else 4)
    if isinstance(masks.data, Tensor):
        return [masks.data.shape[1]] * batch.count if has_axis else None
    return [planes.shape[0] for planes in masks.data] if has_axis else None


def of_each_object(field: Any, batch: Batch) -> list[Tensor | None] | None:
    """Each image's part of a field, or None if it has no axis that could run over objects."""
    field = converting.as_labels(field)
    if isinstance(field, Tensor) and not batch.is_single:
        return list(field.unbind()) if field.ndim > 1 else None
    each: Sequence[Any] = [field] if batch.is_single else field
    if not isinstance(each, (list, tuple, ImageList)):
        return None
    parts = [converting.as_labels(part) for part in each]
    if any(isinstance(part, (list, tuple)) for part in parts):
        raise TypeError("an image's labels must be a tensor to follow its boxes, and are a list")
    have_axes = all(part is None or getattr(part, "ndim", 0) > 0 for part in parts)
    return parts if have_axes else None


def are_rearranged(batch: Batch) -> bool:
    objects = batch.objects if batch.targets else None
    return objects is not None and objects.origins is not None


def followed(field: Any, batch: Batch, must_fit: bool) -> Tensor | list[Tensor] | None:
    """A field of the call for a settled batch's objects, or None if it is not of the objects."""
    objects, parts = batch.objects, None if field is None else of_each_object(field, batch)
    if parts is None or objects is None:
        return None
    if objects.origins is None:  # another view's were rearranged
        return field
    counts = [0 if part is None else part.shape[0] for part in parts]
    if counts != objects.origins.counts:
        if not must_fit:
            return None
        raise ValueError(
            f"the images have {objects.origins.counts} {objects.kind}, and {counts} labels"
        )
    given = [part for part in parts if part is not None]
    flat = torch.cat([part for part in given if part.shape[0]] or given[:1])
    flat = flat.index_select(0, sent(objects.origins.places, flat.device))
    if batch.is_single:
        return flat
    if objects.rows is None:
        return flat.unflatten(0, (batch.count, objects.counts[0]))
    return list(flat.split(objects.counts))
