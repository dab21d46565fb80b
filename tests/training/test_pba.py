"""Population Based Augmentation's schedules, against a plain account of what its code does."""

import collections
import json
import random

import numpy as np
import pytest
import torch
from scipy import stats

import uniaug_gpu as ua
from support.training import CPU, interrupted, outcome, put, tiny
from uniaug_gpu.experiments.training import RunConfig, pba, train
from uniaug_gpu.experiments.training.building import make_policy
from uniaug_gpu.experiments.training.pipelines import Pipelines, Statistics

ORDER = (
    *("rotate", "translate_x", "translate_y", "brightness", "color", "invert", "sharpness"),
    *("posterize", "shear_x", "solarize", "shear_y", "equalize", "autocontrast"),
    *("centred_cutout", "contrast"),
)


def only(name, level=0):
    return tuple(number for own in ORDER for number in (10 * (own == name), level)) + (0,) * 30


NOTHING, INVERT, CUTOUT = only(None), only("invert"), only("centred_cutout", 2)
LINES = [
    ["1", "2", 9, 9, NOTHING, only("color")],  # no later trial copied this one
    ["4", "3", 40, 50, NOTHING, INVERT],
    ["5", "4", 99, 150, {"hp_policy": INVERT}, {"hp_policy": CUTOUT}],
]


def written(folder, lines=LINES, form=repr, end="\n", encoding="utf-8"):
    return put(folder / "schedule.txt", (end.join(map(form, lines)) + end * 2).encode(encoding))


def module(policy, fill=(1, 2, 3), offset=0.5):
    (made := pba.PopulationBased([(0, policy)], 200, "nearest", fill)).go_to(0, 1, offset)
    return made


@pytest.mark.parametrize(
    "saved", [{}, {"form": json.dumps, "end": "\r\n", "encoding": "utf-8-sig"}]
)
def test_a_schedule_is_its_last_trials_history(tmp_path, saved):
    found = pba.read_schedule(written(tmp_path, **saved))
    assert found == [(0, NOTHING), (50, INVERT), (150, CUTOUT)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "is empty"),
        ([[[["Rotate", 0.5, 3]]]], "line 1 of .* lists two trials"),
        ([["1", "2", 9, 9, NOTHING, NOTHING[1:]]], "60 whole numbers"),
        ([["1", "2", 9, 9, NOTHING, only("color", 10)]], "levels of 0 to 9"),
        ([["1", "2", 9, 201, NOTHING, NOTHING]], "beyond search_epochs=200"),
        ([*LINES, ["6", "5", 9, 9, NOTHING, NOTHING]], "line 4 of .* epoch 9 follows epoch 150"),
    ],
)
def test_a_fault_in_a_schedule_is_named(tmp_path, lines, message):
    with pytest.raises(ValueError, match=message):
        pba.read_schedule(written(tmp_path, lines))


@pytest.mark.parametrize("most_tenths", [1, 10])
def test_chains_have_the_chances_of_shuffling_and_trying(most_tenths):
    generator, counts = random.Random(0), collections.Counter()
    policy = tuple(generator.randint(0, top) for top in (most_tenths, 9) * 30)
    for _ in range(20_000):
        (most,) = generator.choices((0, 1, 2), (0.2, 0.3, 0.5))
        tried = generator.sample(range(30), 30)
        counts[*[k for k in tried if generator.random() < policy[2 * k] / 10][:most]] += 1
    keys = [(), *((k,) for k in range(30)), *np.ndindex(30, 30)]
    chains, shares = pba.chances(policy)
    assert [[own[0] for own in chain] for chain in chains] == [
        [ORDER[k % 15] for k in key] for key in keys
    ]
    seen, possible = np.array([counts[key] for key in keys]), shares > 0
    assert not seen[~possible].any()
    assert stats.chisquare(seen[possible], 20_000 * shares[possible]).pvalue > 0.001


