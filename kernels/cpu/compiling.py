"""Compiles a kernel to a C function on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.types import Type

from uniaug_gpu.kernels.common.undisturbed import undisturbed
from uniaug_gpu.kernels.cpu import cache

# No fastmath: it fuses multiplications with additions, and Pillow does not.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_alive: list[CompileResult] = []  # the owners of machine code, since callers hold only addresses


def inlined(function: Callable[..., Any]) -> Any:
    """Marks a function that only kernels call."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, **wrappers, **_OPTIONS)(function)


def _compile(function: FunctionType, arguments: tuple[Type, ...], name: str) -> CompileResult:
    renamed = FunctionType(function.__code__, function.__globals__)
    renamed.__qualname__ = name  # symbols from different processes must not clash
    callback: Any = CFunc(renamed, (arguments, numba.void), {}, _OPTIONS)
    return callback._compile_uncached()


def _address(function: FunctionType, arguments: tuple[Type, ...]) -> int:
    with global_compiler_lock:
        path = cache.path_for(function, arguments)
        kernel = cache.load(path)
        if kernel is None:
            kernel = _compile(function, arguments, path.stem)
            cache.save(path, kernel)
        _alive.append(kernel)
        return kernel.library.get_pointer_to_function(kernel.fndesc.llvm_cfunc_wrapper_name)


@functools.cache
def compiled(function: Any, *arguments: Type) -> int:
    """The address of the C function for these argument types."""
    return undisturbed(_address, function, arguments)
