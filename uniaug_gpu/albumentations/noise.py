"""Noise, which formulas make from a key in the plan."""

from __future__ import annotations

import math
from typing import Any

import torch

from uniaug_gpu.albumentations import arguments
from uniaug_gpu.albumentations.base import BuiltIn, Parts, on_colours, on_values
from uniaug_gpu.albumentations.spaces import Colour
from uniaug_gpu.core import steps
from uniaug_gpu.core.arguments import number
from uniaug_gpu.core.precise import hue_turned, limited
from uniaug_gpu.kernels.formulas.tracing import Pixel
from uniaug_gpu.transforms.formulas import KEY

_MOST_EVENTS = 8  # of a Poisson draw. Any rate that reaches them has made the pixel white by then


def _enlarged_noise(pixel: Pixel, key: Any, factor: float) -> Any:
    """Normal deviates on a coarser grid, resized bilinearly."""
    axes = []
    for place, side in ((pixel.x, pixel.width), (pixel.y, pixel.height)):
        cells = torch.floor(side * factor).clamp(min=1)
        position = ((place + 0.5) * (cells / side) - 0.5).clamp(0, cells - 1)
        first = torch.floor(position)
        axes.append([(first, first + 1 - position), (first + 1, position - first)])
    return sum(
        pixel.normal(key, x, y) * across * down for x, across in axes[0] for y, down in axes[1]
    )


class GaussNoise(BuiltIn):
    """Adds normal noise, whose mean and standard deviation are fractions of the range."""

    std_range: tuple[float, float] = (0.2, 0.44)
    mean_range: tuple[float, float] = (0.0, 0.0)
    per_channel: bool = True
    noise_scale_factor: float = 1
    p: float = 0.5

    def _build(self) -> Parts:
        factor = number("noise_scale_factor", self.noise_scale_factor, 1e-6, 1)

        def body(value: Any, pixel: Pixel, std: Any, mean: Any, key: Any) -> Any:
            key = pixel.random(key, pixel.channel) if self.per_channel else key
            if factor < 1:
                noise = _enlarged_noise(pixel, key, factor)
            else:
                noise = pixel.normal(key, pixel.x, pixel.y)
            return limited(value + (noise * (std * pixel.top) + mean * pixel.top), pixel.top)

        drawn = {
            "std": arguments.pair("std_range", self.std_range, 0, 1),
            "mean": arguments.pair("mean_range", self.mean_range, -1, 1),
            "key": KEY,
        }
        return [on_values(body, drawn)]


def _poisson(share: Any, rate: Any) -> Any:
    chances = [
        torch.exp(-rate) * rate**count / math.factorial(count) for count in range(_MOST_EVENTS)
    ]
    return sum(share >= sum(chances[: count + 1]) for count in range(_MOST_EVENTS))


class ISONoise(BuiltIn):
    """A sensor's noise: some pixels get lighter, more of them in a picture with more contrast."""

    color_shift: tuple[float, float] = (0.01, 0.05)
    intensity: tuple[float, float] = (0.1, 0.5)
    p: float = 0.5

    def _build(self) -> Parts:
        def body(
            colour: Colour, pixel: Pixel, shift: Any, intensity: Any, key: Any, spread: Any
        ) -> Colour:
            degrees = pixel.normal(pixel.random(key, 0), pixel.x, pixel.y) * (shift * intensity)
            red, green, blue = hue_turned([x * (1 / pixel.top) for x in colour], degrees / 360)
            light = (red.maximum(green).maximum(blue) + red.minimum(green).minimum(blue)) / 2
            events = _poisson(pixel.random(key, pixel.x, pixel.y), spread / pixel.top * intensity)
            lighter = (light + events * intensity * (1 - light)).clamp(0, 1)
            room = (1 - abs(2 * lighter - 1)) / (1 - abs(2 * light - 1)).clamp(min=1e-6)
            return [
                (lighter + (x - light) * room).clamp(0, 1) * pixel.top for x in (red, green, blue)
            ]

        drawn = {
            "shift": arguments.pair("color_shift", self.color_shift, 0, 1),
            "intensity": arguments.pair("intensity", self.intensity, 0, 100),
            "key": KEY,
            "spread": (0, 0),
        }
        return [on_colours(body, drawn, statistic=steps.Pointwise.SPREAD)]


class MultiplicativeNoise(BuiltIn):
    """Multiplies by a uniform number: one for the image, each channel, each pixel or each value."""

    multiplier: tuple[float, float] = (0.9, 1.1)
    per_channel: bool = False
    elementwise: bool = False
    p: float = 0.5

    def _build(self) -> Parts:
        low, high = arguments.pair("multiplier", self.multiplier, 0)

        def body(value: Any, pixel: Pixel, share: Any) -> Any:
            share = pixel.random(share, pixel.channel) if self.per_channel else share
            share = pixel.random(share, pixel.x, pixel.y) if self.elementwise else share
            return limited(value * (low + share * (high - low)), pixel.top)

        return [on_values(body, {"share": KEY})]
