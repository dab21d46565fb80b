"""Outputs and gradients against float64."""

import functools
import itertools
import mmap

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import uniaug_gpu as ua
from support.attention import assert_accurate, random_inputs, results
from uniaug_gpu.benchmarks.suites.attention import packed_inputs
from uniaug_gpu.kernels.attention import table
from uniaug_gpu.kernels.attention.layout import pack_mask
from uniaug_gpu.kernels.attention.settings import Settings, default_settings
from uniaug_gpu.kernels.common.devices import current_arch

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32
both_backends = pytest.mark.parametrize("backend", ["triton", "torch"])


def run(inputs, mask=None, backend="triton", scale=None):
    attend = functools.partial(ua.masked_attention, mask=mask, scale=scale, backend=backend)
    return results(attend, inputs)


def random_mask(*shape, device, density=0.3):
    return (torch.rand(shape) < density).to(device)


def shipped_settings():
    """A call for each launch configuration in the shipped table, and among the defaults."""
    calls = [
        (
            Settings(e.forward, e.backward, e.arch >= 80 or e.turing),
            e.dtype,
            e.tokens[0],
            e.head_size,
            e.masked,
        )
        for e in table.TABLE.read(table.TABLE.shipped)
    ]
    defaults = {}
    for arch, dtype, tokens, size in itertools.product(
        (75, 80, 90), (HALF, BRAIN, SINGLE), (13, 30, 50, 65, 133), (16, 32, 64, 128)
    ):
        for turing in {False, arch == 75 and dtype == HALF} if arch >= 80 or dtype != BRAIN else ():
            chosen = default_settings(arch, dtype, tokens, size, turing)
            # Lengths with leading tokens come later, and reach all that the others do.
            key = chosen, dtype, chosen.forward.step == 0 and tokens > 64
            defaults[key] = chosen, dtype, tokens, size, True
    interpreted = set()
    for chosen, dtype, tokens, size, masked in [*defaults.values(), *calls]:
        tokens = 65 if tokens == 65 else min(tokens, 133)
        # The interpreter has no warps, stages or registers, so it runs each tiling once.
        tilings = {
            (name, tiles.rows, tiles.step, tiles.edge_step, tokens > 64, chosen.tensor_cores, dtype)
            for name, tiles in (("forward", chosen.forward), ("backward", chosen.backward))
        }
        marks = [pytest.mark.gpu] if dtype == BRAIN or tilings <= interpreted else []
        interpreted |= tilings
        name = f"{'mma' if chosen.tensor_cores else 'T4'}-{tokens}x{size}-{dtype}-{masked}"
        yield pytest.param(chosen, dtype, tokens, size, masked, id=name, marks=marks)


@pytest.mark.parametrize(("chosen", "dtype", "tokens", "size", "masked"), list(shipped_settings()))
def test_every_shipped_configuration(device, chosen, dtype, tokens, size, masked):
    from uniaug_gpu.kernels.attention import launch

    if chosen.tensor_cores and current_arch() == 75 and dtype != HALF:
        pytest.skip("needs sm_80 or later")
    batch, heads = (8, 4) if device.type == "cuda" else (1, 1)
    if device.type == "cpu" and chosen.backward.rows < 64:
        tokens = min(tokens, 69)  # still several tiles and an edge, in a quarter of the time
    q, k, v, grad = inputs = packed_inputs((batch, heads, tokens, size), dtype, device, sets=1)[0]
    allowed = mask = None
    if masked:
        allowed = random_mask(batch, heads, tokens, tokens, device=device)
        allowed[..., 2, :] = allowed[..., tokens // 2] = False
        mask = pack_mask(allowed, tokens)
    out, lse, _ = launch.forward(q, k, v, mask, size**-0.5, chosen)
    gradients, _ = launch.backward(grad, q, k, v, out, lse, mask, size**-0.5, chosen)
    assert_accurate((out, *gradients.chunk(3, 1)), inputs, allowed)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "tokens", [1, 2, 15, 16, 17, 32, 33, 63, 64, 65, 79, 80, 81, 127, 128, 129, 144, 145]
)
def test_lengths_around_tile_edges(device, tokens, masked):
    inputs = random_inputs((1, 1, tokens, 32), HALF, device)
    allowed = random_mask(tokens, tokens, device=device, density=0.6) if masked else None
    assert_accurate(run(inputs, allowed), inputs, allowed)


