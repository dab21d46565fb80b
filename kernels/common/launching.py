"""The one place where augmentation kernels are launched, and a record of those launches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Launched(NamedTuple):
    arguments: tuple[Any, ...]
    again: Callable[..., Any]  # takes arguments that differ only in where their tensors lie


_record: ContextVar[list[Launched] | None] = ContextVar("record", default=None)


def start(
    kernel: Any, grid: tuple[int, ...], *arguments: Any, warps: int, registers: int = 0
) -> None:
    # Pillow on x86-64 rounds after each multiplication, so none may fuse with an addition.
    options = {"num_warps": warps, "maxnreg": registers or None, "enable_fp_fusion": False}
    binary = kernel[grid](*arguments, **options)
    if (record := _record.get()) is not None:
        if binary is not None and binary.module:  # it is loaded, so Triton need not look it up
            record.append(Launched(arguments, binary[(*grid, 1, 1)[:3]]))
        else:
            record.append(Launched(arguments, lambda *new: kernel[grid](*new, **options)))


@contextmanager
def recording() -> Iterator[list[Launched]]:
    record: list[Launched] = []
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)
