"""torchvision's conversions, so that a pasted pipeline needs only its import changed."""

from __future__ import annotations

import enum
from typing import Any

import torch

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.forms import DTYPES
from uniaug_gpu.runtime import declarations
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.transforms.base import Transform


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

    _says = Declaration(declarations.CHAIN)

    def __init__(self, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__(self._says, {}, seed, backend)


class PILToTensor(Identity):
    """Costs nothing, since every pipeline turns Pillow images into tensors at its start."""

    _says = Declaration(declarations.CHAIN, gives_class=arguments.TENSOR)


class ToPureTensor(Identity):
    """Makes its pipeline return plain tensors for torchvision's classes."""

    _says = Declaration(declarations.CHAIN, gives_plain_tensors=True)


class ToImage(Identity):
    """As a first step, it lets a pipeline take numpy's (H, W, C) arrays too."""

    _says = Declaration(declarations.CHAIN, gives_class="Image")
    _takes_arrays = True


class ToTensor(Transform):
    """Gives contiguous floats, with levels in [0, 1]. As a first step it takes arrays too."""

    _gives_class = arguments.TENSOR
    _takes_arrays = True

    def __init__(self, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__(steps.Convert(channels_last=False, divides=True), {}, seed, backend)


class ToDtype(Transform):
    """Converts the images. With `scale`, an integer's greatest value corresponds to 1.0.

    `dtype` is uint8, uint16, int16, float32, float16 or bfloat16. A dict, by torchvision's classes,
    may also give the dtypes in which the pipeline returns targets, and None for the images.
    """

    def __init__(
        self, dtype: Any, scale: bool = False, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        for_images = arguments.for_images(dtype)
        if for_images is None and isinstance(dtype, dict):
            step = steps.Convert(dtype=steps.Convert.SAME)
        elif isinstance(for_images, torch.dtype) and for_images in DTYPES:
            step = steps.Convert(dtype=str(for_images).removeprefix("torch."), scales=bool(scale))
        else:
            raise ValueError(f"dtype={dtype!r} is not supported; use one of {list(DTYPES)}")
        super().__init__(step, {"dtype": dtype, "scale": bool(scale)}, seed, backend)


class ConvertImageDtype(ToDtype):
    """`ToDtype` with `scale=True`."""

    def __init__(
        self, dtype: Any = torch.float32, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        super().__init__(dtype, True, seed=seed, backend=backend)
