"""Compile the Triton kernels a call would launch, for any NVIDIA target, with no GPU.

    with capture(75) as launches:
        ua.UniformAugment(backend="triton")(torch.empty(64, 3, 32, 32, dtype=torch.uint8))
    print(*launches, sep="\\n")

Triton's own binder picks the specialisation, so it is the one a GPU would get. Nothing runs:
outputs are left unwritten. TRITON_INTERPRET must be off when the kernels are imported, so one
process cannot both compile and interpret them.
"""

from __future__ import annotations

import functools
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from unittest import mock

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

SHARED_LIMIT_KIB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}  # per block
_OPCODE = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", re.MULTILINE)


@dataclass(frozen=True)
class Launch:
    """One intercepted launch. Instruction counts are static: a loop body counts once."""

    arch: int
    grid: tuple[int, ...]
    registers: int  # per thread
    stack_bytes: int  # per thread: spills, plus local arrays (sin/cos keep a small one)
    shared_bytes: int  # per block
    sass: str = field(repr=False)
    kernel: Any = field(repr=False)  # CompiledKernel; .asm has "ttir", "ttgir", "ptx", "cubin"

    @property
    def fits(self) -> bool:
        """Whether the shared memory fits; Triton itself checks only on a real launch."""
        return self.shared_bytes <= SHARED_LIMIT_KIB[self.arch] * 1024

    def opcodes(self, *names: str) -> Counter[str]:
        """Count SASS opcodes with their modifiers: all of them, or those named ("LDG")."""
        found = (op for op in _OPCODE.findall(self.sass) if op != "NOP")
        return Counter(op for op in found if not names or op.split(".")[0] in names)

    def widths(self, *names: str) -> dict[int, int]:
        """Map access width in bits to the number of the named memory instructions."""
        bits = (re.search(r"\.[US]?(8|16|64|128)\b", op) for op in self.opcodes(*names).elements())
        return dict(sorted(Counter(int(m[1]) if m else 32 for m in bits).items()))

    def __str__(self) -> str:
        return (
            f"{self.kernel.name} sm_{self.arch} grid={self.grid} "
            f"warps={self.kernel.metadata.num_warps} regs={self.registers} "
            f"stack={self.stack_bytes} shared={self.shared_bytes}{'' if self.fits else '(OVER)'} "
            f"sass={self.opcodes().total()} mma={self.opcodes('HMMA', 'HGMMA', 'IMMA').total()} "
            f"loads={self.widths('LDG', 'LDGSTS')} stores={self.widths('STG')}"
        )


def _tool(*command: str) -> str:
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout


@functools.cache
def _disassembled(binary: bytes) -> tuple[str, str]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(binary)
        cubin.flush()
        usage = _tool(knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name)
        return usage, _tool(knobs.nvidia.nvdisasm.path, "-c", cubin.name)


def describe(kernel: Any, grid: tuple[int, ...] = ()) -> Launch:
    """Read a CompiledKernel's resources and SASS with the tools in the Triton wheel."""
    usage, sass = _disassembled(kernel.asm["cubin"])
    registers, stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
    meta = kernel.metadata
    return Launch(meta.target.arch, grid, registers, stack, meta.shared, sass, kernel)


@contextmanager
def capture(arch: int) -> Iterator[list[Launch]]:
    """Make each ``kernel[grid](...)`` in the block compile for sm_<arch> instead of running."""
    if knobs.runtime.interpret:
        raise RuntimeError("TRITON_INTERPRET is on: interpreted kernels cannot be compiled")
    if arch not in SHARED_LIMIT_KIB:
        raise ValueError(f"arch must be one of {sorted(SHARED_LIMIT_KIB)}, not {arch!r}")
    launches: list[Launch] = []
    real_run = JITFunction.run

    def run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        kernel = real_run(self, *args, grid=grid, warmup=True, **kwargs)
        if not warmup:
            defaults = {p.name: p.default for p in self.params if p.has_default}
            bound = defaults | dict(zip(self.arg_names, args, strict=False)) | kwargs
            launches.append(describe(kernel, tuple(grid(bound) if callable(grid) else grid)))
        return kernel

    def benchmark(call: Callable[[], None], **_: Any) -> list[float]:
        call()  # triton.autotune: every config is listed once, then the first "wins"
        return [1.0, 1.0, 1.0]

    stub = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
        get_current_device=lambda: f"offline-sm{arch}",  # keys each kernel's in-memory cache
        get_current_stream=lambda device: 0,
        get_benchmarker=lambda: benchmark,
    )
    # Not set_active/reset_active: the reset looks for a real driver, and raises without one.
    with mock.patch.object(driver, "_active", stub), mock.patch.object(JITFunction, "run", run):
        yield launches
