"""Flips, crops, padding and resizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.core.forms import MAX_SIDE
from uniaug_gpu.core.sizes import EXACT
from uniaug_gpu.kernels.common import codes, samplers
from uniaug_gpu.transforms.base import Transform

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")  # in the order of their codes


def _sides(padding: Any, least: int) -> tuple[int, int, int, int]:
    given = arguments.listed(0 if padding is None else padding)
    sides = [arguments.integer("padding", side, least, MAX_SIDE) for side in given]
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding must be 1, 2 or 4 integers, got {padding!r}")
    left, top, right, bottom = (sides * 4)[:4]
    return left, top, right, bottom


def border_fields(fill: Fill, padding_mode: str) -> dict[str, Any]:
    """The fields of a step that may read outside the image."""
    mode = _PADDING_MODES.index(arguments.one_of("padding_mode", padding_mode, _PADDING_MODES))
    return {"mode": mode, "fill": arguments.per_channel("fill", fill)}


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
        size, outside = arguments.size("size", size), border_fields(fill, padding_mode)
        step = steps.Crop(size, _sides(padding, 0), bool(pad_if_needed), **outside)
        shown: dict[str, Any] = {"size": size, "padding": padding, "pad_if_needed": pad_if_needed}
        shown |= {"fill": fill, "padding_mode": padding_mode}
        super().__init__(step, shown, seed, backend)


class Pad(Transform):
    """Adds a border, with `padding` as for `RandomCrop`. A negative one cuts pixels off."""

    def __init__(
        self,
        padding: int | Sequence[int],
        fill: Fill = 0,
        padding_mode: str = "constant",
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        step = steps.Pad(_sides(padding, -MAX_SIDE), **border_fields(fill, padding_mode))
        shown = {"padding": padding, "fill": fill, "padding_mode": padding_mode}
        super().__init__(step, shown, seed, backend)


class CenterCrop(Transform):
    """Takes the centre of each image, padding with zeros where the image is smaller."""

    def __init__(
        self, size: int | Sequence[int], *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        step = steps.Crop(arguments.size("size", size), pad_if_needed=True, centred=True)
        super().__init__(step, {"size": step.size}, seed, backend)


def filter_fields(sampling: str, antialias: bool = True) -> dict[str, Any]:
    """The fields of a `Resample` for an interpolation."""
    return {
        "cubic": sampling == "bicubic",
        "nearest": sampling == "nearest",
        "either": sampling == "random",
        "like_torch": not antialias,
        "antialias": antialias,
    }


def antialias_option(interpolation: Any, antialias: bool | None) -> dict[str, bool]:
    """The argument, where it changes anything."""
    return {} if antialias or arguments.is_nearest_exact(interpolation) else {"antialias": False}


class Resize(Transform):
    """Resizes each image as Pillow does, antialiased. A crop after it spares the other pixels.

    `size` is (height, width), or the shorter side, which keeps the aspect. Then `max_size` limits
    the longer side, and a list of images stays a list. With no `size`, it is the longer side.
    With `antialias=False` it samples as torch's `interpolate` does.
    """

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        try:
            sides = (0, 0) if size is None else arguments.size("size", size)
            limit = (
                0
                if max_size is None and size is not None
                else arguments.integer("max_size", max_size, 1, MAX_SIDE)
            )
        except TypeError as error:
            raise ValueError(*error.args) from None  # as torchvision
        how = "long" if size is None else "short" if len(arguments.listed(size)) == 1 else EXACT
        if limit and (how == EXACT or limit <= sides[0]):
            raise ValueError(
                f"max_size={max_size} needs a size that is one smaller side, got {size}"
            )
        sampling = arguments.interpolation(interpolation)
        plain = antialias_option(interpolation, antialias)
        step = steps.Resize(
            sides if how == EXACT else (sides[0], limit),
            how=how,
            **filter_fields(sampling, **plain),
        )
        shown = {"size": size, "interpolation": sampling, "max_size": max_size, **plain}
        super().__init__(step, shown, seed, backend)


class RandomResizedCrop(Transform):
    """Resizes a box of random area and aspect to `size`, as `Resize` does.

    With `interpolation="random"`, each image draws bilinear or bicubic, as in timm. In `.eval()`
    the box is the largest centred one that has the output's aspect.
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
        sampling = arguments.interpolation(interpolation, "random")
        plain = antialias_option(interpolation, antialias)
        step = steps.Resample(
            arguments.size("size", size),
            arguments.interval("scale", scale, 0, 1e6),
            arguments.interval("ratio", ratio, 1e-6, 1e6),
            **filter_fields(sampling, **plain),
        )
        shown = {
            "size": step.size,
            "scale": step.scale,
            "ratio": step.ratio,
            "interpolation": sampling,
            **plain,
        }
        super().__init__(step, shown, seed, backend)


class RandomScaledCrop(Transform):
    """Scale jitter: resizes each image by a uniform factor, then crops or pads it to `size`.

    Only the pixels that are kept are computed. `.eval()` takes the centre, at the factor that is
    nearest to 1, or at the middle of `short_side`.

    Args:
        scale: the range of the factor.
        fit: (height, width) into which a factor of 1 just fits the image, as in `ScaleJitter`.
            By default a factor of 1 keeps the image's own size.
        short_side: (low, high) pixels for the shorter side, in place of `scale`, as in
            `RandomResize`. It is never `high` itself.
        centred: whether the crop takes the centre, and not a uniform place.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.5, 2.0),
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        *,
        fit: int | Sequence[int] | None = None,
        short_side: Sequence[int] | None = None,
        centred: bool = False,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        if fit is not None and short_side is not None:
            raise ValueError("fit and short_side both set the scale: give one of them")
        size, sampling = arguments.size("size", size), arguments.interpolation(interpolation)
        own: dict[str, Any] = {"scale": arguments.interval("scale", scale, 1e-4, 1e4)}
        shown = {"size": size, **own, "interpolation": sampling, "fill": fill}
        if fit is not None:
            own |= {"of": samplers.FITTED, "fit": arguments.size("fit", fit)}
        if short_side is not None:
            sides = arguments.interval("short_side", short_side, 1, MAX_SIDE)
            own = {"of": samplers.SHORT_SIDE, "scale": sides}
        own |= {"fill": arguments.per_channel("fill", fill), "middle": bool(centred)}
        shown |= {"fit": fit, "short_side": short_side, "centred": centred}
        super().__init__(
            steps.ScaledCrop(size, **own, **filter_fields(sampling)), shown, seed, backend
        )
