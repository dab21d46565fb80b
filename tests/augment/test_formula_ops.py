"""`ValueOp`, `PixelOp`, `Distortion` and `ElasticTransform`, against what they say in torch."""

import pytest
import torch
from torch.nn import functional
from torchvision import tv_tensors
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.images import assert_same, mixed
from support.steps import FORMULAS


def gamma(x, gamma):
    return x**gamma


def warm(r, g, b, warmth):
    return r + warmth, g, b - warmth * g


def wave(x, y, k):
    return x + k * torch.sin(3 * y), y + k * x * x


def drawn(plan):
    return plan.values[:, 0, 0, None, None], (plan.ops[:, :1, None, None] != 0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_value_and_pixel_ops_are_their_functions(engine, dtype):
    floats = mixed(4, 3, (9, 12)) / 255
    images = floats if dtype == torch.float32 else (floats * 255).round().byte()
    for step, function in (
        (ua.ValueOp(gamma, {"gamma": (0.5, 2)}, 0.7), lambda x, own: x ** own[:, None]),
        (
            ua.PixelOp(warm, {"warmth": (-0.3, 0.3)}, 0.7),
            lambda x, own: torch.stack(warm(*x.unbind(1), own), 1),
        ),
    ):
        step.backend, plan = engine.backend, step.sample(images)
        values, applies = drawn(plan)
        expected = function(floats, values).where(applies, floats)
        expected = expected if dtype == torch.float32 else (expected * 255).clamp(0, 255)
        found = step(images.to(engine.device), plan=plan).float()
        assert_same(found, expected, within=1e-6 if dtype == torch.float32 else 0.5001)


def test_draws_are_uniform_for_each_image_or_channel():
    zeros = torch.zeros(4000, 5, 6, 6)
    shared = ua.ValueOp(lambda x, a: x + a, {"a": (1, 3)}, p=0.3)(zeros)[..., 0, 0]
    assert (shared == shared[:, :1]).all()
    assert abs((shared > 0).float().mean() - 0.3) < 0.03
    each = ua.ValueOp(lambda x, a: x + a, {"a": (1, 3)}, per_channel=True)(zeros)[..., 0, 0]
    assert (each.T.corrcoef() - torch.eye(5)).abs().max() < 0.06
    assert (each.flatten().sort().values - torch.linspace(1, 3, 20000)).abs().max() < 0.03


def test_other_dtypes_are_their_stored_numbers():
    images = torch.tensor([0, 1000, 60000]).to(torch.uint16).view(1, 1, 3)
    assert ua.ValueOp(lambda x: x * 2 - 1)(images).flatten().tolist() == [0, 1999, 65535]
    assert ua.ValueOp(lambda x: x / 0 * 0)(images).flatten().tolist() == [0, 0, 0]


def test_many_parameters_take_several_slots(engine):
    step = ua.ValueOp(lambda x, **own: x + sum(own.values()), {f"p{n}": 2.0**n for n in range(9)})
    flipped = ua.Compose([step, ua.RandomHorizontalFlip(1), step], backend=engine.backend)
    found = flipped(torch.tensor([[[[0.0, 1]]]], device=engine.device))
    assert found.flatten().tolist() == [1023, 1022]


def grid(size):
    y, x = ((torch.arange(side) + 0.5) * 2 / side - 1 for side in size)
    return x[None], y[:, None]


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_a_distortion_is_grid_sample(engine, mode):
    images = functional.interpolate(torch.rand(3, 3, 4, 5), (18, 26), mode="bilinear")
    step = ua.Distortion(
        wave, {"k": (-0.3, 0.3)}, 1, mode, padding_mode="edge", backend=engine.backend
    )
    plan = step.sample(images)
    places = torch.stack(torch.broadcast_tensors(*wave(*grid((18, 26)), drawn(plan)[0])), 3)
    expected = functional.grid_sample(images, places, mode, "border", align_corners=False)
    errors = (step(images.to(engine.device), plan=plan).cpu() - expected).abs()
    assert (errors > 3e-4).float().mean() <= (0.005 if mode == "nearest" else 0)


def test_masks_points_and_inversion_follow_a_distortion():
    size, box = (60, 80), [20, 15, 55, 40]
    masks = torch.zeros(6, *size, dtype=torch.int64)
    masks[:, box[1] : box[3], box[0] : box[2]] = 1
    places = torch.stack(
        torch.meshgrid(*(torch.arange(n) + 0.5 for n in size[::-1]), indexing="xy")
    )
    images, points = places.expand(6, 2, *size), torch.rand(6, 9, 2) * 20 + 20
    steps = ua.RandomHorizontalFlip(), ua.Distortion(wave, {"k": (-0.15, 0.15)}, 0.8), ua.Pad(3)
    pipeline = ua.Compose([*steps, ua.ElasticTransform(60, 8)])
    plan, targets = (
        pipeline.sample(images),
        {"boxes": torch.tensor([[box]] * 6).float(), "keypoints": points},
    )
    shown, moved, boxes, keypoints = pipeline(
        images, plan=plan, masks=masks, ignore_index=0, **targets
    )
    assert (boxes[:, 0] - ua.boxes_of(moved)).abs().max() < 1.5
    under = keypoints[:, None] / torch.tensor([43, 33]) - 1
    assert (
        functional.grid_sample(shown, under, align_corners=False)[:, :, 0].mT - points
    ).abs().max() < 0.05
    maps, back = pipeline.invert(images, plan, maps=shown, keypoints=keypoints)
    assert (back - points).abs().max() < 0.01
    assert (maps - images)[..., 15:45, 20:60].abs().max() < 0.05


@pytest.mark.parametrize(("alpha", "sigma"), [(50.0, 5.0), ([200.0, 60], [3.0, 3])])
def test_elastic_fields_have_torchvisions_statistics(alpha, sigma):
    places = torch.stack(torch.meshgrid(*[torch.arange(160.0)] * 2, indexing="xy"))
    ours = ua.ElasticTransform(alpha, sigma)(places.expand(24, -1, -1, -1))
    theirs = torch.stack([v2.ElasticTransform(alpha, sigma)(places) for _ in range(24)])

    def statistics(moved):
        shifts = (moved - places)[..., 30:-30, 30:-30]
        spread = shifts.square().mean((0, 2, 3))
        lags = [
            (shifts.roll(lag, axis) * shifts)[..., 12:, 12:]
            for lag in (3, 6, 12)
            for axis in (2, 3)
        ]
        return spread.sqrt(), torch.stack([lag.mean((0, 2, 3)) / spread for lag in lags])

    (our_spread, our_lags), (their_spread, their_lags) = statistics(ours), statistics(theirs)
    torch.testing.assert_close(our_spread, their_spread, rtol=0.07, atol=0)
    torch.testing.assert_close(our_lags, their_lags, rtol=0, atol=0.1)


@pytest.mark.parametrize("build", FORMULAS)
def test_lists_clips_branches_and_eval(engine, build):
    images = mixed(2, 3, (12, 15)).to(engine.device)
    pipeline = ua.Compose(
        [ua.RandomChoice([build(), ua.RandomInvert(1)], [9, 1])], backend=engine.backend
    )
    plan = pipeline.sample(images)
    expected = pipeline(images, plan=plan)
    assert_same(torch.stack(pipeline(list(images), plan=plan)), expected)
    assert_same(pipeline(images[:, None].expand(-1, 2, -1, -1, -1), plan=plan)[:, 1], expected)
    assert torch.equal(pipeline.eval()(images), images)


def test_gradients_are_those_of_the_function():
    images = (torch.rand(2, 3, 8, 9) * 0.9 + 0.05).requires_grad_()
    step = ua.ValueOp(lambda x, k: x**k + torch.sin(k * x) * torch.log(x), {"k": (0.5, 2)})
    plan = step.sample(images)
    k = drawn(plan)[0][:, None]
    expected = images**k + torch.sin(k * images) * torch.log(images)
    found = step(images, plan=plan)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), images)[0] for x in (found, expected))
    )
    moved = ua.Distortion(wave, {"k": (0.1, 0.2)}, padding_mode="edge")(images)
    assert abs(torch.autograd.grad(moved.sum(), images)[0].sum() - images.numel()) < 0.01


