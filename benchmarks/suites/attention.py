"""Masked attention against plain PyTorch, SDPA's back ends and FlexAttention.

Every rival reads the same views of a packed projection, and builds its mask beforehand. Inputs
always require gradients, so "forward" is the forward pass of training.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from uniaug_gpu.attention.call import masked_attention
from uniaug_gpu.attention.choice import takes
from uniaug_gpu.attention.masks import AttentionMask
from uniaug_gpu.benchmarks.harness.timing import Call, Case, Rival, Unavailable, rotation
from uniaug_gpu.kernels.common.devices import triton_refusal

Attend = Callable[..., Tensor]  # of q, k and v, and of a learned bias if there is one

HEADS = 4
_MASKS = {
    "global": ("global",) * HEADS,
    "local": ("local",) * HEADS,
    "sparse": ("sparse",) * HEADS,
    "mixed": ("local", "local", "global", "global"),
}
# Side of the patch grid, head size, batch on a GPU, batch on a CPU.
_SHAPES = ((8, 32, 256, 16), (14, 32, 256, 4), (16, 32, 256, 4), (32, 64, 32, 1))
# The most that an error's norm may be, over the result's.
_TOLERANCE = {torch.float16: 5e-3, torch.bfloat16: 2e-2, torch.float32: 1e-4}
_FORCED = "its whole-call time includes selecting the back end"


@functools.cache
def _grid_mask(side: int, kinds: tuple[str, ...], device: torch.device) -> AttentionMask:
    return AttentionMask.for_grid(side, kinds, device=device)


@dataclass(frozen=True)
class Problem:
    side: int
    kinds: tuple[str, ...]
    inputs: Sequence[
        tuple[Tensor, ...]
    ]  # q, k, v, the upstream gradient, and perhaps a learned bias

    @functools.cached_property
    def mask(self) -> AttentionMask | None:
        """None where every head is global, which is the fastest way to say so to SDPA."""
        if self.kinds == _MASKS["global"]:
            return None
        return _grid_mask(self.side, self.kinds, self.inputs[0][0].device)

    @functools.cached_property
    def bias(self) -> Tensor | None:
        """The additive mask, with rows padded so that SDPA need not pad them on each call."""
        if self.mask is None:
            return None
        q = self.inputs[0][0]
        tokens = q.shape[2]
        padded = q.new_zeros(1, HEADS, tokens, tokens + -tokens % 16)
        return padded[..., :tokens].masked_fill_(~self.mask.allowed, -torch.inf)

    @functools.cached_property
    def _exact(self) -> tuple[Tensor, ...]:
        return run(_plain(self.bias), [x.double() for x in self._sample(self.inputs[0])], True)

    def _sample(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The first and last samples, unless a bias's gradient sums over them all."""
        step = 1 if self.learned else max(1, len(tensors[0]) - 1)
        return [x.detach()[::step] for x in tensors]

    @property
    def learned(self) -> bool:
        return len(self.inputs[0]) > 4

    def fault(self, found: Sequence[Tensor]) -> str | None:
        """What is wrong with the first input's output, and with its gradients if they follow."""
        for name, mine, right in zip(
            ("output", "dq", "dk", "dv", "dbias"), self._sample(found), self._exact, strict=False
        ):
            distance = ((mine - right).norm() / right.norm()).item()
            if not distance < _TOLERANCE[mine.dtype]:
                return f"its {name} differs from float64 attention by {distance:.2g}"
        return None


def packed_inputs(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, sets: int | None = None
) -> list:
    """Sets of q, k, v and an upstream gradient: by default, more than the cache holds."""
    batch, heads, tokens, dim = shape
    generator = torch.Generator(device).manual_seed(0)
    random = functools.partial(torch.randn, dtype=dtype, device=device, generator=generator)
    inputs = []
    for _ in range(sets or rotation(3 * batch * heads * tokens * dim * dtype.itemsize, device)):
        packed = random(batch, tokens, 3, heads, dim).permute(2, 0, 3, 1, 4)
        inputs.append((*packed, random(batch, tokens, heads, dim).transpose(1, 2)))
    return inputs


