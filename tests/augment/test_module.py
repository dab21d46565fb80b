"""Modules behave as PyTorch users expect."""

import copy
import pickle

import pytest
import torch

import uniaug_gpu as ua
from support.images import MEAN, STD, assert_same, mixed
from support.process import python
from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.runtime import operators


def pipeline(**options):
    chains = ua.SubPolicies([[("color", 0.5, 1.5)], [("rotate", 1, 5)]])
    around = ua.RandomCrop(12, 2), ua.RandomHorizontalFlip(), ua.Normalize(MEAN, STD), ua.Cutout(4)
    return ua.Compose([ua.UniformAugment(1), chains, *around], **options)


def images_on(device, count=3):
    return mixed(count, 3, (12, 12)).to(device)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def test_a_full_graph_equals_eager_and_survives_new_batch_sizes(engine):
    eager = pipeline(seed=0, backend=engine.backend)
    compiled = torch.compile(copy.deepcopy(eager), fullgraph=True, backend="aot_eager")
    for count in (2, 3):
        assert_same(
            compiled(images_on(engine.device, count)), eager(images_on(engine.device, count))
        )
    with torch.compiler.set_stance("fail_on_recompile"):
        for module in (eager, compiled):
            module.transforms[1].set_policy([[("invert", 1)]])
        assert_same(compiled(images_on(engine.device, 4)), eager(images_on(engine.device, 4)))


def test_inductor_draws_anew_for_each_call(device):
    policy = ua.Compose(
        [ua.RandAugment(), ua.Normalize(MEAN, STD, memory_format=torch.channels_last)]
    )
    twice = torch.compile(lambda x: (policy(x) + 1, policy(x) + 1), fullgraph=True)
    results = [r for _ in range(2) for r in twice(images_on(device, 16))]
    assert len({result.cpu().contiguous().numpy().tobytes() for result in results}) == 4


def test_a_full_graph_with_floats_masks_an_index_and_a_plan(engine):
    module = pipeline(seed=0, backend=engine.backend)
    data, index = images_on(engine.device) / 255, torch.tensor([2, 0], device=engine.device)
    masks = data[:, 0].long()

    def step(module, data):
        plan = module.sample(data, index=index)
        images, moved = module(data, plan=plan, index=index, masks=masks, ignore_index=255)
        return images, moved, ua.apply(data, policy.sample(data), backend=engine.backend, fill=0.5)

    policy = ua.RandAugment(seed=1)
    expected = step(copy.deepcopy(module), data)
    policy = ua.RandAugment(seed=1)
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for found, own in zip(compiled(module, data), expected, strict=True):
        assert_same(found, own)


def test_compiled_code_still_refuses_normalised_floats():
    compiled = torch.compile(ua.UniformAugment(), fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="normalised"):
        compiled(3 * torch.randn(2, 3, 8, 8))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_opcheck(engine, layout):
    steps, backend = segment_text([ua.RandAugment(1)._step]), engine.backend
    images = images_on(engine.device, 2).contiguous(memory_format=layout)
    state = torch.tensor([1, 2], device=engine.device)
    draw = state, None, steps, backend, 2, [12, 12], False, 0, images.device
    plan = *operators.DRAW(*draw), None, steps, [1], backend
    for operator, arguments in (
        (operators.DRAW, draw),
        (operators.APPLY, ([images], *plan, 0, False)),
        (operators.MOVE_MASKS, ([images], *plan, 255.0)),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["torch", "numba", "triton"])
def test_meta_tensors_need_no_values(backend):
    found = pipeline(seed=0, backend=backend)(torch.empty(5, 3, 16, 16, device="meta"))
    assert (found.shape, found.device.type) == ((5, 3, 12, 12), "meta")


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.half(),
        lambda module: module.to(torch.bfloat16),
        lambda module: module.to("cpu", memory_format=torch.channels_last),
        lambda module: pickle.loads(pickle.dumps(module)),
        copy.deepcopy,
    ],
)
def test_casts_and_copies_keep_the_sequence(device, change):
    images, first, second = images_on(device, 8), pipeline(seed=2**40), pipeline(seed=2**40)
    assert_same(first(images), second(images))
    assert_same(change(first)(images), second(images))


def test_a_copy_counts_its_own_calls():
    module = ua.UniformAugment(seed=1)
    copy.deepcopy(module)(mixed(1))
    assert module.state.tolist() == [1, 0]


def test_a_pickle_works_in_a_new_process(tmp_path):
    module = pipeline(seed=0)
    (tmp_path / "job").write_bytes(pickle.dumps((module, images_on("cpu"))))
    code = (
        "import pickle, sys; m, x = pickle.load(open(sys.argv[1], 'rb')); print(m(x).sum().item())"
    )
    assert float(python("-c", code, tmp_path / "job").stdout) == module(images_on("cpu")).sum()


@pytest.mark.parametrize("backend", ["auto", "kornia"])
def test_autocast_and_inference_mode_change_nothing(device, backend):
    images = images_on(device, 40) / 255
    plain, module = (pipeline(seed=0, backend=backend) for _ in range(2))
    with torch.inference_mode():
        assert_same(module(images), plain(images))
    with torch.autocast(device.type, torch.bfloat16):
        found = module(images)
    assert_same(found, plain(images))


def test_repr():
    assert repr(ua.UniformAugment(3, seed=1, backend="torch")) == (
        "UniformAugment(num_ops=3, ranges='default', interpolation='nearest', fill=None, "
        "seed=1, backend='torch')"
    )
    assert "(2): RandomCrop(size=(12, 12), padding=2" in repr(pipeline())


def test_importing_loads_no_back_end_and_needs_neither_triton_nor_kornia():
    code = """
import sys
import torch, uniaug_gpu as ua
assert not {"triton", "numba", "kornia"} & set(sys.modules)
sys.modules["triton"] = sys.modules["kornia"] = None
images = torch.zeros(4, 3, 8, 8, dtype=torch.uint8)
print(ua.UniformAugment()(images).shape[0], torch.cuda.is_initialized())
ua.UniformAugment(backend="triton")(images)
"""
    done = python("-c", code, check=False)
    assert done.stdout.split() == ["4", "False"]
    assert 'backend="triton" cannot run: Triton is not installed' in done.stderr
