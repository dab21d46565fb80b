"""torchvision's conversions, so that a pasted pipeline needs only its import changed."""

from __future__ import annotations

import enum
from typing import Any

import torch

from uniaug_gpu.core import steps
from uniaug_gpu.runtime.module import Augmentation, Transform
from uniaug_gpu.runtime.parts import Part

_DTYPES = (torch.uint8, torch.float32, torch.float16, torch.bfloat16)


class InterpolationMode(enum.Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"


class AutoAugmentPolicy(enum.Enum):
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
    """Costs nothing, since pipelines give plain tensors."""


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
    """Converts the images, and no target. With `scale`, levels correspond to floats in [0, 1].

    `dtype` is uint8, float32, float16 or bfloat16.
    """

    def __init__(
        self, dtype: Any, scale: bool = False, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        if not isinstance(dtype, torch.dtype) or dtype not in _DTYPES:
            raise ValueError(f"dtype={dtype!r} is not supported; use one of {list(_DTYPES)}")
        step = steps.Convert(dtype=str(dtype).removeprefix("torch."), scales=bool(scale))
        super().__init__(step, {"dtype": dtype, "scale": bool(scale)}, seed, backend)


class ConvertImageDtype(ToDtype):
    """`ToDtype` with `scale=True`."""

    def __init__(
        self, dtype: Any = torch.float32, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        super().__init__(dtype, True, seed=seed, backend=backend)
