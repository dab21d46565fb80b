"""The two ends of a call: `take` makes a `Batch` of its arguments, and `give` makes its result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uniaug_gpu.core.arguments import PILLOW, TENSOR
from uniaug_gpu.images import tv_classes
from uniaug_gpu.images.converting import as_plain_batch
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs import objects
from uniaug_gpu.inputs.batch import BOXES, KEYPOINTS, MASKS, Batch, Masks, Target
from uniaug_gpu.inputs.images import as_tensors, check_images
from uniaug_gpu.inputs.masks import give_masks, take_masks
from uniaug_gpu.inputs.points import give_points, take_points
from uniaug_gpu.inputs.structure import Path, Structure, as_frames, check_positional, mapped

_LABELS_TWICE = "labels may be given only once: after the images, or by name"


class Named(NamedTuple):
    """A call's keyword arguments, as `Augmentation.forward` describes them."""

    masks: Any = None
    boxes: Any = None
    keypoints: Any = None
    labels: Any = None
    index: Any = None
    ignore_index: float | None = None
    flip_pairs: Any = None
    min_visibility: float = 0.0


class Returns(NamedTuple):
    """What a pipeline's steps say of its result."""

    labels_for_each_view: bool  # a step mixes inside or after the views
    plain_tensors: bool  # in place of torchvision's classes
    dtypes: tuple[tuple[str, torch.dtype], ...]  # by the kind of target
    rearranges: bool = False  # it may join or drop objects
    object_keys: tuple[str, ...] = ()  # of more fields that have an entry for each object
    checks_labels: bool = True  # that they have one


def _needs_structure(items: Sequence[Any]) -> bool:
    """Whether they hold a dict or one of torchvision's tensors."""
    for item in items:
        if type(item) is Tensor or isinstance(item, Image.Image):
            continue
        if isinstance(item, ImageList):
            needs = item.has_classes
        elif isinstance(item, (list, tuple)):
            needs = _needs_structure(item)
        else:
            needs = isinstance(item, Mapping) or tv_classes.name_of(item) != ""
        if needs:
            return True
    return False


def _is_sample(given: Sequence[Any]) -> bool:
    """Whether it is (image, label), or (images, labels), and not a list of images."""
    if len(given) < 2:
        return False
    first, second = given[:2]
    if isinstance(first, (list, tuple, ImageList)) or getattr(first, "ndim", 0) > 3:
        return getattr(second, "ndim", 0) < 3
    if isinstance(second, (Tensor, np.ndarray)):
        return isinstance(first, (Tensor, np.ndarray, Image.Image)) and second.ndim < 2
    return isinstance(second, (int, float, str))


def _checked_index(index: Any, batch: Batch) -> Tensor:
    if batch.is_single or isinstance(batch.images, list):
        raise ValueError("index needs a data set of shape (N, C, H, W) or (N, T, C, H, W)")
    if not isinstance(index, Tensor):
        index = torch.as_tensor(index, dtype=None if len(index) else torch.int64)
    if index.dtype not in (torch.int32, torch.int64) or index.ndim != 1:
        raise TypeError(
            f"index must be a 1-D tensor of int32 or int64 rows, "
            f"got {index.dtype} of shape {tuple(index.shape)}"
        )
    return index


def _gathered(data: Any, index: Tensor) -> Tensor:
    if not isinstance(data, Tensor):
        raise TypeError(f"with index, labels must be a tensor, got {type(data).__name__}")
    rows = index.to(data.device, non_blocking=data.is_cuda).long()
    return data[rows if data.is_cpu else rows.clamp(0, len(data) - 1)]


def _with_index(batch: Batch, structure: Structure | None, given: Any) -> Batch:
    """Labels and points are few, so they are gathered at once. Masks wait, as the images do."""
    index, targets = _checked_index(given, batch), []
    for target in batch.targets:
        if isinstance(target.given, list):
            raise ValueError(f"with index, {target.kind} must be one padded tensor, not a list")
        if not isinstance(target, Masks):
            target = replace(target, data=_gathered(target.data, index))
        targets.append(target)
    labels = None if batch.labels is None else _gathered(batch.labels, index)
    if structure is not None:
        structure.gather_others(len(batch.images), lambda field: _gathered(field, index))
    return replace(batch, index=index, targets=tuple(targets), labels=labels)


def take_images(given: Any, takes_arrays: bool, is_single: bool = False) -> Batch:
    if isinstance(given, Image.Image) and (plain := as_plain_batch(given)) is not None:
        return Batch(plain, PILLOW, is_single=True, pictures=(given,))
    images, image_class, palettes = given, TENSOR, None
    if type(given) is not Tensor:
        images, image_class, palettes = as_tensors(given, takes_arrays)
    check_images(images)
    pictures: Sequence[Any] = ()
    if image_class == PILLOW and not isinstance(given, ImageList):
        pictures = given if isinstance(given, (list, tuple)) else (given,)
    if isinstance(images, Tensor) and (is_single or images.ndim == 3):
        images, is_single = images[None], True
    return Batch(images, image_class, is_single, palettes=palettes, pictures=pictures)


