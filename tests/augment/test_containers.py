"""What a Compose does with steps that are shared, changed, subclassed, hooked or not its own."""

import copy
import functools

import pytest
import torch
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.images import assert_same, mixed

IMAGES = mixed(8, 3, (12, 14))
MASKS = IMAGES[:, 0].long()
TARGETS = {"masks": MASKS, "ignore_index": 255}


def flip():
    return ua.RandomHorizontalFlip(1)


@pytest.mark.parametrize(
    "hidden",
    [
        lambda: nn.Sequential(nn.Identity(), ua.Compose([ua.RandAugment()])),
        lambda: lambda images: images.flip(-1),
        lambda: lambda images: ua.apply(images, ua.Plan.from_list([[("vflip",)]] * 8)),
        lambda: v2.functional.horizontal_flip,
        lambda: functools.partial(v1.functional.rotate, angle=9),
        lambda: v1.RandomOrder([v1.Lambda(v1.functional.hflip)]),
        lambda: ua.Lambda(torch.clone, moves=True),
        lambda: ua.PerImage(torch.clone),
        lambda: ua.RandAugment(extra_ops=[ua.CustomOp("mirror", None, lambda x, _: x.flip(3))]),
    ],
)
def test_masks_are_never_left_behind(hidden):
    pipeline = ua.Compose([hidden()])
    assert pipeline(IMAGES).shape == IMAGES.shape
    with pytest.raises(ValueError, match=r"masks cannot follow.*moves=False"):
        pipeline(IMAGES, masks=MASKS)


@pytest.mark.parametrize(
    "holder", [lambda step: v2.RandomApply([step], 1), lambda step: v1.Compose([step])]
)
def test_masks_follow_our_steps_inside_torchvisions_containers(holder):
    assert torch.equal(ua.Compose([holder(flip())])(IMAGES, masks=MASKS)[1], MASKS.flip(2))


@pytest.mark.parametrize("kind", [ua.Lambda, ua.PerImage])
def test_a_step_that_is_declared_to_move_nothing_runs_beside_targets(kind):
    steps = [kind(torch.bitwise_not, moves=False), nn.Identity(), flip()]
    images, masks = ua.Compose(steps)(IMAGES, masks=MASKS)
    assert torch.equal(images, ~IMAGES.flip(3))
    assert torch.equal(masks, MASKS.flip(2))


def test_so_does_an_op_of_ones_own():
    dark = ua.CustomOp("dark", None, lambda images, _: images * 0, moves=False)
    policy = ua.SubPolicies([[("dark", 1, 0), ("hflip", 1)]], extra_ops=[dark])
    images, masks = policy(IMAGES, **TARGETS)
    assert not images.any()
    assert torch.equal(masks, MASKS.flip(2))


def turn():
    return ua.RandomRotation((80, 100))


def is_applied(pipeline):
    return not torch.equal(pipeline(IMAGES), IMAGES)


@pytest.mark.parametrize("build", [turn, lambda: ua.Compose([turn()]), ua.AugMix])
def test_each_pipeline_keeps_its_own_mode_for_a_shared_step(build):
    shared = build()
    train, validate = ua.Compose([shared]), ua.Compose([shared]).eval()
    for _ in range(2):
        assert (is_applied(train), is_applied(validate)) == (True, False)
        train.train()


def test_a_step_that_is_switched_on_purpose_keeps_that_mode_until_its_pipeline_is():
    step = turn().eval()
    pipeline = ua.Compose([step])
    ua.Compose([step]).eval()
    assert not is_applied(pipeline)
    assert is_applied(pipeline.train())
    pipeline.eval().transforms[0].train()
    assert is_applied(pipeline)


@pytest.mark.parametrize(
    ("step", "draws"),
    [
        (flip(), False),
        (ua.RandomVerticalFlip(1), False),
        (ua.RandomInvert(1), False),
        (ua.RandomSolarize(100, 1), False),
        (ua.ColorJitter((1.5, 1.5)), False),
        (ua.RandomRotation((30, 30)), False),
        (ua.RandomAffine((0, 0), scale=(0.5, 0.5)), False),
        (ua.RandomHorizontalFlip(0.99), True),
        (ua.ColorJitter((1.5, 1.5), (0.5, 0.5)), True),  # their order
        (ua.RandomAffine((0, 0), translate=(0.5, 0.5)), True),
        (ua.RandomRotate90(), True),
    ],
    ids=repr,
)
def test_in_eval_a_step_runs_only_if_it_draws_nothing(step, draws):
    images = IMAGES[..., :12]
    expected = images if draws else step(images)
    same, changed = ua.MultiView([ua.Identity(), step]).eval()(images)
    assert torch.equal(same, images)
    assert torch.equal(changed, expected)


class Inverted(ua.RandomCrop):
    def forward(self, images):
        return ~super().forward(images)


def around(step):
    return ua.Compose([ua.RandAugment(), step, ua.RandomVerticalFlip()], seed=0)


def test_a_subclass_is_called_and_keeps_the_seed_the_masks_and_the_plan():
    own, plain = around(Inverted(9, 2)), around(ua.RandomCrop(9, 2))
    plan, (expected, moved) = copy.deepcopy(own).sample(IMAGES), plain(IMAGES, **TARGETS)
    for found in (own(IMAGES, **TARGETS), own(IMAGES, **TARGETS, plan=plan)):
        assert torch.equal(found[0], ~expected)
        assert torch.equal(found[1], moved)


