"""The ops and magnitudes that each policy chooses from.

Sources: LingChen et al., "UniformAugment" (2020), Table 5; torchvision's `v2/_auto_augment.py`;
Müller and Hutter's `aug_lib.py` for TrivialAugment.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from uniaug_gpu.core import arguments
from uniaug_gpu.core.ops import OPS, POLICY_OPS, RESERVED, check_magnitudes, unknown_op
from uniaug_gpu.core.units import check_units
from uniaug_gpu.kernels.common import codes, samplers
from uniaug_gpu.kernels.common.codes import FLOAT32_MAX
from uniaug_gpu.kernels.common.samplers import Choice

Range = tuple[float, float] | None
_BLENDS = ("contrast", "color", "brightness", "sharpness")
BINNED_OPS = (
    *("identity", "shear_x", "shear_y", "translate_x", "translate_y", "rotate", *_BLENDS),
    *("posterize", "solarize", "autocontrast", "equalize"),
)


@dataclass(frozen=True)
class CustomOp:
    """An op of the user's own, for a policy's `extra_ops`.

    `function(images, magnitudes)` gets the images that drew the op, as (n, C, H, W) float32 in
    [0, 1], with (n,) float32 magnitudes from `range`. It returns images of the same shape.
    `moves=False` says that it moves no pixel. A call with masks, boxes or keypoints needs that.
    """

    name: str
    range: Range
    function: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    moves: bool | None = field(default=None, kw_only=True)
    formula: str = field(
        default="", kw_only=True, repr=False
    )  # a `ValueOp`'s or a `PixelOp`'s step

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or self.name in RESERVED:
            raise ValueError(
                f"an op's name must be text that no built-in op has, got {self.name!r}"
            )
        if not callable(self.function):
            raise TypeError(f"{self.name}'s function must be callable, got {self.function!r}")
        given = self.range or (0.0, 0.0)
        checked = arguments.interval(f"{self.name}'s range", given, -FLOAT32_MAX, FLOAT32_MAX)
        object.__setattr__(self, "range", checked)

    def at(self, position: float) -> float:
        """The magnitude at a position from 0 to 1 in the range."""
        low, high = self.range or (0.0, 0.0)
        return low + position * (high - low)


def custom_ops(extra_ops: Iterable[CustomOp]) -> dict[str, CustomOp]:
    ops = [op.as_policy_op() if hasattr(op, "as_policy_op") else op for op in extra_ops]
    if not all(isinstance(op, CustomOp) for op in ops):
        raise TypeError(
            f"extra_ops must be a list of ValueOp, PixelOp or CustomOp(name, range, function), "
            f"got {ops!r}"
        )
    named = {op.name: op for op in ops}
    if len(named) < len(ops):
        raise ValueError(f"extra_ops repeats a name: {[op.name for op in ops]}. Give each its own")
    return named


def _table_5(
    shear: float, translate: float, rotate: float, bits: int, factors: Range, cutout: float
) -> Mapping[str, Range]:
    return MappingProxyType(
        dict.fromkeys(("shear_x", "shear_y"), (-shear, shear))
        | dict.fromkeys(("translate_x", "translate_y"), (-translate, translate))
        | {"rotate": (-rotate, rotate), "autocontrast": None, "invert": None, "equalize": None}
        | {"solarize": (0.0, 256.0), "posterize": (bits, 8.0)}
        | dict.fromkeys(_BLENDS, factors)
        | {"cutout": (0.0, cutout)}
    )


RANGES = MappingProxyType(
    {
        "narrow": _table_5(0.15, 0.225, 15.0, 6, (0.5, 1.5), 0.1),
        "default": _table_5(0.3, 0.45, 30.0, 4, (0.1, 1.9), 0.2),
        "wide": _table_5(0.9, 1.0, 90.0, 2, (0.01, 2.0), 0.6),
    }
)


def range_table(ranges: str | Mapping[str, Any]) -> dict[str, Range]:
    """A named or a user's table of op name to (low, high), checked."""
    if not isinstance(ranges, Mapping):
        return dict(RANGES[arguments.one_of("ranges", ranges, tuple(RANGES))])
    table: dict[str, Range] = {}
    for name, given in ranges.items():
        if name not in POLICY_OPS:
            raise ValueError(f"ranges: {unknown_op(name, POLICY_OPS)}")
        ends, kinds = arguments.listed(() if given is None else given), OPS[name].values[:1]
        if len(ends) != 2 * len(kinds) and (kinds or any(ends)):
            wanted = "a pair (low, high)" if kinds else "None, since it has no magnitude"
            raise ValueError(f"ranges[{name!r}] must be {wanted}, got {given!r}")
        for end in ends if kinds else ():
            check_magnitudes(name, kinds, [end])
        where = f"ranges[{name!r}]"
        table[name] = arguments.interval(where, ends, -math.inf, math.inf) if kinds else None
    magnitudes = [(name, end) for name, ends in table.items() for end in ends or ()]
    check_units(magnitudes, "ranges", may_be_scale=False)
    return table


