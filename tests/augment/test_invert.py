"""Predictions go back to where they were."""

import random

import pytest
import torch

import uniaug_gpu as ua
from support.images import mixed

STEPS = [
    *(ua.RandomHorizontalFlip, ua.RandomVerticalFlip, ua.RandomZoomOut, ua.RandomInvert),
    lambda: ua.RandomCrop((50, 60), 9, True),
    lambda: ua.Pad((3, 10, -6, 0)),
    lambda: ua.Resize((75, 100)),
    lambda: ua.RandomResizedCrop((72, 80), (0.5, 1)),
    lambda: ua.RandomScaledCrop((80, 96), (0.7, 1.5)),
    lambda: ua.RandomAffine(30, (0.2, 0.2), (0.8, 1.3), (-9, 9, -9, 9), "bilinear"),
    lambda: ua.RandomPerspective(0.4, 0.8),
    lambda: ua.RandomRotation(180, "bilinear", expand=True),
    lambda: ua.SubPolicies([[("rotate", 1, 25), ("shear_x", 1, 0.3)]], interpolation="bilinear"),
    lambda: ua.RandomChoice([ua.RandomResize(50, 70), ua.Letterbox(64)]),
    lambda: ua.Lambda(torch.clone, moves=False),
]


def ramps(size):
    """Each pixel holds its own x and y over 128, and a one."""
    y, x = torch.meshgrid(*(torch.arange(side) + 0.5 for side in size), indexing="ij")
    return torch.stack([x / 128, y / 128, torch.ones_like(x)])


@pytest.mark.parametrize("seed", range(6))
def test_forward_and_back_returns_points_and_maps(seed):
    chance, seen = random.Random(seed), 0
    for turn in range(10):
        chosen = [build() for build in chance.choices(STEPS, k=chance.randint(1, 4))]
        pipeline = ua.Compose(chosen, seed=turn)
        sizes = [(chance.randint(50, 90), chance.randint(50, 90)) for _ in range(3)]
        images = [ramps(size) for size in sizes] if turn % 2 else ramps(sizes[0]).repeat(3, 1, 1, 1)
        points, plan = torch.rand(3, 5, 2) * 50, pipeline.sample(images)
        views, moved = pipeline(images, keypoints=points, plan=plan)
        maps, back = pipeline.invert(images, plan, maps=views, keypoints=moved)
        torch.testing.assert_close(back, points, rtol=0, atol=0.01)
        if any(isinstance(step, ua.RandomInvert) for step in chosen):
            continue
        # A policy's two ops each cut values to 8 bits, and a level is half a pixel here.
        bound = 0.05 + 0.6 * sum(isinstance(step, ua.SubPolicies) for step in chosen)
        for image, found in zip(images, maps, strict=True):
            is_clear = found[2] > 0.9999  # of the padding, and not NaN
            errors = (found - image)[:2, is_clear].abs() * 128
            assert errors.numel() == 0 or errors.median() < bound, pipeline
            seen += int(is_clear.sum())
    assert seen > 40_000


def test_flips_and_crops_come_back_exactly_and_the_rest_is_marked(engine):
    images = mixed(2, 3, (12, 16)).to(engine.device)
    steps = ua.RandomHorizontalFlip(1), ua.CenterCrop(8), ua.Pad(2, padding_mode="reflect")
    pipeline = ua.Compose(steps, backend=engine.backend)
    plan = pipeline.sample(images)
    views, box = pipeline(images, plan=plan), torch.tensor([[[0.0, 3, 5, 12]]] * 2)
    given = {"maps": views / 255, "masks": views[:, 0].long(), "boxes": box}
    maps, masks, boxes = pipeline.invert(images, plan, **given, ignore_index=-1)
    expected = torch.full_like(masks, -1)
    expected[:, 2:10, 4:12] = images[:, 0, 2:10, 4:12]
    assert masks.equal(expected)
    assert maps[:, 0].isnan().equal(expected < 0)
    torch.testing.assert_close(maps[..., 2:10, 4:12], images[..., 2:10, 4:12] / 255)
    assert boxes.tolist() == [[[9, 3, 12, 10]]] * 2
    with pytest.raises(ValueError, match="pass ignore_index"):
        pipeline.invert(images, plan, masks=given["masks"])


def test_maps_of_any_resolution_one_image_and_gradients():
    image, pipeline = ramps((40, 80)), ua.Letterbox(64)
    plan = pipeline.sample(image)
    logits = torch.nn.functional.avg_pool2d(pipeline(image), 4).requires_grad_()
    found = pipeline.invert(image, plan, maps=logits)
    torch.testing.assert_close(found[:, 4:-4, 4:-4], image[:, 4:-4, 4:-4], rtol=0, atol=2e-3)
    assert torch.autograd.grad(found.sum(), logits)[0].sum() == pytest.approx(image.numel())
    assert pipeline.invert(image, plan, maps=logits[0].half()).shape == (40, 80)


def test_each_view_goes_back_by_its_own_maps():
    images, crops = mixed(2, 3, (12, 16)) / 255, ua.TenCrop((7, 9))
    plan = crops.sample(images)
    maps = crops.invert(images, plan, maps=crops(images))
    torch.testing.assert_close(torch.stack(maps).nanmean(0), images)
    assert [int((~own[0, 0].isnan()).sum()) for own in maps] == [63] * 10
    points = [torch.tensor([[[1.0, 1], [5, 1]]] * 2)] * 10
    found = crops.invert(images, plan, keypoints=points, flip_pairs=[(0, 1)])
    assert [found[view][0].tolist() for view in (1, 5)] == [[[8, 1], [12, 1]], [[11, 1], [15, 1]]]


@pytest.mark.parametrize(
    ("step", "given", "message"),
    [
        (ua.Mosaic(8), {"maps": torch.zeros(2, 8, 8)}, "several images"),
        (ua.CutMix(), {"maps": torch.zeros(2, 8, 8)}, "several images"),
        (ua.Compose([torch.fliplr]), {"maps": torch.zeros(2, 8, 8)}, "moves=False"),
        (ua.Pad(1), {"maps": torch.zeros(2, 8, 8).long()}, "must be floats"),
        (ua.Pad(1), {"maps": torch.zeros(3, 8, 8)}, "for each image"),
        (ua.Pad(1), {}, "needs maps="),
        (ua.FiveCrop(4), {"maps": [torch.zeros(2, 8, 8)]}, "there are 5 views"),
    ],
)
def test_errors_name_their_cause(step, given, message):
    images = mixed(2, 3, (8, 8))
    with pytest.raises((ValueError, TypeError), match=message):
        step.invert(images, step.sample(images), **given)
