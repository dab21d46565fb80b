"""Warps, padding and scale jitter, against torchvision on Pillow images."""

import math

import pytest
import torch
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import uniaug_gpu as ua
from support.images import MEAN, STD, assert_same, mixed
from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.reference import from_pillow, to_pillow

FILL = [200, 30, 90]
WARPS = {
    "rotation": lambda **own: ua.RandomRotation(180, **own),
    "off centre": lambda **own: ua.RandomRotation(40, center=(5, 11), **own),
    "affine": lambda **own: ua.RandomAffine(45, (0.3, 0.2), (0.4, 2.5), (-20, 20, -10, 5), **own),
    "zoom": lambda **own: ua.RandomAffine(0, (0.1, 0.1), (0.3, 3), **own),
    "perspective": lambda **own: ua.RandomPerspective(0.6, 1, **own),
}


def by_torchvision(module, picture, row):
    """With nothing of ours but the drawn numbers."""
    how = {"interpolation": InterpolationMode(module.interpolation), "fill": FILL}
    if isinstance(module, ua.RandomRotation):
        return F.rotate(picture, row[0][1], center=module.center, **how)
    if isinstance(module, ua.RandomAffine):
        (_, angle, scale, *shear), (_, *shift) = row
        return F.affine(picture, angle, shift, scale, shear, center=module.center, **how)
    right, below = picture.width - 1, picture.height - 1
    corners = [[int(x), int(y)] for _, *own in row for x, y in (own[:2], own[2:])]
    return F.perspective(picture, [[0, 0], [right, 0], [right, below], [0, below]], corners, **how)


