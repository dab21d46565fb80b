"""Tensor cores for float16 on sm_75, which rests on Triton's internals. All of that is here.

Triton can still lower MMA layout 2.1 to Turing's m16n8k8, but its layout pass no longer picks it.
So a kernel is laid out as for sm_80, with sm_75's list of passes, and the layout is relabelled. The
idea comes from public code that does this for matrix products on a T4.

It happens in a twin of each kernel, with a source object and cache keys of its own. No hook or
setting of Triton's is touched.
"""

from __future__ import annotations

import functools
import hashlib
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction

TESTED = "3.6.", "3.8."  # versions of Triton
_KEY = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
_TOLERANCE = 5e-3  # of an error's norm, over the result's
_verdicts: dict[torch.device, str | None] = {}

# From q, k, v, a gradient and a bool mask, on tensor cores: the output, dq, dk and dv.
Trial = Callable[[list[Tensor], Tensor], list[Tensor]]


class _AmpereInName(int):
    """75 where `make_ttgir` chooses its passes, and 80 in the target that those passes read."""

    def __format__(self, spec: str) -> str:
        return "80"


class _Source(ASTSource):
    """A source that arrives already laid out, so that compiling starts at the stage after that."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ext = "llir"

    def hash(self) -> str:
        return hashlib.sha256((super().hash() + _KEY).encode()).hexdigest()

    def make_ir(self, target: Any, options: Any, *rest: Any) -> Any:
        from triton._C.libtriton import ir

        backend, module = make_backend(target), super().make_ir(target, options, *rest)
        module = backend.make_ttir(module, {}, options, 75)
        text = str(backend.make_ttgir(module, {}, options, _AmpereInName(75)))
        text = text.replace('"cuda:80"', '"cuda:75"')
        text = text.replace("Major = 2, versionMinor = 0", "Major = 2, versionMinor = 1")
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".mlir") as file:
            file.write(text)
            file.flush()
            relabelled = ir.parse_mlir_module(file.name, module.context)
        relabelled.context = module.context
        return relabelled


class _Kernel(JITFunction):
    def create_binder(self) -> Any:
        binder = super().create_binder()
        self.ASTSource = _Source
        return binder


@functools.cache
def twin(kernel: Any) -> Any:
    """The same kernel on Turing's tensor cores. Every product in it must be of float16."""
    return _Kernel(kernel.fn, do_not_specialize=kernel.do_not_specialize)


def fault(trial: Trial, device: torch.device) -> str | None:
    """Compare both kinds of kernel with SDPA. Its side runs on the CPU, in float32."""
    generator = torch.Generator().manual_seed(0)
    for tokens in (65, 133):
        inputs = torch.randn(4, 2, 2, tokens, 32, generator=generator, device="cpu").half()
        allowed = torch.rand(1, 2, tokens, tokens, generator=generator, device="cpu") < 0.5
        q, k, v = (x.float().requires_grad_() for x in inputs[:3])
        out = scaled_dot_product_attention(q, k, v, allowed)
        expected = out, *torch.autograd.grad(out, (q, k, v), inputs[3].float())
        try:
            found = [x.cpu() for x in trial(list(inputs.to(device)), allowed.to(device))]
        except Exception as error:
            return (
                f"the tensor-core kernels do not run on this GPU ({type(error).__name__}: {error})"
            )
        for mine, right in zip(found, expected, strict=True):
            if not (mine - right).norm() < _TOLERANCE * right.norm():
                return "on this GPU, the tensor-core kernels failed their check against SDPA"
    return None


def refusal(trial: Trial, device: torch.device) -> str | None:
    """Why an sm_75 device's tensor cores cannot be used, or None if they can."""
    if device in _verdicts:
        return _verdicts[device]
    if not triton.__version__.startswith(TESTED):
        known = " or ".join(version.rstrip(".") for version in TESTED)
        return f"this GPU's tensor cores need Triton {known}, and this is {triton.__version__}"
    if device.type != "cuda":  # the kernels are only compiled or emulated
        return None
    if torch.cuda.is_current_stream_capturing():
        return "this GPU's tensor cores cannot be checked in a graph capture: make one call first"
    with ThreadPoolExecutor(1) as pool:  # which has none of the caller's autocast, modes or tracing
        _verdicts[device] = pool.submit(fault, trial, device).result()
    return _verdicts[device]
