"""CSV files in which users' text stays text, and which replace only one of their own kind."""

from __future__ import annotations

import contextlib
import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from uniaug_gpu.experiments.data.storage import replacing


def _field(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.8g}"
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value


def line(values: Iterable[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(map(_field, values))  # it quotes only what is in its line ending
    return text.getvalue().removesuffix("\r\n").encode(errors="backslashreplace") + b"\n"


def check_replaceable(path: Path, header: Sequence[str]) -> None:
    if not path.is_file():
        return
    with path.open("rb") as file:
        first = file.readline(1 << 16).decode("utf-8-sig", "replace").strip()
    if path.stat().st_size and first != ",".join(header):
        raise ValueError(
            f"{path} has other columns than {', '.join(header)}, so it is not replaced. Move it, "
            "or choose another name"
        )


@contextlib.contextmanager
def new_table(path: Path, header: Sequence[str]) -> Iterator[Callable[[Iterable[object]], int]]:
    """Gives a function that adds a row. The file appears when the block ends."""
    check_replaceable(path, header)
    with replacing(path) as file:
        file.write(line(header))
        yield lambda row: file.write(line(row))


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with new_table(path, header) as add:
        for row in rows:
            add(row)
