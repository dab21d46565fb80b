"""Which runs each preset has, and in what order."""

import collections
import itertools
import re
import typing

import pytest

from support.process import ROOT
from uniaug_gpu.experiments.inductive_bias.runs import ARMS
from uniaug_gpu.experiments.reports.estimates import LEAST_SEEDS
from uniaug_gpu.experiments.studies import catalog
from uniaug_gpu.experiments.studies.cost import Work, operations
from uniaug_gpu.experiments.studies.design import Preset, Setup
from uniaug_gpu.experiments.studies.sources import named_data
from uniaug_gpu.experiments.training import RunConfig


def plan(study, preset, data="cinic10", rows=None, **options):
    return catalog.find(study).plan(Setup(study, preset, (data,), **options), rows or {})


def arms_by(runs, key):
    found = {}
    for run in runs:
        found.setdefault(key(run), set()).add(run.cell.arm)
    return found


@pytest.mark.parametrize("preset", ["quick", "cpu", "small", "paper"])
@pytest.mark.parametrize("study", catalog.NAMES)
def test_runs_are_distinct_and_first_seeds_come_first(study, preset):
    runs = plan(study, preset, "cifar10")
    assert len({run.name for run in runs}) == len({run.config.resolved() for run in runs})
    assert len({run.name for run in runs}) == len(runs)
    cells = len({run.cell for run in runs})
    assert {run.config.seed for run in runs[:cells]} == {0}
    assert runs[0].headline
    if preset != "paper":
        scored = {"quick": 200, "cpu": 2000, "small": 10_000}[preset]
        assert {run.config.test_samples for run in runs} == {scored}
    if preset in ("small", "paper"):
        assert min(collections.Counter(run.cell for run in runs).values()) >= LEAST_SEEDS


def test_operations_are_counted_as_published():
    config = RunConfig(data="imagenet", model="resnet-50", steps=1, batch_size=1)
    assert operations(config) == pytest.approx(3 * 2 * 4.09e9, rel=0.01)  # torchvision's count


def test_the_docs_state_each_presets_cost():
    text = (ROOT / "docs/guides/studies.md").read_text("utf-8")
    for preset in typing.get_args(Preset):
        plans = (plan(study, preset, "cifar10") for study in catalog.NAMES)
        costs = (f"{len(runs)} | {sum(operations(r.config) for r in runs):.0e}" for runs in plans)
        assert re.search(rf"\| `{preset}` \| " + ".*".join(map(re.escape, costs)), text), preset


def test_the_three_experiments():
    runs = plan("inductive-bias", "paper")
    arms = arms_by(runs, lambda run: (run.config.heads, run.config.samples))
    first = {"global", "trivial", "local", "sparse", "equal-steps", "trivial-fixed", "uniform"}
    grid = {f"heads{h}-layers{n}" for h, n in itertools.product(range(1, 5), repeat=2)}
    third = {"heads2-layers2", "heads1-layers2", "heads3-layers1"}
    assert arms == {
        **{(2, n): first | {"band"} for n in (1000, 2000, 5000, 12_500, 20_000)},
        **{(4, n): grid | {"global", "trivial", "equal-steps"} for n in (10_000, 50_000)},
        **{(4, n): third | {"global", "trivial", "equal-steps"} for n in (1000, 5000, 20_000)},
    }
    assert len(runs) == 5 * sum(map(len, arms.values()))
    steps = {run.cell.arm: Work.of(run.config).steps for run in runs if run.cell.samples == 2000}
    assert steps["equal-steps"] == steps["trivial"] == steps["trivial-fixed"] == steps["uniform"]
    assert steps["trivial"] >= 4 * steps["global"]


def test_cifar_leaves_room_for_validation():
    assert max(run.config.samples for run in plan("inductive-bias", "paper", "cifar10")) == 45_000


def test_the_best_masks_are_chosen_by_validation_once_the_grid_is_whole(invented):
    setup = Setup("inductive-bias", "paper", ("cinic10",), "best")
    best = {"heads4-layers4", "heads1-layers1", "heads2-layers3"}
    before, rows = invented(setup, lambda cell: 50 + (cell.arm in best), test_accuracy=0.5)
    after = plan("inductive-bias", "paper", rows=rows, choose="best")
    assert after[: len(before)] == before  # so shards keep their runs
    assert arms_by(after[len(before) :], lambda run: run.cell.samples) == dict.fromkeys(
        (1000, 5000, 20_000), best
    )
    del rows[next(run.name for run in before if "local_heads" in ARMS[run.cell.arm])]
    assert plan("inductive-bias", "paper", rows=rows, choose="best") == before


def test_the_papers_tables_and_figure():
    runs = plan("uniform-augment", "paper", "cifar10", policies={"cifar100/faa": "digest"})
    arms = arms_by(runs, lambda run: run.cell[:2])
    methods = {"baseline", "cutout", "auto", "rand", "uniform"}
    sweeps = {"narrow", "wide", *(f"ops-{n}" for n in (1, 3, 4, 5, 6, 7, 8))}
    shared = "wrn-40-2", "wrn-28-10", "shake-26-2x96d"
    assert arms == {
        **{("cifar10", model): methods for model in (*shared, "shake-26-2x32d")},
        ("cifar10", "wrn-28-10"): methods | sweeps,
        **{("cifar100", model): methods | {"faa"} for model in shared},
        **{("imagenet", model): methods - {"cutout"} for model in ("resnet-50", "resnet-200")},
    }
    assert len(runs) == 5 * sum(map(len, arms.values()))
    assert runs[0].name == "cifar10/wrn-40-2/uniform/all/seed-0"
    assert Work.of(runs[0].config).steps == 200 * (50_000 // 128)
    cutouts = {r.cell.arm: r.config.resolved().cutout for r in runs if r.cell.model == "wrn-40-2"}
    assert {arm for arm, side in cutouts.items() if side != 16} == {"baseline"}


@pytest.mark.parametrize(
    ("last", "name"),
    [
        ("CIFAR-10", "cifar10"),
        ("cifar-100-python.tar.gz", "cifar100"),
        ("cifar-10-batches-py", "cifar10"),
        ("CINIC-10.tar.gz", "cinic10"),
        ("cifar100-sample", "cifar100-sample"),
        ("=My *fleurs* été", "my-fleurs-été"),
        ("a=b", "a-b"),
    ],
)
def test_a_path_names_its_data(tmp_path, monkeypatch, last, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / last).mkdir()
    assert named_data([last]) == {name: last}
    assert named_data([f"ImageNet={last}"]) == {"imagenet": last}
