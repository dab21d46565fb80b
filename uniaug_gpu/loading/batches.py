"""Reads a sample's fields, gathers samples into a batch, and takes that through a pipeline."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uniaug_gpu.core.forms import MAX_SIDE, Size
from uniaug_gpu.images import converting, tv_classes
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs import rotated
from uniaug_gpu.inputs.batch import BOXES, KEYPOINTS, MASKS
from uniaug_gpu.inputs.images import stacked_if_alike
from uniaug_gpu.loading import to_gpu, with_pillow
from uniaug_gpu.loading.collating import collate
from uniaug_gpu.loading.decoding import as_pixels, nearest_places
from uniaug_gpu.loading.files import (
    LABELS,
    Decoded,
    Decoding,
    File,
    Pixels,
    Unreadable,
    is_content,
    is_path,
)
from uniaug_gpu.loading.reading import Reader
from uniaug_gpu.loading.samples import (
    IMAGE,
    Path,
    Sample,
    at,
    labels_path,
    with_tensors,
    with_value,
)


class Gathered(NamedTuple):
    """A batch before its pipeline."""

    fields: dict[str, list[Tensor]]  # the images and each kind of target
    paths: dict[str, Path]  # where those go
    rest: Any  # the other fields, collated


def _is_file(value: Any) -> bool:
    return is_path(value) or is_content(value)


def _for_masks(decoding: Decoding) -> Decoding:
    return dataclasses.replace(decoding, mode=LABELS, window=None)


def files_of(sample: Sample, decoding: Decoding) -> Iterator[tuple[File, Decoding]]:
    """Each of its files, and how that is decoded."""
    if _is_file(sample.fields[IMAGE]):
        yield sample.fields[IMAGE], decoding
    masks = sample.fields.get(MASKS, [])
    for mask in masks if isinstance(masks, list) else [masks]:
        if _is_file(mask):
            yield mask, _for_masks(decoding)


def _from_decoded(image: Any, reader: Reader) -> Pixels:
    """A Pillow image, an (H, W, C) array or a (C, H, W) tensor."""
    if isinstance(image, Image.Image):
        array = with_pillow.as_array(image, reader.decoding)
    elif isinstance(image, Tensor):
        array = image.numpy(force=True).transpose(1, 2, 0)
    else:
        array = np.atleast_3d(image)
    decoded = Decoded(array.copy(), array.shape[:2])  # a step of the user's may change it in place
    return as_pixels(decoded, reader.decoding, reader.memory)


def _read_image(sample: Sample, reader: Reader, decode: Callable[[Any], Any] | None) -> Pixels:
    image = sample.fields[IMAGE]
    if decode is None and _is_file(image):
        return reader.read(image, sample.name, reader.decoding)
    try:
        return _from_decoded(image if decode is None else decode(image), reader)
    except Unreadable as fault:
        raise Unreadable(sample.name, fault.reason) from None
    except (OSError, ValueError) as error:
        raise Unreadable(sample.name, error) from error


def _fitted(masks: Tensor, full_size: Size, image: Pixels, size: Size, name: str) -> Tensor:
    """(..., H, W) masks at the size that `max_side` gave their image."""
    if full_size != image.full_size:
        raise Unreadable(name, f"it is {image.full_size} when upright, and its mask {full_size}")
    if masks.shape[-2:] == size:
        return masks
    rows, columns = map(nearest_places, masks.shape[-2:], size)
    planes = tv_classes.plain(masks).numpy()[..., rows[:, None], columns]
    return tv_classes.like(torch.from_numpy(planes), masks)


def _read_masks(masks: Any, reader: Reader, image: Pixels, size: Size, name: str) -> Tensor:
    if isinstance(masks, list):
        each = [_read_masks(mask, reader, image, size, name) for mask in masks]
        return torch.stack(each) if each else torch.zeros(0, *size, dtype=torch.uint8)
    if _is_file(masks):
        own_name = str(masks) if is_path(masks) else f"that is the mask of {name}"
        planes, full_size = reader.read(masks, own_name, _for_masks(reader.decoding))
        return _fitted(planes.squeeze(0), full_size, image, size, name)
    planes = converting.as_labels(masks)
    if not isinstance(planes, Tensor) or planes.ndim < 2:
        raise TypeError(f"the masks of {name} must be files, or arrays of (H, W) or (K, H, W)")
    return _fitted(planes, tuple(planes.shape[-2:]), image, size, name)  # type: ignore[arg-type]


def _scaled(points: Tensor, image: Pixels, size: Size) -> Tensor:
    """Boxes or keypoints at the size that `max_side` gave their image."""
    if size == image.full_size:
        return points
    tv_classes.check(points, list(image.full_size))
    plain = tv_classes.plain(points)
    numbers = tv_classes.in_our_terms(plain.double(), points).clone()
    numbers[..., 0::2] *= size[1] / image.full_size[1]
    numbers[..., 1::2] *= size[0] / image.full_size[0]
    if numbers.shape[-1] == 8:
        numbers = rotated.rectangles(numbers)
    scaled = tv_classes.in_their_terms(numbers, points, tv_classes.format_of(points))
    return tv_classes.like(scaled.to(plain.dtype), points, list(size))


def _as_points(given: Any, kind: str) -> Tensor:
    points = torch.as_tensor(given if isinstance(given, Tensor) else np.array(given, np.float32))
    points = points if points.is_floating_point() else points.float()
    return points.view(0, 4 if kind == BOXES else 2) if points.shape == (0,) else points


def read_sample(
    sample: Sample, reader: Reader, decode: Callable[[Any], Any] | None, limits_sides: bool
) -> Sample | Unreadable:
    """The sample with tensors as its fields."""

    def followed(target: Any) -> Any:
        kind = tv_classes.TARGETS.get(tv_classes.name_of(target))
        if kind == MASKS:
            return _read_masks(target, reader, image, size, sample.name)
        return target if kind is None else _scaled(target, image, size)

    try:
        image = _read_image(sample, reader, decode)
        size = reader.decoding.size_for(image.full_size)
        if limits_sides and max(size) > MAX_SIDE:
            reason = f"it is {size}, and a side may be up to {MAX_SIDE:,}. Give max_side"
            return Unreadable(sample.name, reason)
        fields = {IMAGE: image.image}
        for kind, given in sample.fields.items():
            if kind == MASKS:
                fields[kind] = _read_masks(given, reader, image, size, sample.name)
            elif kind != IMAGE:
                fields[kind] = _scaled(_as_points(given, kind), image, size)
        rest = sample.rest if size == image.full_size else with_tensors(sample.rest, followed)
    except Unreadable as fault:
        return fault.with_traceback(None)
    return sample._replace(fields=fields, rest=rest)


def _column(samples: list[Sample], kind: str, path: Path) -> list[Tensor]:
    """A sample with no boxes or keypoints has no objects."""
    for sample in samples:
        may_lack = kind in (BOXES, KEYPOINTS) and kind not in sample.paths
        if sample.paths.get(kind) != path and not may_lack:
            raise ValueError(f"{sample.name} has no {kind} at {list(path)}, and other samples do")
    example = next(sample.fields[kind] for sample in samples if kind in sample.fields)
    return [sample.fields[kind] if kind in sample.fields else example[:0] for sample in samples]


def gather(
    samples: list[Sample | Unreadable], reader: Reader, moves_points: bool
) -> tuple[Gathered | None, list[Unreadable]]:
    """The readable samples on the device, if there are any, and the others' faults.

    Points may stay on the CPU, where a pipeline can check them without waiting for a GPU.
    """

    def uploaded(values: Any) -> Any:
        are_points = hasattr(values[0] if isinstance(values, ImageList) else values, "canvas_size")
        return values if are_points and not moves_points else to_gpu.upload(values, reader.device)

    read = [sample for sample in samples if isinstance(sample, Sample)]
    with to_gpu.on_side_stream(reader.device):
        names = [sample.name for sample in read]
        images = iter(reader.to_device([sample.fields[IMAGE] for sample in read], names))
        kept, faults = list[Sample](), list[Unreadable]()
        for sample in samples:
            image = next(images) if isinstance(sample, Sample) else sample
            if isinstance(image, Unreadable):
                faults.append(image)
            elif isinstance(sample, Sample):
                sample.fields[IMAGE] = image
                kept.append(sample)
        if not kept:
            return None, faults
        paths = {kind: path for sample in kept for kind, path in sample.paths.items()}
        fields = {kind: _column(kept, kind, path) for kind, path in paths.items()}
        rest = collate([sample.rest for sample in kept])
        if isinstance(kept[0].rest, tuple) and isinstance(rest, list):
            rest = tuple(rest)
        if reader.device.type != "cpu":
            moved = fields.keys() & ({MASKS, BOXES, KEYPOINTS} if moves_points else {MASKS})
            targets, rest = with_tensors(({kind: fields[kind] for kind in moved}, rest), uploaded)
            fields |= targets
    return Gathered(fields, paths, rest), faults


def _dense_if_alike(result: Any) -> Any:
    """Images or masks, or with `MultiView` those of each view."""
    if not isinstance(result, list):
        return result
    if all(isinstance(image, Tensor) and image.ndim == 3 for image in result):
        return stacked_if_alike(result)
    return [_dense_if_alike(view) for view in result]


def augmented(batch: Gathered, pipeline: Callable[..., Any]) -> Gathered:
    """The rest goes along, so that torchvision's tensors move and stray geometry is an error."""
    kinds = [kind for kind in (MASKS, BOXES, KEYPOINTS) if kind in batch.fields]
    named = {kind: batch.fields[kind] for kind in kinds}
    if (place := labels_path(batch.rest)) is not None:
        named["labels"] = at(batch.rest, place)
    results = pipeline({IMAGE: batch.fields[IMAGE], "others": batch.rest}, **named)
    structure, *targets = results if named else [results]
    rest = structure["others"]
    if place is not None:
        rest = with_value(rest, place, targets.pop())
    fields = dict(zip(kinds, targets, strict=True))
    return Gathered({IMAGE: _dense_if_alike(structure[IMAGE]), **fields}, batch.paths, rest)


def with_boxes(batch: Gathered, change: Callable[[Tensor, Size], Tensor]) -> Gathered:
    """`change` gets each image's boxes and size."""
    pairs = zip(batch.fields[BOXES], batch.fields[IMAGE], strict=True)
    boxes = [change(boxes, (image.shape[-2], image.shape[-1])) for boxes, image in pairs]
    return batch._replace(fields=batch.fields | {BOXES: boxes})


def put_together(batch: Gathered) -> Any:
    """In the structure of its samples."""
    result = batch.rest
    for kind, path in batch.paths.items():
        result = with_value(result, path, batch.fields[kind])
    return result
