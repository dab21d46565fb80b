"""Rules that give a step's output size from its input's. Dynamo traces `resized`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from uniaug_gpu.core.forms import Size

# ("exact", height, width)
# ("short", side, limit)    the shorter side, with the longer one at most `limit` unless that is 0
# ("long", 0, side)         the longer side
# ("cover", height, width)  the least size of the same aspect that covers this one
# ("fit", height, width)    the greatest that fits into it
# ("grown", rows, columns)  so many more
# ("at least", height, width)
# ("multiple", rows, columns)  rounded up to multiples of those
# ("drawn", 0, 0)           what the plan says, which only `stages` is told
Rule = tuple[str, int, int]
EXACT, GROWN, DRAWN = "exact", "grown", "drawn"
AT_LEAST, MULTIPLE = "at least", "multiple"


def resized(rule: Rule, height: int, width: int) -> Size:
    """In torchvision's arithmetic, and for "cover" and "fit" in timm's."""
    kind, first, second = rule
    if kind == EXACT:
        return first, second
    if kind in (GROWN, DRAWN):
        return height + first, width + second
    if kind == AT_LEAST:
        return max(height, first), max(width, second)
    if kind == MULTIPLE:
        return height + -height % first, width + -width % second
    if kind in ("cover", "fit"):
        down, across = height / first, width / second
        ratio = down if (down < across) == (kind == "cover") else across
        return round(height / (ratio or 1)), round(width / (ratio or 1))
    upright = width <= height
    short, long = (width, height) if upright else (height, width)
    if short == 0:  # an earlier step's fault, which its check will name
        return height, width
    if kind == "short":
        short, long = first, first * long // short
    if kind == "long" or 0 < second < long:
        short, long = second * short // long, second
    return (long, short) if upright else (short, long)


def all_resized(rules: Sequence[Rule], sizes: list[int]) -> list[int]:
    """Take flat (height, width) pairs through some rules. An exact one leaves a single pair."""
    for rule in rules:
        count = 2 if rule[0] == EXACT else len(sizes)
        sizes = [side for n in range(0, count, 2) for side in resized(rule, sizes[n], sizes[n + 1])]
    return sizes


_known = functools.lru_cache(1 << 14)(resized)  # photographs come in few sizes


def stages(rules: Sequence[Rule], sizes: np.ndarray, drawn: np.ndarray | None = None) -> np.ndarray:
    """(1 + rules, B, 2): a list's (B, 2) sizes at first, and after each rule."""
    if not rules:
        return np.ascontiguousarray(sizes[None], np.int64)
    found = [sizes]
    for rule in rules:
        if rule[0] == DRAWN and drawn is not None:
            found.append(drawn)
        else:
            found.append(np.array([_known(rule, *size) for size in found[-1].tolist()]))
    return np.stack(found).astype(np.int64, copy=False)