def _plain(fixed: Tensor | None) -> Attend:
    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = fixed) -> Tensor:
        scores = q * q.shape[3] ** -0.5 @ k.mT
        return (scores if bias is None else scores + bias).softmax(-1) @ v

    return attend


def _ours(mask: AttentionMask | None, backend: str) -> Attend:
    return lambda q, k, v, bias=None: masked_attention(q, k, v, mask, bias, backend=backend)


def _kernels_only(mask: AttentionMask | None) -> Attend:
    if reason := triton_refusal("cuda"):
        raise Unavailable(reason)
    return _ours(mask, "triton")


def _sdpa(fixed: Tensor | None, backend: SDPBackend | None) -> Attend:
    if backend is None:
        return lambda q, k, v, bias=fixed: scaled_dot_product_attention(q, k, v, bias)

    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = fixed) -> Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(q, k, v, bias)

    return attend


def _flex(problem: Problem, block: int) -> Attend:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    side, device = problem.side, problem.inputs[0][0].device
    if device.type != "cuda":
        raise Unavailable("FlexAttention has no backward pass on a CPU")
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    if problem.learned:
        return lambda q, k, v, bias: compiled(q, k, v, lambda x, _, h, i, j: x + bias[0, h, i, j])
    if problem.inputs[0][0].shape != problem.inputs[0][1].shape:
        return compiled
    # Arithmetic, so that it loads no mask. Captured tensors let one compilation serve all kinds.
    reach, parity = (
        torch.tensor(values, dtype=torch.int32, device=device)
        for values in (
            [1 if kind == "local" else side for kind in problem.kinds],
            [kind == "sparse" for kind in problem.kinds],
        )
    )

    def linked(sample: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        down = (query + side - 1) // side - (key + side - 1) // side
        across = (query + side - 1) % side - (key + side - 1) % side
        near = (down.abs() <= reach[head]) & (across.abs() <= reach[head])
        return near & ((down | across) & parity[head] == 0) | (query == 0) | (key == 0)

    tokens = side * side + 1
    blocks = create_block_mask(linked, None, HEADS, tokens, tokens, device, BLOCK_SIZE=block)
    small = {"fwd_BLOCK_M": block, "fwd_BLOCK_N": block, "FORCE_USE_FLEX_ATTENTION": True}
    options: Any = None if block == 128 else small
    return lambda q, k, v: compiled(q, k, v, block_mask=blocks, kernel_options=options)


def run(attend: Attend, inputs: Sequence[Tensor], backward: bool) -> tuple[Tensor, ...]:
    # Fresh leaves, since autograd ties a leaf to the stream of its first use, unlike a capture.
    leaves = [x.detach().requires_grad_() for x in (*inputs[:3], *inputs[4:])]
    out = attend(*leaves)
    return (out, *torch.autograd.grad(out, leaves, inputs[3])) if backward else (out,)


def _prepare(name: str, build: Callable[[], Attend], problem: Problem, backward: bool) -> Call:
    """Check a rival against float64 attention, and return the call to time."""
    attend, inputs = build(), problem.inputs
    try:
        with warnings.catch_warnings(), torch._dynamo.config.patch(recompile_limit=64):
            warnings.simplefilter("ignore")  # SDPA warns about each back end that it rules out
            found = run(attend, inputs[0], backward)
    except RuntimeError as error:
        if name.startswith("uniaug") or isinstance(error, torch.OutOfMemoryError):
            raise
        raise Unavailable(str(error).strip().splitlines()[0][:120]) from None
    if fault := problem.fault(found):
        raise AssertionError(f"{name}: {fault}")
    return lambda count: run(attend, inputs[count % len(inputs)], backward)


def _rivals(problem: Problem, backward: bool, quick: bool) -> Iterator[Rival]:
    q, bias = problem.inputs[0][0], problem.bias

    def rival(
        name: str, build: Callable[[], Attend], note: str = "", on: Problem = problem,
        graph: bool = True,
    ) -> Rival:  # fmt: skip
        return Rival(name, lambda: _prepare(name, build, on, backward), note, graph)

    keys = problem.inputs[0][1].shape[2]
    fused = takes(q, bias is not None or problem.learned, "auto", keys)
    yield rival("uniaug", lambda: _ours(problem.mask, "auto"), "" if fused else "here this is SDPA")
    if q.is_cuda and not fused:
        yield rival("uniaug, kernels only", lambda: _kernels_only(problem.mask))
    # These take the GPU far longer than the host, so a graph would only time them twice.
    yield rival("plain PyTorch", lambda: _plain(bias), graph=q.shape[2] < 100)
    yield rival("SDPA math", lambda: _sdpa(bias, SDPBackend.MATH), _FORCED, graph=q.shape[2] < 100)
    yield rival("SDPA", lambda: _sdpa(bias, None), "its own choice of back end")
    if q.is_cuda:
        yield rival("SDPA efficient", lambda: _sdpa(bias, SDPBackend.EFFICIENT_ATTENTION), _FORCED)
        yield rival("SDPA cuDNN", lambda: _sdpa(bias, SDPBackend.CUDNN_ATTENTION), _FORCED)
    if not quick:
        yield rival("FlexAttention", lambda: _flex(problem, 128), "compiled")
        # Larger heads have no backward kernel for blocks of 64, short of a long search.
        if q.shape[3] < 64 and keys == q.shape[2] and not problem.learned:
            yield rival("FlexAttention, blocks of 64", lambda: _flex(problem, 64), "compiled")
    plain = bias is None and not problem.learned
    note = _FORCED if plain else f"a yardstick that ignores the mask or bias; {_FORCED}"
    unmasked = Problem(problem.side, _MASKS["global"], [own[:4] for own in problem.inputs])
    yield rival("flash, unmasked", lambda: _sdpa(None, SDPBackend.FLASH_ATTENTION), note, unmasked)


def _problems(
    device: torch.device, dtype: torch.dtype, quick: bool
) -> Iterator[tuple[str, Problem]]:
    def inputs(side: int, dim: int, gpu_batch: int, cpu_batch: int, prefix: int = 1) -> list:
        batch = gpu_batch if device.type == "cuda" else cpu_batch
        return packed_inputs((batch, HEADS, side * side + prefix, dim), dtype, device)

    for side, *rest in _SHAPES[:2] if quick else _SHAPES:
        own = inputs(side, *rest)
        for mask in ("local", "mixed") if quick else _MASKS:
            yield f"{side * side + 1} tokens, {mask}", Problem(side, _MASKS[mask], own)
    # Swin's windows. The bias's rows are padded, so that SDPA need not pad them on each call.
    bias = torch.randn(1, HEADS, 49, 64, generator=torch.Generator().manual_seed(0))
    bias = bias.to(device, dtype)[..., :49]
    windows = [(*own, bias) for own in inputs(7, 32, 1024, 16, prefix=0)]
    yield "49 tokens, learned bias", Problem(7, _MASKS["global"], windows)
    crossed = [(q, k[:, :, :77], v[:, :, :77], grad) for q, k, v, grad in inputs(14, 64, 128, 2)]
    yield "197 queries, 77 keys", Problem(14, _MASKS["global"], crossed)


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    """Each problem, forward and then forward plus backward."""
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    for name, problem in _problems(device, dtype, quick):
        shape, count = tuple(problem.inputs[0][0].shape), len(problem.inputs)
        for backward, passes in ((False, "forward"), (True, "forward and backward")):
            rivals = list(_rivals(problem, backward, quick))
            yield Case("attention", f"{name}, {passes}", shape, dtype, rivals, count)


def static_calls() -> dict[str, Callable[[], object]]:
    """Forward and backward passes on CPU tensors, for a report that compiles but runs nothing."""

    def call(side: int, dim: int, dtype: torch.dtype) -> object:
        cpu = torch.device("cpu")
        inputs = packed_inputs((2, HEADS, side * side + 1, dim), dtype, cpu, sets=1)[0]
        mask = _grid_mask(side, _MASKS["mixed"], cpu)
        return run(functools.partial(masked_attention, mask=mask, backend="triton"), inputs, True)

    shapes = (8, 32, torch.float16), (8, 32, torch.float32), (14, 64, torch.float16)
    return {
        f"attention, {side * side + 1} tokens x {dim}, {str(dtype).removeprefix('torch.')}": (
            functools.partial(call, side, dim, dtype)
        )
        for side, dim, dtype in shapes
    }
