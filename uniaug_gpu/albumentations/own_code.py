"""Transforms of the user's own, which run on each image as numpy arrays."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import Any, ClassVar

import numpy as np

from uniaug_gpu.albumentations.base import BasicTransform
from uniaug_gpu.albumentations.samples import BBOXES, IMAGE, KEYPOINTS, MASK, Sample
from uniaug_gpu.core import arguments
from uniaug_gpu.interop.unconverted import Unconverted
from uniaug_gpu.runtime.module import Augmentation

_HANDED_ON = "interpolation", "fill", "fill_mask"  # attributes that join the parameters
DEFINED: dict[str, type[ImageOnlyTransform]] = {}  # the subclasses, by their names in a saved file


class ImageOnlyTransform(BasicTransform):
    """Define `apply`. To draw, define `get_params` or `get_params_dependent_on_data`, and use
    `self.py_random` or `self.random_generator` there, which follow the pipeline's seed."""

    _methods: ClassVar[dict[str, str]] = {IMAGE: "apply"}

    def __init_subclass__(cls) -> None:
        DEFINED[f"{cls.__module__}.{cls.__name__}"] = cls

    def __init__(self, p: float = 0.5) -> None:
        self.p = arguments.number("p", p, 0, 1)
        self.py_random, self.random_generator = Random(), np.random.default_rng()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p={self.p})"

    def get_params(self) -> dict[str, Any]:
        return {}

    def get_params_dependent_on_data(
        self, params: dict[str, Any], data: dict[str, Any]
    ) -> dict[str, Any]:
        return {}

    def apply(self, img: np.ndarray, **params: Any) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} has no apply")

    def _apply_to(self, sample: Sample) -> None:
        self.py_random = sample.random
        self.random_generator = np.random.default_rng(sample.random.getrandbits(64))
        first = sample.keys(IMAGE)[0]
        params = self.get_params() | {"shape": sample.arrays[first].shape}
        params |= {name: getattr(self, name) for name in _HANDED_ON if hasattr(self, name)}
        data = sample.given | {key: x for key, x in sample.arrays.items() if isinstance(key, str)}
        params |= self.get_params_dependent_on_data(params=params, data=data)
        for key in sample.keys(*self._methods):
            method = getattr(self, self._methods[sample.kinds[key]])
            result = method(sample.arrays[key], **params)
            sample.arrays[key] = (
                np.ascontiguousarray(result) if isinstance(result, np.ndarray) else result
            )
        if isinstance(sample.arrays[first], np.ndarray):
            sample.size = sample.arrays[first].shape[:2]

    def _as_certain_step(self) -> Augmentation:
        from uniaug_gpu.albumentations.in_batches import OnEachImage  # it imports torchvision's v2

        return Unconverted([OnEachImage(self)])


class DualTransform(ImageOnlyTransform):
    """Also define `apply_to_bboxes` and `apply_to_keypoints`, if a call has those. Masks go through
    `apply`, unless `apply_to_mask` is defined.

    Boxes are rows of corners as fractions of the image, and keypoints are rows of x, y, z, an angle
    and a scale. Further columns must stay with their rows.
    """

    _methods: ClassVar[dict[str, str]] = {
        IMAGE: "apply",
        MASK: "apply_to_mask",
        BBOXES: "apply_to_bboxes",
        KEYPOINTS: "apply_to_keypoints",
    }

    def apply_to_mask(self, mask: np.ndarray, **params: Any) -> np.ndarray:
        return self.apply(mask, **params)

    def apply_to_bboxes(self, bboxes: np.ndarray, **params: Any) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} has no apply_to_bboxes")

    def apply_to_keypoints(self, keypoints: np.ndarray, **params: Any) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} has no apply_to_keypoints")


def _unchanged(array: np.ndarray, **params: Any) -> np.ndarray:
    return array


class Lambda(DualTransform):
    """Calls a `function(array, **params)` on each kind of target that has one."""

    def __init__(
        self,
        image: Callable[..., Any] | None = None,
        mask: Callable[..., Any] | None = None,
        keypoints: Callable[..., Any] | None = None,
        bboxes: Callable[..., Any] | None = None,
        name: str | None = None,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.name = name
        for kind, function in {
            IMAGE: image,
            MASK: mask,
            KEYPOINTS: keypoints,
            BBOXES: bboxes,
        }.items():
            if not (function is None or callable(function)):
                raise TypeError(f"Lambda's {kind} must be a function, got {function!r:.80}")
            setattr(self, self._methods[kind], function or _unchanged)
