"""Compiles a kernel to a C function on first use, and keeps the machine code on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

# No fastmath: it fuses multiplications with additions, and Pillow does not.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_alive: list[Any] = []  # the owners of machine code, since callers hold only addresses


def inlined(function: Callable[..., Any]) -> Any:
    """Marks a function that only kernels call."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, **wrappers, **_OPTIONS)(function)


@functools.cache
def _sources() -> bytes:
    here = Path(__file__).parent
    files = sorted([*here.glob("*.py"), *here.with_name("common").glob("*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def _load(function: Any, signature: Any) -> int | None:
    """Take a function from Numba's cache, and empty that if it is damaged.

    `numba.cfunc` would first import Numba's whole compiler and SciPy, which is most of a first
    call in each new worker. This way is private, so the caller has to fall back on that one.
    """
    from numba.core import caching, registry, runtime
    from numba.core.compiler_lock import global_compiler_lock

    cache, context = caching.FunctionCache(function), registry.cpu_target.target_context
    with global_compiler_lock:
        runtime.rtsys.initialize(context)
        try:
            found = cache._load_overload(signature, context)
        except (EOFError, pickle.UnpicklingError):
            return cache.flush()
    _alive.append(found)
    return found and found.library.get_pointer_to_function(found.fndesc.llvm_cfunc_wrapper_name)


@functools.cache
def compiled(function: Any, *arguments: numba.types.Type) -> int:
    """The address of the C function for these argument types."""
    # Numba's cache watches only the function's own file. It also numbers a function's signatures,
    # which races between processes. A name for each signature and state of the sources cures both.
    facts = _sources() + repr((arguments, numba.config.BOUNDSCHECK)).encode()
    own, signature = FunctionType(function.__code__, function.__globals__), numba.void(*arguments)
    own.__qualname__ = f"{function.__name__}_{hashlib.sha256(facts).hexdigest()[:12]}"
    with contextlib.suppress(Exception):
        if address := _load(own, signature):
            return address
    try:
        found = numba.cfunc(signature, cache=True, **_OPTIONS)(own)
    except numba.core.errors.NumbaError:
        raise
    except Exception:  # no folder can be written, or the disk is full
        found = numba.cfunc(signature, **_OPTIONS)(own)
    _alive.append(found)
    return found.address
