"""The one place where Triton kernels are launched, and where their binaries are kept.

Small batches take the GPU less time than Triton takes to bind a kernel's arguments. So callers
keep a `Launch` for each form of input, and later calls go straight to its binary.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor

from uniaug_gpu.kernels.common.files import sources_digest
from uniaug_gpu.kernels.common.rehearsing import rehearsed_kernels

_KNOWN_LAUNCHERS = "3.6.", "3.7.", "3.8."  # Triton's versions whose private launcher we call


def _key_by_sources(kernel: Any) -> None:
    """Triton's key for its cache on disk omits the constants that are read as `module.NAME`."""
    digest = sources_digest("augment", "attention", "formulas", "common")
    key = getattr(kernel, "cache_key", digest)  # an interpreted kernel has none
    if not key.endswith(digest):
        kernel.hash = key + digest


class Launch:
    """A kernel with its grid, Triton's options, and those of its arguments that never change."""

    def __init__(
        self, kernel: Any, grid: tuple[int, ...], options: dict[str, Any], **fixed: Any
    ) -> None:
        _key_by_sources(kernel)
        self._kernel, self._grid, self._options = kernel, grid, options
        self._arguments = dict.fromkeys(kernel.arg_names, ...) | fixed  # in the kernel's order
        self._start: Callable[..., None] | None = None
        self.compiled: Any = None  # Triton's binary, once it has run

    def __call__(self, aligned: bool = True, /, **changing: Any) -> None:
        """Tensors must keep their dtypes from call to call. Triton compiles another binary for
        each misaligned pointer, so one is kept and reused only while they are `aligned` alike."""
        arguments = self._arguments | changing
        if aligned and self._start is not None:
            self._start(*arguments.values())
            return
        if missing := [name for name, value in arguments.items() if value is ...]:
            raise TypeError(f"{self._kernel.__name__} lacks the arguments {missing}")
        compiled = self._kernel[self._grid](**arguments, **self._options)
        if aligned and getattr(compiled, "module", None):  # it is loaded on a GPU
            self.compiled, self._start = compiled, compiled[(*self._grid, 1, 1)[:3]]

    def arguments(self) -> dict[str, Any]:
        """All of them in order, with `...` for those that change."""
        return dict(self._arguments)

    def starter(self) -> Callable[[Any, list[Any]], None]:
        """The quickest way to run it again: a function of a raw stream, and of all its arguments
        in order. Once it is `compiled`, addresses will do for tensors."""
        compiled, start, (x, y, z) = self.compiled, self._start, (*self._grid, 1, 1)[:3]
        if start is None:
            return lambda _, values: self(**dict(zip(self._arguments, values, strict=True)))
        import triton

        hooks = triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook
        known = triton.__version__.startswith(_KNOWN_LAUNCHERS)
        if not (known and all(hasattr(hook, "calls") for hook in hooks)):
            return lambda stream, values: start(*values, stream=stream)
        run, function, metadata = compiled.run, compiled.function, compiled.packed_metadata

        def directly(stream: Any, values: list[Any]) -> None:
            if hooks[0].calls or hooks[1].calls:  # a profiler's
                start(*values, stream=stream)
            else:
                run(x, y, z, stream, function, metadata, None, None, None, *values)

        return directly


class Record(list[Any]):
    """What a back end noted of each launch. Triton's notes the `Launch` and its tensors."""

    is_whole = True  # they were all of the work, and no table was made for this call alone


_record: ContextVar[Record | None] = ContextVar("record", default=None)


def launch_exact(
    kernel: Any, grid: tuple[int, ...], *, warps: int, registers: int = 0, **arguments: Any
) -> None:
    """Launch an augmentation kernel. Pillow on x86-64 rounds after each multiplication, so none
    may fuse with an addition."""
    options = {"num_warps": warps, "maxnreg": registers or None, "enable_fp_fusion": False}
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    fixed = {name: value for name, value in arguments.items() if name not in tensors}
    launch = Launch(kernel, grid, options, **fixed)
    if (rehearsed := rehearsed_kernels()) is not None:
        kernel.warmup(grid=grid, **arguments, **options)
        rehearsed.add(kernel.__name__.removesuffix("_kernel"))
        return
    launch(**tensors)
    note((launch, tensors))


@functools.lru_cache(256)
def _kept(kernel: Any, grid: tuple[int, ...], form: tuple[Any, ...]) -> Launch:
    return Launch(kernel, grid, {"num_warps": 1, "maxnreg": 192, "enable_fp_fusion": False})


def launch_kept(kernel: Any, grid: tuple[int, ...], **arguments: Any) -> None:
    """Launch one warp a program, for work that no tape holds. Later launches go straight to the
    binary, so it must be specialised on nothing but its tensors' dtypes and which are None."""
    form: list[Any] = [
        (value.dtype, value.device) if isinstance(value, Tensor) else type(value)
        for value in arguments.values()
    ]
    _kept(kernel, grid, tuple(form))(**arguments)


def note(launch: object) -> None:
    if (record := _record.get()) is not None:
        record.append(launch)


def unrecorded() -> None:
    """Say that the work in hand is more than its launches, so that a tape cannot repeat it."""
    if (record := _record.get()) is not None:
        record.is_whole = False


@contextmanager
def recording() -> Iterator[Record]:
    """Collect each launch of the block."""
    record = Record()
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)
        if (outer := _record.get()) is not None:
            outer += record
