"""The ViT."""

import copy

import pytest
import torch
from torch.nn.functional import cross_entropy

from uniaug_gpu.models import LocalHeads, ViT, ViTConfig

MIXED = [["local", "sparse"], ["band", "global"], "global"]


def small(**changes):
    return ViT.preset("vit-64", **{"image_size": 16, "depth": 3, "heads": 2} | changes)


def logits_and_gradients(model, images):
    logits = model(images)
    loss = cross_entropy(logits, torch.arange(len(images), device=images.device))
    return logits.detach(), *torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize(("name", "parameters"), [("vit-64", 208_970), ("vit-128", 811_146)])
def test_presets(name, parameters):
    model = ViT.preset(name)
    assert sum(p.numel() for p in model.parameters()) == parameters
    assert model(torch.randn(2, 3, 32, 32)).shape == (2, 10)
    assert model(torch.randn(0, 3, 32, 32)).shape == (0, 10)


def test_masks_are_one_argument():
    assert ViTConfig(masks="sparse").mask_kinds == (("sparse",) * 4,) * 6
    first, rest = ("local", "local", "local", "global"), ("global",) * 4
    assert ViTConfig(masks=LocalHeads(heads=3, layers=2)).mask_kinds == (first,) * 2 + (rest,) * 4


def test_weights_load_under_any_masks_and_the_masks_matter():
    plain, masked, images = small(), small(masks="local"), torch.randn(2, 3, 16, 16)
    masked.load_state_dict(plain.state_dict())
    assert not torch.allclose(plain(images), masked(images), atol=1e-3)


@pytest.mark.parametrize(("size", "batch"), [((32, 32), 1), ((8, 20), 2)])
def test_back_ends_agree(device, size, batch):
    model = small(image_size=size, masks=MIXED, backend="torch").to(device)
    images = torch.randn(batch, 3, *size, device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = logits_and_gradients(model, images)
        model.backend = "triton"
        torch.testing.assert_close(logits_and_gradients(model, images), expected)


def test_training_through_the_kernels_lowers_the_loss(device):
    model = small(image_size=12, depth=2, masks=LocalHeads(1, 1), backend="triton").to(device)
    images, labels = torch.randn(2, 3, 12, 12, device=device), torch.arange(2, device=device)
    # Only q, k and v learn, so all the progress comes through the kernels' gradients.
    optimiser = torch.optim.AdamW([block.qkv.weight for block in model.blocks], lr=3e-3)
    losses = []
    for _ in range(5):
        loss = cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.5 * losses[0]


def test_compiles_whole_under_autocast(device):
    torch.compiler.reset()
    model = small(depth=2, masks=LocalHeads(1, 1), backend="triton").to(device)
    images = torch.randn(2, 3, 16, 16, device=device)
    options = {"mode": "reduce-overhead"} if device.type == "cuda" else {"backend": "aot_eager"}
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True, **options)

    def step(module):
        with torch.autocast(device.type, torch.half):
            return [x.clone() for x in logits_and_gradients(module, images)]

    expected = step(model)
    for _ in range(3 if device.type == "cuda" else 1):  # the third call replays a graph
        torch.testing.assert_close(step(compiled), expected, atol=1e-2, rtol=1e-2)


def test_the_projections_gradient_is_not_copied(device):
    block = small(depth=1, masks="local").blocks[0].to(device)
    tokens = torch.randn(2, 17, 64, device=device)
    with torch.autograd.profiler.profile() as profile:
        block(tokens, "triton").backward(torch.ones_like(tokens))
    assert not {"aten::clone", "aten::cat"} & {event.name for event in profile.function_events}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["vit-64", "vit-128"])
def test_on_cuda_attention_is_the_kernel(cuda, name):
    cuda.runs_kernels = False
    model = ViT.preset(name, masks=LocalHeads(2, 2)).cuda()
    with torch.autograd.profiler.profile() as profile, torch.autocast("cuda", torch.half):
        logits_and_gradients(model, torch.randn(2, 3, 32, 32, device="cuda"))
    names = {event.name for event in profile.function_events}
    assert {"uniaug::attention", "uniaug::attention_gradients"} <= names
    assert "aten::scaled_dot_product_attention" not in names


def test_attention_maps_are_the_weights_that_the_model_uses():
    model, images = small(masks=MIXED), torch.randn(2, 3, 16, 16)
    maps = model.attention_maps(images)
    assert maps.shape == (2, 3, 2, 17, 17)
    assert torch.equal(maps[:1, 1] > 0, model.blocks[1].mask.allowed)
    seen = {}
    block = model.blocks[1]
    block.qkv.register_forward_hook(lambda _, x, packed: seen.update(v=packed[..., 128:]))
    block.projection.register_forward_pre_hook(lambda _, x: seen.update(mixed=x[0]))
    model(images)
    mixed = torch.einsum("bhqk,bkhd->bqhd", maps[:, 1], seen["v"].unflatten(2, (2, 32)))
    torch.testing.assert_close(mixed.flatten(2), seen["mixed"])


def test_rollout_is_the_product_of_the_layers():
    model, images = small(image_size=(8, 12), masks=MIXED), torch.randn(2, 3, 8, 12)
    first, second, third = ((model.attention_maps(images).mean(2) + torch.eye(7)) / 2).unbind(1)
    expected = (third @ second @ first)[:, 0, 1:].view(2, 2, 3)
    torch.testing.assert_close(model.attention_rollout(images), expected)


def test_a_band_lets_the_class_token_reach_one_patch_a_layer():
    rollout = small(masks="band").attention_rollout(torch.randn(1, 3, 16, 16))
    assert rollout.flatten().nonzero().flatten().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_size": 30}, "image_size 30 must be a multiple"),
        ({"heads": 3}, "width 64 must be a multiple"),
        ({"depth": 0}, "depth must be at least 1"),
        ({"masks": "dense"}, "masks may hold only"),
        ({"masks": ["local"]}, "masks must describe 6 layers of 4 heads"),
        ({"masks": LocalHeads(5, 1)}, "masks must describe"),
        ({"masks": LocalHeads(1, 7)}, "masks must describe"),
        ({"backend": "flash"}, "backend must be one of"),
        ({"name": "vit-b"}, "name must be one of"),
    ],
)
def test_bad_configurations(change, message):
    with pytest.raises(ValueError, match=message):
        ViT.preset(**{"name": "vit-64"} | change)


def test_bad_images():
    with pytest.raises(ValueError, match=r"images must be a batch of shape \(3, 16, 16\)"):
        small()(torch.zeros(3, 16, 16))
    with pytest.raises(TypeError, match=r"images must be .* not torch\.uint8"):
        small()(torch.zeros(1, 3, 16, 16, dtype=torch.uint8))
