"""Tuned launch settings: the stored table, and the choice that it makes for a shape.

The user's table is searched before the shipped one. Each is read once, and nothing is ever timed
here, so the settings are a pure function of architecture, dtype and shape.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from uniaug_gpu.kernels.attention.layout import CELL, WHOLE_TOKENS
from uniaug_gpu.kernels.attention.settings import DTYPES, Settings, Tiles, default_settings
from uniaug_gpu.kernels.common.tuning import read_entries, user_folder, write_entries

SHIPPED = Path(__file__).with_name("table.json")
_NAME = "attention.json"


@dataclass(frozen=True)
class Entry:
    """The tiles for some calls on one kind of GPU, and whether `auto` sends them to SDPA."""

    arch: int
    dtype: torch.dtype
    head_size: int
    tokens: tuple[int, int]  # least and most
    masked: bool
    forward: Tiles
    backward: Tiles
    sdpa: bool = False
    measured: dict[str, Any] = field(default_factory=dict, compare=False)  # for people to read

    def __post_init__(self) -> None:
        least, most = self.tokens
        if any(type(size) is not int for size in (self.arch, self.head_size, least, most)):
            raise ValueError("arch, head_size and tokens must be whole numbers")
        if type(self.masked) is not bool or type(self.sdpa) is not bool:
            raise ValueError("masked and sdpa must be true or false")
        for tiles in (self.forward, self.backward):
            if not tiles.step and most > (WHOLE_TOKENS if tiles.rows == CELL else tiles.rows):
                raise ValueError(f"step 0 with {tiles.rows} rows cannot hold {most} tokens")

    @property
    def calls(self) -> tuple[Any, ...]:
        return self.arch, str(self.dtype), self.head_size, self.tokens, self.masked


def user_table() -> Path:
    return user_folder() / _NAME


def table_in(folder: Path) -> Path:
    """The table's path in a folder: the user's cache, or the one that ships."""
    return SHIPPED if folder.resolve() == SHIPPED.resolve().parent else folder / _NAME


def _parse(fields: dict[str, Any]) -> Entry:
    dtype = getattr(torch, fields["dtype"], None)
    if dtype not in DTYPES:
        raise ValueError(f"dtype must be float16, bfloat16 or float32, not {fields['dtype']!r}")
    tiles: dict[str, Any] = {name: Tiles(**fields[name]) for name in ("forward", "backward")}
    return Entry(**{**fields, **tiles, "dtype": dtype, "tokens": tuple(fields["tokens"])})


def read_table(path: Path) -> list[Entry]:
    """The entries of a table in the format that docs/attention.md describes, if it exists."""
    return read_entries(path, "attention", _parse)


def update_table(path: Path, entries: Sequence[Entry]) -> None:
    """Add entries, in place of any for the same calls. All others stay, as for other GPUs."""
    replaced = {entry.calls for entry in entries}
    kept = [entry for entry in read_table(path) if entry.calls not in replaced]
    write_entries(
        path,
        (asdict(e) | {"dtype": str(e.dtype).removeprefix("torch.")} for e in (*entries, *kept)),
    )
    reload_tables()


@functools.cache
def _entries(arch: int, dtype: torch.dtype, masked: bool) -> list[Entry]:
    entries = read_table(user_table()) + read_table(SHIPPED)
    return [e for e in entries if (e.arch, e.dtype, e.masked) == (arch, dtype, masked)]


@functools.cache
def choose_settings(
    arch: int, dtype: torch.dtype, tokens: int, head_size: int, masked: bool
) -> Settings:
    """The tiles of the first entry for this call, or else the default."""
    for entry in _entries(arch, dtype, masked):
        if entry.head_size == head_size and entry.tokens[0] <= tokens <= entry.tokens[1]:
            return Settings(entry.forward, entry.backward, tensor_cores=arch >= 80)
    return default_settings(arch, dtype, tokens, head_size)


@functools.cache
def routes(arch: int, dtype: torch.dtype, masked: bool) -> tuple[tuple[int, int, int, bool], ...]:
    """(head size, least tokens, most tokens, use SDPA) of each entry. The first match decides."""
    return tuple((e.head_size, *e.tokens, e.sdpa) for e in _entries(arch, dtype, masked))


def reload_tables() -> None:
    """Make later calls see tables that have changed since they were first read."""
    for cached in (_entries, choose_settings, routes):
        cached.cache_clear()
