"""RandomApply, RandomChoice, MultiView, AugMix, and mixing with labels."""

import copy

import numpy as np
import pytest
import torch
from scipy import stats
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.images import MEAN, STD, assert_same, mixed
from uniaug_gpu.reference import pillow_batch


def mixes(**options):
    return ua.RandomChoice([ua.MixUp(0.8, 5, **options), ua.CutMix(1.0, 5, **options)])


def nested():
    inner = ua.RandomChoice([ua.RandomInvert(1), ua.Grayscale(3), ua.Identity()], [1, 2, 1])
    return ua.RandomApply([ua.RandomHorizontalFlip(1), ua.RandomApply([inner], 0.5)], 0.8)


PIPELINES = {
    "nested": lambda: [ua.RandomCrop(12), nested(), ua.Normalize(MEAN, STD)],
    "crops": lambda: [ua.RandomChoice([ua.RandomCrop(9), ua.Resize((9, 9)), ua.CenterCrop(9)])],
    "function": lambda: [
        ua.RandomApply([torch.bitwise_not, ua.RandomVerticalFlip()]),
        ua.Cutout(3),
    ],
    "mixes": lambda: [
        ua.ToTensor(),
        ua.RandomApply([mixes(label_smoothing=0.1)], 0.9),
        ua.Normalize(0, 2),
    ],
    "mix or not": lambda: [ua.RandomChoice([ua.RandomInvert(1), ua.MixUp(num_classes=5)])],
    "augmix": lambda: [ua.AugMix(mixture_width=2)],
    "views": lambda: [ua.MultiView([ua.RandomResizedCrop(8)] * 2 + [nested()]), ua.ToTensor()],
}


def call(pipeline, device="cpu", count=6, **options):
    images, labels = mixed(count, 3, (14, 16)).to(device), (torch.arange(count) % 5).to(device)
    out, labels = pipeline(images, labels=labels, **options)
    return [*(out if isinstance(out, list) else [out]), labels.view(count, -1)]


def assert_all_same(found, expected):
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_one_seed_gives_the_same_on_every_back_end(device, backend, name):
    ours, plain = (ua.Compose(PIPELINES[name](), seed=2, backend=own) for own in (backend, "torch"))
    for _ in range(2):  # the second may come from a tape
        assert_all_same(
            call(ours, device if backend == "triton" else "cpu", 4), call(plain, count=4)
        )


@pytest.mark.parametrize("name", PIPELINES)
def test_plans_replay_and_compiled_code_agrees(name, tmp_path):
    torch.compiler.reset()
    pipeline = ua.Compose(PIPELINES[name](), seed=2)
    compiled = torch.compile(copy.deepcopy(pipeline), fullgraph=True, backend="aot_eager")
    plan = copy.deepcopy(pipeline).sample(mixed(6, 3, (14, 16)))
    expected = call(pipeline)
    assert_all_same(call(compiled), expected)
    assert_all_same(call(compiled, count=7), call(pipeline, count=7))
    plan.save(tmp_path / "plan.json")
    for own in (plan, ua.Plan.from_list(plan.tolist()), ua.Plan.load(tmp_path / "plan.json")):
        assert_all_same(call(pipeline, plan=own), expected)
    assert_all_same(call(pipeline.eval(), plan=plan), expected)


@pytest.mark.parametrize("name", PIPELINES)
def test_eval_draws_nothing(name):
    plain = {
        "nested": [ua.CenterCrop(12), ua.Normalize(MEAN, STD)],
        "crops": [ua.CenterCrop(9)],
        "mixes": [ua.ToTensor(), ua.Normalize(0, 2)],
        "views": [
            ua.MultiView([ua.RandomResizedCrop(8).eval()] * 2 + [ua.Identity()]),
            ua.ToTensor(),
        ],
    }
    pipeline, expected = ua.Compose(PIPELINES[name]()).eval(), call(ua.Compose(plain.get(name, [])))
    assert_all_same(call(pipeline), expected)
    plan = pipeline.sample(mixed(6, 3, (14, 16)))
    for mode in (False, True):
        assert_all_same(call(pipeline.train(mode), plan=plan), expected)


