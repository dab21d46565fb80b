"""Resizes as torch does them: without antialiasing, and in pipelines that work on tensors."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate
from torchvision.transforms import InterpolationMode, v2

import uniaug_gpu as ua
from support.images import assert_same, needs_pillow_13
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import from_pillow, to_pillow

MODES = "nearest", "bilinear", "bicubic"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_without_antialiasing_it_is_interpolate(engine, mode, dtype):
    rng = np.random.default_rng(len(mode))
    for _ in range(1 if engine.interpreted else 30):
        size = tuple(rng.integers(2, 20, 2).tolist())
        sides = [(1, 2), (47, 5), *rng.integers(1, 40, (2, 2)).tolist()]
        images = [torch.randint(64, 192, (3, *own)).to(dtype) for own in sides]
        there = [image.to(engine.device) for image in images]
        found = ua.Resize(size, mode, antialias=False, backend=engine.backend)(there)
        expected = torch.cat([interpolate(x[None].float(), size, mode=mode) for x in images])
        rounding = 1.25 if dtype == torch.uint8 else 2e-3
        assert_same(found.float(), expected, within=0 if mode == "nearest" else rounding)
        if dtype == torch.uint8:
            assert_same(found, ua.Resize(size, mode, antialias=False, backend="torch")(images))


def test_masks_follow_torchs_nearest(engine):
    images = torch.randint(256, (2, 1, 31, 50), dtype=torch.uint8, device=engine.device)
    scaled = v2.RandomResize(9, 40, InterpolationMode.NEAREST), v2.RandomCrop(9)
    for steps in (scaled, [v2.RandomResizedCrop(14, interpolation=InterpolationMode.NEAREST)]):
        pipeline = ua.from_torchvision(v2.Compose(steps), seed=0, backend=engine.backend)
        assert_same(*pipeline(images, masks=images, ignore_index=0))


@pytest.mark.parametrize("antialias", [True, False, None])
@pytest.mark.parametrize("mode", [*MODES, "nearest-exact"])
@pytest.mark.filterwarnings("ignore:Anti-alias")
@needs_pillow_13
def test_a_converted_resize_is_torchs_on_tensors_and_pillows_before(mode, antialias):
    picture = to_pillow(photo_crops(1, 3, (91, 33))[0])
    resize = v2.Resize((21, 27), InterpolationMode(mode), antialias=antialias)
    for steps, within in (([v2.ToImage(), resize], 2), ([resize, v2.ToImage()], 0)):
        theirs = v2.Compose(steps)
        ours = ua.from_torchvision(theirs)
        assert "PerImage" not in repr(ours)
        assert_same(ours(picture), theirs(picture).data, within=within)
    alone, image = ua.from_torchvision(resize), from_pillow(picture)
    assert_same(alone(picture), from_pillow(resize(picture)))
    assert_same(alone(image), resize(image), within=2)
