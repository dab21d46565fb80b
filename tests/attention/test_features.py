"""Unequal lengths, a bias and dropout, against float64."""

import functools

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import uniaug_gpu as ua
from support.attention import assert_accurate, kept_by_dropout, random_inputs, results

HALF = torch.float16
both_backends = pytest.mark.parametrize("backend", ["triton", "torch"])


def check(inputs, allowed=None, backend="triton", mask=None):
    """`inputs` may end in a bias."""

    def attend(q, k, v, bias=None):
        return ua.masked_attention(
            q, k, v, allowed if mask is None else mask, bias, backend=backend
        )

    assert_accurate(results(attend, inputs), inputs, allowed)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 65), (65, 1), (17, 30), (130, 49), (64, 129)])
def test_unequal_lengths(device, queries, keys, masked):
    inputs = random_inputs((2, 1, queries, 32), HALF, device, keys)
    check(inputs, torch.rand(2, 1, queries, keys, device=device) < 0.4 if masked else None)


@both_backends
@pytest.mark.parametrize("shape", [(20, 9), (2, 1, 1, 9), (20, 1), (1, 1)], ids=str)
def test_prepared_masks_of_unequal_lengths(device, backend, shape):
    allowed = torch.rand(shape, device=device) < 0.7
    inputs = random_inputs((2, 2, 20, 16), HALF, device, 9)
    check(inputs, allowed, backend, ua.AttentionMask(allowed))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(49, 49), (65, 65), (90, 90), (20, 70)])
def test_a_bias_and_its_gradient(device, queries, keys, masked):
    inputs = random_inputs((2, 2, queries, 32), HALF, device, keys)
    allowed = torch.rand(queries, keys, device=device) < 0.5
    allowed[3], allowed[:, 5] = False, False
    check([*inputs, torch.randn(2, queries, keys).to(device, HALF)], allowed if masked else None)


@both_backends
@pytest.mark.parametrize("shape", [(), (17,), (17, 1), (2, 1, 1, 17), (2, 3, 17, 17)], ids=str)
def test_a_bias_broadcasts(device, backend, shape):
    inputs, bias = random_inputs((2, 3, 17, 16), torch.float32, device), torch.randn(shape[::-1])
    check([*inputs, bias.to(device).permute(list(range(len(shape)))[::-1])], backend=backend)


@both_backends
def test_a_float32_bias_beside_half_inputs(device, backend):
    inputs = random_inputs((2, 1, 17, 16), HALF, device)
    check([*inputs, torch.randn(17, 17, device=device)], backend=backend)


@pytest.mark.parametrize("tokens", [20, 90])
@pytest.mark.parametrize("hidden", [-1e9, torch.finfo(torch.float32).min, -torch.inf])
def test_a_bias_that_hides_keys_or_whole_rows(device, tokens, hidden):
    """A row of one huge value attends evenly, as in torch. One of -inf gives zeros."""
    q, k, v, grad = random_inputs((1, 1, tokens, 32), torch.float32, device)
    allowed = torch.rand(tokens, tokens, device=device) < 0.5
    allowed[2] = False
    bias = torch.where(allowed, 0.0, hidden)
    found = results(
        lambda *qkv: ua.masked_attention(*qkv, None, bias, backend="triton"), [q, k, v, grad]
    )
    if hidden != -torch.inf:
        q[:, :, 2], allowed[2] = 0, True
    expected = results(lambda *qkv: ua.masked_attention(*qkv, allowed), [q, k, v, grad])
    torch.testing.assert_close([found[0], found[3]], [expected[0], expected[3]])
    assert all(x.isfinite().all() for x in found)