def test_gates_are_drawn_for_each_image_and_apart():
    pipeline = ua.Compose([nested(), ua.RandomApply([ua.RandomVerticalFlip(1)], 0.3)], seed=0)
    flip, invert, grey, other = (pipeline.sample(torch.empty(40_000, 3, 2, 2)).ops > 0).T
    assert not ((invert & grey) | ((invert | grey) & ~flip)).any()
    shares = [own.float().mean() for own in (flip, invert, grey, other, other & flip)]
    assert shares == pytest.approx([0.8, 0.1, 0.2, 0.3, 0.24], abs=0.01)


def test_gated_steps_fuse_with_their_neighbours():
    pipeline = ua.Compose(PIPELINES["nested"]())
    with (
        torch.profiler.profile() as profile,
        FlopCounterMode(display=False),
    ):
        pipeline(mixed(2))
    assert (
        sum(own.name == "uniaug::apply" and own.cpu_parent is None for own in profile.events()) == 1
    )


def test_an_image_and_its_mask_take_one_whole_branch():
    images, branches = (
        mixed(300, 3, (4, 5)),
        [ua.RandomHorizontalFlip(1), ua.Lambda(torch.bitwise_not, moves=False), ua.Identity()],
    )
    found, masks = ua.RandomChoice(branches, [2, 1, 1], seed=0)(images, masks=images[:, 0])
    flipped, inverted, kept = (
        (found == own).flatten(1).all(1) for own in (images.flip(3), ~images, images)
    )
    assert (flipped | inverted | kept).all()
    assert inverted.float().mean() == pytest.approx(0.25, abs=0.08)
    assert masks.equal(torch.where(inverted[:, None, None], images[:, 0], found[:, 0]))


@pytest.mark.parametrize("frames", [(), (2,)])
@pytest.mark.parametrize("build", [mixes, lambda: ua.RandomChoice([ua.Lambda(abs), mixes()])])
def test_labels_are_the_shares_of_pixels_and_no_partner_is_mixed(engine, build, frames):
    """Image n is all of level n, so its mean says what it took from whom."""
    index = torch.tensor([4, 0, 3, 1, 2, 0], device=engine.device)
    levels = torch.arange(5.0, device=engine.device)
    images = levels.view(5, *[1] * (3 + len(frames))).expand(-1, *frames, 3, 9, 14)
    pipeline = ua.Compose([build()], seed=0, backend=engine.backend)
    found, shares = pipeline(images, levels.long(), index=index)
    torch.testing.assert_close(found.flatten(1).mean(1), shares @ levels)
    each = torch.arange(6, device=engine.device)
    torch.testing.assert_close(
        shares[each, index] + shares[each, index.roll(1)], torch.ones_like(index).float()
    )
    assert (shares.amax(1) < 1).sum() >= 2


@pytest.mark.parametrize("alpha", [0.2, 1.0, 8.0])
def test_shares_follow_beta(alpha):
    images = torch.empty(20_000, 3, 2, 2)
    for module, power in ((ua.MixUp(alpha, seed=0), 1), (ua.CutMix(alpha, seed=0), 2)):
        drawn = module.sample(images).values[:, 0, 0].double() ** power
        edges = stats.beta.ppf([0.1, 0.3, 0.5, 0.7, 0.9], alpha, alpha)
        assert [(drawn < own).double().mean() for own in edges] == pytest.approx(
            [0.1, 0.3, 0.5, 0.7, 0.9], abs=0.012
        )


