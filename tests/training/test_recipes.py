"""What a config means: its defaults, pipeline, schedule and update."""

import copy
import json

import numpy as np
import pytest
import torch

import uniaug_gpu as ua
from support.training import pictures, put
from uniaug_gpu.experiments.data import Split
from uniaug_gpu.experiments.training import RunConfig, Runtime, train
from uniaug_gpu.experiments.training.building import make_model, make_policy
from uniaug_gpu.experiments.training.feeds import ResidentFeed
from uniaug_gpu.experiments.training.learner import Learner
from uniaug_gpu.experiments.training.optimizer import Optimizer
from uniaug_gpu.experiments.training.pipelines import Pipelines, Statistics
from uniaug_gpu.experiments.training.schedule import Schedule


def resolved(**settings):
    return RunConfig(data="unused", **settings).resolved()


def steps(streams=False, **settings):
    config = resolved(**settings)
    pipeline = Pipelines(config, Statistics(), streams).for_training(make_policy(config))
    return " ".join(type(step).__name__.removeprefix("Random") for step in pipeline.transforms)


@pytest.mark.parametrize(
    ("model", "recipe"),
    [
        ("vit-128", (100, 128, "adamw", 1e-3, 0.05, "one-cycle", 0, 0)),
        ("wrn-40-2", (200, 128, "sgd", 0.1, 2e-4, "cosine", 5, 16)),
        ("wrn-28-10", (200, 128, "sgd", 0.1, 5e-4, "cosine", 5, 16)),
        ("shake-26-2x96d", (1800, 128, "sgd", 0.01, 1e-3, "cosine", 5, 16)),
        ("resnet-50", (270, 128, "sgd", 0.05, 1e-4, "step", 0, 0)),
        ("resnet-200", (270, 64, "sgd", 0.025, 1e-4, "step", 0, 0)),
    ],
)
def test_each_model_has_its_recipe(model, recipe):
    names = "epochs batch_size optimizer lr weight_decay schedule clip cutout".split()
    config = resolved(model=model)
    assert tuple(getattr(config, name) for name in names) == recipe
    assert config.resolved() == config


def test_the_steps_around_the_policy_follow_the_recipe_and_can_each_be_switched():
    assert steps() == "UniformAugment Normalize"
    assert steps(policy="none", flip=True, cutout=4) == "HorizontalFlip Normalize Cutout"
    assert steps(model="wrn-40-2") == "UniformAugment Crop HorizontalFlip Normalize Cutout"
    assert steps(model="wrn-40-2", crop=False, flip=False, cutout=0) == "UniformAugment Normalize"
    assert steps(True, policy="rand", crop=True) == "Resize RandAugment Crop Normalize"
    assert steps(True, policy="none", framing="centre") == "ResizedCrop Normalize"
    assert steps(True, model="resnet-50") == (
        "ResizedCrop UniformAugment HorizontalFlip ColorJitter PCALighting Normalize"
    )


CHAINS = [[["Rotate", 0.5, 0.25], ["invert", 1, None]]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"num_ops": 3, "ranges": "wide"}, lambda: ua.UniformAugment(3, ranges="wide")),
        ({"ranges": "ranges.json"}, lambda: ua.UniformAugment(ranges={"rotate": (-5, 5)})),
        (
            {"policy": "trivial-wide", "bins": 5, "interpolation": "bilinear", "fill": [1, 2, 3]},
            lambda: ua.TrivialAugmentWide(5, "bilinear", (1, 2, 3)),
        ),
        ({"policy": "trivial", "space": "wide"}, lambda: ua.TrivialAugment("wide")),
        ({"policy": "rand", "num_ops": 1, "magnitude": 20}, lambda: ua.RandAugment(1, 20)),
        (
            {"policy": "timm", "auto_augment": "rand-m7-n3"},
            lambda: ua.create_transform(
                8, True, auto_augment="rand-m7-n3", interpolation="bicubic"
            ).transforms[2],
        ),
        ({"policy": "auto"}, lambda: ua.AutoAugment("cifar10")),
        ({"policy": "auto", "model": "resnet-50"}, lambda: ua.AutoAugment("imagenet")),
        (
            {"policy": "file", "policy_file": "chains.json", "magnitudes": "level"},
            lambda: ua.SubPolicies(CHAINS, magnitudes="level"),
        ),
    ],
)
def test_a_policy_gets_its_options(tmp_path, monkeypatch, settings, expected):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "ranges.json", '{"rotate": [-5, 5]}\r\n'.encode("utf-16"))
    put(tmp_path / "chains.json", json.dumps(CHAINS).encode("utf-8-sig"))
    images = torch.from_numpy(pictures(32)[0]).permute(0, 3, 1, 2)
    policies = make_policy(resolved(**settings)), expected()
    assert torch.equal(*(ua.Compose([policy], seed=0)(images) for policy in policies))