@pytest.mark.parametrize(
    ("grid", "kinds"),
    [(8, ["global", "local", "sparse", "band"]), ((9, 16), ["local", "sparse"]), (32, ["local"])],
)
def test_grid_masks(device, grid, kinds):
    mask = ua.AttentionMask.for_grid(grid, kinds, device=device)
    inputs = random_inputs((1, *mask.allowed.shape[1:3], 32), HALF, device)
    assert_accurate(run(inputs, mask), inputs, mask.allowed)


@pytest.mark.parametrize(
    ("tokens", "size"), [(65, 1), (65, 16), (65, 40), (65, 128), (90, 20), (90, 64), (90, 72)]
)
def test_head_sizes(device, tokens, size):
    inputs = random_inputs((1, 1, tokens, size), HALF, device)
    allowed = random_mask(tokens, tokens, device=device)
    assert_accurate(run(inputs, allowed), inputs, allowed)


@both_backends
@pytest.mark.parametrize(
    "shape", [(), (21,), (21, 1), (3, 21, 21), (2, 1, 1, 21), (2, 1, 21, 21), (2, 3, 1, 1)], ids=str
)
def test_masks_broadcast_as_in_sdpa(device, backend, shape):
    inputs = random_inputs((2, 3, 21, 32), HALF, device)
    allowed = random_mask(*shape, device=device, density=0.6)
    found = run(inputs, ua.AttentionMask(allowed), backend)
    assert_accurate(found, inputs, allowed)
    assert torch.equal(found[0], run(inputs, allowed, backend)[0])


@settings(
    max_examples=8,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    tokens=st.integers(1, 130),
    batch=st.integers(1, 2),
    heads=st.integers(1, 2),
    density=st.sampled_from([0.0, 0.005, 0.05, 0.9]),
    seed=st.integers(0, 2**31),
)
def test_random_masks_for_each_sample_and_head(device, tokens, batch, heads, density, seed):
    torch.manual_seed(seed)
    inputs = random_inputs((batch, heads, tokens, 32), HALF, device)
    allowed = random_mask(batch, heads, tokens, tokens, device=device, density=density)
    assert_accurate(run(inputs, allowed), inputs, allowed)


@pytest.mark.parametrize("tokens", [65, 129])
@pytest.mark.parametrize("scale", [0.0, -0.3, 8.0])
def test_scales(device, tokens, scale):
    inputs = random_inputs((1, 1, tokens, 32), HALF, device)
    allowed = random_mask(tokens, tokens, device=device)
    assert_accurate(run(inputs, allowed, scale=scale), inputs, allowed, scale)


@pytest.mark.parametrize("tokens", [50, 65, 100])
def test_padding_stays_out_when_every_logit_is_very_negative(device, tokens):
    q, k, v, grad = random_inputs((1, 1, tokens, 32), HALF, device)
    inputs = [q / 4 + 5, k / 4 - 5, v, grad]
    assert_accurate(run(inputs), inputs)


@both_backends
def test_a_fully_masked_row_gives_zeros(device, backend):
    zeros, v = torch.zeros(1, 1, 2, 1, device=device), torch.tensor([1.0, 3.0], device=device)
    allowed = torch.tensor([[True, True], [False, False]], device=device)
    found = run([zeros, zeros, v.view_as(zeros), zeros + 1], allowed, backend)
    assert [x.flatten().tolist() for x in found] == [[2, 0], [0, 0], [0, 0], [0.5, 0.5]]


@both_backends
@pytest.mark.parametrize("tokens", [65, 129])
def test_unlinked_tokens_get_exact_zeros(device, backend, tokens):
    allowed = random_mask(tokens, tokens, device=device)
    cut = [0, 7, tokens - 1]
    allowed[cut] = allowed[:, cut] = False
    for result in run(random_inputs((1, 1, tokens, 32), HALF, device), allowed, backend):
        assert not result[:, :, cut].any()
        assert result.isfinite().all()