def test_mixing_equals_torchvision_for_its_draw():
    images, labels = mixed(4) / 255, torch.tensor([0, 3, 1, 1])
    theirs, box = v2.MixUp(num_classes=5), v2.CutMix(num_classes=5)
    theirs.make_params = lambda _: {"lam": 0.75}
    box.make_params = lambda _: {"box": (0, 16, 12, 32), "lam_adjusted": 1 - 12 * 16 / 1024}
    for ours, other, op in (
        (ua.MixUp, theirs, ("mixup", 0.25)),
        (ua.CutMix, box, ("cutmix", 0.5, 0.125, 0.75)),
    ):
        plan, shares = ua.Plan.from_list([[op]] * 4), torch.eye(5)[labels]
        torch.testing.assert_close(
            ours(num_classes=5)(images, labels, plan=plan), other(images, labels)
        )
        torch.testing.assert_close(ours()((images, shares), plan=plan), other(images, shares))
        smooth = ours(1, 5, 0.1)(images, labels=labels, plan=plan)[1]
        torch.testing.assert_close(smooth, other(images, labels)[1] * 0.9 + 0.02)


def test_mixing_has_gradients_and_survives_hooks():
    images, shares = torch.rand(3, 3, 4, 4).double(), torch.rand(3, 5).double()
    pipeline = ua.Compose([mixes()])
    plan = pipeline.sample(images)
    assert torch.autograd.gradcheck(
        lambda *x: pipeline(*x, plan=plan), (images.requires_grad_(), shares.requires_grad_())
    )
    plain, hooked = (ua.Compose([ua.MixUp(1, 5)], seed=0) for _ in range(2))
    hooked.transforms[0].register_forward_hook(lambda *_: None)
    assert_all_same(call(hooked), call(plain))


def test_augmix_is_the_weighted_sum_of_its_chains():
    images, module = mixed(200, 3, (12, 12)), ua.AugMix(interpolation="nearest", seed=0)
    plan = module.sample(images)
    weights, depths = [], []
    for image, found, steps in zip(images, module(images, plan=plan), plan.tolist(), strict=True):
        chains = [[op for own in steps[n : n + 3] for op in own] for n in (0, 3, 7)]
        results = [*pillow_batch(image.expand(3, -1, -1, -1), chains), image]
        own = np.ones(1)
        for n in (6, 10, 11):
            own = np.append(own * (1 - steps[n][0][1]), steps[n][0][1])
        assert (
            sum(w * x.double() for w, x in zip(own, results, strict=True)) - found
        ).abs().max() <= 1.5
        weights, depths = [*weights, own], [*depths, *map(len, chains)]
    assert np.mean(weights, 0) == pytest.approx([1 / 6, 1 / 6, 1 / 6, 1 / 2], abs=0.05)
    assert np.bincount(depths) / 600 == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.06)


def test_views_have_their_own_draws_and_share_the_source():
    images, seen = mixed(4), []
    spy = ua.Compose(
        [ua.Lambda(lambda x: seen.append(x.data_ptr()) or x, moves=False), ua.RandomResizedCrop(8)]
    )
    views, masks = ua.MultiView([spy] * 3)(images, masks=images[:, 0])
    assert seen == [images.data_ptr()] * 3
    assert len({view.sum().item() for view in views}) == len(masks) == 3


@pytest.mark.parametrize("name", ["blur", "noise", "mixup", "solarize_add"])
def test_an_op_of_ones_own_may_have_a_later_built_in_name(name):
    own = ua.CustomOp(name, None, lambda images, _: 1 - images)
    policy = ua.SubPolicies([[(name, 1, 0)]], extra_ops=[own])
    pipeline = ua.Compose([policy, ua.GaussianBlur(3), ua.GaussianNoise(), ua.MixUp()])
    plan = pipeline.sample(IMAGES)
    again = ua.Plan.from_list(plan.tolist(), custom=[name])
    assert policy(IMAGES).equal(~IMAGES)
    assert pipeline(IMAGES, plan=again).equal(pipeline(IMAGES, plan=plan))


def test_labels_are_smoothed_alike_whether_or_not_the_branch_fuses():
    for steps in ([], [ua.RandomInvert()]):
        maybe = ua.RandomApply([*steps, ua.MixUp(1, 300, 0.3)])
        shares = maybe(mixed(9), torch.full((9,), 100, dtype=torch.uint8))[1]
        assert shares[:, 100].tolist() == pytest.approx([0.701] * 9)


