"""Rotations, affine maps and perspectives. None that draws applies in `.eval()`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.core.ops import is_number
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.transforms.base import Transform
from uniaug_gpu.transforms.geometry import border_fields

Angles = float | Sequence[float]
SAMPLING = {"nearest": codes.NEAREST, "bilinear": codes.LINEAR, "bicubic": codes.CUBIC}


def _angles(name: str, value: Any) -> tuple[float, float]:
    if is_number(value):
        most = arguments.number(name, value, 0, 1e6)
        return -most, most
    return arguments.interval(name, value, -1e6, 1e6)


def _pair(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    items = arguments.listed(value)
    if len(items) != 2:
        raise ValueError(f"{name} must be a pair (x, y), got {value!r}")
    return arguments.number(name, items[0], low, high), arguments.number(name, items[1], low, high)


class _Warping(Transform):
    def __init__(
        self,
        kind: type,
        own: tuple[Any, ...],
        shown: dict[str, Any],
        padding_mode: str,
        seed: int | None,
        backend: str,
    ) -> None:
        shown["interpolation"] = arguments.interpolation(shown["interpolation"])
        centre = shown.get("center")
        step = kind(
            *own,
            sampling=SAMPLING[shown["interpolation"]],
            **border_fields(shown["fill"], padding_mode),
            centre=None if centre is None else _pair("center", centre, -65536, 65536),
        )
        if step.mode != codes.CONSTANT:  # a run folder holds a digest of how its pipeline prints
            shown["padding_mode"] = padding_mode
        super().__init__(step, shown, seed, backend)


class RandomRotation(_Warping):
    """Turns each image anticlockwise by a uniform angle, about its centre or the (x, y) `center`.

    `degrees` is (low, high), or one number for both directions. With `expand`, each image grows to
    keep its corners, so the result is a list. `padding_mode` is as for `Pad`.
    """

    def __init__(
        self,
        degrees: Angles,
        interpolation: Any = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
        *,
        padding_mode: str = "constant",
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        degrees = _angles("degrees", degrees)
        shown = {"degrees": degrees, "interpolation": interpolation, "center": center, "fill": fill}
        if expand:
            shown["expand"] = True
        kind = steps.TurnWhole if expand else steps.Turn
        super().__init__(kind, ((degrees,),), shown, padding_mode, seed, backend)


class RandomRotate90(Transform):
    """With probability `p`, gives each square image 0, 1, 2 or 3 quarter turns, exactly."""

    def __init__(self, p: float = 1.0, *, seed: int | None = None, backend: str = "auto") -> None:
        p, angles = arguments.number("p", p, 0, 1), tuple((90.0 * n, 90.0 * n) for n in range(4))
        super().__init__(steps.Turn(angles, p, square=True), {"p": p}, seed, backend)


class RandomAffine(_Warping):
    """Shears, scales, turns clockwise and moves each image, in one sampling.

    Args:
        degrees: (low, high), or one number for both directions.
        translate: the largest moves, as shares of the width and the height. Moves are whole pixels.
        scale: (low, high).
        shear: degrees along x, as for `degrees`, or (low x, high x, low y, high y).
        center: the (x, y) that only `translate` moves. By default, the image's centre.
    """

    def __init__(
        self,
        degrees: Angles,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Angles | None = None,
        interpolation: Any = "nearest",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
        *,
        padding_mode: str = "constant",
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        degrees, shears = _angles("degrees", degrees), arguments.listed(shear)
        both = (shears[:2], shears[2:]) if len(shears) == 4 else (0 if shear is None else shear, 0)
        scales = arguments.interval("scale", (1, 1) if scale is None else scale, 1e-3, 1e3)
        ranges = degrees, scales, *(_angles("shear", own) for own in both)
        moves = _pair("translate", (0, 0) if translate is None else translate, 0, 1)
        shown: dict[str, Any] = {"degrees": degrees, "translate": translate, "scale": scale}
        shown |= {"shear": shear, "interpolation": interpolation, "fill": fill, "center": center}
        super().__init__(steps.Affine, (ranges, moves), shown, padding_mode, seed, backend)


class RandomPerspective(_Warping):
    """With probability `p`, moves each corner inward by up to `distortion_scale` of half the image.

    Above a scale of 2/3 the corners may fold the image over. Such a draw leaves it as it is.
    """

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        *,
        padding_mode: str = "constant",
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        own = (
            arguments.number("distortion_scale", distortion_scale, 0, 1),
            arguments.number("p", p, 0, 1),
        )
        shown = {
            "distortion_scale": own[0],
            "p": own[1],
            "interpolation": interpolation,
            "fill": fill,
        }
        super().__init__(steps.Perspective, own, shown, padding_mode, seed, backend)
