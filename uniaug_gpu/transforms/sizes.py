"""Transforms that draw the size of their result. They return a list, with each image at its own
size, unless a later step fixes one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.core.forms import MAX_SIDE
from uniaug_gpu.transforms.base import Transform
from uniaug_gpu.transforms.geometry import antialias_option, filter_fields


class RandomZoomOut(Transform):
    """With probability `p`, puts each image at a uniform place on a canvas whose sides are larger
    by a uniform factor from `side_range`."""

    def __init__(
        self,
        fill: Fill = 0,
        side_range: Sequence[float] = (1.0, 4.0),
        p: float = 0.5,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        factors = arguments.interval("side_range", side_range, 1, MAX_SIDE)
        p = arguments.number("p", p, 0, 1)
        step = steps.ZoomOut(factors, p, fill=arguments.per_channel("fill", fill))
        super().__init__(step, {"fill": fill, "side_range": factors, "p": p}, seed, backend)


class RandomIoUCrop(Transform):
    """SSD's crop, which must overlap one of the image's boxes by an IoU from `sampler_options`.

    An option of 1 keeps the image, and so does an image with no boxes. Boxes whose centres are cut
    off become empty, for `SanitizeBoundingBoxes` to drop. Boxes on a GPU are waited for, so pass
    them on the CPU.
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        given = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0) if sampler_options is None else sampler_options
        options = [arguments.number("sampler_options", x, 0, 1e6) for x in arguments.listed(given)]
        if not options:
            raise ValueError("sampler_options is empty: give at least one")
        step = steps.IoUCrop(
            arguments.interval("(min_scale, max_scale)", (min_scale, max_scale), 0, 1),
            arguments.interval("the aspect ratios", (min_aspect_ratio, max_aspect_ratio), 0, 1e6),
            tuple(options),
            arguments.integer("trials", trials, 1, 10_000),
        )
        shown: dict[str, Any] = {"min_scale": min_scale, "max_scale": max_scale}
        shown |= {"min_aspect_ratio": min_aspect_ratio, "max_aspect_ratio": max_aspect_ratio}
        super().__init__(step, shown | {"options": options, "trials": trials}, seed, backend)


class _Rescaling(Transform):
    def __init__(
        self,
        fields: dict[str, Any],
        shown: dict[str, Any],
        interpolation: Any,
        antialias: bool | None,
        seed: int | None,
        backend: str,
    ) -> None:
        sampling = arguments.interpolation(interpolation)
        plain = antialias_option(interpolation, antialias)
        step = steps.Rescale(**fields, **filter_fields(sampling, **plain))
        super().__init__(step, shown | {"interpolation": sampling, **plain}, seed, backend)


class ScaleJitter(_Rescaling):
    """Fits each image into `target_size`, and resizes that by a uniform factor from `scale_range`.

    As in torchvision, `target_size` is read as (width, height). A `RandomCrop` after it, with only
    flips between, fuses with it. `.eval()` takes the factor that is nearest to 1.
    """

    def __init__(
        self,
        target_size: Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        target = arguments.size("target_size", target_size)
        scale = arguments.interval("scale_range", scale_range, 1e-4, 1e4)
        fields, shown = (
            {"size": target[::-1], "scale": scale},
            {"target_size": target, "scale_range": scale},
        )
        super().__init__(fields, shown, interpolation, antialias, seed, backend)


class RandomResize(_Rescaling):
    """Resizes each image's shorter side to a uniform length from `min_size` up to `max_size`,
    which it never is. It fuses as `ScaleJitter` does. `.eval()` takes the middle."""

    def __init__(
        self,
        min_size: int,
        max_size: int,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        least = arguments.integer("min_size", min_size, 1, MAX_SIDE)
        most = arguments.integer("max_size", max_size, least, MAX_SIDE)
        shown = {"min_size": least, "max_size": most}
        super().__init__({"scale": (least, most)}, shown, interpolation, antialias, seed, backend)


class RandomShortestSize(_Rescaling):
    """Resizes each image's shorter side to one of `min_size`, or less if the longer one would pass
    `max_size`. `.eval()` takes the largest."""

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        sides = [arguments.integer("min_size", x, 1, MAX_SIDE) for x in arguments.listed(min_size)]
        if not sides:
            raise ValueError("min_size is empty: give at least one")
        longest = 0 if max_size is None else arguments.integer("max_size", max_size, 1, MAX_SIDE)
        fields = {"short_sides": tuple(sides), "longest": longest}
        shown = {"min_size": sides, "max_size": max_size}
        super().__init__(fields, shown, interpolation, antialias, seed, backend)
