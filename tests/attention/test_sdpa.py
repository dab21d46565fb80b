"""The stand-in for torch's scaled_dot_product_attention."""

import copy
import functools
import gc

import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import uniaug_gpu as ua
from support.attention import results
from uniaug_gpu.attention import choice, on_triton, sdpa

TORCHS = F.scaled_dot_product_attention
fused = functools.partial(ua.scaled_dot_product_attention, backend="triton")


@pytest.fixture
def launched(monkeypatch):
    """The calls that reach the kernels."""
    calls, attend = [], on_triton.attend
    monkeypatch.setattr(on_triton, "attend", lambda *given: calls.append(given) or attend(*given))
    return calls


def flags(*shape):
    allowed = torch.rand(shape) < 0.6
    allowed[..., 0] = True
    return allowed


# The leading sizes of q and of k and v, their lengths, and other arguments.
COVERED = {
    "no leading sizes": ((), (), (5, 7), lambda: {"attn_mask": flags(5, 7), "scale": 0.4}),
    "one": ((3,), (3,), (5, 5), lambda: {"attn_mask": torch.randn(3, 1, 5)}),
    "three": ((2, 3, 2), (2, 3, 2), (5, 5), lambda: {"attn_mask": flags(3, 1, 5, 5)}),
    "three, biased": ((2, 3, 2), (2, 1, 2), (5, 6), lambda: {"attn_mask": torch.randn(2, 5, 6)}),
    "shared keys": ((2, 3), (1,), (5, 7), dict),
    "shared queries": ((1, 2), (3, 2), (5, 7), dict),
    "causal": ((1, 2), (1, 2), (17, 17), lambda: {"is_causal": True}),
    "causal, more keys": ((1, 1), (1, 1), (5, 9), lambda: {"is_causal": True}),
    "grouped": ((2, 6), (2, 2), (5, 5), lambda: {"enable_gqa": True, "attn_mask": flags(6, 5, 5)}),
}


@pytest.mark.parametrize("name", COVERED)
def test_it_means_what_torchs_does(device, launched, name):
    own, others, (queries, keys), options = COVERED[name]
    options = {n: x.to(device) if torch.is_tensor(x) else x for n, x in options().items()}
    shapes = (*own, queries, 16), *[(*others, keys, 16)] * 2
    inputs = [torch.randn(shape, device=device) for shape in shapes]
    inputs.append(torch.randn_like(TORCHS(*inputs, **options)))
    if "attn_mask" in options and options["attn_mask"].is_floating_point():
        inputs.append(options.pop("attn_mask"))
    found = results(functools.partial(fused, **options), inputs)
    with sdpa_kernel(SDPBackend.MATH):
        torch.testing.assert_close(found, results(functools.partial(TORCHS, **options), inputs))
    assert len(launched) == 1


