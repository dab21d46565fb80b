"""torchvision's conversions, so that a pasted pipeline needs only its import changed."""

from __future__ import annotations

import enum
from typing import Any

import torch

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.forms import DTYPES
from uniaug_gpu.runtime.module import Augmentation, Transform
from uniaug_gpu.runtime.parts import Part


class InterpolationMode(enum.Enum):
    """As torchvision's. Its own, Pillow's and the names as text are taken too."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"


class AutoAugmentPolicy(enum.Enum):
    """As torchvision's. Its own and the names as text are taken too."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class Identity(Augmentation):
    """Changes nothing, and takes no place in a plan."""

    def __init__(self, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__({}, seed, backend)

    def _parts(self) -> list[Part]:
        return []


class PILToTensor(Identity):
    """Costs nothing, since every pipeline turns Pillow images into tensors at its start."""


class ToPureTensor(Identity):
    """Makes its pipeline return plain tensors for torchvision's classes."""

    _unwraps = True


class ToImage(Identity):
    """As a first step, it lets a pipeline take numpy's (H, W, C) arrays too."""

    def _takes_arrays(self) -> bool:
        return True


class ToTensor(Transform):
    """Gives contiguous floats, with levels in [0, 1]. As a first step it takes arrays too."""

    def __init__(self, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__(steps.Convert(channels_last=False, divides=True), {}, seed, backend)

    def _takes_arrays(self) -> bool:
        return True


class ToDtype(Transform):
    """Converts the images. With `scale`, an integer's greatest value corresponds to 1.0.

    `dtype` is uint8, uint16, int16, float32, float16 or bfloat16. A dict, by torchvision's classes,
    may also give the dtype in which the pipeline returns masks.
    """

    def __init__(
        self, dtype: Any, scale: bool = False, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        own = arguments.for_images(dtype)
        if not isinstance(own, torch.dtype) or own not in DTYPES:
            raise ValueError(f"dtype={dtype!r} is not supported; use one of {list(DTYPES)}")
        step = steps.Convert(dtype=str(own).removeprefix("torch."), scales=bool(scale))
        super().__init__(step, {"dtype": dtype, "scale": bool(scale)}, seed, backend)


class ConvertImageDtype(ToDtype):
    """`ToDtype` with `scale=True`."""

    def __init__(
        self, dtype: Any = torch.float32, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        super().__init__(dtype, True, seed=seed, backend=backend)
