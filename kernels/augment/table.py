"""Tuned settings for the present GPU: the user's table, then the shipped one, then defaults."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from uniaug_gpu.kernels.augment.settings import Launch, Settings
from uniaug_gpu.kernels.common import tuning

NAME = "augment.json"
SHIPPED = Path(__file__).with_name(NAME)
_trial: ContextVar[Settings | None] = ContextVar("trial", default=None)


@dataclass(frozen=True)
class Entry:
    arch: int
    kernel: str  # a field of `Settings`
    launch: Launch
    measured: dict[str, Any] = field(default_factory=dict, compare=False)  # for people to read

    def __post_init__(self) -> None:
        if type(self.arch) is not int or self.kernel not in Settings._fields:
            raise ValueError(f"arch must be a whole number, and kernel one of {Settings._fields}")


def read_table(path: Path) -> list[Entry]:
    def parse(fields: dict[str, Any]) -> Entry:
        return Entry(**{**fields, "launch": Launch(**fields["launch"])})

    return tuning.read_entries(path, "augmentation", parse)


def update_table(path: Path, entries: Sequence[Entry]) -> None:
    """Add entries, in place of any for the same GPU and kernel."""
    merged = {(entry.arch, entry.kernel): entry for entry in (*read_table(path), *entries)}
    tuning.write_entries(path, map(asdict, merged.values()))
    for_arch.cache_clear()


@functools.cache
def for_arch(arch: int) -> Settings:
    entries = read_table(SHIPPED) + read_table(tuning.user_folder() / NAME)
    return Settings(**{entry.kernel: entry.launch for entry in entries if entry.arch == arch})


@functools.cache
def _arch(device: Any) -> int:
    from triton.runtime import driver

    return driver.active.get_current_target().arch


def current() -> Settings:
    from triton import knobs
    from triton.runtime import driver

    if trial := _trial.get():
        return trial
    return for_arch(0 if knobs.runtime.interpret else _arch(driver.active.get_current_device()))


@contextmanager
def trying(settings: Settings) -> Iterator[None]:
    """Use these settings in place of the tables'."""
    token = _trial.set(settings)
    try:
        yield
    finally:
        _trial.reset(token)
