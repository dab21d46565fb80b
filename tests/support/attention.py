"""The reference for attention, and the bound that results must keep to."""

import torch

# Added to twice PyTorch's error, as a share of the largest exact value: about one rounding in half
# precision, and a few in float32, where the GPU's exp2 is approximate.
FLOOR = {torch.float16: 2**-11, torch.bfloat16: 2**-8, torch.float32: 2**-20}


def plain_attention(q, k, v, allowed=None, scale=None):
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if allowed is None:
        return scores.softmax(-1) @ v
    allowed = allowed.expand_as(scores)
    weights = scores.masked_fill(~allowed & allowed.any(-1, keepdim=True), -torch.inf).softmax(-1)
    return weights.masked_fill(~allowed, 0) @ v


def random_inputs(shape, dtype, device):
    """q, k, v and an upstream gradient."""
    return [torch.randn(shape).to(device, dtype) for _ in range(4)]


def results(attend, inputs):
    """The output, dq, dk and dv."""
    leaves = [x.detach().requires_grad_() for x in inputs[:3]]
    out = attend(*leaves)
    return out.detach(), *torch.autograd.grad(out, leaves, inputs[3])


def assert_accurate(found, inputs, allowed=None, scale=None):
    def reference(q, k, v):
        return plain_attention(q, k, v, allowed, scale)

    exact, plain = results(reference, [x.double() for x in inputs]), results(reference, inputs)
    for name, mine, right, theirs in zip(
        ("out", "dq", "dk", "dv"), found, exact, plain, strict=True
    ):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype), name
        floor = FLOOR[mine.dtype] * max(1.0, right.abs().max().item())
        bound = 2 * (theirs - right).abs().max().item() + floor
        error = (mine - right).abs().max().item()
        assert error <= bound, f"{name} errs by {error:.3g}, over {bound:.3g}"
