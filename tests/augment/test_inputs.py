"""Dtypes, layouts and shapes as people have them, and plans that nobody should have."""

import mmap

import numpy as np
import pytest
import torch

import uniaug_gpu as ua
from support.images import assert_same, mixed, random_rows
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.reference import pillow_batch

ROWS = random_rows(
    [(), ("rotate", "equalize"), ("sharpness",), ("contrast", "cutout")], ranges="default"
)
ROWS = ua.Plan.from_list(ROWS).tolist()  # with float32 magnitudes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_floats_are_rounded_to_levels_and_keep_their_dtype(path, dtype):
    images = (torch.rand(4, 3, 16, 20) * 1.1 - 0.05).to(dtype)  # with a small overshoot
    levels = (images.float().clamp(0, 1) * 255).round().byte()
    expected = (pillow_batch(levels, ROWS) / 255).to(dtype)
    expected[ROWS.index([])] = images[ROWS.index([])]  # which drew nothing
    assert_same(path.apply(images, ROWS), expected, ROWS)


def test_a_float_fill_is_in_the_unit_range(path):
    moved = path.apply(torch.rand(1, 3, 4, 4), [[("translate_x", 1)]], fill=(0, 0.2, 1))
    assert torch.equal(moved[0, :, 2, 2], torch.tensor([0, 51, 255]) / 255)