def test_a_subclass_that_samples_keeps_them_too():
    class Logging(ua.RandAugment):
        def forward(self, images):
            return super().forward(images, plan=self.sample(images))

    own, plain = around(Logging()), around(ua.RandAugment())
    plan, expected = copy.deepcopy(own).sample(IMAGES), plain(IMAGES, **TARGETS)
    for found in (own(IMAGES, **TARGETS), own(IMAGES, **TARGETS, plan=plan)):
        assert all(map(torch.equal, found, expected))


def test_a_subclass_that_draws_twice_is_seeded_and_cannot_be_replayed():
    class Difference(ua.RandAugment):
        def forward(self, images):
            return super().forward(images) - super().forward(images)

    first, second = (ua.Compose([Difference()], seed=0) for _ in range(2))
    found = first(IMAGES)
    assert found.any()
    assert torch.equal(found, second(IMAGES))
    with pytest.raises(ValueError, match="draws more than once"):
        first(IMAGES, plan=first.sample(IMAGES))


class Labelled(ua.RandomRotation):
    def forward(self, images):
        return super().forward(images, labels=torch.arange(len(images)))[0]


class Retrying(ua.RandomHorizontalFlip):
    def forward(self, images):
        super().forward(images)
        return super().forward(images)


class Discarding(ua.RandomHorizontalFlip):
    def forward(self, images):
        super().forward(images)
        return images


@pytest.mark.parametrize("step", [Labelled(90), Retrying(1), Discarding(1)], ids=repr)
@pytest.mark.parametrize("images", [IMAGES, IMAGES[0]], ids=["batch", "single"])
def test_however_a_subclass_calls_ours_the_masks_stay_on_their_pixels(step, images):
    first, second = (ua.Compose([step], seed=0) for _ in range(2))
    found, masks = first(images, masks=images[..., 0, :, :], ignore_index=0)
    assert torch.equal(masks, found[..., 0, :, :])
    assert torch.equal(found, second(images))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: x[:3], "labels cannot follow"), (lambda x: x[:, 0], "returned one image")],
)
def test_a_function_may_not_lose_the_batch(function, message):
    with pytest.raises(ValueError, match=message):
        ua.Compose([function])(IMAGES, torch.arange(8))


def test_one_back_end_may_be_set_on_every_module():
    pipeline = ua.Compose([ua.Compose([flip()])])
    for module in pipeline.modules():
        module.backend = "torch"
    assert torch.equal(pipeline(IMAGES), IMAGES.flip(3))


def test_a_subclass_that_never_calls_ours_still_has_its_place_in_a_plan():
    class Idle(ua.UniformAugment):
        def forward(self, images):
            return images

    found, expected = (around(kind()).sample(IMAGES) for kind in (Idle, ua.UniformAugment))
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("compiled", [False, True])
def test_hooks_run_and_change_no_draw(compiled):
    torch.compiler.reset()
    hooked, plain = (around(ua.Compose([ua.RandomCrop(9), ua.Cutout(2)])) for _ in range(2))
    hooked.transforms[1].register_forward_hook(lambda module, inputs, out: out // 2)
    hooked.transforms[1].transforms[0].register_forward_pre_hook(lambda module, inputs: inputs)
    call = torch.compile(hooked, fullgraph=True, backend="aot_eager") if compiled else hooked
    for _ in range(2):
        assert torch.equal(call(IMAGES), plain(IMAGES) // 2)


def test_a_hook_is_seen_after_calls_without_it(engine):
    pipeline, seen = ua.Compose([flip()], backend=engine.backend), []
    images = IMAGES[:1].to(engine.device)
    pipeline(images)
    pipeline.transforms[0].register_forward_hook(lambda *call: seen.append(call[2].shape))
    assert torch.equal(pipeline(images), images.flip(3))
    assert seen == [images.shape]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda steps: steps.append(ua.RandAugment()), "before Normalize"),
        (lambda steps: steps.insert(0, ua.RandAugment(seed=1)), "has a seed"),
        (lambda steps: setattr(steps[0], "backend", "torch"), "backend of its own"),
    ],
)
def test_a_changed_list_gets_the_constructors_errors(change, message):
    pipeline = ua.Compose([ua.Normalize(0.5, 0.25)])
    pipeline(IMAGES)
    change(pipeline.transforms)
    for call in (pipeline, pipeline.sample):
        with pytest.raises(ValueError, match=message):
            call(IMAGES)


def test_a_conversion_may_precede_a_policy(engine):
    pipeline = ua.Compose([ua.Normalize(0, 1), ua.RandAugment()], seed=0, backend=engine.backend)
    assert_same(pipeline(IMAGES.to(engine.device)), ua.RandAugment(seed=0)(IMAGES) / 255)
    with pytest.raises(ValueError, match="before Normalize"):
        ua.Compose([ua.Normalize(0.5, 0.25), ua.Normalize(0, 1), ua.RandAugment()])


def test_a_step_may_return_float64_or_a_gradient():
    assert ua.Compose([torch.Tensor.double, flip()])(IMAGES).equal(IMAGES.double().flip(3))
    weight = torch.ones((), requires_grad=True)
    assert ua.Compose([lambda x: x * weight, flip()])(IMAGES).requires_grad
    with pytest.raises(RuntimeError, match="has no gradient"):
        ua.Compose([lambda x: x * weight, flip()], backend="numba")(IMAGES)
