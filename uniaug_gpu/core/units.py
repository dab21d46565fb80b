"""Warnings about magnitudes that are possible, but were probably meant in another unit."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from uniaug_gpu.core.ops import OPS
from uniaug_gpu.kernels.common import codes

_FAR_ABOVE_ONE = (codes.ROTATE, codes.SOLARIZE, codes.POSTERIZE)  # in any useful range


def _doubt(name: str, largest: float) -> str | None:
    code = OPS[name].code
    if code in codes.TRANSLATIONS and largest > 1:
        return "is a share of the side, so above 1 nothing stays in view. It looks like pixels"
    if code in codes.SHEARS and largest > 2:
        return "is a factor, where 1 is 45 degrees. It looks like degrees"
    if code in codes.BLENDS and largest > 20:
        return "is a factor, where 1 changes nothing. It looks like a percentage"
    if code == codes.SOLARIZE and 0 < largest <= 1:
        return "is a level from 0 to 256. It looks like a share of the range"
    if code == codes.POSTERIZE and 0 < largest < 1:
        return "is a number of bits, so below 1 the image is black. It looks like a share"
    return None


def warn_of_units(magnitudes: Iterable[tuple[str, float]], where: str, has_units: bool) -> None:
    """`magnitudes` pairs built-in ops with values in a plan's units. With `has_units`, the
    caller takes `magnitudes="level"` and `"bin"` too."""
    pairs = list(magnitudes)
    largest = {name: max(abs(v) for n, v in pairs if n == name) for name in dict(pairs)}
    values = [value for _, value in pairs]
    doubts = [f"{n}={v:g} {doubt}" for n, v in largest.items() if (doubt := _doubt(n, v))]
    if has_units and all(0 <= value <= 1 for value in values):
        if any(OPS[name].code in _FAR_ABOVE_ONE and top > 0 for name, top in largest.items()):
            doubts = [
                "every magnitude is from 0 to 1, and is read in degrees, bits and the like. They "
                'look like levels, as in Fast AutoAugment: pass magnitudes="level"'
            ]
    elif has_units and all(value in range(10) for value in values):
        harsh = {*codes.TRANSLATIONS, *codes.BLENDS, codes.SOLARIZE}
        if any(OPS[name].code in harsh and top > 2 for name, top in largest.items()):
            doubts = [
                "every magnitude is a whole number below 10, and is read in shares, factors and "
                'the like. They look like bins, as in AutoAugment: pass magnitudes="bin"'
            ]
    if doubts:
        warnings.warn(f"{where}: {'; '.join(doubts)}", stacklevel=4)
