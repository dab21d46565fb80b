"""The steps of a torchvision pipeline that we lack, which run as they are on each image."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from uniaug_gpu.core import arguments
from uniaug_gpu.images import converting, tv_classes
from uniaug_gpu.inputs.arguments import give_target
from uniaug_gpu.inputs.batch import BOXES, MASKS, Batch, Masks, Target
from uniaug_gpu.inputs.masks import NO_PADDING_LABEL, padding_label, take_masks
from uniaug_gpu.inputs.points import take_points
from uniaug_gpu.runtime import declarations
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.program import UserCode
from uniaug_gpu.runtime.settling import settled
from uniaug_gpu.transforms.own_code import PerImage, fits_pillow, name_of, to_pillow


def is_v2_transform(step: Any) -> bool:
    v2 = sys.modules.get("torchvision.transforms.v2")
    return v2 is not None and isinstance(step, v2.Transform)


class InTurn(nn.Module):
    """Consecutive steps hand on whatever they return, as they did in the original."""

    def __init__(self, steps: Sequence[Callable[..., Any]]) -> None:
        super().__init__()
        self.steps = list(steps)
        self.with_state = nn.ModuleList(step for step in steps if isinstance(step, nn.Module))

    def forward(self, image: Any) -> Any:
        for step in self.steps:
            image = step(image)
        return image

    def __repr__(self) -> str:
        return ", ".join(map(name_of, self.steps))


class Unconverted(PerImage):
    """Its steps get the class of image that they would get in torchvision, and a clip as a whole.
    If all are a `v2.Transform`, they get each image's targets too."""

    _takes_arrays = True
    takes_tensors = False  # wherever it stands

    def __init__(self, steps: Sequence[Callable[..., Any]], *, is_random: bool = False) -> None:
        self._says = Declaration(declarations.PER_IMAGE, only_in_training=is_random)
        super().__init__(InTurn(steps))
        self.steps, self.is_random = list(steps), is_random

    def _image_class(self, batch: Batch, node: UserCode) -> str:
        name = (
            batch.image_class
            if batch.returned_by > node.image_class.since
            else node.image_class.name
        )
        is_pillow = name in (arguments.PILLOW, arguments.TENSOR_FOR_PILLOW)
        return arguments.TENSOR if is_pillow and self.takes_tensors else name

    def _given(self, batch: Batch, row: int, image_class: str) -> Any:
        image = batch.images[row]
        is_levels = image.dtype == torch.uint8 and len(image) in (1, 3)
        if image_class == arguments.PILLOW or (
            image_class == arguments.TENSOR_FOR_PILLOW and is_levels
        ):
            if fits_pillow(image):
                return to_pillow(image, batch, row)
        if image_class == arguments.ARRAY:
            return converting.to_array(image)
        # torchvision's own steps read a dict of fills by the class. The user's may need one.
        stays_plain = (
            image_class == arguments.TENSOR and image.ndim == 3 and hasattr(self.steps[0], "_fill")
        )
        if is_v2_transform(self.steps[0]) and not stays_plain:
            classes = sys.modules["torchvision.tv_tensors"]
            return image.clone().as_subclass(classes.Video if image.ndim == 4 else classes.Image)
        return image.clone()

    def _on_image(self, run: Callable[[Any], Any], batch: Batch, row: int, node: UserCode) -> Any:
        image_class = self._image_class(batch, node)
        given = self._given(batch, row, image_class)
        try:
            return run(given)
        except (AttributeError, TypeError) as error:
            if isinstance(given, Tensor):
                error.add_note(
                    f"{self!r} got a tensor. If it needs Pillow images, pass those to the "
                    "pipeline, or list it as uniaug_gpu.PerImage(step, pillow=True)"
                )
            if isinstance(given, Tensor) or image_class != arguments.TENSOR_FOR_PILLOW:
                raise
            # The call had tensors, and a later ToImage takes those as well as Pillow images.
            result = run(self._given(batch, row, arguments.TENSOR))
        self.takes_tensors = True
        return result

    def _call(self, batch: Batch, row: int, node: UserCode) -> Any:
        return self._on_image(self.function, batch, row, node)

    def _run_on_each(self, batch: Batch, node: UserCode, call: Call) -> Batch | list[Batch]:
        steps = self.steps
        if call.drawn is not None and not batch.has_pixels:  # no later step draws
            return batch
        if not (batch.targets and batch.count and all(map(is_v2_transform, steps))):
            return super()._run_on_each(batch, node, call)
        self._check_can_follow(batch)
        batch = settled(batch, call)
        steps = [_with_mask_fill(step, batch) for step in steps]
        given: list[Any] = [give_target(_in_plain_format(t), batch) for t in batch.targets]
        given = [[each] if batch.is_single else each for each in given]

        def on_sample(row: int, image: Any) -> Any:
            sample = [image]
            for target, each in zip(batch.targets, given, strict=True):
                sample.append(_as_tv_tensor(target.kind, tv_classes.row_of(each, row), batch, row))
            for step in steps:
                sample = step(*sample)
            return sample

        rows = range(batch.count)
        samples = [
            self._on_image(functools.partial(on_sample, row), batch, row, node) for row in rows
        ]
        images, *moved = map(list, zip(*samples, strict=True))
        result = self._collected(batch, images, node)
        both = zip(batch.targets, given, moved, strict=True)
        return replace(result, targets=tuple(self._taken(*each, result) for each in both))

    def _check_can_follow(self, batch: Batch) -> None:
        for target in batch.targets:
            if (
                not isinstance(target, Masks)
                and target.mirrored_order
                and any(map(_may_mirror, self.steps))
            ):
                raise ValueError(f"{self!r} knows nothing of flip_pairs, so it cannot swap them")
        if any(type(step).__name__.startswith("Sanitize") for step in self.steps):
            raise self._drops_objects()

    def _drops_objects(self) -> ValueError:
        return ValueError(
            f"{self!r} drops or adds objects, and their labels cannot follow inside a pipeline. "
            "Call it on each target that comes out"
        )

    def _taken(self, target: Target, given: Any, moved: list[Tensor], batch: Batch) -> Target:
        """A target from each image's result, in the form and class that the caller gave it."""
        each = []
        for row, result in enumerate(moved):
            before = tv_classes.row_of(given, row)
            if target.kind != MASKS:
                result = self._checked_points(result, before)
            each.append(result if tv_classes.name_of(before) else tv_classes.plain(result))
        new: Any = each
        if batch.is_single:
            new = each[0]
        elif isinstance(given, Tensor) and (
            target.kind != MASKS or isinstance(batch.images, Tensor)
        ):
            new = tv_classes.like(torch.stack([*map(tv_classes.plain, each)]), each[0])
        if isinstance(target, Masks):
            masks = take_masks(new, batch, target.ignore_index, target.is_positional)
            return replace(masks, are_objects=target.are_objects)
        pairs = [(one, other) for one, other in enumerate(target.mirrored_order) if one < other]
        points = take_points(target.kind, new, batch, pairs, target.least_share)
        if _in_plain_format(target) is not target:
            points = replace(points, format=target.format)
        return replace(points, origins=target.origins)

    def _checked_points(self, result: Tensor, before: Tensor) -> Tensor:
        if result.numel() != before.numel():
            raise self._drops_objects()
        if not tv_classes.name_of(before) and tv_classes.format_of(result) != tv_classes.format_of(
            before
        ):
            raise ValueError(f"{self!r} changes the format, and boxes= are always x1, y1, x2, y2")
        numbers, missing = (
            tv_classes.plain(result).reshape(before.shape),
            tv_classes.plain(before).isnan(),
        )
        return tv_classes.like(
            numbers.masked_fill(missing, torch.nan) if missing.any() else numbers, result
        )


