"""Plans as lists and files."""

import json
import pickle

import numpy as np
import pytest
import torch

import uniaug_gpu as ua
from support.images import MEAN, STD, mixed

ROWS = [[("rotate", 12.5), ("equalize",)], [], [("cutout", 0.25, 0.5, 0.75)]]
VERSION_1 = (
    '{"format": "uniaug_gpu.Plan", "version": 1, "custom": [], '
    '"rows": [[["rotate", 12.5], ["equalize"]], [], [["cutout", 0.25, 0.5, 0.75]]]}'
)


def pipeline():
    around = ua.RandomCrop(28), ua.RandomHorizontalFlip(), ua.Normalize(MEAN, STD), ua.Cutout(8)
    return ua.Compose([ua.UniformAugment(), ua.ColorJitter(hue=0.2), *around])


def test_ragged_rows_come_back():
    plan = ua.Plan.from_list(json.loads(json.dumps(ROWS)))
    assert (plan.tolist(), len(plan)) == (ROWS, 3)
    assert plan[2].tolist() == plan[2:].tolist() == ROWS[2:]
    assert "('rotate', 12.5)" in repr(plan)


@pytest.mark.parametrize("build", [ua.UniformAugment, ua.AutoAugment, pipeline])
def test_a_sampled_plan_replays_from_a_list_a_file_and_a_pickle(build, tmp_path):
    module, images = build(), mixed(20)
    plan = module.sample(images)
    plan.save(tmp_path / "plan.json")
    listed = ua.Plan.from_list(json.loads(json.dumps(plan.tolist())))
    for other in (listed, ua.Plan.load(tmp_path / "plan.json"), pickle.loads(pickle.dumps(plan))):
        assert torch.equal(module(images, plan=other), module(images, plan=plan))


def test_sample_is_one_draw_like_a_call():
    images, called, sampled = mixed(20), ua.UniformAugment(seed=3), ua.UniformAugment(seed=3)
    for _ in range(2):
        assert torch.equal(called(images), ua.apply(images, sampled.sample(images)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_file_opens(tmp_path, encoding):
    (tmp_path / "plan.json").write_text(VERSION_1, encoding=encoding)
    assert ua.Plan.load(tmp_path / "plan.json").tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VERSION_1.replace('"version": 1', '"version": 99'), "newer uniaug_gpu"),
        (VERSION_1[:-9], "line 1"),
        ('{"rows": []}', "not a saved plan"),
    ],
)
def test_other_files_are_named(tmp_path, text, message):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(ValueError, match=rf"plan\.json: .*{message}"):
        ua.Plan.load(tmp_path / "plan.json")


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("alone", [True, False])
def test_a_file_replays_the_rounding_of_a_policy_that_drew_no_op(tmp_path, training, alone):
    policy, images = ua.SubPolicies([[("invert", 0)]]), torch.rand(3, 3, 4, 4)
    module = (policy if alone else ua.Compose([policy, ua.Normalize(0.5, 1)])).train(training)
    expected, plan = module(images), module.sample(images)
    plan.save(tmp_path / "plan.json")
    if not alone:  # lists and version 1 files hold no slots, so the module's mode decides
        assert torch.equal(module(images, plan=ua.Plan.from_list(plan.tolist())), expected)
    loaded = ua.Plan.load(tmp_path / "plan.json")
    for mode in (True, False):
        assert torch.equal(module.train(mode)(images, plan=loaded), expected)


def test_an_empty_batchs_plan_comes_back_from_a_file(tmp_path):
    module, images = pipeline(), mixed(1)[:0]
    module.sample(images).save(tmp_path / "plan.json")
    assert module(images, plan=ua.Plan.load(tmp_path / "plan.json")).shape == (0, 3, 28, 28)


@pytest.mark.parametrize("row", [np.int64(2), np.array(2), torch.tensor(2), -1])
def test_any_integer_picks_one_images_plan(row):
    assert ua.Plan.from_list(ROWS)[row].tolist() == ROWS[2:]


@pytest.mark.parametrize("read", [ua.Plan.load, ua.SubPolicies])
def test_deeply_nested_json_is_named(tmp_path, read):
    (tmp_path / "deep.json").write_text("[" * 100_000 + "]" * 100_000)
    with pytest.raises(ValueError, match=r"deep\.json: .*recursion"):
        read(tmp_path / "deep.json")


def test_a_save_that_fails_leaves_the_earlier_file(tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "plan.json"
    ua.Plan.from_list([[("invert",)]]).save(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # as a full disk does
    try:
        with pytest.raises(OSError, match="too large"):
            ua.Plan.from_list([[("rotate", 5)]] * 999).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ua.Plan.load(path).tolist() == [[("invert",)]]
    assert list(tmp_path.iterdir()) == [path]
