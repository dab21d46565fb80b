"""The reference for attention, and the bound that results must keep to."""

import functools

import torch

import uniaug_gpu as ua

# Added to twice PyTorch's error, as a share of the largest exact value: about one rounding in half
# precision, and a few in float32, where the GPU's exp2 is approximate.
FLOOR = {torch.float16: 2**-11, torch.bfloat16: 2**-8, torch.float32: 2**-20}


def plain_attention(q, k, v, bias=None, allowed=None, scale=None, gains=1):
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = scores + bias.to(q.dtype)
    if allowed is None:
        weights = scores.softmax(-1)
    else:
        allowed = allowed.expand_as(scores)
        scores = scores.masked_fill(~allowed & allowed.any(-1, keepdim=True), -torch.inf)
        weights = scores.softmax(-1).masked_fill(~allowed, 0)
    return (weights * gains).to(v.dtype) @ v


def random_inputs(shape, dtype, device, keys=None):
    """q, k, v and an upstream gradient."""
    others = (*shape[:2], keys or shape[2], shape[3])
    return [torch.randn(own).to(device, dtype) for own in (shape, others, others, shape)]


def results(attend, inputs):
    """The output, dq, dk and dv, and the gradient of a bias if that follows the four inputs."""
    leaves = [x.detach().requires_grad_() for x in (*inputs[:3], *inputs[4:])]
    out = attend(*leaves)
    return out.detach(), *torch.autograd.grad(out, leaves, inputs[3])


def kept_by_dropout(shape, p, seed, device):
    """Which weights the kernels keep after a seed, read off values that are rows of an identity."""
    q, k, v, _ = random_inputs((*shape[:3], 128), torch.half, device, shape[3])
    v[:] = torch.eye(shape[3], 128)
    torch.manual_seed(seed)
    return ua.masked_attention(q * 0, k, v, dropout_p=p, backend="triton")[..., : shape[3]] != 0


def assert_accurate(found, inputs, allowed=None, scale=None, gains=1):
    reference = functools.partial(plain_attention, allowed=allowed, scale=scale, gains=gains)
    exact, plain = results(reference, [x.double() for x in inputs]), results(reference, inputs)
    names = ("out", "dq", "dk", "dv", "dbias")[: len(inputs)]
    for name, mine, right, theirs in zip(names, found, exact, plain, strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype), name
        floor = FLOOR[mine.dtype] * max(1.0, right.abs().max().item())
        bound = 2 * (theirs - right).abs().max().item() + floor
        error = (mine - right).abs().max().item()
        assert error <= bound, f"{name} errs by {error:.3g}, over {bound:.3g}"
