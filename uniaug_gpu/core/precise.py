"""The colour ops as torchvision does them on tensors, for images that are no 8-bit colour."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from uniaug_gpu.core.steps import Pointwise
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.formulas.tracing import Pixel, trace

LUMA = 0.2989, 0.587, 0.114


def limited(value: Any, top: Any) -> Any:
    """Integers are rounded down, and saturate as they are stored."""
    return torch.where(top > 1, torch.floor(value), value.clamp(0, 1))


def _blend(value: Any, base: Any, pixel: Pixel) -> Any:
    factor = pixel.parameter(0)
    return limited(value * factor + base * (1 - factor), pixel.top)


def _saturation(pixel: Pixel) -> Sequence[Any]:
    grey = sum(weight * value for weight, value in zip(LUMA, pixel.channels, strict=True))
    return [_blend(value, grey, pixel) for value in pixel.channels]


def hue_turned(colour: Sequence[Any], turns: Any) -> Sequence[Any]:
    red, green, blue = colour
    high, low = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    chroma = high - low
    lead = torch.where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    lead = torch.where(high == red, green - blue, lead)
    sixths = lead / torch.where(chroma > 0, chroma, 1) + 6 * turns
    places = [sixths + start - 6 * torch.floor((sixths + start) * (1 / 6)) for start in (5, 3, 1)]
    return [high - chroma * torch.minimum(place, 4 - place).clamp(0, 1) for place in places]


def _solarize(pixel: Pixel) -> Sequence[Any]:
    value, threshold = pixel.channels[0], pixel.parameter(0) * (pixel.top / 255)
    return [torch.where(value >= threshold, pixel.top - value, value)]


# The second parameter of contrast is the image's mean.
_FORMULAS: dict[int, Callable[[Pixel], Sequence[Any]]] = {
    codes.BRIGHTNESS: lambda pixel: [limited(pixel.channels[0] * pixel.parameter(0), pixel.top)],
    codes.CONTRAST: lambda pixel: [_blend(pixel.channels[0], pixel.parameter(1), pixel)],
    codes.COLOR: _saturation,
    codes.HUE: lambda pixel: hue_turned(pixel.channels, pixel.parameter(0)),
    codes.INVERT: lambda pixel: [pixel.top - pixel.channels[0]],
    codes.SOLARIZE: _solarize,
}


@functools.cache
def step_for(op: int) -> Pointwise:
    return Pointwise(trace(_FORMULAS[op]), (), counts_levels=True, code=op)


def _lighting(pixel: Pixel) -> Sequence[Any]:
    offsets = [pixel.parameter(channel) for channel in range(3)]
    offsets = [torch.where(pixel.top > 1, torch.floor(x * 255 + 0.5), x) for x in offsets]
    return [value + offset for value, offset in zip(pixel.channels, offsets, strict=True)]


@functools.cache
def lighting() -> Pointwise:
    """What a `Lighting` step does. Triton has it in its common store."""
    return Pointwise(trace(_lighting), (), counts_levels=True, code=codes.LIGHTING)
