"""Keeps compiled kernels on disk, in the user's cache folder.

Numba's own cache does not suit. It writes inside the package, where pip leaves the files behind.
It watches only a function's own file, and not those of its callees. And it runs whatever machine
code it finds, even if that is damaged.
"""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import sys
from pathlib import Path
from types import FunctionType

import llvmlite
import numba
from numba.core import compiler, registry, runtime, serialize

from uniaug_gpu.kernels.common.files import sources_digest, user_folder, write_whole

_CHECKSUM_BYTES = 32


def path_for(function: FunctionType, arguments: tuple[numba.types.Type, ...]) -> Path:
    """Its name covers all that the machine code depends on."""
    processor = registry.cpu_target.target_context.codegen().magic_tuple()
    tools = sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
    sources = sources_digest("cpu", "formulas", "common")
    described = repr((sources, function.__module__, arguments, processor, tools)).encode()
    digest = hashlib.sha256(described).hexdigest()[:16]
    chosen = numba.config.CACHE_DIR
    folder = Path(chosen, "uniaug_gpu") if chosen else user_folder()
    return folder / "numba" / f"{function.__name__}_{digest}.kernel"


def load(path: Path) -> compiler.CompileResult | None:
    """The kernel that `save` wrote, or None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if hashlib.sha256(content).digest() != checksum:
        return None
    context = registry.cpu_target.target_context
    runtime.rtsys.initialize(context)
    return compiler.CompileResult._rebuild(context, *pickle.loads(content))


def save(path: Path, kernel: compiler.CompileResult) -> None:
    content = serialize.dumps(kernel._reduce())
    with contextlib.suppress(OSError):  # then each process compiles for itself
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, hashlib.sha256(content).digest() + content)
