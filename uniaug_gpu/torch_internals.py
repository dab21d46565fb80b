"""Every use of a private torch API, each with what to do where that API is missing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

Function = TypeVar("Function", bound=Callable[..., Any])

# Without these three, every call takes the operators, which is slower and always right.
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 1)
in_functorch = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)
_in_jit_trace = getattr(torch._C, "_is_tracing", torch.jit.is_tracing)
_graph_task = getattr(torch._C, "_current_graph_task_id", lambda: -1)
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
_below_autograd = getattr(torch._C, "_AutoDispatchBelowAutograd", None)


def is_watched() -> bool:
    """Whether something needs to see our operators, as compilers and dispatch modes do."""
    if torch.compiler.is_compiling():
        return True
    return _dispatch_modes() > 0 or in_functorch() or _in_jit_trace()


def is_direct(data: torch.Tensor) -> bool:
    """Whether nothing needs to see our operators for this tensor."""
    return not is_watched() and type(data) is torch.Tensor and not data.is_meta


def raw_stream(device: torch.device) -> int:
    """The address of a GPU's current stream."""
    if _raw_stream is None:
        return torch.cuda.current_stream(device).cuda_stream
    return _raw_stream(device.index)


def in_backward() -> bool:
    return _graph_task() != -1


def call_below_autograd(operator: Callable[..., Any], *arguments: Any) -> Any:
    """Call an operator from within its own derivative, without being dispatched there again."""
    if _below_autograd is not None:
        with _below_autograd():
            return operator(*arguments)
    with torch.inference_mode():
        out = operator(*arguments)
    return tuple(part.clone() for part in out) if isinstance(out, tuple) else out.clone()


def version_of(tensor: torch.Tensor) -> object:
    """Something that changes whenever the tensor is written to."""
    return getattr(tensor, "_version", object())


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that a view was taken from, which shares its version and outlives it."""
    base = getattr(tensor, "_base", None)
    return tensor if base is None else base


def copy_each(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> list[torch.Tensor]:
    """Copy tensors into others, in few launches where torch can."""
    if hasattr(torch, "_foreach_copy_"):
        torch._foreach_copy_(targets, sources)
        return targets
    return [target.copy_(source) for target, source in zip(targets, sources, strict=True)]


def is_intercepted(module: nn.Module) -> bool:
    """Whether calling it does more than its class's `forward`, as with hooks."""
    held = module.__dict__
    if held.get("_forward_hooks", True) or held.get("_forward_pre_hooks", True):
        return True
    return "forward" in held or type(module).__call__ is not nn.Module.__call__


def constant_when_traced(function: Function) -> Function:
    """Dynamo runs the function while it traces, and keeps the result.

    `torch.compiler.assume_constant_result` sets the same mark, but imports Dynamo and Triton.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