@pytest.mark.parametrize("mode", [True, False])
def test_labels_are_a_list_only_where_a_view_mixes(mode):
    views = ua.MultiView([ua.Identity()] * 3)
    before, after = ua.Compose([ua.MixUp(1, 4), views]), ua.Compose([views, ua.MixUp(1, 4)])
    found = [own.train(mode)(IMAGES, LABELS)[1] for own in (before, after)]
    assert [(type(own), len(own)) for own in found] == [(torch.Tensor, 2), (list, 3)]


def test_a_list_of_one_size_can_be_mixed():
    batch = ua.collate(list(zip(IMAGES, LABELS, strict=True)))
    assert_all_same(ua.CutMix(1, 2, seed=0)(batch), ua.CutMix(1, 2, seed=0)(IMAGES, LABELS))


IMAGES, LABELS = mixed(2), torch.tensor([0, 1])


@pytest.mark.parametrize(
    ("attempt", "error", "text"),
    [
        (lambda: ua.RandomApply([]), ValueError, "at least one"),
        (lambda: ua.RandomApply(ua.Identity()), TypeError, "list of steps"),
        (lambda: ua.RandomApply([ua.Identity()], 2), ValueError, "p must"),
        (lambda: ua.RandomChoice([ua.Identity()], [1, 2]), ValueError, "1 weights"),
        (lambda: ua.RandomApply([ua.MultiView([abs])]), ValueError, "only in a plain Compose"),
        (lambda: ua.RandomApply([ua.Grayscale()])(IMAGES), ValueError, "same shape"),
        (lambda: ua.Compose([ua.Normalize(1, 2), ua.AugMix()]), ValueError, "AugMix needs"),
        (lambda: ua.AugMix(severity=11), ValueError, "severity"),
        (lambda: ua.AugMix()(IMAGES, masks=IMAGES), ValueError, "masks cannot follow"),
        (lambda: ua.MixUp(0), ValueError, "alpha"),
        (lambda: ua.MixUp()(IMAGES, LABELS), ValueError, "num_classes must be given"),
        (lambda: ua.MixUp(1, 3)(IMAGES), ValueError, "no labels"),
        (lambda: ua.MixUp(1, 3)(IMAGES, LABELS[:1]), ValueError, r"\(2,\) classes"),
        (lambda: ua.MixUp(1, 3)(IMAGES, torch.eye(2)), ValueError, "the labels have 2"),
        (lambda: ua.CutMix(1, 3)(IMAGES, LABELS + 2), RuntimeError, "label 3 is not"),
        (lambda: ua.CutMix()(IMAGES[0]), ValueError, "need a batch"),
        (lambda: ua.Identity()(IMAGES, IMAGES), TypeError, "only labels"),
        (lambda: ua.Identity()(IMAGES[0], IMAGES[0, 0]), TypeError, "only labels"),
        (
            lambda: ua.Compose([ua.Resize(None, max_size=8), ua.Resize(7)])(IMAGES[..., :1]),
            ValueError,
            "each side",
        ),
        (lambda: ua.RandomSolarize(300), TypeError, "threshold"),
        (lambda: ua.GaussianBlur(4), ValueError, "odd"),
        (lambda: ua.GaussianBlur(3, (2, 1)), ValueError, "sigma"),
        (lambda: ua.GaussianNoise(sigma=-1), ValueError, "sigma"),
        (lambda: ua.Grayscale(2), ValueError, "1 or 3"),
        (lambda: ua.Resize(2.5), ValueError, "size"),
        (lambda: ua.Resize(None), ValueError, "max_size"),
        (lambda: ua.Resize(9, max_size=9), ValueError, "max_size"),
        (lambda: ua.ToDtype("float"), ValueError, "dtype"),
        (lambda: ua.RandomErasing(value="random")(IMAGES), TypeError, "after Normalize"),
        (
            lambda: ua.Compose([ua.ToDtype(torch.half), ua.RandomInvert()])(IMAGES),
            ValueError,
            "scale=True",
        ),
    ],
)
def test_mistakes_are_named(attempt, error, text):
    with pytest.raises(error, match=text):
        attempt()
