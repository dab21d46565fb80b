"""A module's state across processes, threads, checkpoints, averaging and export."""

import copy
import gc
import io
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import uniaug_gpu as ua
from support.datasets import Augmented
from support.draws import blank
from support.images import mixed
from support.process import python

TURNS = [[("rotate", 1, 20)]]


@pytest.mark.filterwarnings("ignore:.*(worker processes|multi-threaded)")
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_started_workers_draw_as_forked_ones(method):
    pipeline = ua.Compose([ua.SubPolicies(TURNS, random_sign=True), ua.RandAugment()], seed=0)

    def batches(context):
        torch.manual_seed(0)
        options = {"num_workers": 2, "multiprocessing_context": context, "timeout": 300}
        return torch.cat(list(DataLoader(Augmented(pipeline, mixed(8)), 2, **options)))

    assert torch.equal(batches(method), batches("fork"))
    assert pipeline.state.tolist() == [0, 0]
    assert not pipeline.state.is_shared()


def ops_drawn(policy):
    return {op for row in policy.sample(blank(64)).tolist() for op in row}


def test_a_state_dict_is_all_tensors_and_an_average_follows_a_new_policy():
    model = torch.nn.Sequential(ua.SubPolicies(TURNS, seed=0), torch.nn.Conv2d(3, 3, 1))
    average = copy.deepcopy(model)
    for policy in (TURNS, [[("invert", 1)], [("color", 1, 0.5)]]):
        model[0].set_policy(policy)
        pairs = zip(average.state_dict().values(), model.state_dict().values(), strict=True)
        for kept, new in pairs:  # as timm's ModelEmaV3.update does it
            kept.lerp_(new.cpu(), 0.1) if kept.is_floating_point() else kept.copy_(new.cpu())
    assert ops_drawn(average[0]) == {("invert",), ("color", 0.5)}
    assert average[0].policy == model[0].policy


def test_an_average_of_the_records_leaves_the_policy_whole():
    average, model = ua.SubPolicies(TURNS), ua.SubPolicies([[("rotate", 1, 31)]])
    for kept, new in zip(average.state_dict().values(), model.state_dict().values(), strict=True):
        kept.copy_(0.9 * kept + 0.1 * new)  # as timm's ModelEmaV2 does it
    model.load_state_dict(average.state_dict())
    assert ops_drawn(model) == ops_drawn(average) == {("rotate", 20.0)}


def test_a_state_dict_keeps_its_policy_and_its_signs():
    policy, file = ua.SubPolicies(TURNS, random_sign=True), io.BytesIO()
    before = policy.state_dict()
    policy.set_policy([[("invert", 1)]])
    torch.save(before, file)
    restored = ua.SubPolicies([[("invert", 1)]], num_ops=3)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert restored.random_sign
    assert ops_drawn(restored) == {("rotate", 20.0), ("rotate", -20.0)}


def test_the_longest_policy_keeps_the_state_dicts_shape():
    policy = ua.SubPolicies(TURNS, num_ops=2)
    shape = policy.state_dict()["_extra_state"].shape
    policy.set_policy(
        [[("Auto_Contrast", 1.2345678901234567e-100, -1.2345678901234567e-100)] * 2] * 4096
    )
    assert policy.state_dict()["_extra_state"].shape == shape


def copied_in_inference_mode(module):
    with torch.inference_mode():
        return copy.deepcopy(module).to("cpu")


@pytest.mark.parametrize("change", [copied_in_inference_mode, lambda m: m.type(torch.FloatTensor)])
def test_the_sequence_survives(change):
    first, second = (ua.SubPolicies(TURNS, random_sign=True, seed=2**40 + 1) for _ in range(2))
    first = change(first)
    first.load_state_dict(first.state_dict())
    assert first.sample(blank(32)).tolist() == second.sample(blank(32)).tolist()
    assert first.state.tolist() == [2**40 + 1, 1]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_draw_or_is_refused(reentrant):
    def gradient(module, wrap):
        torch.manual_seed(0)
        images = (mixed(8) / 255).requires_grad_()
        wrap(lambda x: module(x).square(), images).sum().backward()
        return images.grad

    def recomputed(function, images):
        return checkpoint(function, images, use_reentrant=reentrant)

    unseeded = ua.RandAugment()
    assert torch.equal(gradient(unseeded, recomputed), gradient(unseeded, lambda f, x: f(x)))
    with pytest.raises(RuntimeError, match="checkpoint"):
        gradient(ua.RandAugment(seed=0), recomputed)


