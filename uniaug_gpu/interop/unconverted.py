"""The steps of a torchvision pipeline that we lack, which run as they are on each image."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from uniaug_gpu.core import arguments
from uniaug_gpu.images import converting, tv_classes
from uniaug_gpu.inputs.arguments import Named, give_target, take_target
from uniaug_gpu.inputs.batch import BOXES, MASKS, Batch, Masks, Target
from uniaug_gpu.inputs.images import stacked_if_alike
from uniaug_gpu.inputs.masks import NO_PADDING_LABEL, padding_label
from uniaug_gpu.runtime import declarations
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.program import UserCode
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

    def __init__(self, steps: Sequence[Callable[..., Any]], *, is_random: bool = False) -> None:
        self._says = Declaration(declarations.PER_IMAGE, only_in_training=is_random)
        super().__init__(InTurn(steps))
        self.steps, self.is_random = list(steps), is_random

    def _given(self, batch: Batch, row: int, node: UserCode) -> Any:
        image, (image_class, since) = batch.images[row], node.image_class
        if batch.returned_by > since:
            image_class = batch.image_class
        if image_class in (arguments.PILLOW, arguments.TENSOR_FOR_PILLOW) and fits_pillow(image):
            return to_pillow(image, batch.palettes[row] if batch.palettes else None)
        if image_class == arguments.ARRAY:
            return converting.to_array(image)
        if is_v2_transform(self.steps[0]):
            classes = sys.modules["torchvision.tv_tensors"]
            return image.clone().as_subclass(classes.Video if image.ndim == 4 else classes.Image)
        return image.clone()

    def _call(self, batch: Batch, row: int, node: UserCode) -> Any:
        given = self._given(batch, row, node)
        try:
            return self.function(given)
        except (AttributeError, TypeError) as error:
            if isinstance(given, Tensor):
                error.add_note(
                    f"{self!r} got a tensor. If it needs Pillow images, pass those to the "
                    "pipeline, or list it as uniaug_gpu.PerImage(step, pillow=True)"
                )
            raise

    def _run_on_each(
        self, batch: Batch, node: UserCode, wanted: list[bool] | None
    ) -> Batch | list[Batch]:
        steps = self.steps
        if not (batch.targets and batch.count and all(map(is_v2_transform, steps))):
            return super()._run_on_each(batch, node, wanted)
        self._check_can_follow(batch)
        steps = [_with_mask_fill(step, batch) for step in steps]
        given: list[Any] = [give_target(target, batch) for target in batch.targets]
        given = [[each] if batch.is_single else each for each in given]
        samples = []
        for row in range(batch.count):
            sample = [self._given(batch, row, node)]
            for target, each in zip(batch.targets, given, strict=True):
                sample.append(_as_tv_tensor(target.kind, tv_classes.row_of(each, row), batch, row))
            for step in steps:
                sample = step(*sample)
            samples.append(sample)
        images, *moved = map(list, zip(*samples, strict=True))
        result = self._collected(batch, images, node)
        both = zip(batch.targets, given, moved, strict=True)
        return replace(result, targets=tuple(self._taken(*each, result) for each in both))

    def _check_can_follow(self, batch: Batch) -> None:
        for target in batch.targets:
            if not isinstance(target, Masks) and target.mirrored_order:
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
                if result.numel() != before.numel():
                    raise self._drops_objects()
                result = tv_classes.like(result.reshape(before.shape), result)
            each.append(result if tv_classes.name_of(before) else tv_classes.plain(result))
        new: Any = each
        if batch.is_single:
            new = each[0]
        elif isinstance(given, Tensor) and isinstance(batch.images, Tensor):
            new = tv_classes.like(stacked_if_alike(each), each[0])  # type: ignore[arg-type]
        is_masks = isinstance(target, Masks)
        named = Named(ignore_index=target.ignore_index) if is_masks else Named()  # type: ignore[union-attr]
        return take_target(target.kind, new, batch, named, getattr(target, "is_positional", False))


def _as_tv_tensor(kind: str, target: Tensor, batch: Batch, row: int) -> Tensor:
    classes, size = sys.modules["torchvision.tv_tensors"], tuple(batch.size_of(row))
    if tv_classes.name_of(target):
        return target.clone()
    if kind == MASKS:
        return classes.Mask(target.clone())
    if kind == BOXES:
        return classes.BoundingBoxes(target.reshape(-1, 4), format="XYXY", canvas_size=size)
    return classes.KeyPoints(target.reshape(-1, 2), canvas_size=size)


def _with_mask_fill(step: Any, batch: Batch) -> Any:
    """One of torchvision's steps that pads, with the fill for masks that ours would use."""
    mask_class, fills = sys.modules["torchvision.tv_tensors"].Mask, getattr(step, "_fill", None)
    for target in batch.targets if isinstance(fills, dict) else ():
        if isinstance(target, Masks) and (
            target.ignore_index is not None or not target.is_positional
        ):
            label = padding_label(target, target.data[0].dtype, None)
            if label is None and mask_class not in step._fill:
                raise ValueError(NO_PADDING_LABEL)
            if label is not None:
                step = copy.copy(step)
                step._fill = step._fill | {mask_class: label}
    return step
