"""Refuses magnitudes that are possible, but that only make sense in another unit."""

from __future__ import annotations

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


def check_units(magnitudes: Iterable[tuple[str, float]], where: str, may_be_scale: bool) -> None:
    """`magnitudes` pairs built-in ops with values in a plan's units. With `may_be_scale`, the
    user has not said that they are, and may have meant levels or bins."""
    pairs = list(magnitudes)
    largest = {name: max(abs(v) for n, v in pairs if n == name) for name in dict(pairs)}
    values = [value for _, value in pairs]
    doubts = [f"{n}={v:g} {doubt}" for n, v in largest.items() if (doubt := _doubt(n, v))]
    if may_be_scale and all(0 <= value <= 1 for value in values):
        if any(OPS[name].code in _FAR_ABOVE_ONE and top > 0 for name, top in largest.items()):
            doubts = [
                "every magnitude is from 0 to 1, and is read in degrees, bits and the like. They "
                'look like levels, as in Fast AutoAugment: pass magnitudes="level", or '
                '"value" if they are not'
            ]
    elif may_be_scale and all(value in range(10) for value in values):
        harsh = {*codes.TRANSLATIONS, *codes.BLENDS, codes.SOLARIZE}
        if any(OPS[name].code in harsh and top > 2 for name, top in largest.items()):
            doubts = [
                "every magnitude is a whole number below 10, and is read in shares, factors and "
                'the like. They look like bins, as in AutoAugment: pass magnitudes="bin", or '
                '"value" if they are not'
            ]
    if doubts:
        raise ValueError(f"{where}: {'; '.join(doubts)}")