def test_formulas_join_a_policy(engine):
    ops = [
        ua.ValueOp(gamma, {"gamma": (0.5, 2)}),
        ua.PixelOp(lambda r, g, b: (b, r, g), name="roll"),
    ]
    policy = ua.UniformAugment(extra_ops=ops, backend=engine.backend)
    assert {"gamma", "roll"} <= {op[0] for row in policy.sample(mixed(300)).tolist() for op in row}
    images = mixed(2, 3, (8, 9))
    plan = ua.Plan.from_list(
        [[("invert",), ("gamma", 2.0)], [("roll", 0)]], custom=("gamma", "roll")
    )
    found = policy(
        images.to(engine.device), plan=plan, masks=images[:, 0].to(engine.device), ignore_index=0
    )
    assert_same(
        found[0],
        torch.stack([((1 - images[0] / 255) ** 2 * 255).round().byte(), images[1].roll(1, 0)]),
    )


@pytest.mark.gpu
def test_a_policy_with_formulas_waits_for_no_gpu(cuda):
    policy = ua.UniformAugment(extra_ops=[ua.ValueOp(gamma, {"gamma": (0.5, 2)})])
    images = mixed(2, 3, (8, 9)).cuda()
    policy(images)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert policy(images).shape == images.shape
    finally:
        torch.cuda.set_sync_debug_mode("default")


