"""Tuned settings for the present GPU: the user's table, then the shipped one, then defaults."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from uniaug_gpu.kernels.augment.settings import Launch, Settings
from uniaug_gpu.kernels.common.devices import current_arch
from uniaug_gpu.kernels.common.tuning import Table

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


TABLE: Table[Entry] = Table(
    name="augment.json",
    shipped=Path(__file__).with_name("augment.json"),
    parse=lambda fields: Entry(**{**fields, "launch": Launch(**fields["launch"])}),
    dump=asdict,
    covers=lambda entry: (entry.arch, entry.kernel),
)


def defaults() -> Settings:
    import triton

    if triton.__version__.startswith("3.6."):  # its ptxas would spill with the usual ones
        return Settings(first_pass=Launch(2048, 4, 96), later_pass=Launch(1024, 4, 128))
    return Settings()


@functools.cache
def for_arch(arch: int | None) -> Settings:
    tuned = {e.kernel: e.launch for e in reversed(TABLE.entries()) if e.arch == arch}
    return defaults()._replace(**tuned)


TABLE.caches.append(for_arch)


def current() -> Settings:
    return _trial.get() or for_arch(current_arch())


@contextmanager
def trying(settings: Settings) -> Iterator[None]:
    """Use these settings in place of the tables'."""
    token = _trial.set(settings)
    try:
        yield
    finally:
        _trial.reset(token)
