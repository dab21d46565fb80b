"""Fused pipelines equal their steps applied one at a time."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as F

import uniaug_gpu as ua
from support.images import MEAN, PAPER_OPS, STD, assert_same, entry, mixed
from uniaug_gpu.reference import pillow_batch


def policy(**options):
    return ua.RandAugment(2, 20, **options)


def crop(size=16, **options):
    return ua.RandomCrop(size, padding=3, **options)


def normalize(**options):
    return ua.Normalize(MEAN, STD, **options)


flip = ua.RandomHorizontalFlip
HALF_LAST = {"dtype": torch.float16, "memory_format": torch.channels_last}
PIPELINES = {
    "policy first": lambda: [
        policy(),
        crop(),
        flip(),
        normalize(dtype=torch.float16),
        ua.Cutout(6),
    ],
    "policy last": lambda: [crop(fill=9), flip(), policy(fill=99), normalize(**HALF_LAST)],
    "flips around": lambda: [flip(), policy(), ua.RandomVerticalFlip(), ua.ColorJitter(0.4, 0.4)],
    "crops around": lambda: [flip(), crop(18, padding_mode="reflect"), policy(), crop((9, 21))],
    "ImageNet": lambda: [
        *(ua.RandomResizedCrop(12, interpolation="bicubic"), flip(), ua.ColorJitter(0.4, 0.4, 0.4)),
        *(ua.PCALighting(), normalize(), ua.RandomErasing(0.8, value=(1, 2, 3))),
    ],
    "out of order": lambda: [ua.Cutout(5), policy(), ua.Cutout(3, fill=1), ua.Cutout(4), crop()],
}


def stepwise(steps, images, plan):
    for step, own in zip(steps, plan.steps, strict=True):
        images = step(images, plan=own)
    return images


@pytest.mark.parametrize("name", PIPELINES)
def test_fused_steps(path, name):
    images = mixed(4 if path.interpreted else 64, 3, (16, 20))
    pipeline = ua.Compose(PIPELINES[name](), seed=0, backend=path.backend)
    plan = copy.deepcopy(pipeline).sample(images.to(path.device))
    assert_same(pipeline(images.to(path.device)), stepwise(PIPELINES[name](), images, plan))


@pytest.mark.parametrize(
    ("before", "after"), [("constant", "edge"), ("reflect", "constant"), ("symmetric", "reflect")]
)
def test_crops_fuse_with_every_op(kernels, before, after):
    """Each op comes last in some image, so that it reads through the second crop."""

    def pipeline(backend):
        chains = [[("invert", 1.0), (name, 1.0, *entry(name, 0.7)[1:2])] for name in PAPER_OPS]
        first = ua.RandomCrop((12, 16), 3, fill=40, padding_mode=before)
        last = ua.RandomCrop((8, 20), 4, fill=200, padding_mode=after)
        steps = [first, flip(), ua.SubPolicies(chains, magnitudes="value"), last, flip()]
        return ua.Compose(steps, seed=0, backend=backend)

    images = mixed(128, 3, (14, 16))
    rows = pipeline("torch").sample(images).tolist()
    rows = list({row[2][1][0]: row for row in rows}.values())
    assert len(rows) == len(PAPER_OPS)
    images, plan = images[: len(rows)], ua.Plan.from_list(rows)
    found = pipeline("triton")(images.to(kernels.device), plan=plan)
    assert_same(found, pipeline("torch")(images, plan=plan), rows)


def test_fused_steps_on_floats(path):
    images = torch.rand(4, 3, 16, 20).half().contiguous(memory_format=torch.channels_last)
    steps = [crop(fill=0.3), policy(), crop(fill=0.7), ua.PCALighting(), normalize(), ua.Cutout(4)]
    pipeline = ua.Compose(steps, backend=path.backend)
    plan = pipeline.sample(images.to(path.device))
    found = pipeline(images.to(path.device), plan=plan)
    assert_same(found, stepwise(steps, images, plan))
    assert found.is_contiguous(memory_format=torch.channels_last)


STEPS = [
    *(policy, lambda: policy(interpolation="bilinear", fill=1), ua.UniformAugment, flip),
    *(ua.RandomVerticalFlip, lambda: ua.ColorJitter(0.3, hue=0.2), lambda: ua.CenterCrop((7, 9))),
    *(lambda: crop(8, fill=1), lambda: crop(9, padding_mode="edge"), lambda: ua.Cutout(3)),
    *(lambda: ua.RandomResizedCrop(10), ua.RandomErasing, lambda: ua.PCALighting(0.05)),
]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    builders=st.lists(st.sampled_from(STEPS), max_size=6),
    ending=st.lists(st.sampled_from([normalize, flip, lambda: ua.Cutout(3), crop]), max_size=3),
    dtype=st.sampled_from([torch.uint8, torch.float32, torch.bfloat16]),
)
def test_any_pipeline_on_the_cpu(builders, ending, dtype):
    steps = [b() for b in builders] + [crop(7) if b is crop else b() for b in ending]
    images = mixed(6, 3, (11, 13))
    images = images if dtype == torch.uint8 else (images / 255).to(dtype)
    pipeline = ua.Compose(steps, seed=0)
    plan = pipeline.sample(images)
    assert_same(pipeline(images, plan=plan), stepwise(steps, images, plan))


def test_the_cifar_pipeline_against_pillow_and_torchvision():
    steps = [ua.UniformAugment(), ua.RandomCrop(32, 4), flip(), normalize(), ua.Cutout(16)]
    images, pipeline = mixed(64), ua.Compose(steps)
    plan = pipeline.sample(images)
    for image, found, row in zip(images, pipeline(images, plan=plan), plan.tolist(), strict=True):
        ops, [(_, top, left, _, _)], flipped, _, [(_, y, x, _, _)] = row
        image = F.crop(pillow_batch(image[None], [ops])[0], int(top), int(left), 32, 32)
        image = F.normalize((image.flip(2) if flipped else image) / 255, list(MEAN), list(STD))
        image[:, max(int(y), 0) : int(y) + 16, max(int(x), 0) : int(x) + 16] = 0
        torch.testing.assert_close(found, image, atol=1e-6, rtol=0)


def test_steps_without_ops_take_any_floats_and_round_nothing(engine):
    images = (100 * torch.randn(4, 3, 8, 8)).to(engine.device)
    steps = [ua.CenterCrop(6), flip(1), ua.RandomErasing(0), ua.Cutout(1, fill=1e6)]
    found = ua.Compose(steps, backend=engine.backend)(images)
    assert ((found == 1e6).sum((2, 3)) == 1).all()
    assert ((found == images[..., 1:7, 1:7].flip(3)) | (found == 1e6)).all()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_index_gathers_in_the_same_pass(path, dtype):
    data = mixed(6, 3, (16, 20)).to(path.device)
    index = torch.tensor([4, 0, 1, 0, 1, 0, 5, 0], dtype=dtype, device=path.device)[::2]
    first, second = (
        ua.Compose(PIPELINES["policy first"](), seed=0, backend=path.backend) for _ in "ab"
    )
    found = first(data, index=index)
    assert_same(found, second(data[index]))
    assert not torch.equal(found[1], found[2])


def test_index_with_nothing_else_to_do(engine):
    data = mixed(4).to(engine.device)
    for module in (ua.Compose([], backend=engine.backend), policy(backend=engine.backend).eval()):
        assert torch.equal(module(data, index=torch.tensor([3, 3, 1])), data[[3, 3, 1]])


def test_any_callable_ends_a_fused_run():
    def halved(images):
        return images[..., ::2, ::2]

    steps = [policy(), halved, crop(14), torch.nn.Identity(), flip()]
    images, pipeline = mixed(8), ua.Compose(steps, seed=0)
    plan = copy.deepcopy(pipeline).sample(images, index=torch.arange(8))
    expected = halved(steps[0](images, plan=plan.steps[0]))
    expected = steps[4](steps[2](expected, plan=plan.steps[2]), plan=plan.steps[4])
    assert torch.equal(pipeline(images, index=torch.arange(8)), expected)
    assert torch.equal(pipeline(images, plan=plan), expected)


def test_a_nested_pipeline_draws_as_a_flat_one():
    images, (first, *rest) = mixed(8), PIPELINES["policy first"]()
    nested, flat = ua.Compose([first, ua.Compose(rest)], seed=0), ua.Compose([first, *rest], seed=0)
    assert torch.equal(nested(images), flat(images))


def test_nothing_is_random_in_eval(engine):
    images = mixed(3, 3, (24, 32)).to(engine.device)
    steps = [ua.RandomResizedCrop(24), policy(), ua.RandomCrop(20, 2), flip(0.99), ua.PCALighting()]
    steps += [ua.ColorJitter(1), normalize(), ua.Cutout(8), ua.RandomErasing(1)]
    pipeline = ua.Compose(steps, seed=0, backend=engine.backend).eval()
    assert_same(pipeline(images), normalize()(F.center_crop(images, [20, 20]).cpu()))
    assert pipeline.state.tolist() == [0, 0]
