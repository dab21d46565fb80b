"""Ops that are written as a small torch function, and run inside the kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.core.ops import MAX_OPS, is_number
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.core.steps.warps import Range
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.formulas.expressions import Formula
from uniaug_gpu.kernels.formulas.tracing import Pixel, trace
from uniaug_gpu.transforms.base import Transform
from uniaug_gpu.transforms.geometry import border_fields
from uniaug_gpu.transforms.warps import SAMPLING

KEY = 0.0, 1.0  # the range of a parameter that seeds random numbers
_SPACING = 1.9  # sigmas between a lattice's points, which gives the slopes of blurred noise


@dataclass(frozen=True)
class SmoothField:
    """A parameter of a formula that varies smoothly over each image, with a mean of 0 and a
    standard deviation of 1. It looks like noise after a Gaussian blur of `sigma` pixels, which is
    one number or (along x, along y)."""

    sigma: float | Sequence[float]

    def __post_init__(self) -> None:
        sigmas = [arguments.number("sigma", x, 0, 1e5) for x in arguments.listed(self.sigma)]
        if len(sigmas) not in (1, 2):
            raise ValueError(f"sigma must be one number or two, got {self.sigma!r}")
        object.__setattr__(self, "sigma", (sigmas[0], sigmas[-1]))


def field_at(pixel: Pixel, key: Any, field: SmoothField) -> Any:
    """A quadratic spline through random numbers on a lattice, which lies at a random offset."""
    axes = []
    for axis, (place, sigma) in enumerate(
        zip((pixel.x, pixel.y), arguments.listed(field.sigma), strict=True)
    ):
        cells = place * (1 / max(_SPACING * sigma, 0.5)) + pixel.random(key, -9, axis)
        first = torch.floor(cells)
        part = cells - first
        weights = 0.5 * (1 - part) ** 2, 0.5 + part * (1 - part), 0.5 * part**2
        axes.append([(first + tap, weight) for tap, weight in enumerate(weights)])
    rows = [
        sum(pixel.random(key, x, y) * across for x, across in axes[0]) * down for y, down in axes[1]
    ]
    return (sum(rows) - 0.5) * (math.sqrt(12) / 0.55)  # an axis's squared weights add up to 0.55


Parameters = Mapping[str, float | Sequence[float] | SmoothField]


def _checked(parameters: Parameters | None) -> dict[str, Range | SmoothField]:
    if not isinstance(parameters or {}, Mapping):
        raise TypeError(
            f'parameters must be a dict such as {{"gamma": (0.8, 1.2)}}, got {parameters!r}'
        )
    if len(parameters or {}) > MAX_OPS * codes.VALUES:
        raise ValueError(f"a formula takes up to {MAX_OPS * codes.VALUES} parameters")
    return {
        name: given
        if isinstance(given, SmoothField)
        else arguments.interval(name, (given, given) if is_number(given) else given, -1e30, 1e30)
        for name, given in (parameters or {}).items()
    }


def traced(
    body: Callable[..., Sequence[Any]], parameters: Parameters | None, per_channel: bool = False
) -> tuple[Formula, tuple[Range, ...]]:
    """The formula `body(pixel, **drawn)`, and the ranges of the plan's values for it."""
    checked = _checked(parameters)

    def drawn(pixel: Pixel, number: int, given: Range | SmoothField) -> Any:
        value = pixel.parameter(number)
        if per_channel:  # the plan then holds a key, from which each channel gets its own share
            value = pixel.random(value, pixel.channel)
        if isinstance(given, SmoothField):
            return field_at(pixel, value, given)
        return given[0] + value * (given[1] - given[0]) if per_channel else value

    def function(pixel: Pixel) -> Sequence[Any]:
        named = {name: drawn(pixel, n, given) for n, (name, given) in enumerate(checked.items())}
        return body(pixel, **named)

    ranges = [KEY if per_channel or isinstance(x, SmoothField) else x for x in checked.values()]
    return trace(function), tuple(ranges)


def _returned(results: Any, count: int, meaning: str) -> Sequence[Any]:
    if not isinstance(results, (tuple, list)) or len(results) != count:
        raise ValueError(f"the formula must return {meaning}")
    return results


def _shown(
    function: Any, parameters: Parameters | None, p: float, name: str | None
) -> dict[str, Any]:
    if not callable(function):
        raise TypeError(f"a formula must be a function, got {function!r}")
    name = name or getattr(function, "__name__", "formula").replace("<lambda>", "formula")
    return {"name": name, "ranges": _checked(parameters), "p": arguments.number("p", p, 0, 1)}


class _PointwiseOp(Transform):
    name: str

    def as_policy_op(self) -> CustomOp:
        ranges = list(self.ranges.values())  # type: ignore[operator]
        if len(ranges) > 1 or self._step.ranges != tuple(ranges) or self.p != 1:  # type: ignore[attr-defined]
            raise ValueError(
                f"a policy draws {self.name}'s chance, and one magnitude for it. So it needs p=1, "
                "at most one range, no SmoothField, and per_channel=False"
            )
        formula = segment_text([self._step])
        return CustomOp(
            self.name, ranges[0] if ranges else None, self, moves=False, formula=formula
        )


