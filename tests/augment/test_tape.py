"""A repeated call skips the checks and the custom ops, and must give the same result."""

import copy
import gc
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import uniaug_gpu as ua
from support.images import MEAN, STD, assert_same, mixed
from uniaug_gpu.runtime import segments


def twins(backend):
    chains = ua.SubPolicies([[("equalize", 0.5)], [("rotate", 1, 5)]])
    steps = [ua.RandomResizedCrop(16), chains, ua.RandomCrop(12), ua.Normalize(MEAN, STD)]
    return [ua.Compose(copy.deepcopy(steps), seed=0, backend=b) for b in (backend, "torch")]


def test_repeated_calls_only_launch(kernels, monkeypatch):
    taped, plain = twins("triton")
    batches = mixed(9, 3, (16, 16)).split(3)
    expected = [plain(images) for images in batches]
    found = [taped(batches[0].to(kernels.device))]
    monkeypatch.setattr(segments, "apply", None)
    found += [taped(images.to(kernels.device)) for images in batches[1:]]
    assert_same(torch.cat(found), torch.cat(expected))


@pytest.mark.parametrize(
    "change",
    [
        lambda module, images: images[:1],
        lambda module, images: images.mT,
        lambda module, images: images / 255,
        lambda module, images: module.eval() and images,
        lambda module, images: module.transforms[1].eval() and images,
        lambda module, images: module.transforms.append(ua.Cutout(4)) and images,
        lambda module, images: module.transforms[1].set_policy([[("invert", 1)]]) or images,
        lambda module, images: module.load_state_dict(twins("auto")[0].state_dict()) and images,
    ],
)
def test_any_change_between_calls_is_seen(device, change):
    taped, plain = twins("triton")
    images = mixed(2, 3, (16, 16))
    assert_same(taped(images.to(device)), plain(images))
    found, expected = taped(change(taped, images.to(device))), plain(change(plain, images))
    assert_same(found, expected)


def as_list(images):
    return [image[:, number:, 2 * number :] for number, image in enumerate(images)]


def test_lists_of_other_sizes_only_launch(kernels, monkeypatch):
    taped, plain = twins("triton")
    lists = [as_list(mixed(3, 3, (20 + n, 30 - n), n)) for n in range(3)]
    for images in lists:
        expected = plain(images)
        with monkeypatch.context() as patch:
            if images is not lists[0]:
                patch.setattr(segments, "apply", None)
            assert_same(taped([x.to(kernels.device) for x in images]), expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda: [ua.Resize(14), ua.CenterCrop(12)],
        lambda: [ua.RandomResizedCrop(9), ua.Resize(7), ua.Grayscale(), ua.ToTensor()],
        lambda: [ua.Resize((8, 8)), ua.ToTensor(), ua.ToDtype(torch.uint8, True), ua.Cutout(2)],
    ],
)
def test_work_that_is_more_than_launches_is_not_repeated_from_a_tape(device, build):
    taped, plain = (ua.Compose(build(), seed=0, backend=own) for own in ("triton", "torch"))
    for n in range(2):
        images = as_list(mixed(2, 3, (20 + n, 30 - 5 * n), n))
        assert_same(taped([x.to(device) for x in images]), plain(images))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda x: x[:1], "agree in channels"),
        (lambda x: x.float(), "agree in channels, dtype"),
        (lambda x: x[None], "must be .C, H, W."),
        (lambda x: x[:, :0], "each side"),
        (lambda x: x.tolist(), "got list"),
    ],
)
def test_a_taped_list_is_still_checked(device, second, message):
    crop, images = ua.RandomResizedCrop(4, backend="triton"), list(mixed(2, 3, (8, 8)).to(device))
    crop(images)
    with pytest.raises((TypeError, ValueError), match=message):
        crop([images[0], second(images[1])])


@pytest.mark.parametrize(
    "second",
    [
        lambda x: x.mT,
        lambda x: x[..., :2],
        lambda x: x.repeat(1, 40, 1),
        lambda x: x.movedim(0, 2).contiguous().movedim(2, 0),
    ],
)
def test_a_list_that_needs_other_launches_gets_them(device, second):
    taped, plain = (ua.RandomResizedCrop(4, seed=0, backend=name) for name in ("triton", "torch"))
    images = list(mixed(2, 3, (8, 8)))
    for own in (images, [images[0], second(images[1])]):
        assert_same(taped([x.to(device) for x in own]), plain(own))


def test_masks_only_launch_even_if_they_once_shared_the_images_memory(kernels, monkeypatch):
    taped, plain = twins("triton")
    for call, images in enumerate(mixed(6, 3, (16, 16)).split(2)):
        there = images.to(kernels.device)
        expected = plain(images, masks=images.flip(2) if call else images, ignore_index=255)
        with monkeypatch.context() as patch:
            if call == 2:
                patch.setattr(segments, "apply", None)
            found = taped(there, masks=there.flip(2) if call else there, ignore_index=255)
        assert_same(found[0], expected[0])
        assert_same(found[1], expected[1])


def test_a_tape_counts_calls_as_the_long_way_does(device):
    taped, plain = (ua.RandomHorizontalFlip(seed=5, backend=name) for name in ("triton", "torch"))
    images = mixed(150, 1, (2, 2))  # several programs draw for it
    for own in (images, images, images[0], images[0], images):
        assert_same(taped(own.to(device)), plain(own))
        assert taped.state.tolist() == plain.state.tolist()


def test_a_misaligned_batch_gets_its_own_binary(kernels):
    policy = ua.SubPolicies([[("invert", 1)]], backend="triton")
    memory = torch.randint(256, (1 + 3 * 256,), dtype=torch.uint8, device=kernels.device)
    for images in (memory[:-1].view(1, 3, 16, 16), memory[1:].view(1, 3, 16, 16)):
        assert torch.equal(policy(images), ~images)


def test_no_batch_is_kept_alive(device):
    policy, images = ua.RandAugment(backend="triton"), mixed(1).to(device)
    held = [weakref.ref(images), weakref.ref(policy(images))]
    del images
    gc.collect()
    assert [reference() for reference in held] == [None, None]


def test_a_dispatch_mode_still_sees_the_custom_ops(device):
    class Seen(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            names.append(function.name())
            return function(*arguments, **keywords or {})

    names, policy, images = [], ua.RandAugment(backend="triton"), mixed(1).to(device)
    policy(images)
    with Seen():
        policy(images)
    assert "uniaug::apply" in names


def test_a_policy_in_eval_lends_no_table_to_the_next(engine):
    idle, inverts = ua.SubPolicies([[("posterize", 1, 2)]]), ua.SubPolicies([[("invert", 1)]])
    pipeline, images = ua.Compose([idle.eval(), inverts], backend=engine.backend), mixed(1)
    for _ in range(2):
        assert_same(pipeline(images.to(engine.device)), ~images)
