"""Segmentation masks follow the geometry, and a clip's frames share one draw."""

import copy

import pytest
import torch
from torch.nn.functional import interpolate

import uniaug_gpu as ua
from support.images import assert_same, mixed, random_rows
from uniaug_gpu.reference import pillow_batch

GEOMETRY = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_masks_get_the_geometry_alone_with_nearest_sampling(engine, interpolation):
    chains = [(name, "equalize", "cutout", "rotate", "invert") for name in GEOMETRY]
    plan = ua.Plan.from_list(random_rows(chains, ranges="default"))
    images, masks = mixed(5, 1, (14, 18)).to(engine.device), torch.randint(200, (5, 14, 18))
    options = {"backend": engine.backend, "interpolation": interpolation}
    _, found = ua.apply(images, plan, masks=masks.to(engine.device), **options, ignore_index=255)
    rows = [[op for op in row if op[0] in GEOMETRY] for row in plan.tolist()]
    assert_same(found, pillow_batch(masks[:, None].byte(), rows, fill=255)[:, 0].long())


@pytest.mark.parametrize(
    ("dtype", "ignore"),
    [(torch.int64, -100), (torch.uint8, 255), (torch.float32, -1.5), (torch.bool, 0)],
)
def test_masks_stay_aligned_through_a_pipeline(engine, dtype, ignore):
    images = torch.randint(1, 256, (6, 3, 14, 18), dtype=torch.uint8, device=engine.device)
    turns = ua.UniformAugment(3, ranges={name: ua.RANGES["default"][name] for name in GEOMETRY})
    steps = [ua.RandomCrop(15, 2, padding_mode="reflect"), ua.RandomVerticalFlip(), turns]
    steps += [ua.RandomHorizontalFlip(), ua.RandomCrop((12, 16), 2)]
    pipeline, index = ua.Compose(steps, backend=engine.backend), torch.tensor([5, 0, 0, 2])
    found, masks = pipeline(images, masks=images[:, :2].to(dtype), index=index, ignore_index=ignore)
    assert (found == 0).any()
    assert_same(masks, found[:, :2].to(dtype).masked_fill(found[:, :2] == 0, ignore))


def test_masks_of_a_list_are_resized_with_nearest_sampling(engine):
    masks = [torch.randint(99, size, device=engine.device) for size in [(20, 31), (9, 40)]]
    images = [torch.zeros(3, *mask.shape, device=engine.device) for mask in masks]
    crop = ua.RandomResizedCrop((8, 16), backend=engine.backend)
    plan = crop.sample(images)
    _, found = crop(images, masks=masks, plan=plan)
    for own, mask, (y, x, h, w) in zip(found, masks, plan.values[:, 0].int().tolist(), strict=True):
        box = mask[None, None, y : y + h, x : x + w].float()
        assert torch.equal(own, interpolate(box, (8, 16), mode="nearest-exact")[0, 0].long())


def test_a_clip_has_one_plan_and_each_frame_its_own_statistics(path):
    clips = mixed(6, 3, (16, 20)).view(2, 3, 3, 16, 20)
    plan = ua.Plan.from_list([[("rotate", 9), ("equalize",)], [("contrast", 0.4)]])
    rows = [row for row in plan.tolist() for _ in range(3)]
    assert_same(path.apply(clips, plan).flatten(0, 1), pillow_batch(clips.flatten(0, 1), rows))


def test_clips_with_an_index_and_masks(engine):
    clips = mixed(6, 3, (12, 12)).view(3, 2, 3, 12, 12).to(engine.device)
    masks, index = clips[:, :, 0].long(), torch.tensor([2, 0])
    steps = [ua.RandomResizedCrop(10), ua.RandAugment(), ua.RandomCrop(8, 1), ua.Normalize(0, 1)]
    pipeline = ua.Compose(steps, seed=0, backend=engine.backend)
    frames = [
        copy.deepcopy(pipeline)(
            clips[:, frame], masks=masks[:, frame], index=index, ignore_index=255
        )
        for frame in range(2)
    ]
    for found, own in zip(
        pipeline(clips, masks=masks, index=index, ignore_index=255),
        zip(*frames, strict=True),
        strict=True,
    ):
        assert_same(found, torch.stack(own, 1))


def test_bool_masks_are_false_outside_by_default(engine):
    masks = torch.ones(1, 2, 2, dtype=torch.bool, device=engine.device)
    pipeline = ua.Compose(
        [ua.RandomHorizontalFlip(1), ua.CenterCrop((2, 4))], backend=engine.backend
    )
    _, found = pipeline(masks[:, None].byte(), masks=masks)
    assert found.tolist() == [[[False, True, True, False]] * 2]
