"""The kornia back end, and ops of the user's own."""

import kornia
import pytest
import torch

import uniaug_gpu as ua
from support.draws import blank, even, uniform
from support.images import MEAN, PAPER_OPS, STD, assert_same, entry, mixed
from uniaug_gpu.reference import pillow_batch

# Pillow truncates where floats do not. Blends also start from a base that it has rounded.
LEVELS_AWAY = {"autocontrast": 1, "brightness": 1, "contrast": 1.5, "color": 1.5, "sharpness": 1.5}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", PAPER_OPS)
def test_distance_from_pillow(name, channels):
    images = mixed(20, channels, (24, 30))
    plan = ua.Plan.from_list([[entry(name, n / 19)] for n in range(20)])
    found = ua.apply(images / 255, plan, backend="kornia", fill=0.2) * 255
    expected = pillow_batch(images, plan.tolist(), fill=51).float()
    assert_same(found, expected, plan.tolist(), within=LEVELS_AWAY.get(name, 0) + 0.01)


def test_bilinear_sampling_is_within_a_level():
    images, plan = mixed(2), ua.Plan.from_list([[("rotate", 17.0)], [("shear_y", 0.21)]])
    found = ua.apply(images / 255, plan, backend="kornia", interpolation="bilinear") * 255
    assert_same(found, pillow_batch(images, plan.tolist(), bilinear=True).float(), within=1.01)


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (5, 1)])
def test_tiny_images(size):
    images = mixed(15, 3, size)
    plan = ua.Plan.from_list([[entry(name, 0.6)] for name in PAPER_OPS])
    assert_same(ua.apply(images, plan, backend="kornia"), ua.apply(images, plan), within=2)


def test_nothing_is_rounded_between_ops():
    images = torch.rand(2, 3, 4, 4)
    plan = ua.Plan.from_list([[("brightness", 2**-10), ("brightness", 2**10)]] * 2)
    assert torch.equal(ua.apply(images, plan, backend="kornia"), images)


@pytest.mark.parametrize("name", [n for n in PAPER_OPS if n not in ("posterize", "equalize")])
def test_gradients_are_the_true_ones(name):
    images = (0.35 + 0.3 * torch.rand(1, 3, 4, 5, dtype=torch.float64)).requires_grad_()
    plan = ua.Plan.from_list([[entry(name, 0.6, "default")]])
    assert torch.autograd.gradcheck(lambda x: ua.apply(x, plan, interpolation="bilinear"), images)


@pytest.mark.parametrize("op", [("posterize", 3), ("equalize",)])
def test_gradients_pass_straight_through_stepwise_ops(op):
    images, upstream = torch.rand(1, 3, 20, 20, requires_grad=True), torch.randn(1, 3, 20, 20)
    ua.apply(images, ua.Plan.from_list([[op]])).backward(upstream)
    assert torch.equal(images.grad, upstream)


def test_auto_picks_kornia_for_a_whole_pipeline_that_needs_gradients(device):
    images = (mixed(16) / 255).to(device).requires_grad_()
    steps = [ua.RandomResizedCrop(24), ua.UniformAugment(), ua.RandomCrop(20, 2)]
    steps += [ua.RandomHorizontalFlip(), ua.ColorJitter(0.2, hue=0.1), ua.PCALighting()]
    pipeline = ua.Compose([*steps, ua.Normalize(MEAN, STD), ua.Cutout(4)], seed=0)
    pipeline(images).square().sum().backward()
    assert ua.chosen_backend(images) == "kornia" != ua.chosen_backend(images.detach())
    assert images.grad.isfinite().all()
    assert images.grad.flatten(1).any(1).all()


def blur(images, sigmas):
    return kornia.filters.gaussian_blur2d(images, 5, sigmas[:, None].expand(-1, 2))


BLUR = ua.CustomOp("blur", (0.5, 2.0), blur)


def test_a_custom_op_is_drawn_like_the_others():
    rows = ua.UniformAugment(1, extra_ops=[BLUR], seed=0).sample(blank(16_000)).tolist()
    even([row[0][0] for row in rows if row], [*PAPER_OPS, "blur"])
    uniform([row[0][1] for row in rows if row and row[0][0] == "blur"], 0.5, 2)


def test_a_custom_op_runs_in_order_and_only_on_its_images(engine):
    seen = []
    op = ua.CustomOp("blur", (0.5, 2), lambda x, s: seen.append(s.tolist()) or blur(x, s))
    rows = [[("posterize", 2), ("blur", 1.0)], [("equalize",)], [("blur", 2.0), ("posterize", 2)]]
    images = mixed(3).to(engine.device)
    before = images.clone()
    plan = ua.Plan.from_list(rows, custom=["blur"])
    found = ua.apply(images, plan, extra_ops=[op], backend=engine.backend)

    def blurred(image, sigma):
        return (blur(image[None] / 255, image.new_tensor([sigma]).float())[0] * 255).round().byte()

    equalized = pillow_batch(images[1:2], rows[1:2])[0].to(engine.device)
    expected = [blurred(images[0] & 192, 1), equalized, blurred(images[2], 2) & 192]
    assert_same(found, torch.stack(expected))
    assert seen == [[2.0], [1.0]]
    assert torch.equal(images, before)


def test_built_in_ops_stay_on_the_kernels(traffic):
    plan = ua.Plan.from_list([[("invert",), ("blur", 1.0)]], custom=["blur"])
    ua.apply(mixed(1), plan, extra_ops=[BLUR], backend="triton")
    assert traffic["stored"] >= 3 * 32 * 32


def test_custom_ops_in_a_pipeline_replay_and_pass_gradients():
    dim = ua.CustomOp("dim", (0.1, 0.9), lambda x, factors: x * factors.view(-1, 1, 1, 1))
    policies = [ua.UniformAugment(ranges={}, extra_ops=[op]) for op in (BLUR, dim)]
    steps = [ua.RandomCrop(24), *policies, ua.Normalize(MEAN, STD)]
    images = (mixed(12) / 255).requires_grad_()
    plan = ua.Compose(steps, seed=0).sample(images)
    assert {op[0] for row in plan.tolist() for op in row[1] + row[2]} == {"blur", "dim"}
    found = ua.Compose(steps, seed=0)(images)
    assert torch.equal(found, ua.Compose(steps)(images, plan=plan))
    assert torch.autograd.grad(found.sum(), images)[0].flatten(1).any(1).all()


def test_a_custom_op_that_is_missing_or_misbehaves():
    plan = ua.Plan.from_list([[("blur", 1.0)]], custom=["blur"])
    with pytest.raises(ValueError, match="'blur', which is not among extra_ops"):
        ua.apply(mixed(1), plan)
    with pytest.raises(ValueError, match="blur must return floats of shape"):
        ua.apply(mixed(1), plan, extra_ops=[ua.CustomOp("blur", None, lambda x, _: x[..., 1:])])


def test_backward_through_an_empty_batch():
    images = torch.zeros(0, 3, 8, 8, requires_grad=True)
    ua.Compose([ua.RandAugment(), ua.RandomCrop(4)])(images).sum().backward()
    assert images.grad.shape == images.shape
