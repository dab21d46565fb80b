"""The attention kernels as custom ops, and the choice of when to use them."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.kernels.attention.layout import empty_forward, empty_gradients
from uniaug_gpu.kernels.attention.settings import DTYPES, MAX_HEAD_SIZE
from uniaug_gpu.kernels.attention.table import routes
from uniaug_gpu.kernels.common.devices import triton_refusal
from uniaug_gpu.torch_internals import call_below_autograd, constant_when_traced

_library = torch.library.Library("uniaug", "FRAGMENT")
_library.define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask, float? scale) -> (Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.define(
    "attention_backward(Tensor grad, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, "
    "Tensor? mask, float? scale) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.define(
    "joined_attention(Tensor qkv, Tensor? mask) -> Tensor", tags=[torch.Tag.pt2_compliant_tag]
)
_attention = torch.ops.uniaug.attention.default
_attention_backward = torch.ops.uniaug.attention_backward.default
_joined_attention = torch.ops.uniaug.joined_attention.default


@functools.cache
def _launchers() -> ModuleType:
    return importlib.import_module("uniaug_gpu.kernels.attention.launch")


def _scale(q: Tensor, scale: float | None) -> float:
    return q.shape[3] ** -0.5 if scale is None else scale


def _forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    with torch.cuda.device(q.get_device()):
        return _launchers().forward(q, k, v, mask, _scale(q, scale))[:2]


def _backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, mask: Tensor | None,
    scale: float | None,
) -> Tensor:  # fmt: skip
    with torch.cuda.device(q.get_device()):
        return _launchers().backward(grad, q, k, v, out, lse, mask, _scale(q, scale))[0]


def _split(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    return inputs if len(inputs) == 3 else inputs[0].chunk(3, 1)


class _Attention(torch.autograd.Function):
    """The op's derivative. `torch.library.register_autograd` does this with more Python a call.

    `inputs` are q, k and v, or one tensor that joins them along the heads.
    """

    @staticmethod
    def forward(
        ctx: Any, mask: Tensor | None, scale: float | None, *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        out, lse = call_below_autograd(_attention, *_split(inputs), mask, scale)
        ctx.save_for_backward(out, lse, *inputs)
        # The mask skips the version check: DDP rewrites buffers in place before every forward.
        ctx.mask, ctx.scale = mask, scale
        ctx.mark_non_differentiable(lse)
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        out, lse, *inputs = ctx.saved_tensors
        if grad is None:
            return (None,) * (2 + len(inputs))
        operands = grad, *_split(inputs), out, lse, ctx.mask, ctx.scale
        if torch.is_grad_enabled():
            dqkv = _attention_backward(*operands)
        else:
            dqkv = call_below_autograd(_attention_backward, *operands)
        return None, None, *(dqkv.chunk(3, 1) if len(inputs) == 3 else (dqkv,))


def _differentiable(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    return _Attention.apply(mask, scale, q, k, v)


def _differentiable_joined(qkv: Tensor, mask: Tensor | None) -> Tensor:
    return _Attention.apply(mask, None, qkv)[0]


def _refuse_second_derivative(ctx: Any, grad: Tensor) -> None:
    raise RuntimeError(
        'the attention kernels have no second derivative: use backend="torch" inside '
        "torch.nn.attention.sdpa_kernel(SDPBackend.MATH)"
    )


_library.impl("attention", _forward, "CompositeExplicitAutograd")
_library.impl("attention", _differentiable, "Autograd")
_library.impl("joined_attention", _differentiable_joined, "CompositeImplicitAutograd")
_library.impl("attention_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_autograd(_attention_backward, _refuse_second_derivative, lib=_library)
torch.library.register_fake(_attention, lambda q, *_: empty_forward(q), lib=_library)
torch.library.register_fake(
    _attention_backward, lambda _, q, *rest: empty_gradients(q), lib=_library
)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """`mask` is packed. Only a compiler needs the outer op, so eager calls save its dispatch."""
    call = _attention if torch.compiler.is_compiling() else _differentiable
    return call(q, k, v, mask, scale)[0]


def attend_joined(qkv: Tensor, mask: Tensor | None) -> Tensor:
    """As `attend`, for q, k and v joined along the heads, whose gradient then needs no copy."""
    call = _joined_attention if torch.compiler.is_compiling() else _differentiable_joined
    return call(qkv, mask)


_LIMITS = (
    f"the attention kernels take float16, bfloat16 or float32, and head sizes up to {MAX_HEAD_SIZE}"
)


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
def _arch(index: int) -> int:
    major, minor = torch.cuda.get_device_capability(index)
    return 10 * major + minor


@constant_when_traced
def _routes(index: int, dtype: torch.dtype, masked: bool) -> tuple[tuple[int, int, int, bool], ...]:
    return routes(_arch(index), dtype, masked)


def takes(q: Tensor, masked: bool, backend: str) -> bool:
    """Whether the kernels run this call. "triton" runs them or raises; "auto" may decline."""
    device = q.device
    if not uses_triton(backend, device.type):
        return False
    _, _, tokens, head_size = q.shape
    if q.dtype not in DTYPES or head_size > MAX_HEAD_SIZE:
        if backend == "triton":
            raise ValueError(f"q is {q.dtype} with head size {head_size}, but {_LIMITS}")
        _warn_of_limits()
        return False
    if backend == "auto":
        for size, least, most, sdpa in _routes(device.index, q.dtype, masked):
            if size == head_size and least <= tokens <= most:
                return not sdpa
    return True
