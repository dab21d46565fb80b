"""The attention kernels as custom ops, with their derivatives."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.kernels.attention import layout
from uniaug_gpu.torch_internals import call_below_autograd

_library = torch.library.Library("uniaug", "FRAGMENT")
_TERMS = "Tensor? bias=None, float dropout_p=0., Tensor? seed=None"
_SAVED = (
    "Tensor grad, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Tensor? mask, float? scale"
)
for _schema in (
    f"attention(Tensor q, Tensor k, Tensor v, Tensor? mask, float? scale, {_TERMS}) "
    "-> (Tensor, Tensor)",
    f"attention_gradients({_SAVED}, {_TERMS}, bool of_bias=False) -> (Tensor, Tensor)",
    "joined_attention(Tensor qkv, Tensor? mask) -> Tensor",
):
    _library.define(_schema, tags=[torch.Tag.pt2_compliant_tag])
_attention = torch.ops.uniaug.attention.default
_gradients = torch.ops.uniaug.attention_gradients.default
_joined_attention = torch.ops.uniaug.joined_attention.default


@functools.cache
def launchers() -> ModuleType:
    return importlib.import_module("uniaug_gpu.kernels.attention.launch")


def _scale(q: Tensor, scale: float | None) -> float:
    return q.shape[3] ** -0.5 if scale is None else scale


def _forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None, *terms: Any
) -> tuple[Tensor, Tensor]:
    launch = launchers()
    with torch.cuda.device(q.get_device()):
        return launch.forward(q, k, v, mask, _scale(q, scale), None, launch.Terms(*terms))[:2]


def _fake_forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None,
    bias: Tensor | None = None, *_: Any,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return layout.empty_forward(q, bias is not None)


def _backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, mask: Tensor | None,
    scale: float | None, bias: Tensor | None = None, dropout_p: float = 0.0,
    seed: Tensor | None = None, of_bias: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    launch, d_scores = launchers(), layout.empty_d_scores(q, k.shape[2], bias if of_bias else None)
    if of_bias and mask is not None:
        d_scores.zero_()
    terms = launch.Terms(bias, dropout_p, seed), d_scores if of_bias else None
    with torch.cuda.device(q.get_device()):
        dqkv, _ = launch.backward(grad, q, k, v, out, lse, mask, _scale(q, scale), None, *terms)
    return dqkv, d_scores


def _fake_backward(grad: Tensor, q: Tensor, k: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    bias = rest[5] if rest[8:] == (True,) else None
    return layout.empty_gradients(q, k.shape[2]), layout.empty_d_scores(q, k.shape[2], bias)


def _split(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    return inputs if len(inputs) == 3 else inputs[0].chunk(3, 1)


class _Attention(torch.autograd.Function):
    """The op's derivative. `torch.library.register_autograd` does this with more Python a call.

    `others` is (mask, scale, dropout_p, seed). `inputs` are q, k and v, or one tensor that joins
    them along the heads.
    """

    @staticmethod
    def forward(
        ctx: Any, others: tuple[Any, ...], bias: Tensor | None, *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        out, lse = call_below_autograd(_attention, *_split(inputs), *others[:2], bias, *others[2:])
        ctx.save_for_backward(out, lse, bias, *inputs)
        # The mask skips the version check: DDP rewrites buffers in place before every forward.
        ctx.others = others
        ctx.mark_non_differentiable(lse)
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        out, lse, bias, *inputs = ctx.saved_tensors
        if grad is None:
            return (None,) * (2 + len(inputs))
        (q, k, v), others, wanted = _split(inputs), ctx.others, ctx.needs_input_grad[1]
        of_bias = wanted and bias.shape[-1] > 1  # softmax ignores what is added to all keys alike
        operands = grad, q, k, v, out, lse, *others[:2], bias, *others[2:], of_bias
        if torch.is_grad_enabled():
            dqkv, d_scores = _gradients(*operands)
        else:
            dqkv, d_scores = call_below_autograd(_gradients, *operands)
        parts = layout.split_gradients(dqkv, q.shape[2], k.shape[2]) if inputs[1:] else (dqkv,)
        if of_bias:
            return None, d_scores.sum_to_size(bias.shape), *parts
        return None, torch.zeros_like(bias) if wanted else None, *parts


def _differentiable(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None,
    bias: Tensor | None = None, dropout_p: float = 0.0, seed: Tensor | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return _Attention.apply((mask, scale, dropout_p, seed), bias, q, k, v)


def _differentiable_joined(qkv: Tensor, mask: Tensor | None) -> Tensor:
    return _Attention.apply((mask, None, 0.0, None), None, qkv)[0]


def _refuse_second_derivative(ctx: Any, *grads: Tensor) -> None:
    raise RuntimeError(
        'the attention kernels have no second derivative: use backend="torch" inside '
        "torch.nn.attention.sdpa_kernel(SDPBackend.MATH)"
    )


_library.impl("attention", _forward, "CompositeExplicitAutograd")
_library.impl("attention", _differentiable, "Autograd")
_library.impl("joined_attention", _differentiable_joined, "CompositeImplicitAutograd")
_library.impl("attention_gradients", _backward, "CompositeExplicitAutograd")
torch.library.register_autograd(_gradients, _refuse_second_derivative, lib=_library)
torch.library.register_fake(_attention, _fake_forward, lib=_library)
torch.library.register_fake(_gradients, _fake_backward, lib=_library)


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None, bias: Tensor | None,
    dropout_p: float,
) -> Tensor:  # fmt: skip
    """`mask` is packed. Only a compiler needs the outer op, so eager calls save its dispatch.

    torch draws dropout's seed, so graph replays draw anew and checkpointing draws the same.
    """
    seed = torch.randint(2**62, (1,), device=q.device) if dropout_p else None
    call = _attention if torch.compiler.is_compiling() else _differentiable
    return call(q, k, v, mask, scale, bias, float(dropout_p), seed)[0]


def attend_joined(qkv: Tensor, mask: Tensor | None) -> Tensor:
    """As `attend`, for q, k and v joined along the heads, whose gradient then needs no copy."""
    call = _joined_attention if torch.compiler.is_compiling() else _differentiable_joined
    return call(qkv, mask)
