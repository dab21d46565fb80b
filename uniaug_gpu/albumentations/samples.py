"""One call's arrays by name, on their way through a pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import torch

from uniaug_gpu.albumentations.targets import BboxParams, KeypointParams
from uniaug_gpu.core.forms import Size

IMAGE, MASK, BBOXES, KEYPOINTS = "image", "mask", "bboxes", "keypoints"
KINDS = IMAGE, "images", MASK, "masks", BBOXES, KEYPOINTS
_VOLUMES = "volume", "volumes", "mask3d", "masks3d"
Params = Mapping[str, BboxParams | KeypointParams]
Key = str | tuple[str, int]  # a name, with a number for one of `images` or `masks`


@dataclass
class Sample:
    given: dict[str, Any]
    arrays: dict[Key, Any]
    kinds: dict[Key, str]  # IMAGE, MASK, BBOXES or KEYPOINTS
    size: Size  # of the first image
    params: Params
    random: Random

    def keys(self, *kinds: str) -> list[Key]:
        return [key for key, kind in self.kinds.items() if kind in kinds]

    def drop_lost_points(self, at_the_end: bool = False) -> None:
        for key in self.keys(BBOXES, KEYPOINTS):
            params = self.params.get(self.kinds[key])
            if params is not None and (at_the_end or params.check_each_transform):
                self.arrays[key] = params.kept(self.arrays[key], self.size)


def _checked_array(key: Key, array: Any) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.ndim not in (2, 3):
        got = array.shape if isinstance(array, np.ndarray) else type(array).__name__
        raise TypeError(f"{key} must be a numpy array of (H, W) or (H, W, C), got {got}")
    return array


def _label_fields(name: Key, params: Params) -> list[str]:
    """Only `bboxes` and `keypoints` themselves have any."""
    return list(params[name].label_fields or ()) if name in params else []  # type: ignore[index]


def _taken_points(name: str, kind: str, sample: Sample) -> np.ndarray:
    """With labels, a last column holds each row's number."""
    if kind not in sample.params:
        argument = "bbox_params" if kind == BBOXES else "keypoint_params"
        raise ValueError(f"{name} need a Compose with {argument}, which gives their format")
    rows = sample.params[kind].from_format(sample.given[name], sample.size)
    fields = _label_fields(name, sample.params)
    for field in fields:
        if sample.given.get(field) is None or len(sample.given[field]) != len(rows):
            raise ValueError(
                f"the call needs {field}, with one label for each of {len(rows)} {name}"
            )
    if fields:
        rows = np.column_stack([rows, np.arange(len(rows))])
    return sample.params[kind].checked(rows, sample.size)


def take(given: dict[str, Any], additional: Mapping[str, str], params: Params, seed: int) -> Sample:
    arrays: dict[Key, Any] = {}
    kinds: dict[Key, str] = {}
    named = {name: additional.get(name, name) for name in given if given[name] is not None}
    for name in sorted(named, key=lambda name: name != IMAGE):
        kind = named[name]
        if kind in _VOLUMES:
            raise ValueError(
                f"{name} is left out of uniaug_gpu.albumentations, which is for 2-D images"
            )
        if kind in (IMAGE, MASK):
            arrays[name], kinds[name] = _checked_array(name, given[name]), kind
        for number, array in enumerate(given[name] if kind in ("images", "masks") else ()):
            arrays[name, number], kinds[name, number] = _checked_array(name, array), kind[:-1]
    images = [arrays[key] for key, kind in kinds.items() if kind == IMAGE]
    if not images:
        raise ValueError("the call needs an image, as in transform(image=array)")
    sample = Sample(given, arrays, kinds, images[0].shape[:2], params, Random(seed))
    for name, kind in named.items():
        if kind in (BBOXES, KEYPOINTS):
            arrays[name], kinds[name] = _taken_points(name, kind, sample), kind
    return sample


def _given_points(name: str, sample: Sample) -> dict[str, Any]:
    rows, results = sample.arrays[name], {}
    if fields := _label_fields(name, sample.params):
        rows, numbers = rows[:, :-1], rows[:, -1].astype(int).tolist()
    for field in fields:
        labels = sample.given[field]
        is_list = isinstance(labels, (list, tuple))
        results[field] = [labels[number] for number in numbers] if is_list else labels[numbers]
    rows = sample.params[sample.kinds[name]].in_format(rows, sample.size).astype(np.float32)
    return {
        name: rows.tolist() if isinstance(sample.given[name], (list, tuple)) else rows,
        **results,
    }


def give(sample: Sample) -> dict[str, Any]:
    """Everything else that was given stays as it is."""
    sample.drop_lost_points(at_the_end=True)
    results, several = dict(sample.given), dict[str, list[Any]]()
    for key, array in sample.arrays.items():
        if isinstance(key, tuple):
            several.setdefault(key[0], []).append(array)
        elif sample.kinds[key] in (BBOXES, KEYPOINTS):
            results |= _given_points(key, sample)
        else:
            results[key] = array
    for name, each in several.items():
        if isinstance(sample.given[name], (list, tuple)):
            results[name] = each
        else:
            results[name] = (
                torch.stack(each) if isinstance(each[0], torch.Tensor) else np.stack(each)
            )
    return results