@pytest.mark.parametrize(
    ("view", "tokens"),
    [
        *((view, 65) for view in ("packed", "tokens first", "misaligned", "expanded", "columns")),
        *((view, 81) for view in ("tokens first", "misaligned")),
    ],
)
def test_strided_views(device, view, tokens):
    def random(*shape):
        return torch.randn(shape).to(device, HALF)

    views = {
        "packed": lambda: random(2, tokens, 4, 2, 32).permute(2, 0, 3, 1, 4),
        "tokens first": lambda: random(tokens, 2, 4, 2, 32).permute(2, 1, 3, 0, 4),
        "misaligned": lambda: random(4, 2, 2, tokens, 35)[..., 1:33],
        "expanded": lambda: random(4, 1, 1, tokens, 32).expand(-1, 2, 2, -1, -1),
        "columns": lambda: random(4, 2, 2, 32, tokens).mT,
    }
    inputs, allowed = views[view]().unbind(), random_mask(tokens, tokens, device=device)
    assert_accurate(run(inputs, allowed), inputs, allowed)


@pytest.mark.parametrize("tokens", [17, 81])
def test_a_kept_launch_is_not_reused_for_other_pointers_or_dtypes(device, tokens):
    count = 4 * tokens * 32
    for dtype, offset in [(HALF, 0), (HALF, 0), (HALF, 1), (SINGLE, 0), (HALF, 8)]:
        storage = torch.randn(count + offset).to(device, dtype)
        inputs = storage[offset:].view(4, 1, 1, tokens, 32).unbind()
        assert_accurate(run(inputs), inputs)


def test_an_expanded_mask_is_packed_once(device):
    inputs = random_inputs((2, 2, 17, 32), HALF, device)
    allowed = random_mask(2, 17, 17, device=device).expand(2, -1, -1, -1)
    assert pack_mask(allowed, 17).shape[:2] == (1, 2)
    assert_accurate(run(inputs, ua.AttentionMask(allowed)), inputs, allowed)


@both_backends
def test_an_empty_batch(device, backend):
    inputs = random_inputs((0, 2, 65, 32), HALF, device)
    found = run(inputs, random_mask(0, 1, 65, 65, device=device), backend)
    assert [x.shape for x in found] == [(0, 2, 65, 32)] * 4


def grids():
    """The interpreter runs the first. The others take it too long, or are in bfloat16."""
    sizes = [(8, 32), (8, 64), (14, 64), (16, 32), (32, 64)]
    for number, ((side, size), dtype) in enumerate(itertools.product(sizes, (HALF, BRAIN, SINGLE))):
        marks = [pytest.mark.gpu] if number else []
        yield pytest.param(side, size, dtype, id=f"{side}-{size}-{dtype}", marks=marks)


@pytest.mark.parametrize(("side", "size", "dtype"), list(grids()))
def test_a_full_gpu_is_accurate_and_deterministic(device, side, size, dtype):
    batch, repeats = (16384 // side**2, 10) if device.type == "cuda" else (1, 1)
    mask = ua.AttentionMask.for_grid(side, ["global", "local", "sparse", "band"], device=device)
    inputs = packed_inputs((batch, 4, side * side + 1, size), dtype, device, sets=1)[0]
    first = run(inputs, mask)
    assert_accurate(first, inputs, mask.allowed)
    for _ in range(repeats):
        assert all(map(torch.equal, first, run(inputs, mask)))


@pytest.mark.parametrize("tokens", [65, 129])
def test_offsets_beyond_32_bits(device, tokens):
    stride = (2**31 // (tokens - 1) + 64) // 64 * 64
    if device.type == "cpu":  # pages that are never touched cost nothing
        pages = mmap.mmap(-1, stride * tokens * HALF.itemsize, flags=mmap.MAP_PRIVATE)
        storage = torch.frombuffer(pages, dtype=HALF)
    elif torch.cuda.mem_get_info()[0] < 8 << 30:
        pytest.skip("needs 8 GiB of free GPU memory")
    else:
        storage = torch.empty(stride * tokens, dtype=HALF, device=device)
    inputs = storage.as_strided((4, 1, 1, tokens, 32), (32, 0, 0, stride, 1)).normal_().unbind()
    assert_accurate(run(inputs), [x.contiguous() for x in inputs])
