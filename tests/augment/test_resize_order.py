"""Resizes against one call of Pillow 13's, which chooses an order and adds its way to ties."""

import numpy as np
import pytest
import torch
from PIL import Image

import uniaug_gpu as ua
from support.images import assert_same, needs_pillow_13
from uniaug_gpu import reference

MODES = "nearest", "bilinear", "bicubic"
LAYOUTS = (
    lambda image: image,
    lambda image: image.permute(1, 2, 0).contiguous().permute(2, 0, 1),
    lambda image: image.mT.contiguous().mT,
)


def noise(channels, size):
    return torch.randint(256, (channels, *size), dtype=torch.uint8)


def by_pillow(planes, box, size, mode):
    top, left, height, width = box
    pictures = (Image.fromarray(plane.numpy()) for plane in planes)
    crops = (picture.crop((left, top, left + width, top + height)) for picture in pictures)
    resized = [crop.resize(size[::-1], Image.Resampling[mode.upper()]) for crop in crops]
    return torch.from_numpy(np.stack(resized))


def on(engine, tensors):
    return [
        torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=engine.device).copy_(x)
        for x in tensors
    ]


def check(engine, module, images, boxes, size, mode, **options):
    masks = [noise(1, image.shape[1:]) for image in images]
    found, moved = module(on(engine, images), masks=on(engine, masks), **options)
    for row, box in enumerate(boxes):
        assert_same(found[row], by_pillow(images[row], box, size, mode))
        assert_same(moved[row], by_pillow(masks[row], box, size, "nearest"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("crops", [False, True])
@needs_pillow_13
def test_seeded_sizes_with_masks(engine, mode, crops):
    rng = np.random.default_rng([crops, len(mode)])
    lists, count, longest = (1, 4, 30) if engine.interpreted else (20, 25, 120)
    for number in range(lists):
        size, channels = tuple(rng.integers(1, longest // 2, 2).tolist()), (3, 3, 3, 1)[number % 4]
        sides = rng.integers(1, longest, (count, 2)).tolist()
        images = [LAYOUTS[number % 3](noise(channels, own)) for own in sides]
        kind = ua.RandomResizedCrop if crops else ua.Resize
        module = kind(size, interpolation=mode, seed=number, backend=engine.backend)
        plan = module.sample(on(engine, images))
        boxes = plan.values[:, 0].int().tolist() if crops else [(0, 0, *own) for own in sides]
        check(engine, module, images, boxes, size, mode, plan=plan)


@pytest.mark.parametrize("layout", range(len(LAYOUTS)))
@pytest.mark.parametrize("mode", MODES[1:])
@needs_pillow_13
def test_either_side_of_the_rule(engine, mode, layout):
    sides = [(12, 11), (13, 11), (6, 4), (7, 4), (40, 21)]  # the first and third go across first
    images = [LAYOUTS[layout](noise(3, own)) for own in sides]
    module = ua.Resize((6, 8), mode, backend=engine.backend)
    check(engine, module, images, [(0, 0, *own) for own in sides], (6, 8), mode)


def test_ties_in_a_mask(engine):
    labels = torch.arange(640, device=engine.device).expand(1, 2, 640)
    expected = by_pillow(labels.int().cpu(), (0, 0, 2, 640), (2, 224), "nearest")[0]
    assert (expected[0] != torch.arange(1, 448, 2) * 640 // 448).sum() == 20
    for turned in (torch.clone, lambda planes: planes.mT):
        masks, size = turned(labels), turned(expected).shape
        _, found = ua.Resize(size, backend=engine.backend)(masks[None].byte(), masks=masks)
        assert_same(found[0], turned(expected).long())


@pytest.mark.parametrize("mode", MODES)
def test_a_window_of_an_image_that_goes_down_first(engine, mode):
    """The whole image decides the order, though only the crop's pixels are computed."""
    images = torch.stack([noise(3, (90, 14)) for _ in range(3)])
    scaled = ua.RandomScaledCrop((9, 10), (0.4, 0.9), mode, fill=7)
    for steps in ([scaled], [ua.Resize((40, 8), mode), ua.RandomCrop((9, 10), 3)]):
        pipeline = ua.Compose([*steps, ua.RandomVerticalFlip()], seed=1, backend=engine.backend)
        there = images.to(engine.device)
        plan = pipeline.sample(there)
        found, moved = pipeline(there, masks=there, plan=plan, ignore_index=255)
        for row, (image, mask) in enumerate(zip(images, images, strict=True)):
            for step, own in zip(pipeline.transforms, plan.steps, strict=True):
                image = reference.pillow_step(step._step, image, own.tolist()[row])
                mask = reference.pillow_labels(step._step, mask, own.tolist()[row], 255)
            assert_same(found[row], image)
            assert_same(moved[row], mask)


@needs_pillow_13
def test_the_reference_leads_an_older_pillow_to_the_same_bytes(monkeypatch):
    monkeypatch.setattr(reference, "_OLDER_PILLOW", True)
    step = ua.Resize((6, 8), "bicubic")._step
    for size in ((12, 11), (13, 11), (5, 30)):
        image, box = noise(3, size), (0, 0, *size)
        found = reference.pillow_step(step, image, [("resized_crop", *box)])
        assert_same(found, by_pillow(image, box, (6, 8), "bicubic"))
