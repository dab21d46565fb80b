"""The attention kernels as custom ops, and the choice of when to use them."""

from __future__ import annotations

import functools
import importlib
import warnings
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends.select import uses_triton
from uniaug_gpu.kernels.attention.layout import empty_forward, empty_gradients
from uniaug_gpu.kernels.attention.settings import DTYPES, MAX_HEAD_SIZE, routes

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
attention = torch.ops.uniaug.attention.default
attention_backward = torch.ops.uniaug.attention_backward.default


@functools.cache
def _launchers() -> ModuleType:
    return importlib.import_module("uniaug_gpu.kernels.attention.launch")


def _scale(q: Tensor, scale: float | None) -> float:
    return q.shape[3] ** -0.5 if scale is None else scale


def _forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    with torch.cuda.device(q.get_device()):
        return _launchers().forward(q, k, v, mask, _scale(q, scale))


def _backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, mask: Tensor | None,
    scale: float | None,
) -> Tensor:  # fmt: skip
    with torch.cuda.device(q.get_device()):
        return _launchers().backward(grad, q, k, v, out, lse, mask, _scale(q, scale))


class _Attention(torch.autograd.Function):
    """The op's derivative. `torch.library.register_autograd` does this with more Python a call."""

    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None
    ) -> tuple[Tensor, Tensor]:
        with torch._C._AutoDispatchBelowAutograd():
            out, lse = attention(q, k, v, mask, scale)
        ctx.save_for_backward(q, k, v, out, lse)
        # The mask skips the version check: DDP rewrites buffers in place before every forward.
        ctx.mask, ctx.scale = mask, scale
        ctx.mark_non_differentiable(lse)
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 5
        dqkv = attention_backward(grad, *ctx.saved_tensors, ctx.mask, ctx.scale)
        return *dqkv.chunk(3, 1), None, None


def _refuse_second_derivative(ctx: Any, grad: Tensor) -> None:
    raise RuntimeError(
        'the attention kernels have no second derivative: use backend="torch" inside '
        "torch.nn.attention.sdpa_kernel(SDPBackend.MATH)"
    )


_library.impl("attention", _forward, "CompositeExplicitAutograd")
_library.impl("attention", _Attention.apply, "Autograd")
_library.impl("attention_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_autograd(attention_backward, _refuse_second_derivative, lib=_library)
torch.library.register_fake(attention, lambda q, *_: empty_forward(q), lib=_library)
torch.library.register_fake(
    attention_backward, lambda _, q, *rest: empty_gradients(q), lib=_library
)

_LIMITS = (
    f"the attention kernels take float16, bfloat16 or float32, and head sizes up to {MAX_HEAD_SIZE}"
)


def _warn_of_limits() -> None:
    warnings.warn(f"uniaug_gpu is using SDPA: {_LIMITS}", stacklevel=1)


@functools.cache
def _arch(index: int) -> int:
    major, minor = torch.cuda.get_device_capability(index)
    return 10 * major + minor


def _routes(index: int, dtype: torch.dtype) -> tuple[tuple[int, int, int, bool], ...]:
    return routes(_arch(index), dtype)


# Dynamo runs these while tracing and keeps the result, as it does for `uses_triton`.
_warn_of_limits._dynamo_marked_constant = True  # type: ignore[attr-defined]
_routes._dynamo_marked_constant = True  # type: ignore[attr-defined]


def takes(q: Tensor, backend: str) -> bool:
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
        for size, least, most, sdpa in _routes(device.index, q.dtype):
            if size == head_size and least <= tokens <= most:
                return not sdpa
    return True
