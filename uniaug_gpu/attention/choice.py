"""Whether a call runs on the kernels or on SDPA."""

from __future__ import annotations

import functools
import warnings

import torch
from torch import Tensor

from uniaug_gpu.attention.on_triton import launchers
from uniaug_gpu.kernels.attention.settings import DTYPES, MAX_HEAD_SIZE
from uniaug_gpu.kernels.attention.table import routes
from uniaug_gpu.kernels.common.devices import current_arch, triton_refusal
from uniaug_gpu.torch_internals import constant_when_traced

_BACKENDS = ("auto", "triton", "torch")
_LIMITS = (
    f"the attention kernels take float16, bfloat16 or float32, and head sizes up to {MAX_HEAD_SIZE}"
)


def check_backend(backend: object) -> None:
    if backend not in _BACKENDS:
        raise ValueError(f"backend must be one of {_BACKENDS} for attention, not {backend!r}")


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"uniaug_gpu is using SDPA: {reason}", stacklevel=1)


@constant_when_traced
def uses_triton(backend: str, device_type: str) -> bool:
    """Resolve "auto", "triton" or "torch". A named back end runs or raises; "auto" falls back."""
    if backend == "triton":
        # Fake CUDA tensors exist without a driver, and never reach a kernel.
        is_fake = device_type == "cuda" and not torch.cuda.is_available()
        if not is_fake and (reason := triton_refusal(device_type)):
            raise RuntimeError(f'backend="triton" cannot run: {reason}')
        return True
    if backend != "auto" or device_type != "cuda":
        return False
    if reason := triton_refusal(device_type):
        _warn_once(reason)
    return reason is None


@constant_when_traced
def _warn_of_limits() -> None:
    warnings.warn(f"uniaug_gpu is using SDPA: {_LIMITS}", stacklevel=1)


@functools.cache
def _arch(device: torch.device) -> int:
    with torch.cuda.device(-1 if device.index is None else device.index):
        return current_arch() or 80  # the interpreter takes its tiles


@constant_when_traced
def has_flash(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether SDPA has its flash kernel for calls with no mask."""
    return _arch(device) >= 80 and dtype != torch.float32


@constant_when_traced
def _routes(
    device: torch.device, dtype: torch.dtype, masked: bool
) -> tuple[tuple[tuple[int, int, int, bool], ...], str | None]:
    """What the tables say, and why other calls go to SDPA, if they do."""
    arch, reason = _arch(device), None
    if arch == 75 and dtype == torch.float32:
        reason = "float32 gets no tensor cores on this GPU"
    elif arch == 75 and dtype == torch.float16:  # for bfloat16, SDPA has no fused kernel there
        reason = launchers().turing_refusal(device)
    turing = arch == 75 and dtype == torch.float16 and reason is None
    return routes(arch, dtype, masked, turing), reason


@constant_when_traced
def _warn_of(reason: str) -> None:
    _warn_once(reason)


def covers(q: Tensor) -> bool:
    return q.dtype in DTYPES and q.shape[-1] <= MAX_HEAD_SIZE


def takes(
    q: Tensor, masked: bool, backend: str, keys: int | None = None, untuned: bool = True
) -> bool:
    """Whether the kernels run this call. "triton" runs them or raises; "auto" may decline.

    `untuned` is what "auto" says where it has no other reason.
    """
    device = q.device
    if not uses_triton(backend, device.type):
        return False
    _, _, tokens, head_size = q.shape
    if not covers(q):
        if backend == "triton":
            raise ValueError(f"q is {q.dtype} with head size {head_size}, but {_LIMITS}")
        _warn_of_limits()
        return False
    if backend == "triton":
        return True
    tuned, reason = _routes(device, q.dtype, masked)
    for size, least, most, sdpa in tuned if keys is None or keys == tokens else ():
        if size == head_size and least <= tokens <= most:
            return not sdpa
    if reason is not None:
        _warn_of(reason)
    return untuned and reason is None
