"""What only a GPU can show: CUDA graphs, host syncs, streams and repeatability."""

import copy

import pytest
import torch

import uniaug_gpu as ua
from support.images import MEAN, STD, assert_same, mixed
from uniaug_gpu.benchmarks.suites.recipes import deit
from uniaug_gpu.kernels.common import devices

pytestmark = pytest.mark.gpu


def pipeline(side, **options):
    around = ua.RandomCrop(side, 4), ua.RandomHorizontalFlip()
    finish = ua.Normalize(MEAN, STD, dtype=torch.float16), ua.Cutout(16)
    return ua.Compose([ua.UniformAugment(), *around, *finish], **options)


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
def test_replays_draw_anew_and_repeat_after_reseeding(side):
    module, images = pipeline(side), mixed(16, 3, (side, side)).cuda()
    replay, runs = captured(lambda: module(images)), []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append([replay().cpu().numpy().tobytes() for _ in range(3)])
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 3


@pytest.mark.parametrize("side", [32, 224])
def test_replays_continue_a_seeded_sequence(side):
    module, images = pipeline(side, seed=0), mixed(16, 3, (side, side))
    there, index = images.cuda(), torch.arange(16, device="cuda")
    replay = captured(lambda: module(there, index=index))
    twin = copy.deepcopy(module).cpu()
    for _ in range(3):
        index.copy_(torch.randperm(16))
        assert_same(replay(), twin(images, index=index.cpu()))


def test_a_captured_graph_follows_a_new_policy():
    policy, images = ua.SubPolicies([[("identity", 1)]]), mixed(4).cuda()
    replay = captured(lambda: policy(images))
    assert torch.equal(replay(), images)
    policy.set_policy([[("invert", 1)]] * 2)
    assert torch.equal(replay(), ~images)


def whole_recipe():
    branches = ua.RandomChoice([ua.AugMix(), ua.GaussianBlur(9), ua.GaussianNoise()])
    return ua.Compose([branches, deit()], seed=0)


def test_a_whole_recipe_replays_with_its_labels():
    module, images, labels = whole_recipe(), mixed(8, 3, (90, 120)), torch.arange(8)
    there = images.cuda(), labels.cuda()
    replay = captured(lambda: torch.cat([own.flatten(1) for own in module(*there)], 1))
    twin = copy.deepcopy(module).cpu()
    for _ in range(2):
        assert_same(replay(), torch.cat([own.flatten(1) for own in twin(images, labels)], 1))


def test_lists_and_labels_make_no_sync():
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
def test_only_the_first_float_call_syncs(side):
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
def test_results_repeat_on_any_stream(side):
    images, policy = mixed(256, 3, (side, side)).cuda(), ua.UniformAugment(6)
    plan = policy.sample(images)
    first = policy(images, plan=plan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert all(torch.equal(policy(images, plan=plan), first) for _ in range(30))


def test_auto_falls_back_with_one_warning(monkeypatch):
    monkeypatch.setattr(devices, "_cuda_refusal", lambda: "this test forbids Triton")
    images, policy = mixed(4), ua.UniformAugment(seed=0)
    with pytest.warns(UserWarning, match="this test forbids Triton") as seen:
        found = [policy(images.cuda()) for _ in range(2)]
    assert len(seen) == 1
    assert_same(found[0], ua.UniformAugment(seed=0)(images))