PRECISE = {
    "brightness": lambda T: T.ColorJitter(brightness=(1.3, 1.3)),
    "contrast": lambda T: T.ColorJitter(contrast=(0.6, 0.6)),
    "saturation": lambda T: T.ColorJitter(saturation=(1.4, 1.4)),
    "hue": lambda T: T.ColorJitter(hue=(0.2, 0.2)),
    "grey": lambda T: T.Grayscale(3),
    "invert": lambda T: T.RandomInvert(1),
    "solarize": lambda T: T.RandomSolarize(0.4, 1),
    "autocontrast": lambda T: T.RandomAutocontrast(1),
    "sharpness": lambda T: T.RandomAdjustSharpness(1.8, 1),
}


@pytest.mark.parametrize("name", PRECISE)
def test_colour_keeps_the_precision_of_floats_and_16_bits(engine, name):
    floats, step = (
        torch.rand(2, 3, 9, 11) * 0.8 + 0.1,
        ua.Compose([PRECISE[name](ua)], backend=engine.backend),
    )
    deep = (floats * 65535).round()
    expected = PRECISE[name](v2)(tv_tensors.Image(deep / 65535)).as_subclass(torch.Tensor)
    assert_same(step((deep / 65535).to(engine.device)), expected, within=2e-6)
    assert_same(
        step(deep.to(torch.uint16).to(engine.device)).float(), expected * 65535, within=1.05
    )


def test_brightness_and_contrast_take_any_bands():
    images = (torch.rand(3, 6, 9, 9) * 4095).to(torch.uint16)
    values = images.float() * 1.5
    expected = (values.floor() + values.floor().mean((1, 2, 3), keepdim=True)) / 2
    steps = ua.ColorJitter(brightness=(1.5, 1.5)), ua.ColorJitter(contrast=(0.5, 0.5))
    assert_same(ua.Compose(steps)(images).float(), expected, within=1)


def test_a_float_image_that_draws_no_op_is_unchanged(path):
    images = torch.rand(12, 3, 10, 12, device=path.device)
    chains = ua.SubPolicies([[("invert", 0.3), ("rotate", 0.3, 20)]])
    pipeline = ua.Compose(
        [ua.RandomHorizontalFlip(1), chains, ua.CenterCrop(8)], backend=path.backend
    )
    plan = pipeline.sample(images)
    is_idle = (plan.ops[:, 1:3] == 0).all(1)
    is_same = (pipeline(images, plan=plan) == images.flip(3)[..., 1:9, 2:10]).flatten(1).all(1)
    assert is_idle.any()
    assert torch.equal(is_same.cpu(), is_idle.cpu())