@pytest.mark.parametrize(("queries", "keys"), [(30, 30), (65, 65), (90, 90), (20, 70)])
def test_dropout_is_the_same_in_both_passes(device, queries, keys):
    inputs = random_inputs((2, 1, queries, 32), HALF, device, keys)
    inputs.append(torch.randn(queries, keys).to(device, HALF))
    allowed = torch.rand(queries, keys, device=device) < 0.6
    allowed[:, 1] = False

    def attend(q, k, v, bias):
        torch.manual_seed(3)
        return ua.masked_attention(q, k, v, allowed, bias, 0.25, backend="triton")

    kept = kept_by_dropout((2, 1, queries, keys), 0.25, 3, device)
    assert_accurate(results(attend, inputs), inputs, allowed, gains=kept / 0.75)


def test_dropout_draws_evenly_and_independently(device):
    first, second = (kept_by_dropout((2, 2, 128, 128), 0.3, seed, device) for seed in (0, 1))
    x, count = (first.double() - 0.7) / 0.21**0.5, first.numel()
    neighbours = [x.roll(1, dim) for dim in range(4)]
    others = [*neighbours, x.mT.triu(1), (second.double() - 0.7) / 0.21**0.5]
    corners = neighbours[2] * neighbours[3] * neighbours[2].roll(1, 3)
    for product in (x, *(x * other for other in (*others, corners))):
        assert abs(product.mean()) < 5 / count**0.5
    for dim in (2, 3):
        assert 0.8 < (x.sum(dim) / 128**0.5).var() < 1.2


@both_backends
def test_dropout_at_its_ends(device, backend):
    inputs = random_inputs((1, 1, 17, 16), HALF, device)
    attend = functools.partial(ua.masked_attention, backend=backend)
    assert not any(x.any() for x in results(functools.partial(attend, dropout_p=1), inputs))
    before = torch.get_rng_state()
    assert_accurate(results(functools.partial(attend, dropout_p=0), inputs), inputs)
    assert torch.equal(torch.get_rng_state(), before)


def test_dropout_repeats_under_checkpointing_and_compiles(device):
    inputs = [*random_inputs((2, 1, 17, 16), HALF, device, 20), torch.randn(20).to(device, HALF)]

    def attend(q, k, v, bias):
        return ua.masked_attention(q, k, v, bias=bias, dropout_p=0.5, backend="triton")

    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    found = []
    for call in (attend, functools.partial(checkpoint, attend, use_reentrant=False), compiled):
        torch.manual_seed(0)
        found.append(results(call, inputs))
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)
    assert not torch.equal(results(attend, inputs)[0], found[0][0])


@pytest.mark.gpu
def test_a_graph_draws_dropout_anew_and_gradients_repeat(cuda):
    batch, heads = (64, 4) if cuda.is_real else (1, 1)
    inputs = random_inputs((batch, heads, 90, 32), HALF, "cuda")
    inputs.append(torch.randn(heads, 90, 90).cuda().half())

    def attend(q, k, v, bias):
        return ua.masked_attention(q, k, v, bias=bias, dropout_p=0.1, backend="triton")

    results(attend, inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = results(attend, inputs)
    runs = []
    for reseed in (True, False, True):
        if reseed:
            torch.manual_seed(1)
        graph.replay()
        runs.append([x.clone() for x in found])
    assert not torch.equal(runs[0][0], runs[1][0])
    assert all(map(torch.equal, runs[0], runs[2]))


@pytest.mark.gpu
def test_on_cuda_sdpa_takes_a_float32_bias_whose_finite_values_stay_finite(cuda):
    q, k, v = torch.randn(3, 1, 1, 4, 16, device="cuda").half()
    bias = torch.zeros(4, 4, device="cuda")
    bias[0], bias[1] = torch.tensor([0, -1e9, -1e9, -1e9]), -torch.inf
    bias[2] = torch.tensor([-torch.inf, -1e9, -torch.inf, -torch.inf])
    out = ua.masked_attention(q, k, v, bias=bias, backend="torch")
    expected = torch.stack([v[0, 0, 0], torch.zeros_like(v[0, 0, 0]), v[0, 0, 1]])
    torch.testing.assert_close(out[0, 0, :3], expected)
