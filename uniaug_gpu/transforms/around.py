"""The steps around a policy. Names and arguments are torchvision's where it has them.

Each also takes `seed` and `backend`, for use on its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.ops import FLOAT32_MAX, MAX_SIDE, is_number
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime.functional import Fill
from uniaug_gpu.runtime.module import Transform

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")  # in the order of their codes
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# The principal components of ImageNet's colours, from Facebook's ResNet training code.
_EIGENVALUES = (0.2175, 0.0188, 0.0045)
_EIGENVECTORS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))


class RandomHorizontalFlip(Transform):
    """Mirrors each image left to right with probability `p`."""

    def __init__(self, p: float = 0.5, *, seed: int | None = None, backend: str = "auto") -> None:
        p = arguments.number("p", p, 0, 1)
        super().__init__(steps.Flip(codes.HFLIP, p), {"p": p}, seed, backend)


class RandomVerticalFlip(Transform):
    """Turns each image upside down with probability `p`."""

    def __init__(self, p: float = 0.5, *, seed: int | None = None, backend: str = "auto") -> None:
        p = arguments.number("p", p, 0, 1)
        super().__init__(steps.Flip(codes.VFLIP, p), {"p": p}, seed, backend)


class RandomCrop(Transform):
    """Pads each image, then takes `size` pixels from a uniform place. In `.eval()`, the centre.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom).
    """

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        given = arguments.listed(0 if padding is None else padding)
        sides = [arguments.integer("padding", side, 0, MAX_SIDE) for side in given]
        if len(sides) not in (1, 2, 4):
            raise ValueError(f"padding must be 1, 2 or 4 integers, got {padding!r}")
        left, top, right, bottom = (sides * 4)[:4]
        mode = _PADDING_MODES.index(arguments.one_of("padding_mode", padding_mode, _PADDING_MODES))
        size, colour = arguments.size("size", size), arguments.per_channel("fill", fill)
        step = steps.Crop(size, (left, top, right, bottom), bool(pad_if_needed), mode, colour)
        shown: dict[str, Any] = {"size": size, "padding": padding, "pad_if_needed": pad_if_needed}
        shown |= {"fill": fill, "padding_mode": padding_mode}
        super().__init__(step, shown, seed, backend, in_eval=replace(step, centred=True))


class CenterCrop(Transform):
    """Takes the centre of each image, padding with zeros where the image is smaller."""

    def __init__(
        self, size: int | Sequence[int], *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        step = steps.Crop(arguments.size("size", size), pad_if_needed=True, centred=True)
        super().__init__(step, {"size": step.size}, seed, backend, in_eval=step)


class RandomResizedCrop(Transform):
    """Resizes a box of random area and aspect to `size`, antialiased.

    It also takes a list of (C, H, W) images of different sizes. In `.eval()` the box is the
    largest centred one that has the output's aspect.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        if not antialias:
            raise ValueError(
                f"antialias={antialias} is not supported: resizing is always antialiased"
            )
        sampling = arguments.interpolation(interpolation, ("bilinear", "bicubic"))
        step = steps.ResizedCrop(
            arguments.size("size", size),
            arguments.interval("scale", scale, 0, 1e6),
            arguments.interval("ratio", ratio, 1e-6, 1e6),
            sampling == "bicubic",
        )
        shown = {
            "size": step.size,
            "scale": step.scale,
            "ratio": step.ratio,
            "interpolation": sampling,
        }
        super().__init__(step, shown, seed, backend, in_eval=replace(step, centred=True))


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

    Each is a reach on both sides of no change, or (low, high). The arithmetic is Pillow's.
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
        ops = zip(
            (codes.BRIGHTNESS, codes.CONTRAST, codes.COLOR, codes.HUE), shown.values(), strict=True
        )
        choices = [steps.Choice(op, 1.0, *ends) for op, ends in ops if ends]
        orders = tuple(itertools.permutations(choices))
        step = steps.Ops(orders, len(choices), fill=None, hue=shown["hue"] is not None)
        super().__init__(step, shown, seed, backend)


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


class Normalize(Transform):
    """(image - mean) / std for each channel. uint8 counts as level / 255, so needs no conversion.

    Args:
        dtype: float32, float16 or bfloat16. By default the input's, or float32 for uint8.
        memory_format: `torch.contiguous_format` or `torch.channels_last`. By default the input's.
    """

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        inplace: bool = False,
        *,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format = torch.preserve_format,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        arguments.refuse_inplace(inplace)
        mean, std = arguments.per_channel("mean", mean), arguments.per_channel("std", std)
        if min(map(abs, std)) < 1e-30:
            raise ValueError(f"std must not be zero, got {list(std)}")
        if dtype is not None and dtype not in _FLOATS:
            raise TypeError(f"dtype must be torch.float32, float16 or bfloat16, got {dtype!r}")
        layouts = {
            torch.preserve_format: None,
            torch.contiguous_format: False,
            torch.channels_last: True,
        }
        if memory_format not in layouts:
            raise ValueError(
                f"memory_format={memory_format} is not supported; use one of {list(layouts)}"
            )
        step = steps.Normalize(mean, std, dtype, layouts[memory_format])
        super().__init__(
            step, {"mean": mean, "std": std, "dtype": dtype}, seed, backend, in_eval=step
        )

    def extra_repr(self) -> str:
        last = self._step.channels_last  # type: ignore[union-attr]
        layout = torch.channels_last if last else torch.contiguous_format
        return super().extra_repr() + ("" if last is None else f", memory_format={layout}")


class Cutout(Transform):
    """DeVries and Taylor's Cutout: fills a box of `size` around a uniform pixel of each image.

    The box is cut off at the borders. After `Normalize`, the default fill is the data's mean.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        fill: Fill = 0,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        step = steps.Cutout(arguments.size("size", size), arguments.per_channel("fill", fill))
        super().__init__(step, {"size": step.size, "fill": fill}, seed, backend)


class RandomErasing(Transform):
    """With probability `p`, fills a box of random area and aspect with `value`."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Fill = 0,
        inplace: bool = False,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        arguments.refuse_inplace(inplace)
        step = steps.Erase(
            arguments.number("p", p, 0, 1),
            arguments.interval("scale", scale, 0, 1),
            arguments.interval("ratio", ratio, 1e-6, 1e6),
            arguments.per_channel("value", value),
        )
        shown = {"p": step.probability, "scale": step.scale, "ratio": step.ratio, "value": value}
        super().__init__(step, shown, seed, backend)