def _in_plain_format(target: Target) -> Target:
    """Plain boxes take the format that a step has set only when they are given back."""
    if isinstance(target, Masks) or target.format is None:
        return target
    if tv_classes.name_of(target.given if isinstance(target.given, Tensor) else target.given[0]):
        return target
    return replace(target, format=None)


def _may_mirror(step: Any) -> bool:
    """Of torchvision's own steps, only flips do, and whatever holds other steps."""
    name, is_theirs = type(step).__name__, type(step).__module__.startswith("torchvision.")
    return not is_theirs or "Flip" in name or name == "Lambda" or hasattr(step, "transforms")


def _as_tv_tensor(kind: str, target: Tensor, batch: Batch, row: int) -> Tensor:
    classes, size = sys.modules["torchvision.tv_tensors"], tuple(batch.size_of(row))
    if tv_classes.name_of(target):
        return target.clone()
    if kind == MASKS:
        return classes.Mask(target.clone())
    if kind == BOXES:
        form = tv_classes.format_of(target)
        return classes.BoundingBoxes(target.flatten(0, -2), format=form, canvas_size=size)
    return classes.KeyPoints(target.reshape(-1, 2), canvas_size=size)


def _with_mask_fill(step: Any, batch: Batch) -> Any:
    """A copy of one of torchvision's steps that pads masks as ours would."""
    if not (hasattr(step, "_fill") or hasattr(step, "transforms")):
        return step
    step, mask_class = copy.copy(step), sys.modules["torchvision.tv_tensors"].Mask
    if isinstance(getattr(step, "transforms", None), (list, tuple)):
        step.transforms = [_with_mask_fill(inner, batch) for inner in step.transforms]
    for target in batch.targets if isinstance(getattr(step, "_fill", None), dict) else ():
        if not isinstance(target, Masks) or (target.is_positional and target.ignore_index is None):
            continue
        label = padding_label(target, target.data[0].dtype, None)
        if label is not None:
            step._fill = step._fill | {mask_class: label}
        elif mask_class not in step._fill:
            raise ValueError(NO_PADDING_LABEL)
    return step