def take_target(kind: str, given: Any, batch: Batch, named: Named, is_positional: bool) -> Target:
    if kind == MASKS:
        return take_masks(given, batch, named.ignore_index, is_positional)
    if kind == KEYPOINTS:
        return take_points(kind, given, batch, named.flip_pairs)
    if not 0 <= named.min_visibility <= 1:
        raise ValueError(f"min_visibility must be from 0 to 1, got {named.min_visibility}")
    return take_points(kind, given, batch, least_share=named.min_visibility)


def _take_structure(structure: Structure, named: Named, takes_arrays: bool) -> Batch:
    fields = structure.image_fields
    if not fields:
        batch = Batch(structure.stand_ins(), TENSOR, structure.is_single, has_pixels=False)
    elif len(fields) == 1:
        batch = take_images(fields[0], takes_arrays, structure.is_single)
    else:
        batch = take_images(as_frames(fields), takes_arrays, structure.is_single)
        batch = replace(batch, image_class="Image")
    structure.check_others(batch.count, batch.size_of(0))
    found = structure.targets(batch.size_of)
    targets = tuple(take_target(kind, given, batch, named, True) for kind, given in found)
    return batch.followed_by(batch.images, targets, structure.labels)


def take(
    arguments: tuple[Any, ...], named: Named, takes_arrays: bool
) -> tuple[Batch, Structure | None]:
    """The batch, and for torchvision's call the structure that its results go back into."""
    structure, labels = None, named.labels
    unpacked = arguments
    if len(arguments) == 1 and isinstance(arguments[0], (list, tuple)) and _is_sample(arguments[0]):
        unpacked = tuple(arguments[0])
    holds_samples = isinstance(unpacked[0], (list, tuple)) and _is_sample(unpacked[0])
    if len(unpacked) > 2 or holds_samples or _needs_structure(arguments):
        structure = Structure(arguments)
        batch = _take_structure(structure, named, takes_arrays)
        if labels is not None and structure.has_positional_labels:
            raise TypeError(_LABELS_TWICE)
        labels = batch.labels if labels is None else labels
    else:
        batch = take_images(unpacked[0], takes_arrays)
        if len(unpacked) == 2:
            if labels is not None:
                raise TypeError(_LABELS_TWICE)
            labels = unpacked[1]
            check_positional(labels, None if batch.is_single else batch.count)
    targets = batch.targets
    for kind, given in ((MASKS, named.masks), (BOXES, named.boxes), (KEYPOINTS, named.keypoints)):
        if given is not None:
            targets += (take_target(kind, given, batch, named, False),)
    if targets or labels is not None:
        batch = batch.followed_by(batch.images, targets, labels)
    if named.index is not None:
        batch = _with_index(batch, structure, named.index)
    return batch, structure


def give_target(target: Target, batch: Batch) -> Tensor | list[Tensor]:
    return give_masks(target, batch) if isinstance(target, Masks) else give_points(target, batch)


def _outputs(batch: Batch, returns: Returns) -> list[Any]:
    outputs = [batch.given_images()]
    for target in batch.targets:
        output = give_target(target, batch)
        for kind, dtype in returns.dtypes:
            if kind == target.kind:
                is_list = isinstance(output, list)
                output = [each.to(dtype) for each in output] if is_list else output.to(dtype)  # type: ignore[union-attr]
        outputs.append(output)
    return outputs


def _followed_fields(
    structure: Structure, batches: list[Batch], returns: Returns
) -> dict[Path, list[Any]]:
    """For each view, the fields that go with the objects."""
    followed = {}
    for path, field, are_labels in structure.object_fields(returns.object_keys):
        must_fit = are_labels and returns.checks_labels
        each = [objects.followed(field, batch, must_fit) for batch in batches]
        if each[0] is not None:
            followed[path] = each
    return followed


def give(
    result: Batch | list[Batch], structure: Structure | None, named: Named, returns: Returns
) -> Any:
    """The positional arguments' results, then those of masks, boxes, keypoints and labels.

    Several batches are views, and then each result is a list.
    """
    is_views = isinstance(result, list)
    batches = result if isinstance(result, list) else [result]
    views = [_outputs(batch, returns) for batch in batches]
    outputs = [list(each) for each in zip(*views, strict=True)] if is_views else views[0]
    labels = batches[0].labels
    if labels is not None and returns.labels_for_each_view:
        labels = [batch.labels for batch in batches]
    are_rearranged = returns.rearranges and any(map(objects.are_rearranged, batches))
    if are_rearranged and (structure is None or named.labels is not None):
        each = [objects.followed(batch.labels, batch, returns.checks_labels) for batch in batches]
        if each[0] is not None:
            labels = each if is_views else each[0]
    if structure is not None:
        named_targets = sum(
            given is not None for given in (named.masks, named.boxes, named.keypoints)
        )
        followed = _followed_fields(structure, batches, returns) if are_rearranged else {}
        own_labels = labels if named.labels is None else None
        rebuilt = structure.rebuilt(views, is_views, own_labels, followed)
        outputs = [*rebuilt, *outputs[len(outputs) - named_targets :]]
        labels = None if named.labels is None else labels
        if returns.plain_tensors:
            outputs = mapped(outputs, lambda path, leaf, sample: tv_classes.plain(leaf), False)
    if labels is not None:
        outputs.append(labels)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
