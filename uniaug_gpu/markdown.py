"""Markdown for reports, in which users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence


class Marked(str):
    """Text that is Markdown already, and is not escaped."""


def plain(value: object) -> str:
    if isinstance(value, Marked):
        return value
    return re.sub(r"([\\`*|<>\[\]&$~]|(?<!\w)_)", r"\\\1", " ".join(str(value).split()))


def table(header: Sequence[object], lines: Iterable[Sequence[object]]) -> str:
    cells = (header, ["---"] * len(header), *lines)
    return "".join(f"| {' | '.join(map(plain, line))} |\n" for line in cells)