class ValueOp(_PointwiseOp):
    """With probability `p`, replaces each value by `function(value, **parameters)`.

    uint8 counts as level / 255, and is rounded and clamped afterwards. Other dtypes are their
    stored numbers. It takes any number of channels.

    Args:
        function: arithmetic and torch's elementwise functions, which are traced once.
        parameters: each one's range, in which every image draws it uniformly, or a `SmoothField`.
        per_channel: whether each channel draws its own.
        name: for the plans of a policy that has it among its `extra_ops`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Parameters | None = None,
        p: float = 1.0,
        per_channel: bool = False,
        *,
        name: str | None = None,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        def body(pixel: Pixel, /, **drawn: Any) -> Sequence[Any]:
            return [function(pixel.channels[0], **drawn)]

        shown = _shown(function, parameters, p, name) | {"per_channel": bool(per_channel)}
        step = steps.Pointwise(*traced(body, parameters, per_channel))
        super().__init__(step, shown, seed, backend, probability=p)


class PixelOp(_PointwiseOp):
    """As `ValueOp`, for a `function(red, green, blue, **parameters)` that returns all three."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Parameters | None = None,
        p: float = 1.0,
        *,
        name: str | None = None,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        def body(pixel: Pixel, /, **drawn: Any) -> Sequence[Any]:
            return _returned(function(*pixel.channels, **drawn), 3, "red, green and blue")

        shown = _shown(function, parameters, p, name)
        super().__init__(
            steps.Pointwise(*traced(body, parameters)), shown, seed, backend, probability=p
        )


def _sampling(interpolation: Any, fill: Fill, padding_mode: str) -> dict[str, Any]:
    sampling = SAMPLING[arguments.interpolation(interpolation)]
    return {"sampling": sampling, **border_fields(fill, padding_mode)}


class Distortion(Transform):
    """With probability `p`, reads each pixel from where `function(x, y, **parameters)` says.

    x and y are -1 and 1 at the image's edges. Masks follow. Keypoints and the outlines of boxes go
    through its inverse, which is found numerically. The rest is as for `ValueOp` and `Pad`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Parameters | None = None,
        p: float = 1.0,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        padding_mode: str = "constant",
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        def body(pixel: Pixel, /, **drawn: Any) -> Sequence[Any]:
            x, y = (pixel.x + 0.5) * (2 / pixel.width) - 1, (pixel.y + 0.5) * (2 / pixel.height) - 1
            x, y = _returned(function(x, y, **drawn), 2, "an x and a y")
            return (x + 1) * (pixel.width / 2), (y + 1) * (pixel.height / 2)

        shown = _shown(function, parameters, p, None) | {"fill": fill, "padding_mode": padding_mode}
        shown["interpolation"] = arguments.interpolation(interpolation)
        step = steps.Distort(
            *traced(body, parameters), **_sampling(interpolation, fill, padding_mode)
        )
        super().__init__(step, shown, seed, backend, probability=p)


def blurred_deviation(sigma: float, radius: int) -> float:
    """What a Gaussian blur along one axis leaves of white noise's standard deviation."""
    bell = [math.exp(-0.5 * (step / max(sigma, 1e-6)) ** 2) for step in range(-radius, radius + 1)]
    return math.hypot(*bell) / sum(bell)


class ElasticTransform(Transform):
    """Moves each pixel by a smooth random field, as far as torchvision's does.

    `alpha` sets how far, and `sigma` how smoothly. Each is one number or (along x, along y).
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = 50.0,
        sigma: float | Sequence[float] = 5.0,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        *,
        padding_mode: str = "constant",
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        field = SmoothField(sigma)
        alphas = [arguments.number("alpha", x, -1e6, 1e6) for x in arguments.listed(alpha)]
        if len(alphas) not in (1, 2):
            raise ValueError(f"alpha must be one number or two, got {alpha!r}")
        # torchvision blurs noise from -1 to 1, and 2 is the image's side over that in pixels.
        kept = math.prod(
            blurred_deviation(x, int(4 * x + 0.5)) for x in arguments.listed(field.sigma)
        )
        reach = kept / math.sqrt(3) / 2

        def body(pixel: Pixel, across: Any, down: Any) -> Sequence[Any]:
            x = pixel.x + 0.5 + across * (alphas[0] * reach)
            return x, pixel.y + 0.5 + down * (alphas[-1] * reach)

        formula = traced(body, {"across": field, "down": field})
        step = steps.Distort(*formula, **_sampling(interpolation, fill, padding_mode))
        shown: dict[str, Any] = {"alpha": alpha, "sigma": sigma, "fill": fill}
        shown |= {
            "interpolation": arguments.interpolation(interpolation),
            "padding_mode": padding_mode,
        }
        super().__init__(step, shown, seed, backend)