@pytest.mark.parametrize("sampling", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("name", WARPS)
def test_warps_equal_torchvision_on_pillow(engine, name, sampling):
    module = WARPS[name](interpolation=sampling, fill=FILL, seed=1, backend=engine.backend)
    shapes = [(2, 19, 30)] if engine.interpreted else [(20, 37, 70), (5, 130, 9), (3, 2, 2)]
    for count, *size in shapes[: 2 if name == "perspective" else None]:
        images = mixed(count, 3, size).to(engine.device)
        plan = module.sample(images)
        each = zip(images.cpu(), rows := plan.tolist(), strict=True)
        expected = [from_pillow(by_torchvision(module, to_pillow(x), row)) for x, row in each]
        assert_same(module(images, plan=plan), torch.stack(expected), rows, sampling != "nearest")


def test_whole_angles_and_scales_break_ties_as_pillow_does(engine):
    images, module = mixed(1, 3, (12, 18)), ua.RandomAffine(0, fill=FILL, backend=engine.backend)
    turns = [(angle, 1) for angle in (30, 45, 90, 180, -60)] + [(0, 2), (0, 0.5), (0, 1.5), (90, 2)]
    rows = [[("affine", *own, 0, 0), ("shift", 1, -2)] for own in turns]
    found = module(
        images.expand(len(rows), -1, -1, -1).to(engine.device), plan=ua.Plan.from_list(rows)
    )
    expected = [from_pillow(by_torchvision(module, to_pillow(images[0]), row)) for row in rows]
    assert_same(found, torch.stack(expected), rows)


def test_draws_are_spread_as_torchvisions_are():
    blank, count = torch.zeros(3, 40, 60, dtype=torch.uint8), 3000

    def drawn(kind, *settings):
        plan = getattr(ua, kind)(*settings, seed=0).sample(blank.expand(count, -1, -1, -1))
        theirs = getattr(v2, kind)(*settings)
        return plan.values.flatten(1), [theirs.make_params([blank]) for _ in range(count)]

    def assert_alike(ours, theirs):
        ours, theirs = ours.sort(0).values, torch.tensor(theirs).float().sort(0).values
        spread = theirs[-1] - theirs[0]
        assert ((ours - theirs).abs().mean(0) <= 0.02 * spread).all()
        assert ((ours - theirs)[[0, -1]].abs() <= 0.01 * spread).all()

    ours, theirs = drawn("RandomAffine", (-5, 30), (0.1, 0.2), (0.5, 2), (1, 2, 3, 9))
    assert_alike(
        ours[:, :6], [[p["angle"], p["scale"], *p["shear"], *p["translate"]] for p in theirs]
    )
    ours, theirs = drawn("RandomRotation", 20)
    assert_alike(ours[:, :1], [[p["angle"]] for p in theirs])
    ours = drawn("RandomPerspective", 0.5, 1)[0]
    old = [v2.RandomPerspective.get_params(60, 40, 0.5)[1] for _ in range(count)]
    assert_alike(ours, torch.tensor(old).flatten(1).tolist())


def test_quarter_turns_are_exact_and_even():
    images, module = mixed(200, 3, (7, 7)), ua.RandomRotate90(seed=0)
    plan = module.sample(images)
    turns = (plan.values[:, 0, 0] / 90).long()
    expected = [x.rot90(int(n), (1, 2)) for x, n in zip(images, turns, strict=True)]
    assert_same(module(images, plan=plan), torch.stack(expected))
    assert turns.bincount().min() > 35
    assert len(turns.bincount()) == 4


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_padding_equals_torchvision(mode):
    images = mixed(2, 3, (9, 12))
    for padding in (2, (1, 4), (3, 0, 2, 7), (-2, 1, 3, -1)):
        if mode == "constant" or min(torch.tensor(padding).flatten()) >= 0:
            theirs = v2.Pad(padding, FILL, mode)
            expected = torch.stack([from_pillow(theirs(to_pillow(x))) for x in images])
            assert_same(ua.Pad(padding, FILL, mode).eval()(images), expected)


@pytest.mark.parametrize("sampling", ["nearest", "bilinear", "bicubic"])
def test_a_scaled_crop_is_a_resize_and_then_a_crop(engine, sampling):
    images = mixed(3 if engine.interpreted else 30, 3, (21, 34)).to(engine.device)
    module = ua.RandomScaledCrop((18, 25), (0.3, 2), sampling, FILL, seed=2, backend=engine.backend)
    plan = module.sample(images)
    for image, found, [(_, *own)] in zip(
        images, module(images, plan=plan), plan.tolist(), strict=True
    ):
        top, left, tall, wide = map(int, own)
        resized = F.resize(to_pillow(image.cpu()), [tall, wide], InterpolationMode(sampling))
        expected = F.crop(F.pad(resized, 30, FILL), top + 30, left + 30, 18, 25)
        assert_same(found[None], from_pillow(expected)[None], [own])
        assert min(0, tall - 18) <= top <= max(0, tall - 18)
        assert min(0, wide - 25) <= left <= max(0, wide - 25)


@pytest.mark.parametrize(
    "resize", [v2.RandomResize(20, 60), v2.ScaleJitter((32, 48), (0.4, 1.9))], ids=repr
)
def test_a_random_resize_and_a_crop_become_a_scaled_crop(resize):
    blank = torch.zeros(3, 30, 45, dtype=torch.uint8)
    ours = ua.from_torchvision(v2.Compose([resize, v2.RandomCrop(32, pad_if_needed=True)]))
    assert [type(own) for own in ours.transforms] == [ua.RandomScaledCrop]
    sizes = ours.sample(blank.expand(2000, -1, -1, -1)).values[:, 0, 2:]
    theirs = torch.tensor([resize(blank).shape[1:] for _ in range(1000)]).float()
    for measure in (torch.amin, torch.amax, torch.mean):
        torch.testing.assert_close(measure(sizes, 0), measure(theirs, 0), atol=1.5, rtol=0)


def test_eval_draws_nothing():
    images = mixed(3, 3, (20, 20))
    for build in (*WARPS.values(), ua.RandomRotate90):
        assert_same(build().eval()(images), images)
    assert_same(ua.RandomScaledCrop(12).eval()(images), images[..., 4:16, 4:16])


@pytest.mark.parametrize("sampling", ["nearest", "bilinear", "bicubic"])
def test_flips_before_and_steps_after_change_no_byte_by_fusing(engine, sampling):
    def pipeline(backend):
        flips = ua.RandomHorizontalFlip(), ua.RandomVerticalFlip()
        after = ua.RandomHorizontalFlip(), ua.RandomCrop(14, 2), ua.Normalize(MEAN, STD)
        steps = *flips, WARPS["affine"](interpolation=sampling, fill=FILL), *after, ua.Cutout(3)
        return ua.Compose(steps, seed=4, backend=backend)

    images = mixed(5, 3, (15, 21))
    found = pipeline(engine.backend)(
        images.to(engine.device), masks=images[:, 0].to(engine.device), ignore_index=255
    )
    for own, expected in zip(
        found, pipeline("torch")(images, masks=images[:, 0], ignore_index=255), strict=True
    ):
        assert_same(own, expected)


WILD = 0, 1e-30, -1e-9, 90, -7e4, 3e9, 3e38, -3e38, math.inf, math.nan


@pytest.mark.parametrize("sampling", ["nearest", "bicubic"])
@pytest.mark.parametrize("name", ["rotation", "affine", "perspective", "scaled", "pad"])
def test_no_plan_makes_a_kernel_leave_its_tensors(engine, name, sampling):
    """Plans on a GPU are not checked. Reading outside would meet the 99s, or the bounds checks."""
    others = {
        "scaled": lambda **own: ua.RandomScaledCrop(7, **own),
        "pad": lambda interpolation, fill: ua.Pad(2, fill, "reflect"),
    }
    module = (WARPS | others)[name](interpolation=sampling, fill=5)
    count = 6 if engine.interpreted else 200
    buffer = torch.full((count + 2, 1, 6, 9), 99, dtype=torch.uint8, device=engine.device)
    images, plan = buffer[1:-1].fill_(5), module.sample(buffer[1:-1])
    wild = torch.tensor(WILD)[torch.randint(len(WILD), plan.values.shape)].to(engine.device)
    values = torch.where(torch.rand_like(wild) < 0.5, wild, plan.values)
    steps = segment_text([module._step]), [module._step.slots], engine.backend
    found = torch.ops.uniaug.apply([images], plan.ops, values, None, *steps, 0, False)
    assert (found == 5).all()
    assert (torch.ops.uniaug.move_masks([images], plan.ops, values, None, *steps, 5) == 5).all()


FOLDED = [[("top_corners", 9, 0, 0, 0), ("bottom_corners", 9, 9, 0, 9)]]
FLAT = [[("top_corners", 0, 0, 4, 4), ("bottom_corners", 9, 9, 6, 6)]]
SQUARE, WIDE = mixed(1, 3, (10, 10)), mixed(1, 3, (10, 12))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.RandomRotation(10, padding_mode="wrap"), "padding_mode='wrap' is not"),
        (lambda: ua.RandomRotation(-1), "degrees"),
        (lambda: ua.RandomAffine(0, translate=(2, 0)), "translate"),
        (lambda: ua.RandomAffine(0, scale=(0, 1)), "scale"),
        (lambda: ua.RandomAffine(0, shear=(1, 2, 3)), "shear"),
        (lambda: ua.RandomPerspective(1.5), "distortion_scale"),
        (lambda: ua.RandomRotate90()(WIDE), r"needs square images.*\(10, 12\)"),
        (lambda: ua.Pad(-5)(SQUARE), r"Pad would take an image of \(10, 10\) to \(0, 0\)"),
        (lambda: ua.RandomRotation(5, fill=(1, 2))(SQUARE), "fill"),
        (lambda: ua.RandomRotation(5, fill=300)(SQUARE), "fill"),
        (lambda: ua.RandomPerspective()(SQUARE, plan=ua.Plan.from_list(FOLDED)), "degenerate"),
        (lambda: ua.RandomPerspective()(SQUARE, plan=ua.Plan.from_list(FLAT)), "degenerate"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_drawn_perspective_is_never_degenerate():
    for size in ((1, 1), (2, 3), (20, 30)):
        images, module = mixed(300, 1, size), ua.RandomPerspective(1, 1, seed=0)
        assert module(images, plan=module.sample(images)).shape == images.shape
