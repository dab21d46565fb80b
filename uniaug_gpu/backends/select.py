"""Chooses a back end by name. A named one runs or raises, and only "auto" falls back."""

from __future__ import annotations

import functools
import importlib
import warnings
from typing import cast

import torch

from uniaug_gpu.backends.protocol import Backend, Recorder
from uniaug_gpu.kernels.common.devices import triton_refusal
from uniaug_gpu.kernels.common.undisturbed import undisturbed

DIFFERENTIABLE = "kornia"  # the torch back end, in the mode that has gradients
_FASTEST = {"cuda": "triton", "cpu": "numba"}


@functools.cache
def load(name: str) -> Backend:
    module = "on_torch.with_kornia" if name == DIFFERENTIABLE else f"on_{name}"
    return cast(Backend, undisturbed(importlib.import_module, f"uniaug_gpu.backends.{module}"))


@functools.cache
def _numba_refusal() -> str | None:
    try:
        undisturbed(importlib.import_module, "uniaug_gpu.kernels.cpu.driver").start()
    except Exception as error:  # not installed, built for another NumPy, or barred from compiling
        return f"Numba does not start ({type(error).__name__}: {error})"
    return None


def refusal(name: str, device_type: str) -> str | None:
    """Say why a back end cannot run on a kind of device, or return None if it can."""
    if name == "triton":
        return triton_refusal(device_type)
    if name == "numba" and device_type != "meta":
        on_cpu = device_type == "cpu"
        return (
            _numba_refusal() if on_cpu else f"it runs on the CPU, and the input is on {device_type}"
        )
    return None


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"uniaug_gpu is using its slower torch back end: {reason}", stacklevel=2)


@functools.cache
def resolve(backend: str, device_type: str, dtype: torch.dtype | None = None) -> str:
    """The name of the back end that runs, for images that need no gradient."""
    if dtype == torch.float64 and backend in ("auto", "numba"):  # a user's step may return it
        if backend == "numba":
            raise TypeError('backend="numba" takes no float64 images: use float32')
        return "torch"
    if backend != "auto":
        if reason := refusal(backend, device_type):
            raise RuntimeError(f'backend="{backend}" cannot run: {reason}')
        return backend
    name = _FASTEST.get(device_type, "torch")
    if reason := refusal(name, device_type):
        _warn_once(reason)
    return "torch" if reason else name


@functools.cache
def exact(backend: str, device_type: str) -> str:
    """The back end that draws, and moves masks and labels. None of those has a gradient."""
    return resolve("auto" if backend == DIFFERENTIABLE else backend, device_type)


def with_gradients(backend: str) -> str:
    """The back end for images that require a gradient."""
    if backend not in ("auto", DIFFERENTIABLE):
        raise RuntimeError(
            f'backend="{backend}" has no gradient, and the images require one. '
            f'Use backend="auto" or backend="{DIFFERENTIABLE}", or detach the images'
        )
    return DIFFERENTIABLE


@functools.cache
def recorder(backend: str, device_type: str) -> type[Recorder] | None:
    """The class of `Recorder` of the back end that would run, if it has one."""
    if device_type == "meta":
        return None
    return getattr(load(resolve(backend, device_type)), "Tapes", None)