def test_what_the_kernels_do_not_cover_goes_to_torch(device, launched, monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", fused)
    x, wide = (torch.randn(2, 2, 5, size, device=device) for size in (16, 136))
    for call in (
        lambda f: f(x.double(), x.double(), x.double()),
        lambda f: f(wide, wide, wide),
        lambda f: f(x, x, wide),
        lambda f: f(x[:, :, :0], x, x),
        lambda f: torch.vmap(f)(x, x, x),
    ):
        torch.testing.assert_close(call(F.scaled_dot_product_attention), call(TORCHS))
    with sdpa_kernel(SDPBackend.MATH):
        torch.testing.assert_close(fused(x, x, x), TORCHS(x, x, x))
    for bad in ((x, x.half(), x), (x, x, x, x.int()), (x, x, x, flags(3, 5).to(device))):
        with pytest.raises(RuntimeError):
            fused(*bad)
    assert not launched


@pytest.mark.parametrize(
    ("arch", "dtype", "tokens", "options", "ours"),
    [
        (90, torch.half, 65, {}, True),
        (90, torch.half, 197, {}, False),
        (90, torch.half, 197, {"attn_mask": torch.ones(1, 197, dtype=torch.bool)}, True),
        (90, torch.float, 197, {}, True),
        (90, torch.float, 197, {"is_causal": True}, False),
        (75, torch.half, 197, {}, True),
    ],
)
def test_auto_leaves_flash_its_calls(monkeypatch, arch, dtype, tokens, options, ours):
    pytest.importorskip("triton")
    monkeypatch.setattr(choice, "uses_triton", lambda *_: True)
    monkeypatch.setattr(choice, "_arch", lambda _: arch)
    x = torch.zeros(1, 1, tokens, 32, dtype=dtype)
    monkeypatch.setattr(on_triton, "attend", lambda *_: x)
    assert (ua.scaled_dot_product_attention(x, x, x, **options) is x) == ours


def test_a_causal_bias_keeps_its_meaning_when_ours_has_torchs_name(device, monkeypatch):
    q, k = torch.randn(1, 1, 3, 16, device=device), torch.randn(1, 1, 5, 16, device=device)
    expected = TORCHS(q, k, k, causal_lower_right(3, 5))
    torch.testing.assert_close(fused(q, k, k, causal_lower_right(3, 5)), expected)
    monkeypatch.setattr(F, "scaled_dot_product_attention", fused)
    torch.testing.assert_close(fused(q, k, k, causal_lower_right(3, 5)), expected)


def test_a_mask_is_packed_again_only_once_it_changes(device, launched):
    x, allowed = torch.randn(1, 1, 9, 16, device=device), flags(12, 12).to(device)
    for change in (False, False, True, False):
        if change:
            allowed[:, 1:] ^= True
        torch.testing.assert_close(
            fused(x, x, x, allowed[:9, :9]), TORCHS(x, x, x, allowed[:9, :9])
        )
    torch.testing.assert_close(fused(x, x, x, allowed[3:, :9]), TORCHS(x, x, x, allowed[3:, :9]))
    packed = [id(call[3]) for call in launched]
    assert [packed.index(each) for each in packed] == [0, 0, 2, 2, 4]
    kept = len(sdpa._packed)
    del allowed
    gc.collect()
    assert len(sdpa._packed) < kept


def test_a_mask_of_inference_mode_may_change(device):
    with torch.inference_mode():
        x, allowed = torch.randn(1, 1, 9, 16, device=device), flags(9, 9).to(device)
        fused(x, x, x, allowed)
        allowed.fill_(True)
        torch.testing.assert_close(fused(x, x, x, allowed), TORCHS(x, x, x))


def test_autocast_and_compiling(device, launched):
    torch.compiler.reset()
    x, allowed = torch.randn(2, 2, 9, 16, device=device), flags(9, 9).to(device)
    with torch.autocast(device.type, torch.half):
        found, expected = (f(x, x.half(), x, x[0, 0, :, :9]) for f in (fused, TORCHS))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)
    compiled = torch.compile(fused, fullgraph=True, backend="aot_eager")
    for options in ({"attn_mask": allowed}, {"is_causal": True}):
        torch.testing.assert_close(compiled(x, x, x, **options), TORCHS(x, x, x, **options))
    assert len(launched) == 3


def models(timm):
    vit = timm.models.VisionTransformer(32, 8, num_classes=5, embed_dim=32, depth=2, num_heads=2)
    sizes = {"embed_dim": 16, "depths": (2, 1), "num_heads": (1, 2), "window_size": 4}
    return {"vit": vit, "swin": timm.models.SwinTransformer(32, 4, num_classes=5, **sizes)}


@pytest.mark.parametrize(("name", "layers"), [("vit", 2), ("swin", 3)])
def test_timm_models_give_the_same_logits_and_gradients(
    device, launched, monkeypatch, name, layers
):
    model = models(pytest.importorskip("timm"))[name].to(device).eval()
    for module in model.modules():
        module.fused_attn = True
    twin, images = copy.deepcopy(model), torch.randn(2, 3, 32, 32, device=device)

    def outcome(own):
        logits = own(images)
        return logits, torch.autograd.grad(logits.square().sum(), list(own.parameters()))

    expected = outcome(twin)
    monkeypatch.setattr(F, "scaled_dot_product_attention", fused)
    torch.testing.assert_close(outcome(model), expected, atol=1e-4, rtol=1e-4)
    assert len(launched) == layers


def test_contiguous_inputs_give_an_output_that_can_be_viewed(device, launched):
    q, k, v = torch.randn(3, 2, 3, 5, 16, device=device)
    found = fused(q, k, v).view(6, 5, 16)
    assert len(launched) == 1
    torch.testing.assert_close(found, TORCHS(q, k, v).view(6, 5, 16), atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_model_still_scripts_once_it_is_assigned_over_torchs(monkeypatch):
    timm = pytest.importorskip("timm")
    monkeypatch.setattr(F, "scaled_dot_product_attention", ua.scaled_dot_product_attention)
    model, tokens = timm.layers.Attention(32, 4).eval(), torch.randn(2, 5, 32)
    assert model.fused_attn
    torch.testing.assert_close(torch.jit.script(model)(tokens), model(tokens))


@pytest.mark.gpu
@pytest.mark.parametrize("is_causal", [False, True])
def test_a_graph_packs_its_own_mask(cuda, is_causal):
    x = torch.randn(1, 1, 9, 16, device="cuda")
    allowed = None if is_causal else flags(9, 9).cuda()
    fused(x, x, x, allowed, is_causal=is_causal)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = fused(x, x, x, allowed, is_causal=is_causal)
    if allowed is not None:
        allowed[:, 1:] ^= True
    graph.replay()
    torch.testing.assert_close(out, TORCHS(x, x, x, allowed, is_causal=is_causal))
