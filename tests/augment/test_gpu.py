"""CUDA graphs, host syncs, streams and repeatability, on a GPU or on its stand-in."""

import copy

import pytest
import torch

import uniaug_gpu as ua
from support.images import MEAN, STD, assert_same, mixed
from uniaug_gpu.backends import resident
from uniaug_gpu.benchmarks.rivals import recipes
from uniaug_gpu.kernels.common import devices, lists

pytestmark = pytest.mark.gpu


def pipeline(side, **options):
    around = ua.RandomCrop(side, 4), ua.RandomHorizontalFlip()
    finish = ua.Normalize(MEAN, STD, dtype=torch.float16), ua.Cutout(16)
    return ua.Compose([ua.UniformAugment(), *around, *finish], **options)


def batch(cuda, count, side):
    """On a CPU. The interpreter gets two images, no larger than takes the same kernels."""
    if not cuda.is_real:
        count, side = 2, min(side, 72)
    return mixed(count, 3, (side, side))


def captured(call):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = call()

    def replay():
        graph.replay()
        return out.clone()

    return replay


@pytest.mark.parametrize("side", [32, 224])
def test_replays_draw_anew_and_repeat_after_reseeding(cuda, side):
    images = batch(cuda, 16, side).cuda()
    module = pipeline(images.shape[-1])
    replay, runs = captured(lambda: module(images)), []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append([replay().cpu().numpy().tobytes() for _ in range(3)])
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 3


@pytest.mark.parametrize("side", [32, 224])
def test_replays_continue_a_seeded_sequence(cuda, side):
    images = batch(cuda, 16, side)
    module = pipeline(images.shape[-1], seed=0)
    there, index = images.cuda(), torch.arange(len(images), device="cuda")
    replay = captured(lambda: module(there, index=index))
    twin = copy.deepcopy(module).cpu()
    for _ in range(3):
        index.copy_(torch.randperm(len(images)))
        assert_same(replay(), twin(images, index=index.cpu()))


def test_a_captured_graph_follows_a_new_policy(cuda):
    policy, images = ua.SubPolicies([[("identity", 1)]]), mixed(4).cuda()
    replay = captured(lambda: policy(images))
    assert torch.equal(replay(), images)
    policy.set_policy([[("invert", 1)]] * 2)
    assert torch.equal(replay(), ~images)


def whole_recipe(side=224):
    branches = ua.RandomChoice([ua.AugMix(), ua.GaussianBlur(9), ua.GaussianNoise()])
    deit = ua.create_transform(side, **recipes.DEIT), recipes.mixing(ua, label_smoothing=0.1)
    return ua.Compose([branches, *deit], seed=0)


def test_a_whole_recipe_replays_with_its_labels(cuda):
    count, size, side = (8, (90, 120), 224) if cuda.is_real else (2, (18, 24), 16)
    module, images, labels = whole_recipe(side), mixed(count, 3, size), torch.arange(count)
    there = images.cuda(), labels.cuda()
    replay = captured(lambda: torch.cat([own.flatten(1) for own in module(*there)], 1))
    twin = copy.deepcopy(module).cpu()
    for _ in range(2):
        assert_same(replay(), torch.cat([own.flatten(1) for own in twin(images, labels)], 1))


def test_lists_and_labels_make_no_sync(cuda):
    cuda.runs_kernels = False
    module, labels = whole_recipe(), torch.arange(3, device="cuda")
    images = [mixed(1, 3, size)[0].cuda() for size in ((90, 120), (3000, 4000), (77, 50))]
    module(images, labels)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found, shares = module(images, labels)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (found.shape, shares.shape) == ((3, 3, 224, 224), (3, 1000))


def test_reduce_overhead():
    torch.compiler.reset()
    module, images = pipeline(32, seed=0).cuda(), mixed(16).cuda()
    compiled = torch.compile(copy.deepcopy(module), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        assert_same(compiled(images), module(images))


@pytest.mark.parametrize("side", [32, 224])
def test_only_the_first_float_call_syncs(cuda, side):
    cuda.runs_kernels = False
    steps = [ua.RandomResizedCrop(side), pipeline(side)]
    module, images = ua.Compose(steps, seed=0), mixed(4, 3, (side, side)).cuda()
    floats, index = images / 255, torch.tensor([1, 1], device="cuda")
    with pytest.raises(ValueError, match="0-255"):
        module(images.float())
    module(floats)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = [
            module(floats),
            module(images, index=index),
            module(images, masks=images, ignore_index=255)[0],
        ]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [len(batch) for batch in found] == [4, 2, 4]


@pytest.mark.parametrize("side", [32, 224])
def test_results_repeat_on_any_stream(cuda, side):
    images, policy = batch(cuda, 256, side).cuda(), ua.UniformAugment(6)
    plan = policy.sample(images)
    first = policy(images, plan=plan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(30 if cuda.is_real else 1):
            assert torch.equal(policy(images, plan=plan), first)


def test_auto_falls_back_with_one_warning(cuda, monkeypatch):
    monkeypatch.setattr(devices, "_cuda_refusal", lambda: "this test forbids Triton")
    images, policy = mixed(4), ua.UniformAugment(seed=0)
    with pytest.warns(UserWarning, match="this test forbids Triton") as seen:
        found = [policy(images.cuda()) for _ in range(2)]
    assert len(seen) == 1
    assert_same(found[0], ua.UniformAugment(seed=0)(images))


def test_a_capture_needs_an_earlier_call(cuda, monkeypatch):
    monkeypatch.setattr(resident, "_tables", {})
    images, policy = mixed(2).cuda(), ua.UniformAugment()
    with pytest.raises(RuntimeError, match="call the module once"):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            policy(images)


def test_a_list_whose_table_is_pinned_gives_the_same_pictures(cuda, monkeypatch):
    monkeypatch.setattr(lists, "_MOST_UNPINNED", 0)
    images = [mixed(1, 3, size)[0] for size in ((9, 12), (11, 7))]
    crop = ua.RandomResizedCrop(8, seed=0)
    twin = copy.deepcopy(crop)
    assert_same(crop(ua.collate(images).cuda()), twin(images))
