import pytest
import torch

from uniaug_gpu.models import ShakeShake, WideResNet, build_model, shake_shake


def parameters(name, classes):
    with torch.device("meta"):
        return sum(p.numel() for p in build_model(name, num_classes=classes).parameters())


@pytest.mark.parametrize(
    ("name", "classes", "millions"),
    [
        ("wrn-40-2", 10, 2.2),  # Zagoruyko and Komodakis
        ("wrn-28-10", 10, 36.5),
        ("wrn-22-8", 10, 17.2),
        ("wrn-16-10", 10, 17.1),
        ("shake-26-2x32d", 10, 2.9),  # Gastaldi
        ("shake-26-2x96d", 10, 26.2),
    ],
)
def test_parameter_counts_round_to_the_papers(name, classes, millions):
    assert round(parameters(name, classes) / 1e6, 1) == millions


@pytest.mark.parametrize(
    ("name", "classes", "count"),
    [
        ("wrn-40-2", 10, 2_243_546),
        ("wrn-28-10", 10, 36_479_194),
        ("resnet-50", 1000, 25_557_032),
        ("resnet-200", 1000, 64_673_832),
    ],
)
def test_parameter_counts_equal_those_of_other_implementations(name, classes, count):
    assert parameters(name, classes) == count


@pytest.mark.parametrize("name", ["wrn-10-1", "wrn-16-3", "shake-8-2x16d", "shake-14-2x5d"])
@pytest.mark.parametrize("size", [(8, 8), (9, 13)])
def test_any_size_gives_logits_and_every_parameter_a_gradient(name, size):
    model = build_model(name, num_classes=7)
    logits = model(torch.randn(4, 3, *size))
    logits.square().sum().backward()
    assert logits.shape == (4, 7)
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


def test_shaking_draws_for_each_image_and_again_for_the_gradient():
    one, other = (torch.full((4000, 2, 1, 1), x, requires_grad=True) for x in (0.0, 1.0))
    mixed = shake_shake._Shake.apply(one, other)
    mixed.sum().backward()
    forward, backward = mixed.detach().squeeze(), other.grad.squeeze()
    assert torch.allclose(one.grad + other.grad, torch.tensor(1.0))
    for shares in (forward, backward):
        assert torch.equal(shares[:, 0], shares[:, 1])
        assert (shares[:, 0].sort().values - torch.linspace(0, 1, 4000)).abs().max() < 0.04
    assert torch.corrcoef(torch.stack((forward[:, 0], backward[:, 0])))[0, 1].abs() < 0.06


def test_shake_shake_is_random_only_in_training():
    model, images = ShakeShake(8, 4), torch.randn(4, 3, 8, 8)
    assert not torch.equal(model(images), model(images))
    assert torch.equal(model.eval()(images), model(images))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: WideResNet(30, 2), r"6n \+ 4, such as 28"),
        (lambda: WideResNet(4, 2), "at least 10"),
        (lambda: WideResNet(16, 0), "width"),
        (lambda: ShakeShake(28, 32), r"6n \+ 2, such as 26"),
        (lambda: build_model("resnet50"), "resnet-50"),
    ],
)
def test_impossible_models_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