LAYOUTS = {
    "channels_last": lambda x: x[:4, :, :16, :20].contiguous(memory_format=torch.channels_last),
    "odd channels_last": lambda x: x[:4, :, :7, :9].contiguous(memory_format=torch.channels_last),
    "window": lambda x: x[:4, :, 3:19, 5:25],
    "stepped": lambda x: x[::2, :, ::2, ::3],
    "transposed": lambda x: x[:4].mT,
    "expanded batch": lambda x: x[:1].expand(4, -1, -1, -1),
    "expanded channels": lambda x: x[:4, :1].expand(-1, 3, -1, -1),
    "one channel of three": lambda x: x[:4, 1:2],
    "top rows": lambda x: x[:4, :, :8],
    "misaligned": lambda x: x.flatten()[1 : 1 + 4 * 3 * 256].view(4, 3, 16, 16),
    "RGB of RGBA": lambda x: x.flatten()[: 4 * 4 * 256].view(4, 16, 16, 4)[..., :3].movedim(3, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(path, layout):
    whole = mixed(8).to(path.device)
    images, before = LAYOUTS[layout](whole), whole.clone()
    found = ua.apply(images, ua.Plan.from_list(ROWS), backend=path.backend)
    assert_same(found, pillow_batch(images, ROWS), ROWS)
    last = "channels_last" in layout or "RGBA" in layout
    assert found.is_contiguous(
        memory_format=torch.channels_last if last else torch.contiguous_format
    )
    assert torch.equal(whole, before)
    assert found.untyped_storage().data_ptr() != images.untyped_storage().data_ptr()


def test_a_view_that_negates_lazily(engine):
    images = torch.randn(2, 1, 3, 4, dtype=torch.complex64, device=engine.device).conj().imag
    assert_same(ua.RandomVerticalFlip(1, backend=engine.backend)(images), images.flip(2))


def test_one_image(engine):
    image = mixed(1)[0]
    assert torch.equal(engine.apply(image, ROWS[1:2]), pillow_batch(image[None], ROWS[1:2])[0])
    assert ua.UniformAugment(backend=engine.backend)(image.to(engine.device)).shape == image.shape


def test_an_empty_batch(engine):
    empty = torch.empty(0, 3, 8, 8, dtype=torch.uint8, device=engine.device)
    policy = ua.UniformAugment(backend=engine.backend)
    assert policy(empty).shape == engine.apply(empty, []).shape == (0, 3, 8, 8)
    assert policy.sample(empty).tolist() == []


def test_no_ops(engine):
    images = mixed(2).to(engine.device)
    assert torch.equal(ua.UniformAugment(0, backend=engine.backend)(images), images)
    assert torch.equal(engine.apply(images, [[], []]), images.cpu())


@pytest.mark.parametrize(
    "strides", [(2**30, 256, 16, 1), (256, 2**30 + 2**28, 16, 1), (48, 16, 2**27 + 2**26, 1)]
)
def test_offsets_past_two_to_the_31(path, strides):
    if path.device.type == "cuda":
        memory = torch.empty(2**32, dtype=torch.uint8, device="cuda")
    else:  # pages that are never touched cost nothing
        memory = torch.frombuffer(mmap.mmap(-1, 2**32, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)
    small = mixed(4, 3, (16, 16))
    images = memory.as_strided(small.shape, strides).copy_(small)
    assert_same(path.apply(images, ROWS), pillow_batch(small, ROWS), ROWS)


@pytest.mark.gpu
@pytest.mark.parametrize("side", [32, 224])
def test_a_batch_of_over_two_to_the_31_values(side):
    count = 2**31 // (3 * side * side) + 64
    images = mixed(5, 3, (side, side)).cuda().repeat(-(-count // 5), 1, 1, 1)[:count]
    policy = ua.UniformAugment(seed=0)
    plan = policy.sample(images)
    found = policy(images, plan=plan)[-64:]
    assert_same(found, pillow_batch(images[-64:], plan[-64:].tolist()))


WILD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 7e4, -7e4, 1e-40, -1.0, 0.5]


def wild_plan(plan, ops):
    picks = np.random.default_rng(0).choice(WILD, plan.values.shape)
    ops = plan.ops if ops is None else ops
    return ops.int(), torch.from_numpy(picks).float().to(plan.device)


@pytest.fixture
def unchecked(monkeypatch):
    """Plans on a GPU are not read by the host. Treat these likewise."""
    monkeypatch.setattr("uniaug_gpu.runtime.checks.check_replayed", lambda *_: None)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_wild_plans_stay_in_bounds(path, unchecked, interpolation):
    """The interpreter checks each access. On a GPU, compute-sanitizer does."""
    images = mixed(12, 3, (9, 12)).to(path.device)
    ops = torch.tensor(
        [*range(codes.LIGHTING + 1), -1, 2**31 - 1, -(2**31), 64] + [*range(2, 7)] * 4
    )
    ops = ops[torch.randperm(48)].view(12, 4)
    plan = ua.Plan(*wild_plan(ua.Plan.from_list([[("invert",)] * 4] * 12), ops))
    options = {"interpolation": interpolation, "backend": path.backend, "masks": images[:, 0]}
    found, masks = ua.apply(images, plan.to(path.device), **options, ignore_index=255)
    assert found.cpu().shape == images.shape
    assert masks.shape == (12, 9, 12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("padding", ["constant", "reflect"])
def test_wild_crops_and_boxes_stay_in_bounds(path, unchecked, padding):
    crop = ua.RandomCrop(8, padding=2, padding_mode=padding)
    steps = [ua.RandomResizedCrop(10), crop, ua.RandAugment(1), crop, ua.Cutout(3)]
    pipeline = ua.Compose(steps, backend=path.backend)
    images = mixed(8, 3, (9, 12)).to(path.device)
    plan = pipeline.sample(images)
    plan.ops, plan.values = wild_plan(plan, None)
    found, masks = pipeline(images, plan=plan, masks=images[:, 0], ignore_index=255)
    assert found.cpu().shape == (8, 3, 8, 8)
    assert masks.shape == (8, 8, 8)


def test_a_wild_index_stays_in_bounds(kernels, monkeypatch):
    monkeypatch.setattr("uniaug_gpu.runtime.checks.check_index", lambda *_: None)
    images, index = mixed(3), torch.tensor([-(2**62), 2**62, 1], device=kernels.device)
    assert torch.equal(kernels.apply(images, [[("invert",)]] * 3, index=index), ~images[[0, 2, 1]])
