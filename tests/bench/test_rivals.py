"""The rivals do the work that their rows claim."""

import contextlib
import re

import pytest
import torch

import uniaug_gpu as ua
from support.images import PAPER_OPS, entry
from uniaug_gpu.benchmarks.harness.timing import Unavailable
from uniaug_gpu.benchmarks.rivals.augment import rivals
from uniaug_gpu.benchmarks.rivals.with_torchvision import tensor_op
from uniaug_gpu.benchmarks.rivals.workload import Workload
from uniaug_gpu.benchmarks.suites import augment, files, targets
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import pillow_batch

CPU = torch.device("cpu")
WORKLOADS = {
    "CIFAR": augment.cifar_pipeline,
    "ImageNet": augment.imagenet_pipeline,
    "trivial": lambda: augment.trivial_pipeline(32),
    "rand": lambda: [ua.RandAugment()],
    "auto": lambda: [ua.AutoAugment()],
}


@pytest.mark.parametrize("name", PAPER_OPS)
def test_torchvisions_tensor_ops_are_near_pillows(name):
    images, op = photo_crops(1, 3, (40, 50)), entry(name, 0.8, "default")
    errors = (tensor_op(images, op).int() - pillow_batch(images, [[op]]).int()).abs()
    assert (errors > 1).float().mean() < 0.03  # a pixel's centre may fall on a border


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("pattern", ["uniaug.*|copy|.*torchvision.*|kornia.*", "DALI"])
def test_each_rival_agrees_with_ours(name, pattern):
    if pattern == "DALI":
        pytest.importorskip("nvidia.dali")
    work, ran = Workload(WORKLOADS[name](), (16, 3, 32, 32), CPU), []
    for rival in rivals(work):
        try:
            if re.fullmatch(pattern, rival.name):
                ran.append(rival.prepare()(1))  # preparing checks agreement
        except Unavailable:
            assert rival.name.startswith("kornia")
    assert len(ran) >= (1 if pattern == "DALI" else 7)


@pytest.mark.parametrize("given", ["list", "each"])
@pytest.mark.parametrize("pattern", ["uniaug.*|copy|Pillow, t.*|.*per image", "Albumentations"])
def test_rivals_agree_on_lists_and_single_images(given, pattern):
    if pattern == "Albumentations":
        pytest.importorskip("albumentations")
    steps = augment.photo_pipeline(ua.ColorJitter(0.4, 0.4, 0.4, 0.1))
    own = [
        r
        for r in rivals(Workload(steps, (8, 3, 60, 80), CPU, given))
        if re.fullmatch(pattern, r.name)
    ]
    assert own
    for rival in own:
        assert rival.prepare()(1).numel() > 0  # preparing checks agreement


def test_a_rival_that_does_other_work_is_caught():
    work = Workload([ua.SubPolicies([[("brightness", 1, 0.3)]])], (64, 3, 32, 32), CPU)
    with pytest.raises(AssertionError, match="unlike ours"):
        work.check_alike("idle", work.data[0])


def test_the_full_suite_covers_every_side_and_op():
    cases = list(augment.cases(torch.device("cuda"), quick=False))
    assert {case.shape[2] for case in cases} >= {32, 64, 224, 512}
    assert {case.shape[0] for case in cases} >= {32, 4096}
    assert {case.name for case in cases} >= {f"{name} alone" for name in PAPER_OPS}
    assert len({case.title for case in cases}) == len(cases)


@pytest.mark.parametrize("task", targets.TASKS)
def test_rivals_agree_on_targets_and_deep_images(task):
    pytest.importorskip("albumentations")
    job, ran = targets.Job(task, 24, CPU, 48), 0
    for rival in job.rivals():
        with contextlib.suppress(Unavailable):
            found = rival.prepare()(1)  # preparing checks agreement
            assert found[0].shape == job.work.shape
            assert job.target != "masks" or found[1].shape[-2:] == (48, 48)
            ran += 1
    assert ran == 5 - (task == "satellite")  # which Pillow cannot hold


def test_rivals_agree_from_files():
    (case,) = files.cases(CPU, quick=True)
    ran = []
    for rival in case.rivals:
        with contextlib.suppress(Unavailable):
            rival.prepare()(1)  # preparing checks agreement
            ran.append(rival.name)
    assert {"uniaug", "uniaug, warm cache", "Pillow, torchvision v2", "timm"} <= set(ran)


def test_a_training_step_runs_on_the_loaders_batches():
    case = files.training_case(files.IMAGENET._replace(distinct=2), 2, CPU)
    with torch.autograd.profiler.profile() as profile:
        case.rivals[0].prepare()(0)
    assert any("SGD.step" in event.name for event in profile.function_events)
