"""Normalising, and changes of the dtype or the class."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch

from uniaug_gpu.albumentations.arguments import Fill, covered
from uniaug_gpu.albumentations.base import BuiltIn, Parts, on_values
from uniaug_gpu.albumentations.samples import IMAGE, MASK, Sample
from uniaug_gpu.core import steps
from uniaug_gpu.core.arguments import number, per_channel

_GREATEST = {"uint8": 255, "uint16": 65535}


class Normalize(BuiltIn):
    """(value / `max_pixel_value` - mean) / std in float32, whatever the dtype."""

    mean: Fill = (0.485, 0.456, 0.406)
    std: Fill = (0.229, 0.224, 0.225)
    max_pixel_value: float = 255.0
    normalization: str = "standard"
    p: float = 1.0
    _channels_last: ClassVar[bool | None] = None

    def _build(self) -> Parts:
        covered(self, normalization=("standard",))
        mean, std = per_channel("mean", self.mean), per_channel("std", self.std)
        if 0 in std:
            raise ValueError(f"std must not be 0, got {self.std}")
        unit = number("max_pixel_value", self.max_pixel_value, 1e-30, 1e30)
        return [steps.Normalize(mean, std, "float32", self._channels_last, unit=unit)]


class NormalizeToPlanes(Normalize):
    """It writes the layout that `ToTensorV2` gives."""

    _channels_last = False


class ToFloat(BuiltIn):
    """Divides integers by `max_value`, or by their dtype's greatest, into float32."""

    max_value: float | None = None
    p: float = 1.0

    def _build(self) -> Parts:
        unit = 0 if self.max_value is None else number("max_value", self.max_value, 1e-30, 1e30)
        return [steps.Convert(dtype="float32", unit=unit)]


class FromFloat(BuiltIn):
    """Multiplies floats by `max_value`, or by the dtype's greatest, and rounds them."""

    dtype: str = "uint8"
    max_value: float | None = None
    p: float = 1.0

    def _build(self) -> Parts:
        covered(self, dtype=(*_GREATEST, "float32"))
        floats = steps.Convert(dtype="float32", scales=False)
        if self.dtype == "float32":
            return [floats]
        factor = number("max_value", self.max_value or _GREATEST[self.dtype], 0, 1e30)
        scaled = on_values(lambda value, pixel: torch.round(value * factor))
        return [floats, scaled, steps.Convert(dtype=self.dtype, scales=False)]


class ToTensorV2(BuiltIn):
    """Gives (C, H, W) tensors. Masks keep their axes, unless `transpose_mask` is set."""

    transpose_mask: bool = False
    p: float = 1.0
    _is_built_in = False

    def _build(self) -> Parts:
        return []  # a batch holds such tensors all along

    def _apply_to(self, sample: Sample) -> None:
        for key in sample.keys(IMAGE, MASK):
            array: Any = sample.arrays[key]
            if sample.kinds[key] == IMAGE or (self.transpose_mask and array.ndim == 3):
                array = np.atleast_3d(array).transpose(2, 0, 1)
            sample.arrays[key] = torch.from_numpy(np.require(array, requirements=("C", "W")))
