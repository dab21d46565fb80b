"""Tuned launch settings: the stored table, and the choice that it makes for a shape.

The user's table is searched before the shipped one. Each is read once, and nothing is ever timed
here, so the settings are a pure function of architecture, dtype and shape.
"""

from __future__ import annotations

import functools
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from uniaug_gpu.kernels.attention.layout import CELL, WHOLE_TOKENS
from uniaug_gpu.kernels.attention.settings import (
    DTYPES,
    PLAIN,
    Features,
    Settings,
    Tiles,
    default_settings,
)
from uniaug_gpu.kernels.common.tuning import Table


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
    turing: bool = False  # it was timed on sm_75's tensor cores, and holds only with them

    def __post_init__(self) -> None:
        least, most = self.tokens
        if any(type(size) is not int for size in (self.arch, self.head_size, least, most)):
            raise ValueError("arch, head_size and tokens must be whole numbers")
        if any(type(flag) is not bool for flag in (self.masked, self.sdpa, self.turing)):
            raise ValueError("masked, sdpa and turing must be true or false")
        for tiles in (self.forward, self.backward):
            if not tiles.step and most > (WHOLE_TOKENS if tiles.rows == CELL else tiles.rows):
                raise ValueError(f"step 0 with {tiles.rows} rows cannot hold {most} tokens")


def _parse(fields: dict[str, Any]) -> Entry:
    dtype = getattr(torch, fields["dtype"], None)
    if dtype not in DTYPES:
        raise ValueError(f"dtype must be float16, bfloat16 or float32, not {fields['dtype']!r}")
    tiles: dict[str, Any] = {name: Tiles(**fields[name]) for name in ("forward", "backward")}
    return Entry(**{**fields, **tiles, "dtype": dtype, "tokens": tuple(fields["tokens"])})


def _dump(entry: Entry) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(entry).items() if name != "turing" or value}
    return fields | {"dtype": str(entry.dtype).removeprefix("torch.")}


TABLE: Table[Entry] = Table(
    name="attention.json",
    shipped=Path(__file__).with_name("table.json"),
    parse=_parse,
    dump=_dump,
    covers=lambda e: (e.arch, e.dtype, e.head_size, e.tokens, e.masked),
)


@functools.cache
def _entries(arch: int, dtype: torch.dtype, masked: bool, turing: bool) -> list[Entry]:
    entries = [e for e in TABLE.entries() if turing or not e.turing]
    return [e for e in entries if (e.arch, e.dtype, e.masked) == (arch, dtype, masked)]


@functools.lru_cache(maxsize=4096)
def choose_settings(
    arch: int, dtype: torch.dtype, tokens: int, head_size: int, masked: bool, turing: bool = False,
    features: Features = PLAIN,
) -> Settings:  # fmt: skip
    """The tiles of the first entry for a plain call, or else the default."""
    for entry in _entries(arch, dtype, masked, turing) if features == PLAIN else ():
        if entry.head_size == head_size and entry.tokens[0] <= tokens <= entry.tokens[1]:
            return Settings(entry.forward, entry.backward, tensor_cores=arch >= 80 or turing)
    return default_settings(arch, dtype, tokens, head_size, turing, features)


@functools.cache
def routes(
    arch: int, dtype: torch.dtype, masked: bool, turing: bool
) -> tuple[tuple[int, int, int, bool], ...]:
    """(head size, least tokens, most tokens, use SDPA) of each entry. The first match decides."""
    return tuple((e.head_size, *e.tokens, e.sdpa) for e in _entries(arch, dtype, masked, turing))


TABLE.caches += _entries, choose_settings, routes
