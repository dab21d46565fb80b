"""Runs compiled Triton kernels on CPU tensors, by executing their PTX.

Triton's interpreter runs a kernel's Python, so it misses whatever the compiler changes, and it has
no threads. Here Triton compiles and launches as it does on a GPU, and a stand-in for libcuda runs
the result warp by warp. An access raises RuntimeError if it is outside the launch's tensors, is
misaligned, or races with another.

What ptxas makes of the PTX is not run. Approximate instructions are exact, denormals are kept,
and asynchronous ones finish at once.
"""

import atexit
import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

from support.emulator import instructions, ptx

HERE = Path(__file__).parent
MOST_LINES = 1 << 18  # as in machine.h
_FLAGS = "-shared", "-fPIC", "-O1", "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing"


def _build(target, *arguments):
    subprocess.run(["gcc", *_FLAGS, f"-I{HERE}", "-o", target, *arguments, "-lm"], check=True)
    return ctypes.CDLL(target, ctypes.RTLD_GLOBAL)


class _Device:
    """Device 0. It is no int, since the library keeps CPU tensors away from a real driver."""

    def __index__(self):
        return 0


class _Machine:
    def __init__(self, shared_bytes):
        self.folder = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, self.folder)
        self.library = _build(
            self.folder / "libcuda.so.1",
            *sorted(HERE.glob("*.c")),
            f"-DSHARED_BYTES={shared_bytes}",
            "-Wl,-Bsymbolic,-soname,libcuda.so.1",
        )
        self.library.bytes_moved.restype = ctypes.c_uint64
        self.runs = np.ctypeslib.as_array(
            (ctypes.c_uint64 * MOST_LINES).in_dll(self.library, "runs")
        )
        self.handlers, self.programs, self.files = {}, [], {}
        self.after_launch = lambda function: None

    def _add_handlers(self, forms):
        if new := [form for form in dict.fromkeys(forms) if form not in self.handlers]:
            source = self.folder / f"handlers{len(self.handlers)}.c"
            names = [f"handler{len(self.handlers) + n}" for n in range(len(new))]
            source.write_text(instructions.source(dict(zip(names, new, strict=True))))
            built = _build(source.with_suffix(".so"), source)
            for name, form in zip(names, new, strict=True):
                self.handlers[form] = ctypes.cast(built[name], ctypes.c_void_p).value

    def load(self, module, function, name, files, digest):
        program = ptx.parse(Path(files[f"{name}.ptx"]).read_text())
        assert program.steps[-1].line < MOST_LINES
        self.files[function] = files[f"{name}.ptx"], files[f"{name}.cubin"]
        self._add_handlers(step.form for step in program.steps)
        words = []
        for step in program.steps:
            flags = step.negated, instructions.is_collective(step.form)
            words += [self.handlers[step.form], step.guard, *flags, step.line, len(step.operands)]
            words += step.operands
        arrays = np.array(words, np.int64), np.array(program.slots, np.uint64)
        self.programs.append(arrays)
        self.library.define_kernel(
            *(ctypes.c_void_p(at) for at in (function, *(array.ctypes.data for array in arrays))),
            len(program.slots),
            program.parameters,
        )

    def allow(self, arguments):
        self.library.forget_spans()
        listed = [own for table in arguments for own in getattr(table, "points_to", ())]
        for x in [*arguments, *listed]:
            if isinstance(x, torch.Tensor) and x.numel():
                last = sum(
                    (size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True)
                )
                span = x.data_ptr(), (last + 1) * x.element_size()
                self.library.add_span(*map(ctypes.c_uint64, span))


def install(arch):
    """Make this process's Triton launch on an emulated sm_<arch>. Call it before using Triton."""
    assert not torch.cuda.is_available()  # torch keeps this answer, so it never asks the stand-in
    os.environ["TRITON_INTERPRET"] = "0"
    from triton import knobs
    from triton.backends.nvidia.driver import CudaDriver, CudaLauncher
    from triton.runtime import driver

    from uniaug_gpu.benchmarks.static.offline import SHARED_LIMIT_KIB

    machine, device = _Machine(SHARED_LIMIT_KIB[arch] * 1024), _Device()

    class Launcher(CudaLauncher):
        def __call__(self, *arguments):
            machine.allow(arguments)
            super().__call__(*arguments)
            machine.after_launch(arguments[4])

    knobs.nvidia.libcuda_path = str(machine.folder)
    knobs.runtime.kernel_load_end_hook.add(machine.load)
    emulated = CudaDriver()
    emulated.launcher_cls = Launcher
    emulated.get_current_device = lambda: device
    emulated.get_current_stream = lambda _: 0
    emulated.get_device_capability = lambda _: divmod(arch, 10)
    driver.set_active(emulated)
    return machine
