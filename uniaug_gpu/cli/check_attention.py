"""The attention part of `uniaug check`."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from uniaug_gpu.attention.call import masked_attention
from uniaug_gpu.attention.masks import AttentionMask

# The most that an error's norm may be, over the norm of the float64 result.
_TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def _results(inputs: Tensor, mask: AttentionMask, backend: str) -> Tensor:
    """The output and the three gradients, for q, k, v and an upstream gradient, all stacked."""
    q, k, v = (x.detach().requires_grad_() for x in inputs[:3])
    out = masked_attention(q, k, v, mask, backend=backend)
    return torch.stack((out.detach(), *torch.autograd.grad(out, (q, k, v), inputs[3])))


def _biased(inputs: list[Tensor], backend: str) -> list[Tensor]:
    q, k, v, bias = (x.detach().requires_grad_() for x in inputs)
    out = masked_attention(q, k, v, bias=bias, backend=backend)
    return [out.detach(), *torch.autograd.grad(out, (q, k, v, bias), q.detach())]


def checks(device: torch.device) -> Iterator[tuple[str, bool]]:
    """Run the kernels on `device`, and yield what was checked and whether it passed."""
    generator, on_gpu = torch.Generator().manual_seed(0), device.type == "cuda"
    cases = [(8, torch.float16), (8, torch.float32), (14, torch.float16)]
    if on_gpu and torch.cuda.get_device_capability(device)[0] >= 8:
        cases.append((8, torch.bfloat16))
    # A race needs many programs to show. The interpreter runs them one by one, and slowly.
    batch, kinds = (32, ["local", "sparse", "global"]) if on_gpu else (1, ["local"])
    for side, dtype in cases:
        tokens = side * side + 1
        allowed = AttentionMask.for_grid(side, kinds).allowed
        allowed[:, :, -1] = False
        inputs = torch.randn(4, batch, len(kinds), tokens, 32, generator=generator).to(dtype)
        exact = _results(inputs.double(), AttentionMask(allowed), "torch")
        on_device = inputs.to(device), AttentionMask(allowed.to(device))
        found = _results(*on_device, "triton").cpu()
        error = (found - exact).flatten(1).norm(dim=1) / exact.flatten(1).norm(dim=1)
        name = f"attention, {tokens} tokens, {str(dtype).removeprefix('torch.')}"
        yield f"{name}: output and gradients match float64", bool(error.max() < _TOLERANCE[dtype])
        yield f"{name}: a fully masked row is zero", not found[:2, :, :, -1].any()
        if on_gpu:
            again = _results(*on_device, "triton").cpu()
            yield f"{name}: a second run gives the same bits", torch.equal(found, again)
    shapes = [(batch, 2, tokens, 32) for tokens in (49, 70, 70)] + [(2, 49, 70)]
    given = [torch.randn(shape, generator=generator).half() for shape in shapes]
    pairs = zip(
        _biased([x.to(device) for x in given], "triton"),
        _biased([x.double() for x in given], "torch"),
        strict=True,
    )
    close = all((a.cpu() - b).norm() < _TOLERANCE[torch.float16] * b.norm() for a, b in pairs)
    yield "attention with a bias and unequal lengths matches float64", close
