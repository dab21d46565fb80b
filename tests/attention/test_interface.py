"""Errors, and how attention fits in with the rest of PyTorch."""

import functools

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import uniaug_gpu as ua
from support.attention import assert_accurate, random_inputs, results
from support.process import python
from uniaug_gpu.benchmarks.suites.attention import Problem, cases, packed_inputs, run
from uniaug_gpu.kernels.attention.layout import pack_mask

X = torch.zeros(2, 3, 5, 16)
fused = functools.partial(ua.masked_attention, backend="triton")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": X.numpy()}, TypeError, "q must be a tensor, not ndarray"),
        ({"q": X[0]}, ValueError, r"q must be \(batch, heads.*\(3, 5, 16\)"),
        ({"q": X[:, :, :0]}, ValueError, "q must be .* at least 1"),
        ({"k": X.int()}, TypeError, "k must be floating point, not torch.int32"),
        ({"k": X[:, :2]}, ValueError, "k must have q's shape"),
        ({"k": X[:, :, :4]}, ValueError, "v must have k's shape"),
        ({"bias": X[0, 0, :, :5].bool()}, TypeError, "bias must be a floating-point tensor"),
        ({"bias": X}, ValueError, "bias has shape .* does not broadcast"),
        ({"dropout_p": 1.5}, ValueError, "dropout_p must be a number from 0 to 1"),
        ({"v": X.half()}, TypeError, "v must have q's dtype"),
        ({"v": X.to("meta")}, ValueError, "v must be on q's device"),
        ({"mask": torch.zeros(5, 5)}, TypeError, "mask must be bool.*Additive"),
        ({"mask": "local"}, TypeError, "mask must be .*not str"),
        ({"mask": torch.ones(2, 5, 5).bool()}, ValueError, "mask has shape .* does not broadcast"),
        ({"mask": ua.AttentionMask.for_grid(3, "local")}, ValueError, "mask has shape"),
        ({"mask": torch.ones(5, 5, device="meta").bool()}, ValueError, "mask must be on q's"),
        ({"scale": torch.tensor(1.0)}, TypeError, "scale must be a float"),
        ({"backend": "kornia"}, ValueError, "backend must be one of"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        ua.masked_attention(**{"q": X, "k": X, "v": X} | change)


@pytest.mark.parametrize("q", [X.double(), torch.zeros(1, 1, 5, 129)], ids=["float64", "wide"])
def test_beyond_the_kernels_limits(device, q):
    q = q.to(device)
    with pytest.raises(ValueError, match=r"q is .*head sizes up to 128"):
        fused(q, q, q)
    if device.type == "cuda":
        with pytest.warns(UserWarning, match="using SDPA"):
            assert torch.equal(ua.masked_attention(q, q, q), q)


def test_the_interpreter_refuses_bfloat16(traffic):
    with pytest.raises(TypeError, match="q is bfloat16"):
        fused(*[X.bfloat16()] * 3)


def test_a_nan_in_a_key_that_is_masked_out(device):
    q, k, v, _ = random_inputs((1, 1, 2, 16), torch.half, device)
    k[:, :, 1] = torch.nan
    allowed = torch.tensor([[True, False]] * 2, device=device)
    assert torch.equal(fused(q, k, v, allowed), v[:, :, [0, 0]])


def test_a_second_derivative_is_refused(device):
    q = torch.randn(1, 1, 5, 32, device=device, dtype=torch.half, requires_grad=True)
    (dq,) = torch.autograd.grad(fused(q, q, q).sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        dq.sum().backward()


@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_autocast(device, backend):
    inputs = random_inputs((1, 2, 65, 32), torch.half, device)

    def attend(q, k, v):
        with torch.autocast(device.type, torch.half):
            return ua.masked_attention(q, k, v, backend=backend)

    out, dq, dk, dv = results(attend, [inputs[0].float(), inputs[1].float(), *inputs[2:]])
    assert dq.dtype == torch.float32
    assert_accurate((out, dq.half(), dk.half(), dv), inputs)


def test_a_mask_built_in_inference_mode_can_train(device):
    inputs = random_inputs((1, 1, 65, 32), torch.half, device)
    with torch.inference_mode():
        mask = ua.AttentionMask.for_grid(8, "local", device=device)
        out = fused(*inputs[:3], mask)
    assert torch.equal(out, results(functools.partial(fused, mask=mask), inputs)[0])


def test_a_packed_projection_is_not_copied(device):
    packed = torch.randn(1, 65, 3, 2, 32, device=device, dtype=torch.half)
    mask = ua.AttentionMask.for_grid(8, "local", device=device)
    inputs = *packed.permute(2, 0, 3, 1, 4), torch.randn(1, 2, 65, 32).to(packed)
    with torch.autograd.profiler.profile() as profile:
        out = results(functools.partial(fused, mask=mask), inputs)[0]
    assert not {"aten::clone", "aten::cat"} & {event.name for event in profile.function_events}
    assert out.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize(("tokens", "masked"), [(17, False), (33, True)])
def test_opcheck(device, tokens, masked):
    q, k, v, grad = random_inputs((2, 1, tokens, 32), torch.half, device)
    mask = pack_mask(torch.rand(1, 1, tokens, tokens, device=device) < 0.5, tokens)
    mask = mask if masked else None
    ops = torch.ops.uniaug
    out, lse = ops.attention(q, k, v, mask, None)
    saved = grad, q, k, v, out, lse, mask, None
    terms = (q[0, 0, :, 0].view(1, 1, 1, -1) + 0, 0.5, torch.tensor([7], device=device)) * masked
    out, lse = ops.attention(q, k, v, mask, None, *terms)
    saved = grad, q, k, v, out, lse, mask, None, *terms, *[True] * masked
    assert set(torch.library.opcheck(ops.attention_gradients, saved).values()) == {"SUCCESS"}
    given = *(x.requires_grad_() for x in (q, k, v)), mask, 0.2, *terms
    assert set(torch.library.opcheck(ops.attention, given).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["auto", "triton"])
@pytest.mark.parametrize("prepared", [False, True])
def test_compiles_whole_and_once_for_all_batch_sizes(device, backend, prepared):
    torch.compiler.reset()
    allowed = torch.rand(17, 17, device=device) < 0.5
    mask = ua.AttentionMask(allowed) if prepared else allowed
    counter = CompileCounterWithBackend("inductor" if device.type == "cuda" else "aot_eager")

    @torch.compile(fullgraph=True, dynamic=True, backend=counter)
    def attend(q, k, v):
        return ua.masked_attention(q, k, v, mask, backend=backend)

    for batch in (3, 4):
        inputs = random_inputs((batch, 1, 17, 32), torch.half, device)
        assert_accurate(results(attend, inputs), inputs, allowed)
    assert counter.frame_count == 1


def test_no_host_sync():
    inputs = random_inputs((2, 2, 197, 32), torch.half, "meta")
    allowed = torch.empty(2, 1, 1, 197, dtype=torch.bool, device="meta")
    found = results(functools.partial(fused, mask=allowed), inputs)
    assert [x.shape for x in found] == [inputs[0].shape] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [65, 197])
def test_cuda_graphs_see_new_inputs_and_masks(cuda, tokens):
    batch, heads = (4, 2) if cuda.is_real else (1, 1)
    inputs = random_inputs((batch, heads, tokens, 32), torch.half, "cuda")
    allowed = torch.rand(batch, 1, tokens, tokens, device="cuda") < 0.5
    attend = functools.partial(ua.masked_attention, mask=allowed)
    results(attend, inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = results(attend, inputs)
    for _ in range(2):
        for x in inputs:
            x.normal_()
        allowed.bernoulli_(0.05)
        graph.replay()
        assert_accurate(found, inputs, allowed)


def test_empty_tiles_are_skipped_wherever_they_lie(traffic):
    inputs = random_inputs((1, 1, 256, 32), torch.half, "cpu")
    blocks = torch.tensor([[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]])
    allowed = torch.kron(blocks, torch.ones(64, 64)).bool()
    assert_accurate(results(functools.partial(fused, mask=allowed), inputs), inputs, allowed)
    assert traffic["dot_flops"] == (2 + 7) * 2 * 32 * allowed.sum()


@pytest.mark.parametrize(("side", "kind", "most"), [(8, "global", 1.6), (16, "local", 0.65)])
def test_matrix_work(traffic, side, kind, most):
    tokens = side * side + 1
    inputs = random_inputs((1, 1, tokens, 32), torch.half, "cpu")
    attend = functools.partial(fused, mask=ua.AttentionMask.for_grid(side, kind))
    product = 2 * tokens * tokens * 32
    attend(*inputs[:3])
    assert 0 < traffic["dot_flops"] <= most * 2 * product
    if side == 8:
        traffic.clear()
        results(attend, inputs)
        assert traffic["launches"] == 2
        assert traffic["dot_flops"] <= most * 7 * product


def test_a_compiled_call_takes_new_lengths(device):
    torch.compiler.reset()
    attend = torch.compile(fused, fullgraph=True, backend="aot_eager")
    for tokens in (17, 20, 65):
        inputs = random_inputs((1, 1, tokens, 32), torch.half, device)
        assert_accurate(results(attend, inputs), inputs)


def test_the_check_passes_in_an_unpatched_process(device):
    code = (
        "import sys, torch, uniaug_gpu.models; "
        "from uniaug_gpu.cli.check_attention import checks; "
        "assert not {'triton', 'torch._dynamo'} & set(sys.modules); "
        f"print(*(passed for _, passed in checks(torch.device('{device}'))))"
    )
    printed = python("-c", code, TRITON_INTERPRET=str(int(device.type == "cpu"))).stdout.split()
    assert len(printed) >= 6
    assert set(printed) == {"True"}


def test_benchmark_rivals_agree():
    suite = cases(torch.device("cpu"), quick=True)
    for case, results_a_call in zip(suite, (1, 4), strict=False):
        for rival in case.rivals:
            assert [x.shape for x in rival.prepare()(1)] == [case.shape] * results_a_call


def test_benchmark_rivals_agree_with_a_bias_and_unequal_lengths():
    *_, biased, _, crossed = cases(torch.device("cpu"), quick=True)
    assert [len(rival.prepare()(1)) for rival in biased.rivals] == [5, 5, 5, 5, 4]
    assert {rival.prepare()(1)[2].shape[2] for rival in crossed.rivals} == {77}


def test_the_benchmarks_notice_a_wrong_result():
    inputs = packed_inputs((3, 4, 17, 8), torch.float, torch.device("cpu"), sets=1)
    problem = Problem(4, ("local",) * 4, inputs)
    found = run(functools.partial(ua.masked_attention, mask=problem.mask), inputs[0], True)
    assert problem.fault(found) is None
    assert "output differs" in problem.fault(run(ua.masked_attention, inputs[0], False))
    found[2][-1, 0, 0, 0] = torch.nan
    assert "dk differs" in problem.fault(found)
