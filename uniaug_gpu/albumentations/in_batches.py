"""A transform of the user's as one of torchvision's, which our pipelines call on each image."""

from __future__ import annotations

from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from uniaug_gpu.albumentations.base import BasicTransform, new_seed
from uniaug_gpu.albumentations.running import array_of, planes_of
from uniaug_gpu.albumentations.samples import BBOXES, IMAGE, KEYPOINTS, MASK, Sample
from uniaug_gpu.albumentations.targets import sides
from uniaug_gpu.core.forms import Size
from uniaug_gpu.images import tv_classes

_KINDS = {"Mask": MASK, "BoundingBoxes": BBOXES, "KeyPoints": KEYPOINTS}


def _as_array(kind: str, given: Tensor, size: Size) -> np.ndarray:
    numbers = tv_classes.plain(given).detach().cpu()
    if kind == BBOXES:
        return tv_classes.in_our_terms(numbers.double(), given).numpy() / sides(size)
    if kind == KEYPOINTS:
        places = tv_classes.in_our_terms(numbers.double(), given).numpy().reshape(-1, 2) - 0.5
        return np.pad(places, ((0, 0), (0, 3)))
    if numbers.ndim > 3:
        raise ValueError("a transform of your own gets single images, and these are clips")
    return numbers.numpy() if numbers.ndim == 2 else array_of(numbers, is_flat=True)


def _like(kind: str, array: np.ndarray, given: Tensor, size: Size) -> Tensor:
    if kind in (IMAGE, MASK):
        planes = planes_of(array).to(given.device)
        return (
            planes if kind == IMAGE else tv_tensors.Mask(planes[0] if given.ndim == 2 else planes)
        )
    numbers = array[:, :4] * sides(size) if kind == BBOXES else array[:, :2] + 0.5
    points = tv_classes.in_their_terms(torch.tensor(numbers), given, tv_classes.format_of(given))
    return tv_classes.like(points.to(given.device, given.dtype), given, list(size))


class OnEachImage(v2.Transform):
    def __init__(self, transform: BasicTransform) -> None:
        super().__init__()
        self.own = transform

    def forward(self, *given: Tensor) -> Any:
        kinds = [IMAGE, *(_KINDS[tv_classes.name_of(target)] for target in given[1:])]
        names = [kind if kind not in kinds[:n] else f"{kind}{n}" for n, kind in enumerate(kinds)]
        size, named = (
            (given[0].shape[-2], given[0].shape[-1]),
            zip(names, kinds, given, strict=True),
        )
        sample = Sample({}, {}, {}, size, {}, Random(new_seed()))
        for name, kind, tensor in named:
            sample.arrays[name], sample.kinds[name] = _as_array(kind, tensor, size), kind
        self.own._apply_to(sample)
        each = zip(kinds, sample.arrays.values(), given, strict=True)
        results = [_like(kind, array, tensor, sample.size) for kind, array, tensor in each]
        return results if len(results) > 1 else results[0]

    def __repr__(self) -> str:
        return repr(self.own)