def uniform_choices(table: Mapping[str, Range], extra: Iterable[CustomOp]) -> list[Choice]:
    choices = []
    for name, ends in table.items():
        low, high = ends or (0.0, 0.0)
        if name == "posterize":  # keeps rounding to float32 from reaching the open end
            high = float(np.nextafter(np.float32(high), np.float32(low)))
        choices.append(Choice(OPS[name].code, samplers.UNIFORM_PROBABILITY, low, high))
    for number, op in enumerate(extra):
        code = codes.FIRST_CUSTOM + number
        choices.append(Choice(code, samplers.UNIFORM_PROBABILITY, op.at(0), op.at(1)))
    return choices


def either(code: int, one: float, other: float, unit: int = samplers.AS_IS) -> Choice:
    return Choice(code, 1.0, float(one), float(other), samplers.EITHER, unit)


def torchvision_choice(name: str, place: int, bins: int, *, wide: bool) -> Choice:
    """One bin of torchvision's policies, made with its float32 arithmetic."""

    def level(top: float, start: float = 0.0) -> float:
        return torch.linspace(start, top, bins, dtype=torch.float32, device="cpu")[place].item()

    code = OPS[name].code
    if name in ("shear_x", "shear_y", "rotate"):
        size = level((135.0 if wide else 30.0) if name == "rotate" else (0.99 if wide else 0.3))
        return either(code, -size, size)
    if name in ("translate_x", "translate_y"):
        size = int(level(32.0)) if wide else 150 / 331 * place / (bins - 1)
        return either(code, -size, size, samplers.PIXELS if wide else samplers.WHOLE_PIXELS)
    if name in _BLENDS:
        size = level(0.99 if wide else 0.9)
        return either(code, 1 - size, 1 + size)
    if name == "posterize":
        bits = np.rint(8 - np.float32(place) / np.float32((bins - 1) / (6 if wide else 4)))
        return either(code, bits, bits)
    if name == "solarize":
        threshold = math.ceil(255 * level(0.0, start=1.0))
        return either(code, threshold, threshold)
    if name == "cutout":  # torchvision has none; this is AutoAugment's range
        return either(code, 0.2 * place / (bins - 1), 0.2 * place / (bins - 1))
    return Choice(code)


def augmix_choices(severity: int, with_blends: bool) -> list[Choice]:
    """torchvision's AugMix: each op at each of the first `severity` of 10 bins."""

    def choice(name: str, place: int) -> Choice:
        own = torchvision_choice(name, place, 10, wide=False)
        if own.op in codes.TRANSLATIONS:
            return own._replace(low=-place / 27, high=place / 27)  # up to a third
        return own._replace(low=own.low - 4, high=own.high - 4) if name == "posterize" else own

    names = [name for name in BINNED_OPS[1:] if with_blends or name not in _BLENDS]
    return [choice(name, place) for name in names for place in range(severity)]


def authors_choice(name: str, place: int, bins: int, *, wide: bool) -> Choice:
    """One bin of TrivialAugment's `fixed_standard` or `wide_standard` space."""
    code, position = OPS[name].code, place / (bins - 1)

    def whole(top: int) -> int:
        return place * top // (bins - 1)

    if name in ("shear_x", "shear_y"):
        size = (0.99 if wide else 0.3) * position
        return either(code, -size, size)
    if name in ("translate_x", "translate_y"):
        size = whole(32 if wide else 10)
        return either(code, -size, size, samplers.PIXELS)
    if name == "rotate":
        size = whole(135 if wide else 30)
        return either(code, -size, size)
    if name in _BLENDS:
        value = 0.01 + 1.99 * position if wide else 0.1 + 1.8 * position
    elif name == "posterize":
        value = 8 - whole(6 if wide else 4)
    else:
        value = 256 - whole(256) if name == "solarize" else 0
    return either(code, value, value)


def binned_choices(
    choose: Callable[..., Choice], places: range, bins: int, wide: bool, extra: Iterable[CustomOp]
) -> list[Choice]:
    """Each of the 14 ops and each extra op, at each of the bins in `places`."""
    choices = [choose(name, place, bins, wide=wide) for name in BINNED_OPS for place in places]
    for number, op in enumerate(extra):
        magnitudes = [op.at(place / (bins - 1)) for place in places]
        choices += [either(codes.FIRST_CUSTOM + number, value, value) for value in magnitudes]
    return choices
