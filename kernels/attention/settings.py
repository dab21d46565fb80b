"""Launch settings: a tuned table where it has an entry, and a rule everywhere else.

The user's table is searched before the shipped one. Each is read once, and nothing is ever timed
here, so the settings are a pure function of architecture, dtype and shape.
"""

from __future__ import annotations

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from uniaug_gpu.kernels.attention.layout import CELL, WHOLE_TOKENS

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
MAX_HEAD_SIZE = 128
TABLE_VERSION = 1
SHIPPED_TABLE = Path(__file__).with_name("table.json")
_CHOICES = {
    "rows": (16, 32, 64),
    "step": (0, 16, 32, 64),
    "edge_step": (0, 16, 32, 64),
    "warps": (1, 2, 4, 8),
    "stages": (1, 2, 3, 4),
    "registers": (0, *range(32, 256, 8), 255),
}


@dataclass(frozen=True)
class Tiles:
    """How one pass is launched."""

    rows: int  # tokens that a program owns
    step: int  # tokens that it visits at a time; 0 selects the kernel that holds a whole head
    edge_step: int = 0  # the step of a separate 16-row program for leading tokens; 0 for none
    warps: int = 4
    stages: int = 1
    registers: int = 0  # a cap for each thread; 0 leaves it to the compiler

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if type(value) is not int or value not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    forward: Tiles
    backward: Tiles
    tensor_cores: bool


@dataclass(frozen=True)
class _Entry:
    arch: int
    dtype: torch.dtype
    head_size: int
    tokens: range
    settings: Settings | None  # None sends the shape to SDPA


def default_settings(arch: int, dtype: torch.dtype, tokens: int, head_size: int) -> Settings:
    """Settings that fit any GPU from sm_75 up.

    Where the cap is 255 registers, it stops ptxas from spilling a few to raise the occupancy.
    """
    if arch < 80:
        # Without tensor cores a product keeps its operands in registers, so tiles must be small.
        rows, warps = (32, 4) if head_size <= 64 else (16, 8)
        forward = backward = Tiles(rows, 16, warps=warps, registers=255)
    elif dtype == torch.float32:
        # Each operand is split in two, for three TF32 products.
        rows = 64 if head_size <= 32 else 32 if head_size <= 64 else 16
        forward = backward = Tiles(rows, 16, 16 if rows == 64 else 0, registers=255)
    elif tokens <= WHOLE_TOKENS and head_size <= (64 if arch == 90 or tokens <= CELL else 32):
        rows = 16 if tokens <= 16 else 32 if tokens <= 32 else 64
        forward = backward = Tiles(rows, 0, warps=rows // 16)
    elif head_size > 64:
        forward = Tiles(64, 32, 16, stages=2, registers=255)
        backward = Tiles(64, 16, 16, registers=255)
    elif tokens <= WHOLE_TOKENS:
        forward = backward = Tiles(64, 16, 16, stages=2, registers=255)
    else:
        forward = backward = Tiles(64, 32, 64 if head_size <= 32 else 32, stages=2)
    return Settings(forward, backward, tensor_cores=arch >= 80)


def user_table() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "uniaug_gpu", "attention.json")


def _parse_entry(fields: dict[str, Any]) -> _Entry:
    dtype = getattr(torch, fields["dtype"], None)
    if dtype not in DTYPES:
        raise ValueError(f"dtype must be float16, bfloat16 or float32, not {fields['dtype']!r}")
    arch, (least, most) = int(fields["arch"]), fields["tokens"]
    settings = None
    if not fields.get("sdpa"):
        settings = Settings(Tiles(**fields["forward"]), Tiles(**fields["backward"]), arch >= 80)
        for tiles in (settings.forward, settings.backward):
            if not tiles.step and most > (WHOLE_TOKENS if tiles.rows == CELL else tiles.rows):
                raise ValueError(f"step 0 with {tiles.rows} rows cannot hold {most} tokens")
    return _Entry(arch, dtype, int(fields["head_size"]), range(least, most + 1), settings)


def read_table(path: Path) -> list[_Entry]:
    """Parse a table in the format that docs/attention.md describes."""
    try:
        table = json.loads(path.read_text(encoding="utf-8-sig"))
        if table["version"] != TABLE_VERSION:
            raise ValueError(f"its version is {table['version']!r}, and only 1 is known")
        return [_parse_entry(fields) for fields in table["entries"]]
    except KeyError as error:
        raise ValueError(f"{path} is not an attention table: {error} is missing") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not an attention table: {error}") from None


@functools.cache
def _entries(arch: int, dtype: torch.dtype) -> list[_Entry]:
    paths = [user_table(), SHIPPED_TABLE] if os.path.isfile(user_table()) else [SHIPPED_TABLE]
    return [e for path in paths for e in read_table(path) if (e.arch, e.dtype) == (arch, dtype)]


@functools.cache
def choose_settings(arch: int, dtype: torch.dtype, tokens: int, head_size: int) -> Settings:
    """The first table entry with tiles for this shape, or else the default."""
    for entry in _entries(arch, dtype):
        if entry.settings and entry.head_size == head_size and tokens in entry.tokens:
            return entry.settings
    return default_settings(arch, dtype, tokens, head_size)


@functools.cache
def routes(arch: int, dtype: torch.dtype) -> tuple[tuple[int, int, int, bool], ...]:
    """(head size, least tokens, most tokens, use SDPA) of each entry. The first match decides."""
    return tuple(
        (e.head_size, e.tokens.start, e.tokens.stop - 1, e.settings is None)
        for e in _entries(arch, dtype)
    )


def reload_tables() -> None:
    """Make later calls see tables that have changed since they were first read."""
    for cached in (_entries, choose_settings, routes):
        cached.cache_clear()