def test_a_vit_gets_its_masks():
    def kinds(**settings):
        return make_model(resolved(depth=3, heads=2, **settings), 10).config.mask_kinds

    assert kinds(local_heads=1, local_layers=2) == (("local", "global"),) * 2 + (("global",) * 2,)
    assert kinds(local_heads=0, local_layers=0) == (("global",) * 2,) * 3
    assert all(kinds(attention=kind) == ((kind,) * 2,) * 3 for kind in ("local", "sparse", "band"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"epochs": 2.5}, "epochs must be an integer"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"lr": float("nan")}, "lr must be a finite"),
        ({"flip": "no"}, "flip must be a bool"),
        ({"epochs": 2, "steps": 9}, "epochs does not apply"),
        ({"model": "vit"}, "vit-64, vit-128"),
        ({"model": "wrn-30-2"}, r"6n \+ 4"),
        ({"model": "wrn-16-2", "heads": 2}, "heads does not apply to model='wrn-16-2'"),
        ({"policy": "trivial-augment"}, "'trivial-wide'"),
        ({"magnitude": 3}, "magnitude does not apply to policy='uniform'"),
        ({"policy": "rand", "magnitude": 31}, "magnitude must be from 0 to 30"),
        ({"policy": "file"}, "needs policy_file"),
        ({"ranges": "wider"}, "neither a file nor one of narrow"),
        ({"fill": (0, 300, 0)}, "fill must be"),
        ({"originals": True}, "copies of 2 or more"),
        ({"local_heads": 2}, "both local_heads and local_layers"),
        ({"local_heads": 5, "local_layers": 1}, "a layer has 4 heads"),
        ({"local_heads": 1, "local_layers": 7}, "there are 6 layers"),
        ({"local_heads": 1, "local_layers": 1, "attention": "band"}, "does not go with"),
        ({"image_size": 30}, "multiple of patch_size"),
        ({"data": "cifar-10"}, "neither a path that exists nor one of cifar10"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_loaded_or_made(tmp_path, settings, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        train(RunConfig(**{"data": "cifar10"} | settings), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_precision_suits_the_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    for capability, precision in (((9, 0), "bf16"), ((7, 5), "fp16")):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, c=capability: c)
        assert Runtime().chosen_precision(torch.device("cuda")) == precision
    with pytest.raises(ValueError, match="T4 has no bf16"):
        Runtime(precision="bf16").chosen_precision(torch.device("cuda"))
    with pytest.raises(ValueError, match="needs GPU 99"):
        Runtime(device="cuda:99").chosen_device()


def test_one_cycle_is_torchs():
    schedule = Schedule.of(resolved(epochs=8), 2000)
    optimizer = torch.optim.SGD([torch.zeros(1)])
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=120)
    for step in range(schedule.steps):
        assert schedule.rate(step) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


def test_the_published_schedules_warm_up_and_scale_with_processes():
    cosine = Schedule.of(resolved(model="wrn-40-2"), 50_000)
    rates = [cosine.rate(step) for step in (974, 1949, 39_975, 77_999)]
    assert (cosine.steps, rates) == (78_000, pytest.approx([0.05, 0.1, 0.05, 0], abs=1e-8))
    drops = Schedule.of(resolved(model="resnet-50"), 8 * 128, processes=8)
    rates = [drops.rate(epoch) for epoch in (0, 5, 89, 90, 179, 180, 239, 240)]
    assert rates == pytest.approx([0.08, 0.4, 0.4, 0.04, 0.04, 0.004, 0.004, 0.0004])


@pytest.mark.parametrize("kind", ["one-cycle", "cosine", "step"])
@pytest.mark.parametrize("warmup", [None, 0, 0.3, 99])
def test_short_runs_have_sound_rates(kind, warmup):
    for count in range(1, 9):
        schedule = Schedule.of(resolved(schedule=kind, steps=count, warmup_epochs=warmup), 300)
        rates = [schedule.rate(step) for step in range(count)]
        assert 0 < min(rates) <= max(rates) <= 1e-3
        assert max(rates) >= 1e-5


@pytest.mark.parametrize("scale_loss", [False, True])
@pytest.mark.parametrize("model", ["wrn-10-1", "shake-8-2x4d"])
def test_sgd_clips_a_loss_that_has_the_l2_term(model, scale_loss):
    config = resolved(model=model, weight_decay=0.1, clip=0.5)
    ours, images = make_model(config, 3).eval(), torch.randn(4, 3, 8, 8)
    plain = copy.deepcopy(ours)
    optimizer = Optimizer(ours, config, scale_loss)
    optimizer.rate.fill_(0.1)
    reference = torch.optim.SGD(plain.parameters(), 0.1, 0.9, nesterov=True)
    decayed = [p for name, p in plain.named_parameters() if "norm" not in name or "shake" in model]
    for _ in range(3):
        optimizer.update(ours(images).square().mean())
        reference.zero_grad()
        (plain(images).square().mean() + 0.05 * sum(p.square().sum() for p in decayed)).backward()
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5) > 0.5
        reference.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_an_overflowing_first_step_is_skipped_and_harms_nothing():
    config = resolved(model="wrn-10-1")
    model, images = make_model(config, 3).eval(), torch.randn(4, 3, 8, 8)
    optimizer, before = Optimizer(model, config, True), copy.deepcopy(model.state_dict())
    optimizer.rate.fill_(0.1)
    optimizer.update(model(images).sum() * 1e38)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    optimizer.update(model(images).sum())
    assert 0 < (model.head.bias - before["head.bias"]).abs().max() < 1


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("originals", [False, True])
def test_copies_are_fixed_or_fresh_and_may_keep_the_originals(fixed, originals):
    images, labels = pictures(16)
    split = Split(images.transpose(0, 3, 1, 2).copy(), labels)
    config = resolved(
        policy="rand", image_size=8, copies=3, fixed_copies=fixed, originals=originals
    )
    pipelines = Pipelines(config, Statistics((0,), (1 / 255,)))
    feed = ResidentFeed(split, pipelines, make_policy(config), 48, torch.device("cpu"))
    epochs = [feed.batch() for epoch in (0, 1) for _ in feed.stage(np.arange(48)[None], epoch)]
    first, second = (batch.round().byte().view(3, 16, 3, 8, 8).numpy() for batch, _ in epochs)
    assert epochs[1][1].tolist() == labels.tolist() * 3
    assert np.array_equal(first, second) == fixed
    assert np.array_equal(second[0], split.images) == originals
    assert not np.array_equal(first[1], first[2])


