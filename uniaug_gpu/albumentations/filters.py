"""Blurs, sharpening and losses of detail. A kernel is a formula of its tap's x and y."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

import torch

from uniaug_gpu.albumentations import arguments
from uniaug_gpu.albumentations.arguments import NEAREST, Limit, covered
from uniaug_gpu.albumentations.base import BuiltIn, Parts, on_values
from uniaug_gpu.core import steps
from uniaug_gpu.core.arguments import integer, number
from uniaug_gpu.core.steps.warps import Range
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.formulas.expressions import Formula
from uniaug_gpu.kernels.formulas.tracing import Pixel
from uniaug_gpu.transforms.formulas import Parameters, traced

_FLAT = 1e6  # a sigma whose bell is a box
# OpenCV's kernels for a sigma of 0, from the centre out.
_SMALL_BELLS = {1: (2, 1), 2: (6, 4, 1), 3: (18, 14, 7, 2), 4: (60, 51, 30, 13, 4)}


def _kernel(weight: Callable[..., Any], drawn: Parameters) -> tuple[Formula, tuple[Range, ...]]:
    return traced(lambda pixel, /, **values: [weight(pixel.x, pixel.y, **values)], drawn)


def _radii(name: str, limit: Any) -> tuple[Range, int]:
    """The range from which a kernel's radius is rounded down, and its greatest."""
    low, high = arguments.odd_sides(name, limit)
    return arguments.whole((low // 2, high // 2)), high // 2


def _in_square(x: Any, y: Any, radius: Any) -> Any:
    return (abs(x) <= radius) & (abs(y) <= radius)


def _clipped() -> steps.Step:
    return on_values(lambda value, pixel: torch.where(pixel.top > 1, value, value.clamp(0, 1)))


class Blur(BuiltIn):
    """The mean of a square whose side is odd."""

    blur_limit: Limit = (3, 7)
    p: float = 0.5

    def _build(self) -> Parts:
        low, high = arguments.odd_sides("blur_limit", self.blur_limit)
        sides = arguments.whole((low - 1, high))
        return [steps.SizedBlur((high // 2, high // 2), (_FLAT, _FLAT), sides)]


class GaussianBlur(BuiltIn):
    """`blur_limit` is the kernel's side. With 0 that follows from sigma."""

    blur_limit: Limit = 0
    sigma_limit: Limit = (0.5, 3.0)
    p: float = 0.5

    def _build(self) -> Parts:
        sides = arguments.up_to("blur_limit", self.blur_limit, 0, 255)
        sigma = arguments.up_to("sigma_limit", self.sigma_limit, 0, 36 if sides[0] < 1 else _FLAT)
        radius = max(int(sides[1]) // 2, int(3.5 * sigma[1]) if sides[0] < 1 else 0)
        return [steps.SizedBlur((radius, radius), sigma, arguments.whole(sides))]


class MotionBlur(BuiltIn):
    """The mean along a line. `direction_range` cuts off one of its ends."""

    blur_limit: Limit = (3, 7)
    allow_shifted: bool = True
    angle_range: tuple[float, float] = (0, 360)
    direction_range: tuple[float, float] = (-1.0, 1.0)
    p: float = 0.5

    def _build(self) -> Parts:
        radii, most = _radii("blur_limit", self.blur_limit)

        def weight(x: Any, y: Any, radius: Any, angle: Any, direction: Any, **shifts: Any) -> Any:
            radius, angle, is_hit = torch.floor(radius), angle * (math.pi / 180), x != x
            first, step = -radius * (1 - direction.clamp(min=0)), 1 - abs(direction) / 2
            for point in range(2 * min(most, codes.MOST_RADIUS) + 1):
                along = first + step * point
                across = torch.cos(angle) * along + radius * (1 + shifts["right"])
                down = torch.sin(angle) * along + radius * (1 + shifts["below"])
                column, row = (
                    place.clamp(0, 2 * radius).round() - radius for place in (across, down)
                )
                is_hit = is_hit | ((column == x) & (row == y) & (2 * radius >= point))
            return is_hit

        drawn = {
            "radius": radii,
            "angle": arguments.pair("angle_range", self.angle_range, 0, 360),
            "direction": arguments.pair("direction_range", self.direction_range, -1, 1),
            **dict.fromkeys(("right", "below"), (-0.5, 0.5) if self.allow_shifted else (0, 0)),
        }
        return [steps.Filter(*_kernel(weight, drawn), most)]


class MedianBlur(BuiltIn):
    """The median of a square whose side is odd."""

    blur_limit: Limit = (3, 7)
    p: float = 0.5

    def _build(self) -> Parts:
        radii, most = _radii("blur_limit", self.blur_limit)
        return [steps.Filter(*_kernel(_in_square, {"radius": radii}), most, codes.MEDIAN)]


class Defocus(BuiltIn):
    """The mean of a disc, whose edge is blurred by `alias_blur`."""

    radius: Limit = (3, 10)
    alias_blur: Limit = (0.1, 0.5)
    p: float = 0.5

    def _build(self) -> Parts:
        radii = arguments.up_to("radius", self.radius, 1, codes.MOST_RADIUS)
        most = int(radii[1])

        def weight(x: Any, y: Any, radius: Any, sigma: Any) -> Any:
            radius = torch.floor(radius)
            edge, total = radius.clamp(min=8), 0  # of Albumentations' array, which it reflects
            sigma = torch.where(sigma > 0, sigma, torch.where(radius > 8, 1.0, 0.85))
            near = torch.exp(-0.5 / sigma**2)
            bell = {0: 1, 1: near, 2: near**4 * (radius > 8)}
            for across in range(-2, 3):
                for down in range(-2, 3):
                    u, v = (edge - abs(edge - abs(place)) for place in (x + across, y + down))
                    total += (u * u + v * v <= radius**2) * (bell[abs(across)] * bell[abs(down)])
            rows = [radius**2 - row**2 for row in range(1, most + 1)]
            quarter = sum((row >= 0) * (torch.floor(torch.sqrt(abs(row))) + 1) for row in rows)
            whole = (4 * quarter + 1) * (1 + 2 * bell[1] + 2 * bell[2]) ** 2
            return torch.where(_in_square(x, y, edge) & (total > 1e-6), total / whole, 0)

        sigmas = arguments.up_to("alias_blur", self.alias_blur, 0)
        kernel = _kernel(weight, {"radius": arguments.whole(radii), "sigma": sigmas})
        return [steps.Filter(*kernel, most + (most < 8), codes.SUM), _clipped()]


class Sharpen(BuiltIn):
    """Blends with a Laplacian's result, or adds what a Gaussian blur takes away."""

    alpha: tuple[float, float] = (0.2, 0.5)
    lightness: tuple[float, float] = (0.5, 1.0)
    method: str = "kernel"
    kernel_size: int = 5
    sigma: float = 1.0
    p: float = 0.5

    def _build(self) -> Parts:
        covered(self, method=("kernel", "gaussian"))
        sigma = number("sigma", self.sigma, 1e-3, _FLAT)
        radius = (
            1 if self.method == "kernel" else integer("kernel_size", self.kernel_size, 3, 255) // 2
        )
        total = (
            sum(math.exp(-0.5 * (step / sigma) ** 2) for step in range(-radius, radius + 1)) ** 2
        )

        def weight(x: Any, y: Any, alpha: Any, lightness: Any) -> Any:
            square = x * x + y * y
            if self.method == "kernel":
                return torch.where(square == 0, 1 + alpha * (7 + lightness), -alpha)
            return (square == 0) * (1 + alpha) - alpha / total * torch.exp(
                square * (-0.5 / sigma**2)
            )

        drawn = {
            "alpha": arguments.pair("alpha", self.alpha, 0, 1),
            "lightness": arguments.pair("lightness", self.lightness, 0),
        }
        return [steps.Filter(*_kernel(weight, drawn), radius, codes.SUM), _clipped()]


class Emboss(BuiltIn):
    """Adds the slope along the diagonal."""

    alpha: tuple[float, float] = (0.2, 0.5)
    strength: tuple[float, float] = (0.2, 0.7)
    p: float = 0.5

    def _build(self) -> Parts:
        def weight(x: Any, y: Any, alpha: Any, strength: Any) -> Any:
            slope = torch.sign(x + y) * (strength + (abs(x + y) == 2))
            return torch.where((x == 0) & (y == 0), 1, alpha * slope)

        drawn = {
            "alpha": arguments.pair("alpha", self.alpha, 0, 1),
            "strength": arguments.pair("strength", self.strength, 0),
        }
        return [steps.Filter(*_kernel(weight, drawn), 1, codes.SUM), _clipped()]


def _bell(place: Any, radius: Any, sigma: Any) -> Any:
    """OpenCV's, which for a sigma of 0 follows from the radius."""
    bell = torch.exp(-0.5 * (place / torch.where(sigma > 0, sigma, 0.3 * radius + 0.5)) ** 2)
    for small, weights in _SMALL_BELLS.items():
        fixed = sum((abs(place) == step) * weight for step, weight in enumerate(weights))
        bell = torch.where((radius == small) & (sigma == 0), fixed, bell)
    return bell


class UnsharpMask(BuiltIn):
    """Adds what a Gaussian blur takes away, around where that is more than `threshold` levels."""

    blur_limit: Limit = (3, 7)
    sigma_limit: Limit = 0.0
    alpha: Limit = (0.2, 0.5)
    threshold: int = 10
    p: float = 0.5

    def _build(self) -> Parts:
        def weight(x: Any, y: Any, alpha: Any, radius: Any, sigma: Any) -> Any:
            radius = torch.floor(radius)
            return _in_square(x, y, radius) * _bell(x, radius, sigma) * _bell(y, radius, sigma)

        radii, most = _radii("blur_limit", self.blur_limit)
        drawn = {
            "alpha": arguments.up_to("alpha", self.alpha, 0, 1),
            "radius": radii,
            "sigma": arguments.up_to("sigma_limit", self.sigma_limit, 0),
        }
        threshold = number("threshold", self.threshold, 0, 255)
        return [steps.Unsharp(*_kernel(weight, drawn), most, threshold=threshold)]


class Morphological(BuiltIn):
    """Dilates or erodes the image and its masks by an ellipse. `scale` has its two sides, and the
    longer is the height."""

    scale: int | tuple[int, int] = (2, 3)
    operation: str = "dilation"
    p: float = 0.5

    def _build(self) -> Parts:
        covered(self, operation=("dilation", "erosion"))
        width, height = map(int, arguments.up_to("scale", self.scale, 1))
        across, down = width // 2, height // 2

        def weight(x: Any, y: Any) -> Any:
            reach = torch.round(across * torch.sqrt((down**2 - y * y) / max(down**2, 1)))
            return (abs(x) <= reach) & (x < width - across) & (y < height - down)

        kind = codes.MOST if self.operation == "dilation" else codes.LEAST
        return [steps.Filter(*_kernel(weight, {}), max(across, down), kind)]


class Downscale(BuiltIn):
    """Shrinks and enlarges again, both by the nearest pixel."""

    scale_range: tuple[float, float] = (0.25, 0.25)
    interpolation_pair: Mapping[str, int] = field(
        default_factory=lambda: {"upscale": NEAREST, "downscale": NEAREST}
    )
    p: float = 0.5

    def _build(self) -> Parts:
        if self.interpolation_pair != {"upscale": NEAREST, "downscale": NEAREST}:
            raise ValueError(
                f"Downscale's interpolation_pair={self.interpolation_pair!r:.80} is left out of "
                f"uniaug_gpu.albumentations, which takes {NEAREST} for both"
            )

        def read(place: Any, side: Any, scale: Any) -> Any:
            small = torch.floor(place * torch.round(side * scale).clamp(min=1) / side)
            return torch.floor(small / scale) + 0.5

        def body(pixel: Pixel, scale: Any) -> list[Any]:
            return [read(pixel.x, pixel.width, scale), read(pixel.y, pixel.height, scale)]

        formula = traced(body, {"scale": arguments.pair("scale_range", self.scale_range, 1e-6, 1)})
        return [steps.Distort(*formula, moves_masks=False, moves_points=False, mode=codes.EDGE)]


class ImageCompression(BuiltIn):
    """JPEG's artefacts. As in Albumentations, the first channel counts as blue."""

    compression_type: str = "jpeg"
    quality_range: tuple[int, int] = (99, 100)
    p: float = 0.5

    def _build(self) -> Parts:
        covered(self, compression_type=("jpeg",))
        low, high = arguments.pair("quality_range", self.quality_range, 1, 100)
        return [steps.Jpeg((int(low), int(high)), swapped=True)]
