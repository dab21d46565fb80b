"""The file format that tables of launch settings share: a version and a list of entries."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

VERSION = 1
Entry = TypeVar("Entry")


def user_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "uniaug_gpu")


def read_entries(path: Path, kind: str, parse: Callable[[dict[str, Any]], Entry]) -> list[Entry]:
    """The entries of a table, if it exists."""
    if not os.path.isfile(path):
        return []
    try:
        table = json.loads(path.read_bytes())
        if table["version"] != VERSION:
            raise ValueError(f"its version is {table['version']!r}, and only {VERSION} is known")
        return [parse(fields) for fields in table["entries"]]
    except KeyError as error:
        raise ValueError(f"{path} is not an {kind} table: {error} is missing") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not an {kind} table: {error}") from None


def write_entries(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    lines = ",\n".join(map(json.dumps, entries))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")  # a running job must never read half a table
    draft.write_text(f'{{"version": {VERSION}, "entries": [\n{lines}\n]}}\n', encoding="utf-8")
    draft.replace(path)
