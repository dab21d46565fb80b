"""RandomResizedCrop against Pillow and torchvision."""

import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

import uniaug_gpu as ua
from support.images import assert_same, mixed, needs_pillow_13
from uniaug_gpu.reference import from_pillow, pillow_step, to_pillow

MODES = ["bilinear", "bicubic"]


def boxes(plan):
    return plan.values[:, 0].int().tolist()


def by_pillow(images, plan, size, mode):
    results = []
    for image, (top, left, height, width) in zip(images, boxes(plan), strict=True):
        picture = to_pillow(image).crop((left, top, left + width, top + height))
        results.append(from_pillow(picture.resize(size[::-1], Image.Resampling[mode.upper()])))
    return torch.stack(results)


def by_torchvision(images, plan, size, mode):
    pairs = zip(images, boxes(plan), strict=True)
    return torch.stack(
        [F.resized_crop(i, *b, list(size), InterpolationMode(mode)) for i, b in pairs]
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("channels", "source", "size"),
    [(3, (60, 45), (12, 16)), (1, (9, 14), (20, 35)), (3, (1, 1), (2, 3))],
)
@needs_pillow_13
def test_uint8_equals_pillow_and_is_near_torchvision(engine, mode, channels, source, size):
    images = mixed(3 if engine.interpreted else 40, channels, source)
    crop = ua.RandomResizedCrop(size, interpolation=mode, backend=engine.backend)
    plan = crop.sample(images.to(engine.device))
    found = crop(images.to(engine.device), plan=plan)
    assert_same(found, by_pillow(images, plan, size, mode))
    assert_same(found, by_torchvision(images, plan, size, mode), within=2)


@pytest.mark.parametrize("mode", MODES)
def test_floats_are_not_rounded(engine, mode):
    images = torch.randn(2, 3, 30, 24).contiguous(memory_format=torch.channels_last)
    crop = ua.RandomResizedCrop((10, 18), interpolation=mode, backend=engine.backend)
    plan = crop.sample(images.to(engine.device))
    found = crop(images.to(engine.device), plan=plan)
    assert_same(found, by_torchvision(images, plan, (10, 18), mode), within=2e-5)
    assert found.is_contiguous(memory_format=torch.channels_last)


def test_a_list_of_different_sizes(engine):
    sizes = [(20, 31), (44, 9), (20, 31), (5, 60)]
    images = [mixed(2, 3, size, seed)[seed % 2] for seed, size in enumerate(sizes)]
    steps = [ua.RandomResizedCrop(12), ua.RandomHorizontalFlip(1), ua.RandAugment(0)]
    pipeline, there = (
        ua.Compose(steps, backend=engine.backend),
        [i.to(engine.device) for i in images],
    )
    plan = pipeline.sample(there)
    for (height, width), (top, left, tall, wide) in zip(sizes, boxes(plan), strict=True):
        assert 0 <= top < top + tall <= height
        assert 0 <= left < left + wide <= width
    assert_same(pipeline(there, plan=plan), by_pillow(images, plan, (12, 12), "bilinear").flip(3))


LISTS = {
    "narrow": lambda: [mixed(2, 3, size)[1] for size in ((9, 1), (7, 2), (1, 40), (30, 3))],
    "interleaved": lambda: [
        mixed(2, 3, size).contiguous(memory_format=torch.channels_last)[1]
        for size in ((9, 31), (25, 90))
    ],
    "strided": lambda: [mixed(2, 3, (20, 40))[1, :, ::2, ::3], mixed(2, 3, (9, 14))[1].mT],
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_in_any_layout(engine, name):
    images = LISTS[name]()
    there = [
        torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=engine.device).copy_(x)
        for x in images
    ]
    crop = ua.RandomResizedCrop((6, 7), interpolation="bicubic", seed=0, backend=engine.backend)
    plan = crop.sample(there)
    assert_same(crop(there, plan=plan), by_pillow(images, plan, (6, 7), "bicubic"))


@pytest.mark.parametrize("padding", ["constant", "reflect"])
def test_crops_and_flips_after_a_resize(engine, padding):
    def pipeline(backend):
        crop = ua.RandomCrop((9, 14), 3, fill=(1, 2, 3), padding_mode=padding)
        flips = ua.RandomVerticalFlip(), ua.RandomHorizontalFlip()
        finish = ua.Normalize(0.5, 0.2), ua.RandomErasing(0.8)
        return ua.Compose(
            [ua.RandomResizedCrop(12), crop, *flips, *finish], seed=2, backend=backend
        )

    images = mixed(4 if engine.interpreted else 40, 3, (17, 25))
    assert_same(pipeline(engine.backend)(images.to(engine.device)), pipeline("torch")(images))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("source", "side"), [((215, 286), 16), pytest.param((3000, 4000), 224, marks=pytest.mark.gpu)]
)
def test_a_large_reduction(device, source, side, mode):
    images = mixed(1, 1, source)
    crop = ua.RandomResizedCrop(side, (0.9, 1), interpolation=mode, seed=0, backend="triton")
    plan = crop.sample(images.to(device))
    assert_same(crop(images.to(device), plan=plan), by_pillow(images, plan, (side, side), mode))


@pytest.mark.parametrize("mode", [MODES[0], pytest.param(MODES[1], marks=pytest.mark.gpu)])
def test_at_imagenet_size(device, mode):
    images = mixed(32 if device.type == "cuda" else 1, 3, (375, 500))
    crop = ua.RandomResizedCrop(224, interpolation=mode, backend="triton")
    plan = crop.sample(images.to(device))
    assert_same(crop(images.to(device), plan=plan), by_pillow(images, plan, (224, 224), mode))


def test_a_list_must_agree_in_channels():
    with pytest.raises(ValueError, match=r"image 1 is \(1, 8, 8\)"):
        ua.RandomResizedCrop(4)([torch.zeros(3, 8, 8), torch.zeros(1, 8, 8)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("size", [20, 13])
def test_nan_and_infinity_spread_as_in_pillow(engine, size):
    images = torch.rand(1, 1, 20, 20)
    images[0, 0, 5, 5], images[0, 0, 14, 12] = torch.nan, torch.inf
    crop = ua.RandomResizedCrop(size, backend=engine.backend).eval()
    found = crop(images.to(engine.device))[0].cpu()
    if size == 20:  # Pillow skips a resize to the same size, and we weigh a neighbour by 0
        assert found.isnan().sum() == 7
    else:
        expected = pillow_step(crop._step, images[0], [("resized_crop", 0, 0, 20, 20)])
        torch.testing.assert_close(found, expected, equal_nan=True)
