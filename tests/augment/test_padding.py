"""What masks get where a step brings in pixels from outside."""

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.images import assert_same, mixed
from support.steps import CASES
from uniaug_gpu.reference import from_pillow, to_pillow

IMAGES = mixed(64, 3, (20, 20))
ONES = torch.ones(64, 20, 20)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float32, torch.float64])
def test_bool_and_float_masks_are_padded_with_zero(dtype):
    _, masks = ua.RandomAffine(45, scale=(0.5, 0.8))(IMAGES, masks=ONES.to(dtype))
    assert (masks.dtype, masks.unique().tolist()) == (dtype, [0, 1])


@pytest.mark.parametrize("name", [name for name in CASES if "mix" not in name])
def test_integer_masks_need_ignore_index_exactly_where_a_step_can_pad(name):
    step, masks = CASES[name](1), ONES.long()
    pads = (step(IMAGES / 255, masks=masks, ignore_index=-1)[1] == -1).any()
    if pads or name == "chains":
        with pytest.raises(ValueError, match="Pass ignore_index"):
            step(IMAGES / 255, masks=masks)
    else:
        assert step(IMAGES / 255, masks=masks)[1].unique().tolist() == [1]


@pytest.mark.parametrize(
    "steps",
    [
        [ua.CenterCrop(16)],
        [ua.RandomScaledCrop(24, (1.5, 2))],
        [ua.RandomScaledCrop(16, (1, 2), fit=18), ua.Pad(-1)],
    ],
    ids=repr,
)
def test_the_size_of_each_image_decides_whether_a_crop_can_pad(steps):
    pipeline = ua.Compose(steps)
    images, masks = [IMAGES[0], IMAGES[1, :, 2:]], [ONES[0].byte(), ONES[1, 2:].byte()]
    assert pipeline(images, masks=masks)[1].unique().tolist() == [1]
    with pytest.raises(ValueError, match="Pass ignore_index"):
        pipeline([*images, IMAGES[2, :, :9]], masks=[*masks, ONES[2, :9].byte()])


def test_a_given_plan_that_pads_needs_it_too():
    colours, plan = ua.UniformAugment(ranges={"invert": None}), ua.Plan.from_list([[("rotate", 9)]])
    with pytest.raises(ValueError, match="Pass ignore_index"):
        colours(IMAGES[0], masks=ONES[0].long(), plan=plan)


def test_a_fill_that_one_step_names_serves_named_masks_in_all():
    pipeline = ua.Compose([ua.Pad(1, {tv_tensors.Mask: 9}), ua.RandomRotation((45, 45))])
    assert pipeline(IMAGES, masks=ONES.long())[1].unique().tolist() == [1, 9]
    with pytest.raises(ValueError, match="one fill"):
        ua.Compose([pipeline, ua.Pad(1, {tv_tensors.Mask: 8})])(IMAGES, masks=ONES.long())
    each_named = ua.Compose([ua.Pad(1, {tv_tensors.Mask: fill}) for fill in (9, 8)])
    assert each_named(IMAGES, masks=ONES.long())[1][0, :3, 3].tolist() == [8, 9, 1]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32])
@pytest.mark.parametrize(
    "fills", [(255, 255, 255), (255, 0, 7), ({tv_tensors.Mask: 9, "others": 3}, 5, {"others": 4})]
)
def test_a_positional_mask_gets_each_steps_fill_as_in_torchvision(fills, dtype):
    steps = [v2.Pad(2, fills[0]), v2.RandomHorizontalFlip(1), v2.Pad((1, 0), fills[1])]
    steps += [v2.RandomCrop((26, 28), 1, fill=fills[2]), v2.CenterCrop(31)]
    theirs = v2.Compose(steps)
    given = tv_tensors.Image(IMAGES[0]), tv_tensors.Mask(ONES[0].to(dtype))
    torch.testing.assert_close(ua.from_torchvision(theirs)(*given), theirs(*given))
    assert ua.from_torchvision(theirs)(*given, ignore_index=2)[1].unique().tolist() == [1, 2]


def test_a_colour_is_no_label():
    with pytest.raises(ValueError, match="Pass ignore_index"):
        ua.Pad(1, (1, 2, 3))(IMAGES[0], tv_tensors.Mask(ONES[0].long()))


@pytest.mark.parametrize("mode", ["symmetric", "reflect"])
@pytest.mark.parametrize("padding", [(-1, 0, 3, 0), (3, -2, -1, 4)], ids=str)
def test_what_a_pad_cuts_off_is_not_mirrored_back_in(engine, mode, padding):
    images, theirs = mixed(3, 3, (4, 3)), v2.Pad(padding, padding_mode=mode)
    expected = torch.stack([from_pillow(theirs(to_pillow(image))) for image in images])
    steps = [ua.RandomInvert(1), ua.Pad(padding, padding_mode=mode), ua.RandomInvert(1)]
    pipeline, images = ua.Compose(steps, backend=engine.backend), images.to(engine.device)
    for given in (images, images, list(images)):
        found, masks = pipeline(given, masks=images[:, 0])
        assert_same(torch.stack(list(found)), expected)
        assert_same(torch.stack(list(masks)), expected[:, 0])