def test_the_sub_policies_of_an_epoch_are_within_one_of_those_chances():
    policy = tuple(np.random.default_rng(0).integers((1, 0), (11, 5), (30, 2)).ravel())
    expected = collections.Counter()
    for chain, share in zip(*pba.chances(policy), strict=True):
        expected[tuple(own[0] for own in chain)] += 4096 * share
    for offset in (0.0, 0.999):
        chains = module(policy, offset=offset).policy
        found = collections.Counter(tuple(own[0] for own in chain) for chain in chains)
        # Each op has two entries, so two ops name up to four chains.
        assert max(abs(found[key] - expected[key]) for key in expected) < 4
        assert abs(found[()] - expected[()]) < 1


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rotate", {-21, 21}),
        ("translate_y", {-7 / 32, 7 / 32}),
        ("shear_x", {-0.21, 0.21}),
        ("contrast", {1.36}),
        ("posterize", {2}),
        ("solarize", {77}),
    ],
)
def test_what_level_7_means(name, values):
    plan = module(only(name, 7)).sample(torch.zeros(200, 3, 32, 32, dtype=torch.uint8))
    drawn = [op for row in plan.tolist() for op in row]
    assert {op[0] for op in drawn} == {name}
    assert sorted({op[1] for op in drawn}) == pytest.approx(sorted(values))


def test_a_cutout_is_centred_on_any_pixel_and_has_the_fill():
    found = module(only("centred_cutout", 5))(torch.zeros(3000, 3, 32, 32, dtype=torch.uint8))
    cut = found[found.flatten(1).bool().any(1)]
    assert torch.equal(cut, cut[:, :1] * torch.tensor([1, 2, 3], dtype=torch.uint8)[:, None, None])
    rows = cut[:, 0].any(2)
    boxes = set(zip(rows.byte().argmax(1).tolist(), rows.sum(1).tolist(), strict=True))
    assert boxes == {(max(c - 5, 0), min(c + 5, 32) - max(c - 5, 0)) for c in range(32)}


def test_a_run_stretches_the_schedule_and_resumes(data, tmp_path, monkeypatch):
    seen, go_to = [], pba.PopulationBased.go_to

    def noted(self, *place):
        go_to(self, *place)
        seen.append(({op[0] for chain in self.policy for op in chain}, self.fill))

    config = tiny(data, policy="pba", policy_file=written(tmp_path), epochs=8, samples=8)
    with monkeypatch.context() as patch:
        patch.setattr(pba.PopulationBased, "go_to", noted)
        train(config, tmp_path / "whole", runtime=CPU)
    assert [ops for ops, _ in seen] == [set()] * 2 + [{"invert"}] * 4 + [{"centred_cutout"}] * 2
    mean = torch.load(tmp_path / "whole/checkpoint.pt")["mean"]
    assert seen[0][1] == tuple(round(255 * level) for level in mean)
    interrupted(config, tmp_path / "broken", monkeypatch, 7)
    train(config, tmp_path / "broken", runtime=CPU)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    written(tmp_path, LINES[:2])
    with pytest.raises(ValueError, match="content of policy_file differs"):
        train(config, tmp_path / "whole", runtime=CPU)


@pytest.mark.parametrize("policy", ["uniform", "pba"])
def test_the_policy_can_take_whole_photographs_before_the_crop(tmp_path, policy):
    file = {"policy_file": written(tmp_path)} if policy == "pba" else {}
    images = [torch.randint(256, (3, side, 50), dtype=torch.uint8) for side in range(20, 40)]
    for first in (False, True):
        settings = {"model": "resnet-50", "image_size": 16, "policy": policy, **file}
        config = RunConfig(data="x", policy_first=first, **settings).resolved()
        if isinstance(made := make_policy(config), pba.PopulationBased):
            made.go_to(1, 1, 0.5)
        pipeline = Pipelines(config, Statistics(), streams=True).for_training(made)
        assert pipeline.transforms[not first] is made
        assert isinstance(pipeline.transforms[first], ua.RandomResizedCrop)
        assert pipeline(images, labels=torch.arange(20))[0].shape == (20, 3, 16, 16)
