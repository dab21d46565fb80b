"""The ops by name, and checks of their values. `kernels.common.codes` has the table itself."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Iterable, Sequence

from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.codes import FLOAT32_MAX, Value

MAX_OPS = 32  # for one image in one policy
OPS = {op.name: op for op in codes.TABLE.values()}
NAMES = {op.code: name for name, op in OPS.items()}
# A user's op may have the name of any later one, so that a new op breaks no program.
RESERVED = frozenset(name for name, op in OPS.items() if op.code <= codes.LIGHTING)
POLICY_OPS = tuple(name for name, op in OPS.items() if op.code in codes.LEVEL_OPS)


def unknown_op(name: object, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"unknown op {name!r}.{hint} The ops are {', '.join(known)}"


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def check_magnitudes(name: str, kinds: Sequence[Value], values: Sequence[object]) -> None:
    """Raise a ValueError unless `values` are possible for an op that takes `kinds`."""
    if len(values) != len(kinds):
        wanted = ", ".join(kind.meaning for kind in kinds) or "no value"
        raise ValueError(f"{name} takes {len(kinds)} value(s) ({wanted}), got {list(values)}")
    for kind, value in zip(kinds, values, strict=True):
        if is_number(value) and kind.low <= value <= kind.high:  # type: ignore[operator]
            continue
        allowed = f"a number from {kind.low:g} to {kind.high:g}"
        if kind.high == FLOAT32_MAX:
            allowed = "a finite number" + (" of at least 0" if kind.low == 0 else "")
        shown = "NaN" if isinstance(value, float) and math.isnan(value) else repr(value)
        raise ValueError(f"{name}'s magnitude ({kind.meaning}) must be {allowed}, got {shown}")
