"""Triton erases with noise in its stores, and finishes both images where it mixes them."""

import pytest
import torch

import uniaug_gpu as ua
from support.images import MEAN, STD, mixed

NOISE = {"p": 0.7, "scale": (0.1, 0.4), "value": "random"}
TIMM = {"is_training": True, "re_prob": 0.7, "re_count": 2, "color_jitter": 0}


def assert_as_torch(device, steps, images, **more):
    found, expected = (ua.Compose(steps(), seed=1, backend=name) for name in ("triton", "torch"))
    on_device = {name: value.to(device) for name, value in more.items()}
    assert found(images.to(device), **on_device).cpu().equal(expected(images, **more))


def either():
    return ua.RandomChoice([ua.MixUp(), ua.CutMix()])


@pytest.mark.parametrize(
    ("before", "size"),
    [
        (lambda: ua.RandAugment(), (24, 28)),
        (lambda: ua.RandAugment(), (66, 70)),
        (lambda: ua.RandomResizedCrop(20), (24, 28)),
        (lambda: ua.RandomRotation(20), (24, 28)),
    ],
    ids=["one program", "tiled", "resize", "view"],
)
def test_every_store_erases_with_noise(device, before, size):
    def steps():
        return [before(), ua.Normalize(MEAN, STD, dtype=torch.float16), ua.RandomErasing(**NOISE)]

    assert_as_torch(device, steps, mixed(4, 3, size))


@pytest.mark.parametrize(
    "steps",
    [
        lambda: [ua.ToTensor(), either()],
        lambda: [ua.RandAugment(), ua.ToTensor(), ua.Normalize(MEAN, STD), ua.Cutout(9), either()],
        lambda: [
            ua.Normalize(MEAN, STD, dtype=torch.bfloat16),
            ua.RandomErasing(**NOISE),
            either(),
        ],
        lambda: [ua.Cutout(9), ua.ToTensor(), either(), ua.Normalize(MEAN, STD), ua.Cutout(5)],
        lambda: [ua.create_transform(20, re_mode="rand", **TIMM), either()],
        lambda: [ua.create_transform(20, re_mode="pixel", **TIMM), ua.MixUp(), ua.CutMix()],
    ],
)
def test_mixing_finishes_each_image_with_its_own_draws(device, steps):
    index = torch.tensor([5, 0, 0, 3, 1, 7, 2, 6])
    assert_as_torch(device, steps, mixed(8, 3, (24, 28)), index=index)


def test_the_same_for_clips_of_many_bands(device):
    def steps():
        normalize = ua.Normalize([0.1, 0.2, 0.3, 0.4, 0.5], 0.3)
        erases = [ua.RandomErasing(0.7, value=[n, 2, 3, 4, 5]) for n in range(3)]
        return [normalize, *erases, ua.RandomErasing(**NOISE), either(), *erases, *erases]

    clips = torch.randint(256, (4, 2, 5, 12, 14), dtype=torch.uint8)
    assert_as_torch(device, steps, clips)
