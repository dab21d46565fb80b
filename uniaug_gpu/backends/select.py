"""Decide whether a call runs on Triton or on torch."""

from __future__ import annotations

import functools
import warnings

import torch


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


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"uniaug_gpu is using its slower torch back end: {reason}", stacklevel=2)


def uses_triton(backend: str, device_type: str) -> bool:
    """Resolve "auto", "triton" or "torch". A named back end runs or raises; "auto" falls back."""
    if backend == "triton":
        # Fake CUDA tensors exist without a driver, and never reach a kernel.
        if device_type == "cuda" and not torch.cuda.is_available():
            return True
        if reason := triton_refusal(device_type):
            raise RuntimeError(f'backend="triton" cannot run: {reason}')
        return True
    if backend != "auto" or device_type != "cuda":
        return False
    if reason := triton_refusal(device_type):
        _warn_once(reason)
    return reason is None


# What torch.compiler.assume_constant_result does; calling that would import Dynamo and Triton.
uses_triton._dynamo_marked_constant = True  # type: ignore[attr-defined]