def test_compiled_code_is_refused_in_a_checkpoint_too():
    crop = torch.compile(ua.RandomCrop(32, 4, seed=0), fullgraph=True, backend="aot_eager")
    images, weight = mixed(2), torch.ones((), requires_grad=True)
    out = checkpoint(lambda own: crop(images) * own, weight, use_reentrant=False)
    with pytest.raises(RuntimeError, match="checkpoint"):
        out.sum().backward()


def test_a_gradient_hook_repeats_nothing_so_it_may_draw():
    images, flip = torch.zeros(1, 1, 1, 2, requires_grad=True), ua.RandomHorizontalFlip(1, seed=0)
    images.register_hook(lambda gradient: flip(gradient))
    images.backward(torch.tensor([[[[1.0, 2.0]]]]))
    assert images.grad.flatten().tolist() == [2, 1]


@pytest.mark.parametrize("between", [[], [torch.nn.Identity()]])
def test_threads_share_out_one_sequence(between):
    images = mixed(16)
    shared, alone = (ua.Compose([ua.RandAugment(), *between, ua.Cutout(4)], seed=0) for _ in "ab")
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: shared(images).numpy().tobytes(), range(200)))
    assert sorted(found) == sorted(alone(images).numpy().tobytes() for _ in range(200))


def test_a_refused_call_is_not_counted():
    policy = ua.RandAugment(seed=0)
    with pytest.raises(ValueError, match="0-255"):
        policy(mixed(2).float())
    assert policy.state.tolist() == [0, 0]


@pytest.mark.parametrize("training", [False, True])
def test_an_exported_pipeline_runs_in_a_new_process(tmp_path, training):
    steps = [ua.RandomResizedCrop(16), ua.RandAugment(), ua.CenterCrop(12), ua.Normalize(0.5, 0.25)]
    pipeline, images = ua.Compose(steps, seed=0).train(training), mixed(3)
    torch.export.save(torch.export.export(copy.deepcopy(pipeline), (images,)), tmp_path / "own.pt2")
    torch.save((images, pipeline(images)), tmp_path / "pair.pt")
    code = """
import torch, uniaug_gpu
images, expected = torch.load("pair.pt", weights_only=True)
print(torch.equal(torch.export.load("own.pt2").module()(images), expected))
"""
    assert python("-c", code, cwd=tmp_path).stdout.strip() == "True"


def test_steps_from_a_newer_release_are_named():
    images, plan = mixed(1), ua.Plan.from_list([[]])
    for text in ({"version": 2, "steps": []}, {"version": 1, "steps": [["Melt", {}]]}):
        with pytest.raises(ValueError, match="newer uniaug_gpu"):
            torch.ops.uniaug.apply(
                [images], plan.ops, plan.values, None, json.dumps(text), [1], "auto", 0, False
            )


def test_nothing_is_kept_for_each_new_setting():
    images, plan = mixed(1, 3, (8, 8)), ua.Plan.from_list([[("rotate", 5)]])

    def held_after(numbers):
        for number in numbers:
            ua.Compose([ua.RandomErasing(1 / number), ua.Normalize(1 / number, 1)])(images)
            ua.apply(images, plan, fill=1 / number)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after([1])
    tracemalloc.start()
    try:
        full, later = held_after(range(2, 200)), held_after(range(200, 600))
    finally:
        tracemalloc.stop()
    assert later - full < 400 * 200  # under 200 bytes a setting, which is less than one step


def test_a_checkpoint_from_before_a_pipeline_joined_the_model_loads():
    earlier = torch.nn.ModuleDict({"head": torch.nn.Linear(2, 2)})
    pipeline = ua.Compose([ua.SubPolicies(TURNS)], seed=7)
    model = torch.nn.ModuleDict({"head": torch.nn.Linear(2, 2), "augment": pipeline})
    model.load_state_dict(earlier.state_dict())
    assert torch.equal(model.head.weight, earlier.head.weight)
    assert pipeline.state.tolist() == [7, 0]
    with pytest.raises(RuntimeError, match=r"Missing key.*head\.weight"):
        model.load_state_dict({})
