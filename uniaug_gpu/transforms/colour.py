"""Changes of colour outside a policy."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.ops import is_number
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.codes import FLOAT32_MAX
from uniaug_gpu.kernels.common.samplers import Choice
from uniaug_gpu.transforms.base import Recipe, Transform
from uniaug_gpu.transforms.containers import RandomApply

_JITTER_OPS = codes.BRIGHTNESS, codes.CONTRAST, codes.COLOR, codes.HUE
# The principal components of ImageNet's colours, from Facebook's ResNet training code.
_EIGENVALUES = (0.2175, 0.0188, 0.0045)
_EIGENVECTORS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))


def _jitter_range(name: str, value: Any) -> tuple[float, float] | None:
    centre, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, FLOAT32_MAX)
    if value is None:
        return None
    if is_number(value):
        reach = arguments.number(name, value, 0, high)
        value = max(centre - reach, low), centre + reach
    ends = arguments.interval(name, value, low, high)
    return None if ends == (centre, centre) else ends


class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue by uniform amounts, in a uniform order.

    Each is a reach on both sides of no change, or (low, high). 8-bit colour gets Pillow's
    arithmetic. Floats and 16 bits keep their precision, and brightness and contrast take any bands.
    """

    def __init__(
        self,
        brightness: float | Sequence[float] | None = None,
        contrast: float | Sequence[float] | None = None,
        saturation: float | Sequence[float] | None = None,
        hue: float | Sequence[float] | None = None,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        given = {
            "brightness": brightness,
            "contrast": contrast,
            "saturation": saturation,
            "hue": hue,
        }
        shown = {name: _jitter_range(name, value) for name, value in given.items()}
        ops = zip(_JITTER_OPS, shown.values(), strict=True)
        choices = [Choice(op, 1.0, *ends) for op, ends in ops if ends]
        orders = tuple(itertools.permutations(choices))
        step = steps.LevelOps(orders, len(choices), precise=True)
        super().__init__(step, shown, seed, backend)


class RandomChannelPermutation(Transform):
    """Puts each image's channels into a uniform order."""

    def __init__(self, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__(steps.Permute(), {}, seed, backend)


class _RandomPhotometricDistort(Transform):
    """Its 8-bit ops. An error that names it drops the underscore."""


class RandomPhotometricDistort(Recipe):
    """SSD's colour changes. Each of the four, and a `RandomChannelPermutation`, applies with
    probability `p`. Contrast comes before or after saturation and hue."""

    def __init__(
        self,
        brightness: Sequence[float] = (0.875, 1.125),
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: Sequence[float] = (-0.05, 0.05),
        p: float = 0.5,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        p = arguments.number("p", p, 0, 1)
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        ranges = {
            name: arguments.interval(name, ends, 0, FLOAT32_MAX) for name, ends in factors.items()
        }
        ranges["hue"] = arguments.interval("hue", hue, -0.5, 0.5)
        first, moved, *colours = (
            Choice(op, p, *ends) for op, ends in zip(_JITTER_OPS, ranges.values(), strict=True)
        )
        orders = steps.LevelOps(
            ((first, moved, *colours), (first, *colours, moved)), len(ranges), precise=True
        )
        parts = [
            _RandomPhotometricDistort(orders, {}, None, "auto"),
            RandomApply([RandomChannelPermutation()], p),
        ]
        super().__init__(parts, {**ranges, "p": p}, seed, backend)


class PCALighting(Transform):
    """AlexNet's lighting noise: adds to each image the principal components of colour, each
    scaled by its eigenvalue and by a normal deviate of standard deviation `std`.

    Floats get the offset as it is. uint8 gets it rounded to levels, and is clamped.
    The columns of `eigenvectors` are the components; the defaults are ImageNet's.
    """

    def __init__(
        self,
        std: float = 0.1,
        *,
        eigenvalues: Sequence[float] = _EIGENVALUES,
        eigenvectors: Sequence[Sequence[float]] = _EIGENVECTORS,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        std = arguments.number("std", std, 0, 100)
        lengths, axes = (
            torch.as_tensor(x, dtype=torch.float64) for x in (eigenvalues, eigenvectors)
        )
        if lengths.shape != (3,) or axes.shape != (3, 3) or not (axes * lengths).isfinite().all():
            raise ValueError("eigenvalues must be 3 finite numbers, and eigenvectors 3 by 3")
        step = steps.Lighting(tuple((axes * lengths * std).flatten().tolist()))
        super().__init__(step, {"std": std}, seed, backend)
