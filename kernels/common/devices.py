"""Whether Triton can run on a device, and which GPU it compiles for. Triton is imported late."""

from __future__ import annotations

import functools
from typing import Any

import torch


@functools.cache
def _arch(device: Any) -> int:
    from triton import knobs
    from triton.runtime import driver

    chosen = knobs.runtime.override_arch
    return int(chosen.removeprefix("sm")) if chosen else driver.active.get_current_target().arch


def current_arch() -> int | None:
    """Compute capability times ten, or None in Triton's interpreter.

    With TRITON_OVERRIDE_ARCH=sm75, a newer GPU runs the code of a T4.
    """
    from triton import knobs
    from triton.runtime import driver

    return None if knobs.runtime.interpret else _arch(driver.active.get_current_device())


@functools.cache
def _cuda_refusal() -> str | None:
    if torch.version.hip:
        return "the kernels are written for NVIDIA GPUs, and this is a ROCm build of torch"
    try:
        from triton.runtime import driver

        # Builds Triton's launcher, so a missing C compiler shows here and not in mid-training.
        arch = driver.active.get_current_target().arch
    except Exception as error:
        return f"Triton does not start ({type(error).__name__}: {error})"
    if arch < 75:
        return f"the kernels need compute capability 7.5 or later, and this GPU has {arch / 10}"
    return None


def _cpu_refusal() -> str | None:
    try:
        from triton import knobs
        from triton.runtime import driver
    except ImportError as error:
        return f"Triton is not installed ({error})"
    if knobs.runtime.interpret:
        return None
    try:
        # A real GPU driver cannot read CPU tensors; one that only compiles names its device.
        if not isinstance(driver.active.get_current_device(), int):
            return None
    except RuntimeError:
        pass
    return (
        "the input is on the CPU. Move it to a GPU, or set TRITON_INTERPRET=1 before Triton is "
        "imported to run the kernels in its slow interpreter"
    )


def triton_refusal(device_type: str) -> str | None:
    """Say why the kernels cannot run on a kind of device, or return None if they can."""
    if device_type == "cuda":
        return _cuda_refusal()
    if device_type == "cpu":
        return _cpu_refusal()
    return None if device_type == "meta" else f"Triton has no back end for {device_type} tensors"
