"""1 to 64 channels of 16-bit integers, and floats of any range."""

import numpy as np
import pytest
import torch
from PIL import Image

import uniaug_gpu as ua
from support.images import assert_same

RANGES = {
    torch.uint8: (0, 255),
    torch.uint16: (0, 65535),
    torch.int16: (-1024, 3071),  # Hounsfield units
    torch.float32: (0, 0.05),  # reflectances
    torch.float16: (-900, 2000),
}
# Each takes a value for each channel.
STEPS = {
    "flip": lambda own: ua.RandomHorizontalFlip(),
    "crop": lambda own: ua.RandomCrop((9, 13), 3, fill=own),
    "pad": lambda own: ua.Pad((1, 2), own),
    "resize": lambda own: ua.RandomResizedCrop((7, 15), interpolation="bicubic"),
    "scaled": lambda own: ua.RandomScaledCrop(10, fill=own),
    "nearest": lambda own: ua.RandomAffine(40, scale=(0.6, 1), fill=own),
    "rotation": lambda own: ua.RandomRotation(90, "bilinear", fill=own),
    "perspective": lambda own: ua.RandomPerspective(0.5, 1, "bicubic", own),
    "blur": lambda own: ua.GaussianBlur(3, (0.5, 2)),
    "noise": lambda own: ua.GaussianNoise(0, 0.01, clip=False),
    "erasing": lambda own: ua.RandomErasing(1, value=own),
    "mixup": lambda own: ua.MixUp(),
    "cutmix": lambda own: ua.CutMix(),
    "normalize": lambda own: ua.Normalize(own, [2 + abs(value) for value in own]),
}


def deep(dtype, channels, count=2, size=(11, 14)):
    low, high = RANGES[dtype]
    images = (low + (high - low) * torch.rand(count, channels, *size)).to(dtype)
    return images, torch.linspace(low, high, channels + 2)[1:-1].to(dtype).tolist()


@pytest.mark.parametrize("name", STEPS)
def test_every_channel_is_treated_as_a_grey_image_is(engine, name):
    forms = [(dtype, n) for dtype in RANGES for n in (2, 4, 13)] + [(torch.uint16, 64)]
    if engine.interpreted:  # which is slow, so the steps share the forms out
        forms = [
            [(torch.uint16, 4), (torch.int16, 2), (torch.float32, 5)][list(STEPS).index(name) % 3]
        ]
    for number, (dtype, channels) in enumerate(forms):
        images, values = deep(dtype, channels)
        if name == "normalize" and dtype == torch.uint8:
            values = [value / 255 for value in values]
        module = STEPS[name](values)
        module.backend, plan = "torch", module.sample(images)
        expected, module.backend = module(images, plan=plan), engine.backend
        layout = (torch.contiguous_format, torch.channels_last)[number % 2]
        found = module(images.to(engine.device, memory_format=layout), plan=plan)
        assert found.is_contiguous(memory_format=layout)
        assert_same(found, expected)
        for channel in () if name == "noise" else (0, channels - 1):
            grey = STEPS[name](values[channel : channel + 1])(images[:, channel, None], plan=plan)
            assert_same(expected[:, channel, None], grey)


@pytest.mark.parametrize("sampling", ["bilinear", "bicubic"])
@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16, torch.float32])
def test_values_keep_their_precision(dtype, sampling):
    """Pillow's float images are the reference."""
    images, how = deep(dtype, 5, 1, (40, 52))[0], Image.Resampling[sampling.upper()]
    planes = [Image.fromarray(own.float().numpy()) for own in images[0]]
    for step, theirs in (
        (ua.RandomRotation((33, 33), sampling), lambda own: own.rotate(33, how)),
        (ua.Resize((25, 70), sampling), lambda own: own.resize((70, 25), how)),
    ):
        found, expected = step(images), torch.tensor(np.stack([theirs(own) for own in planes]))
        assert found.dtype == dtype
        within = 1e-6 * RANGES[dtype][1]
        if not dtype.is_floating_point:
            expected, within = expected.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max), 0.55
        assert (found[0].double() - expected).abs().max() <= within


def test_a_whole_pipeline_on_a_list(engine):
    def pipeline(backend):
        turns = ua.RandomVerticalFlip(), ua.RandomRotate90(), ua.RandomRotation(20, "bilinear")
        last = ua.Normalize(values, 500, dtype=torch.bfloat16), ua.Cutout(2)
        steps = (
            ua.Pad(1, values),
            ua.RandomAffine(9, fill=values),
            ua.RandomScaledCrop(8, fill=values),
        )
        return ua.Compose([*steps, *turns, *last], seed=1, backend=backend)

    images, values = deep(torch.uint16, 4)
    images = [images[0], images[1, :, 2:, 1:]]
    masks = [own[0].int() for own in images]
    found = pipeline(engine.backend)(
        [own.to(engine.device) for own in images],
        masks=[own.to(engine.device) for own in masks],
        ignore_index=255,
    )
    for own, expected in zip(
        found, pipeline("torch")(images, masks=masks, ignore_index=255), strict=True
    ):
        assert_same(own, expected)


def test_a_nan_does_not_spread_from_where_it_has_no_weight():
    images = deep(torch.float32, 2, 1, (8, 8))[0]
    images[0, 0, 3, 4] = torch.nan
    assert ua.RandomRotation((90, 90), "bicubic")(images).isnan().sum() == 1


@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16])
def test_sixteen_bits_are_converted_as_torchvision_does(dtype):
    from torchvision.transforms import v2

    images = deep(dtype, 4)[0]
    for scale in (False, True):
        ours, theirs = (T.ToDtype(torch.float32, scale=scale) for T in (ua, v2))
        torch.testing.assert_close(ours(images), theirs(images))
    torch.testing.assert_close(ua.Normalize(1000, 500)(images), (images.float() - 1000) / 500)
    with pytest.raises(ValueError, match="ToDtype"):
        ua.Normalize(0.45, 0.22)(images)


def test_each_channel_has_its_own_noise():
    found = ua.GaussianNoise(0, 1, clip=False, seed=0)(torch.zeros(1, 8, 50, 50))[0].flatten(1)
    assert (found.corrcoef() - torch.eye(8)).abs().max() < 0.08


def test_gradients_pass_through_deep_floats():
    images, values = deep(torch.float32, 6)
    pipeline = ua.Compose([STEPS[name](values) for name in STEPS if name != "noise"])
    plan = pipeline.sample(images)
    expected, found = pipeline(images, plan=plan), pipeline(images.requires_grad_(), plan=plan)
    assert (found - expected).abs().mean() < 1e-3
    assert torch.autograd.grad(found.sum(), images)[0].abs().sum((0, 2, 3)).min() > 0


@pytest.mark.parametrize(
    ("step", "dtype", "channels", "message"),
    [
        (ua.ColorJitter(saturation=0.2), torch.uint8, 4, "1 or 3 channels"),
        (ua.RandAugment(), torch.uint16, 3, "uint16"),
        (ua.RandomEqualize(), torch.int16, 1, "int16"),
        (ua.RandomHorizontalFlip(), torch.uint8, 65, "64"),
        (ua.Pad(1, (1, 2, 3)), torch.uint16, 4, "fill"),
        (ua.Pad(1, -1), torch.uint16, 4, "fill"),
        (ua.Normalize((1, 2, 3), 9), torch.float32, 4, "mean"),
    ],
)
def test_errors_name_their_cause(step, dtype, channels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        step(deep(dtype, channels)[0])
