"""A pipeline is compiled once, and a warm call does little in Python."""

import collections
import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import uniaug_gpu as ua
from support.images import mixed
from uniaug_gpu.reference import from_pillow, to_pillow
from uniaug_gpu.runtime import lowering, segments
from uniaug_gpu.runtime.compiler import compile_program


def pipeline(**options):
    steps = (
        ua.RandomResizedCrop(16),
        ua.RandomHorizontalFlip(),
        ua.RandAugment(),
        ua.Normalize(0.5, 0.2),
    )
    return ua.Compose(steps, **options)


def test_a_warm_call_on_a_list_with_masks_makes_few_python_calls():
    module, calls = pipeline(), collections.Counter()

    def count(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("uniaug_gpu"):
            calls[frame.f_globals["__name__"]] += 1

    for side in (30, 40):  # the second call's sizes are new
        images = [mixed(1, 3, (side + row, side))[0] for row in range(4)]
        masks = [image[0].long() for image in images]
        calls.clear()
        sys.setprofile(count if side == 40 else None)
        try:
            module(images, masks=masks, ignore_index=255)
        finally:
            sys.setprofile(None)
    assert 0 < calls.total() <= 120, calls
    assert len(calls) <= 18, " ".join(calls)


def test_sizes_seeds_and_equal_pipelines_compile_nothing():
    pipeline()(mixed(2))
    compiled = compile_program.cache_info().misses
    for seed, images in enumerate((mixed(3, 1, (9, 7)), list(mixed(2)), mixed(1)[0] / 255)):
        pipeline(seed=seed)(images)
    assert compile_program.cache_info().misses == compiled


def test_two_pipelines_in_one_graph_follow_their_modes_and_changes():
    torch.compiler.reset()
    images, eager = mixed(3), (pipeline(seed=0), ua.Compose([ua.RandomCrop(9)], seed=1))
    traced = copy.deepcopy(eager)
    both = torch.compile(
        lambda x: [each(x) for each in traced], fullgraph=True, backend="aot_eager"
    )
    for change in (
        torch.nn.Module.train,
        torch.nn.Module.eval,
        lambda p: p.transforms.append(ua.Pad(1)),
    ):
        for module in (eager[0], traced[0]):
            change(module)
        torch.testing.assert_close(both(images), [each(images) for each in eager])


@pytest.mark.parametrize("strict", [False, True])
def test_branches_views_and_targets_export(strict):
    choice = ua.RandomChoice([ua.RandomCrop(9), ua.RandomResizedCrop(9)])
    module = ua.Compose(
        [ua.MultiView([choice, ua.RandomRotation(30)]), ua.Normalize(0.5, 0.2)], seed=0
    )
    images, boxes = mixed(3), torch.tensor([3.0, 4, 20, 25]).repeat(3, 2, 1)
    targets = {"masks": images[:, 0] > 99, "boxes": boxes}
    exported = torch.export.export(copy.deepcopy(module), (images,), targets, strict=strict)
    torch.testing.assert_close(exported.module()(images, **targets), module(images, **targets))


@pytest.mark.parametrize("seed", [None, 3])
def test_single_images_are_repeated_from_a_tape_with_the_same_bytes(seed, monkeypatch):
    taped, plain = (pipeline(seed=seed, backend=name) for name in ("numba", "torch"))
    images = mixed(6)
    given = [*images, *map(to_pillow, images), *images[:, :, 2:]]
    torch.manual_seed(0)
    expected = [plain(image) for image in given]
    torch.manual_seed(0)
    found = []
    for number, image in enumerate(given):
        with monkeypatch.context() as patch:
            if number % 6:
                patch.setattr(segments, "apply", None)
            found.append(taped(image))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_threads_may_share_a_tape():
    module, images = (
        ua.Compose([ua.Resize((90, 90)), ua.RandomEqualize(1)]),
        mixed(400, 3, (64, 64)),
    )
    with ThreadPoolExecutor(4) as pool:
        assert torch.equal(torch.stack(list(pool.map(module, images))), module(images))


def test_photographs_of_new_sizes_need_no_new_passes():
    pictures = [to_pillow(mixed(2, 3, (260 + row, 300))[1]) for row in range(4)]
    module, plain = pipeline(seed=0), pipeline(seed=0)
    found = [module(pictures[0])]
    made = lowering.lowered.cache_info().misses
    found += [module(picture) for picture in pictures[1:]]
    assert lowering.lowered.cache_info().misses == made
    torch.testing.assert_close(found, [plain(from_pillow(p)) for p in pictures], rtol=0, atol=0)