@pytest.mark.parametrize("mixing", [{"mixup": 1}, {"cutmix": 1}, {"mixup": 1, "cutmix": 1}, {}])
def test_the_loss_is_of_smoothed_labels_that_follow_the_pixels(mixing):
    labels = np.arange(16) % 3
    split = Split(
        np.eye(3, dtype=np.uint8)[labels, :, None, None].repeat(8, 2).repeat(8, 3) * 255, labels
    )
    config = resolved(policy="none", image_size=8, depth=1, copies=2, label_smoothing=0.3, **mixing)
    pipelines, cpu = Pipelines(config, Statistics((0,), (1,)), classes=3), torch.device("cpu")
    feed, model = ResidentFeed(split, pipelines, None, 24, cpu), make_model(config, 3)
    next(feed.stage(np.arange(8, 32)[None], 0))
    batch = feed.batch()
    shares = batch[0].mean((2, 3))  # each class lights one channel
    assert (shares.amax(1).min() < 0.9) == bool(mixing)
    expected = -((0.7 * shares + 0.1) * model(batch[0]).log_softmax(1)).sum(1).mean()
    learner = Learner(model, config, lambda: batch, cpu, torch.float32)
    learner.step(0)
    assert learner.totals[0].item() == pytest.approx(expected.item(), rel=1e-5)


def test_statistics_are_those_of_the_training_images():
    images = pictures(30)[0].transpose(0, 3, 1, 2).copy()
    images[:, 2] = 9
    found = Statistics.of(Split(images, np.zeros(30)))
    assert found.mean == pytest.approx(images.mean((0, 2, 3)) / 255, abs=1e-4)
    assert found.std == pytest.approx([*images.std((0, 2, 3))[:2] / 255, 0.01], abs=1e-4)
