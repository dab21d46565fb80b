"""Warps that are a formula. Each gives the pixel index to read, as OpenCV's maps do."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from uniaug_gpu.albumentations import arguments
from uniaug_gpu.albumentations.arguments import CONSTANT, LINEAR, NEAREST, Fill, Limit, covered
from uniaug_gpu.albumentations.base import BuiltIn, Parts
from uniaug_gpu.core import steps
from uniaug_gpu.core.arguments import integer, number
from uniaug_gpu.kernels.formulas.tracing import Pixel
from uniaug_gpu.transforms.formulas import Parameters, SmoothField, blurred_deviation, traced


def _remap(transform: Any, body: Callable[..., Sequence[Any]], drawn: Parameters) -> Parts:
    def from_corner(pixel: Pixel, /, **values: Any) -> list[Any]:
        return [index + 0.5 for index in body(pixel, **values)]

    covered(transform, keypoint_remapping_method=("mask", "direct"))
    return [steps.Distort(*traced(from_corner, drawn), **arguments.warping(transform))]


def _largest_deviate(count: Any) -> Any:
    """The mean of the largest size among so many normal deviates, by Gumbel's limit."""
    root = torch.sqrt(2 * torch.log(2 * count))
    return root - (torch.log(2 * math.pi * root**2) - 2 * 0.5772) / (2 * root)


def _gain(distances: list[Any], sigma: float, kept: float) -> Any:
    """How much stronger blurred noise is near the edges of an axis, whose pixels the blur repeats.
    `kept` is the fraction of the variance that it leaves elsewhere."""

    def beyond(distance: Any, spread: float) -> Any:  # nearly a bell's weight beyond a point
        return 0.5 * (1 - (distance - 0.5) * (1 / (3.1 * spread))).clamp(min=0) ** 3

    repeated = sum(beyond(distance, sigma) ** 2 for distance in distances) * (1 / kept)
    lost: Any = sum(beyond(distance, sigma / math.sqrt(2)) for distance in distances)
    return torch.sqrt((1 - lost).clamp(min=0) + repeated)


class ElasticTransform(BuiltIn):
    """Moves each pixel by `alpha` times noise that was blurred by `sigma`."""

    alpha: float = 1
    sigma: float = 50
    interpolation: int = LINEAR
    approximate: bool = False
    same_dxdy: bool = False
    mask_interpolation: int = NEAREST
    noise_distribution: str = "gaussian"
    keypoint_remapping_method: str = "mask"
    border_mode: int = CONSTANT
    fill: Fill = 0
    fill_mask: Fill = 0
    p: float = 0.5

    def _build(self) -> Parts:
        covered(self, noise_distribution=("gaussian", "uniform"))
        sigma = number("sigma", self.sigma, 1, 1e4)
        kept = blurred_deviation(sigma, 8 if self.approximate else round(4 * sigma)) ** 2
        reach = number("alpha", self.alpha, 0, 1e6) * kept
        sigma = 1 / (2 * math.sqrt(math.pi) * kept)  # of the whole bell that would keep as much
        names = ["across"] if self.same_dxdy else ["across", "down"]
        fields = dict.fromkeys(names, SmoothField(sigma))

        def body(pixel: Pixel, across: Any, down: Any = None) -> Sequence[Any]:
            divisor = math.sqrt(3)
            if self.noise_distribution == "gaussian":  # which is scaled so that its largest is 1
                divisor = _largest_deviate(pixel.width * pixel.height * len(fields))
            sideways = _gain([pixel.x, pixel.width - 1 - pixel.x], sigma, kept) * (reach / divisor)
            top, bottom = pixel.y, pixel.height - 1 - pixel.y
            if down is None:
                across = down = across * _gain([top, bottom], sigma, kept)
            else:  # Albumentations blurs the two as one image, the first above the second
                across, down = (
                    across * _gain([top], sigma, kept),
                    down * _gain([bottom], sigma, kept),
                )
            return pixel.x + across * sideways, pixel.y + down * sideways

        return _remap(self, body, fields)


def _along_cells(place: Any, side: Any, factors: list[Any], normalized: bool) -> Any:
    """Each cell's pixels spread evenly over its length times its factor. The last has the rest."""
    cell = torch.floor(side / (len(factors) - 1)).clamp(min=1)
    rest = torch.minimum(side - cell * (len(factors) - 1), cell)
    lengths = [cell * factor for factor in factors]
    if normalized:
        lengths[-1] = rest * factors[-1]
        lengths = [length * (side / sum(lengths)) for length in lengths]
    read = start = 0 * side
    for index, length in enumerate(lengths):
        pixels, within = rest if length is lengths[-1] else cell, place - index * cell
        here = start + within * (length / (pixels - 1).clamp(min=1))
        read, start = torch.where(within >= 0, here, read), start + length
    return read


class GridDistortion(BuiltIn):
    """Stretches each of `num_steps` bands of rows, and of columns, by a factor of its own."""

    num_steps: int = 5
    distort_limit: Limit = (-0.3, 0.3)
    interpolation: int = LINEAR
    normalized: bool = True
    mask_interpolation: int = NEAREST
    keypoint_remapping_method: str = "mask"
    p: float = 0.5
    border_mode: int = CONSTANT
    fill: Fill = 0
    fill_mask: Fill = 0

    def _build(self) -> Parts:
        count = integer("num_steps", self.num_steps, 1, 63) + 1
        low, high = arguments.symmetric("distort_limit", self.distort_limit, 1)

        def body(pixel: Pixel, **drawn: Any) -> Sequence[Any]:
            factors = list(drawn.values())
            x = _along_cells(pixel.x, pixel.width, factors[:count], self.normalized)
            return x, _along_cells(pixel.y, pixel.height, factors[count:], self.normalized)

        names = [f"{axis}{cell}" for axis in "xy" for cell in range(count)]
        return _remap(self, body, dict.fromkeys(names, (1 + low, 1 + high)))


def _camera(pixel: Pixel, k: Any) -> Sequence[Any]:
    x, y = pixel.x - (pixel.width - 1) / 2, pixel.y - (pixel.height - 1) / 2
    square = (x * (1 / pixel.width)) ** 2 + (y * (1 / pixel.height)) ** 2
    factor = 1 + k * square * (1 + square)
    return x * factor + pixel.width / 2, y * factor + pixel.height / 2


def _fisheye(pixel: Pixel, k: Any) -> Sequence[Any]:
    x, y = pixel.x - pixel.width / 2, pixel.y - pixel.height / 2
    factor = 1 + (x * x + y * y) * (4 * k / (pixel.width**2 + pixel.height**2))
    return x * factor + pixel.width / 2, y * factor + pixel.height / 2


class OpticalDistortion(BuiltIn):
    """A lens's barrel or pincushion distortion."""

    distort_limit: Limit = (-0.05, 0.05)
    interpolation: int = LINEAR
    mask_interpolation: int = NEAREST
    mode: str = "camera"
    keypoint_remapping_method: str = "mask"
    p: float = 0.5
    border_mode: int = CONSTANT
    fill: Fill = 0
    fill_mask: Fill = 0

    def _build(self) -> Parts:
        covered(self, mode=("camera", "fisheye"))
        drawn = {"k": arguments.symmetric("distort_limit", self.distort_limit)}
        return _remap(self, _camera if self.mode == "camera" else _fisheye, drawn)
