"""`uniaug study` on tiny presets, and `uniaug report`."""

import json
import re
import shutil
import sys
from dataclasses import replace

import pytest
from PIL import Image

from support.process import ROOT
from support.training import class_folders, put, table
from uniaug_gpu.cli import main
from uniaug_gpu.experiments.inductive_bias import runs as vit_runs
from uniaug_gpu.experiments.studies import cost, folder, open_study, write_report
from uniaug_gpu.experiments.studies.design import Setup
from uniaug_gpu.experiments.training import read_config, read_result
from uniaug_gpu.experiments.uniform_augment import runs as policy_runs

BASELINE = "*/baseline/*"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("data") / "shapes", train=18, val=3, test=6)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def study(data, out, monkeypatch):
    shared = {"epochs": 1, "val_samples": 3, "test_samples": 6}
    policy = {"settings": shared | {"image_size": 8}, "samples": 6, "seeds": 2}
    vit = {"settings": shared | {"model": "vit-64", "depth": 4}, "sizes": ((3, 6), (6,), (6,))}
    vit |= {"grid": vit_runs.PUBLISHED_PAIRS, "seeds_of": {}}
    for runs, changes in ((policy_runs, policy), (vit_runs, vit)):
        monkeypatch.setitem(runs.SCALES, "quick", replace(runs.SCALES["quick"], **changes))

    def run(*more, name="uniform-augment", preset="quick", data=data, out=out):
        given = ["--data", data] if data else []
        words = ["study", name, "--preset", preset, "--out", out, "--device", "cpu", *given, *more]
        return main([*map(str, words), "--no-progress"])

    return run


def test_two_files_resume_a_study_on_another_machine(study, out, data, tmp_path, undrawn):
    assert study("--only", BASELINE, "--shard", "2/2") == 0
    (first,) = folder.read_rows(out).values()
    assert first["run"] == "shapes/wrn-10-1/baseline/6/seed-1"
    assert first["result"] == read_result(out / "runs" / first["run"])
    shutil.rmtree(out / "runs")
    assert not any(str(data.parent) in path.read_text("utf-8") for path in out.glob("*.*"))

    moved = shutil.copytree(data, tmp_path / "moved")
    assert study("--only", BASELINE, data=f"shapes={moved}") == 0
    assert [path.parent.name for path in out.rglob("result.json")] == ["seed-0"]
    assert folder.read_rows(out)[first["run"]] == first
    assert [row["status"] for row in table(out / "runs.csv")].count("finished") == 2
    assert "2 of the preset's 15 runs have finished" in (out / "report.md").read_text("utf-8")


def test_a_refusal_changes_nothing(study, out, tmp_path, capsys, undrawn):
    assert study("--only", BASELINE, "--shard", "1/2") == 0
    before = {path: path.read_bytes() for path in out.rglob("*.*") if path.name != ".lock"}
    other = class_folders(tmp_path / "shapes", train=21, val=3, test=6)
    for options, message in [
        ({"data": other}, "is not the shapes on which the results"),
        ({"data": None}, "say where the data is"),
        ({"preset": "cpu"}, "holds the quick preset of uniform-augment"),
        ({"name": "inductive-bias"}, "holds the quick preset of uniform-augment"),
    ]:
        assert study(**options) == 2
        assert message in capsys.readouterr().err
    for more in ([], ["--list"]):  # with nothing left to run
        assert study("--only", BASELINE, "--shard", "1/2", *more, data=other) == 2
        assert "is not the shapes on which the results" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        (["--only", "nothing"], {}, "no run matches 'nothing'; names are like shapes/"),
        (["--choose", "best"], {}, "choose does not apply"),
        (["--policy-file", "found.json"], {}, "DATA/METHOD=PATH, where METHOD is faa or pba"),
        (["--policy-file", "shapes/faa=absent.json"], {}, "absent.json"),
        (["--policy-file", "a/faa=b"], {"name": "inductive-bias"}, "takes no policy file"),
        (["--data", "shapes=."], {}, "are both called shapes"),
        ([], {"data": "absent"}, "neither a path that exists"),
        ([], {"preset": "paper"}, "runs on cifar10, cifar100, imagenet, not on shapes"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(study, out, capsys, words, options, message):
    assert study(*words, **options) == 2
    assert message in capsys.readouterr().err
    assert not out.exists()


def test_without_scipy_the_extra_is_named(study, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert study() == 2
    assert 'pip install ".[studies]"' in capsys.readouterr().err


def test_a_failed_run_leaves_the_others_and_a_report(study, out, tmp_path, capsys, undrawn):
    few = class_folders(tmp_path / "few", train=3, val=3, test=6)
    assert study("--data", few, "--only", f"{BASELINE}0") == 1
    assert "samples=6, and the data has 3 training images" in capsys.readouterr().err
    assert list(folder.read_rows(out)) == ["shapes/wrn-10-1/baseline/6/seed-0"]
    assert "| few | wrn-10-1 | uniform on 6 (2 of 2)" in (out / "report.md").read_text("utf-8")


def test_a_policy_file_adds_its_method_and_may_not_change(study, out, tmp_path, capsys, undrawn):
    path = tmp_path / "found.json"
    path.write_text(json.dumps([[["Rotate", 0.7, 0.9]]]))
    words = "--policy-file", f"shapes/faa={path}", "--only", "*/faa/*0"
    assert study(*words) == 0
    assert read_config(out / "runs/shapes/wrn-10-1/faa/6/seed-0").magnitudes == "level"
    assert str(tmp_path) not in (out / "results.jsonl").read_text()
    assert study("--only", "*/faa/*", "--list") == 0
    assert "seed-1: 1 steps, not run: its policy file was not given" in capsys.readouterr().out
    path.write_text(json.dumps([[["Rotate", 0.7, 0.1]]]))
    assert study(*words) == 2
    assert "has another policy for shapes/faa" in capsys.readouterr().err


def test_pba_takes_a_schedule_and_warns_of_sub_policies(study, out, tmp_path, capsys, undrawn):
    path = tmp_path / "found.txt"
    words = "--policy-file", f"shapes/pba={path}", "--only", "*/pba/*0"
    for place, content, policy in [
        (out / "new", ["1", "0", 0, 0, [0] * 60, [3] * 60], "pba"),
        (out / "bins", [[["Rotate", 0.7, 9]]], "file"),
    ]:
        path.write_text(json.dumps(content))
        assert study(*words, out=place) == 0
        assert read_config(place / "runs/shapes/wrn-10-1/pba/6/seed-0").policy == policy
        for text in (capsys.readouterr().err, (place / "report.md").read_text("utf-8")):
            assert ("torchvision's bins" in text) == (policy == "file")
    path.write_text("[1, 2]")
    assert study(*words) == 2
    assert "each line of a PBA schedule" in capsys.readouterr().err


@pytest.mark.parametrize("is_old", [False, True])
def test_only_new_imagenet_runs_have_the_policy_first(data, out, invented, undrawn, is_old):
    setup = Setup("uniform-augment", "paper", ("imagenet",), crop_first=is_old)
    out.mkdir()
    invented(setup, lambda _: 75, out=out, keep=lambda run: run.cell.model == "resnet-50")
    if is_old:
        stored = json.loads((out / "study.json").read_text())
        (out / "study.json").write_text(json.dumps({k: stored[k] for k in list(stored)[:-1]}))
    opened = open_study("uniform-augment", out, preset="paper", data=[f"imagenet={data}"])
    firsts = {
        run.cell[::2] for run in opened.study.plan(opened.setup, {}) if run.config.policy_first
    }
    assert firsts == {("imagenet", arm) for arm in ("uniform", "auto", "rand") if not is_old}
    order = "the resized crop, then the policy" if is_old else "the policy, then the resized crop"
    assert order in write_report(out).read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "is_stored", "is_published"),
    [("cifar10", False, True), ("shapes", False, False), ("shapes", True, True)],
)
def test_published_data_and_stored_studies_keep_their_splits(
    data, out, undrawn, name, is_stored, is_published
):
    if is_stored:
        setup = {"version": 1, "study": "uniform-augment", "preset": "quick", "data": [name]}
        put(
            out / "study.json", json.dumps(setup | {"choose": "published", "policies": {}}).encode()
        )
    opened = open_study("uniform-augment", out, preset="quick", data=[f"{name}={data}"])
    config = opened.sources.located(opened.study.plan(opened.setup, {})[0]).resolved()
    expected = ("centre", "keep") if is_published else ("auto", "apart")
    assert (config.framing, config.duplicates) == expected


def test_a_list_trains_and_writes_nothing(study, out, capsys, monkeypatch):
    monkeypatch.setattr(cost, "_TIMED_SECONDS", 0.01)
    assert study("--list", "--shard", "1/5") == 0
    lines = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"shapes/wrn-10-1/uniform/6/seed-0: 1 steps, about \d+ s", lines[0])
    assert lines[3] == "0 of 3 runs have finished, and 3 can run"
    assert study("--list", "--only", "imagenet/*", preset="paper", data="cifar10") == 0
    assert capsys.readouterr().out.count("not run: its data was not given") == 40
    assert not out.exists()


def test_attention_maps_outlast_the_checkpoints(study, out, undrawn):
    assert study("--only", "*/heads2-layers2/*", name="inductive-bias") == 0
    (row,) = folder.read_rows(out).values()
    assert 1 < row["observed"]["patches_attended"] <= 64
    assert all(abs(sum(shares) - 1000) <= 32 for shares in row["observed"]["test_maps"])
    assert "(figures/shapes-2-test-images.png)" in (out / "report.md").read_text("utf-8")
    shutil.rmtree(out / "runs")
    assert main(["report", str(out)]) == 0
    report = (out / "report.md").read_text("utf-8")
    assert "(figures/shapes-2-attention.png)" in report
    assert "test-images" not in report


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("inductive-bias-cpu", 6),
        ("inductive-bias-small", 6),
        ("uniform-augment-cpu", 3),
        ("uniform-augment-small", 1),
    ],
)
def test_the_committed_results_rebuild_their_report(tmp_path, name, figures):
    kept = ROOT / "experiments" / "results" / name
    for file in ("study.json", "results.jsonl"):
        shutil.copy(kept / file, tmp_path)
    assert main(["report", str(tmp_path)]) == 0
    report = (tmp_path / "report.md").read_text("utf-8")
    for path in (pictures := re.findall(r"!\[.*\]\((.*)\)", report)):
        assert Image.open(tmp_path / path).width > 500
    assert len(pictures) == figures
    verdicts = [[row["verdict"] for row in table(own / "claims.csv")] for own in (kept, tmp_path)]
    assert verdicts[0] == verdicts[1]


@pytest.mark.parametrize("name", ["inductive-bias", "uniform-augment"])
@pytest.mark.parametrize("count", [0, 1, 9])
def test_a_report_of_a_few_runs_decides_nothing(tmp_path, invented, undrawn, name, count):
    setup = Setup(name, "cpu", ("cifar10",), "best" if count == 1 else "published")
    first = invented(setup, lambda cell: 0)[0][:count]
    runs, _ = invented(setup, lambda c: c.samples**0.4, out=tmp_path, keep=first.__contains__)
    assert main(["report", str(tmp_path)]) == 0
    assert {row["verdict"] for row in table(tmp_path / "claims.csv")} == {"undecided"}
    statuses = [row["status"] for row in table(tmp_path / "runs.csv")]
    assert statuses == ["finished"] * count + ["not run"] * (len(runs) - count)
    assert "## Not run" in (tmp_path / "report.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["inductive-bias", "uniform-augment"])
def test_a_small_presets_report_shows_only_what_it_runs(tmp_path, invented, undrawn, name):
    def accuracy(cell):
        return cell.samples**0.4 + 3 * (cell.arm in ("uniform", "trivial"))

    invented(Setup(name, "small", ("cifar10",)), accuracy, out=tmp_path, test_loss=1.0)
    assert main(["report", str(tmp_path)]) == 0
    assert "supported" in {row["verdict"] for row in table(tmp_path / "claims.csv")}
    report = (tmp_path / "report.md").read_text("utf-8")
    assert not re.search(r"\| not run|(?<!attention) is not drawn", report)  # these have no maps


def test_published_errors_stand_apart_and_text_stays_text(tmp_path, invented, undrawn):
    setup, device = Setup("uniform-augment", "paper", ("cifar10",)), "=1+1 | <b>*x*"
    options = {"keep": lambda run: run.cell[:2] == ("cifar10", "wrn-40-2"), "device_name": device}
    invented(setup, lambda cell: 90, noise=0, test_loss=0.5, out=tmp_path, **options)
    assert main(["report", str(tmp_path)]) == 0
    report = (tmp_path / "report.md").read_text("utf-8")
    assert "| UniformAugment | 10.00 (5) | 0.500 (5) | 10.0 (5) | 3.75 |" in report
    assert "| UniformAugment | not run | not run | not run | 22.37 |" in report
    assert re.search(r"\| imagenet \| resnet-50 \|.*its data was not given", report)
    assert r"| =1+1 \| \<b\>\*x\*, bf16 |" in report
    assert table(tmp_path / "runs.csv")[0]["hardware"] == f"'{device}, bf16"


def test_results_from_another_machine_are_merged_if_they_belong(
    tmp_path, invented, undrawn, capsys
):
    _, rows = invented(Setup("uniform-augment", "cpu", ("cifar10",)), lambda _: 50, out=tmp_path)
    first, second, *_ = (tmp_path / "results.jsonl").read_text().splitlines()
    (tmp_path / "results.jsonl").write_text(first)
    for line, message in [
        (second[:-9], "line 1 of .*results-b.jsonl is damaged"),
        (second.replace('"steps"', '"other"'), "damaged: it lacks steps"),
        (second.replace('"version":1', '"version":2'), "format version 2: upgrade"),
        (second.replace('"epochs":60', '"epochs":6'), "of other settings"),
        (second.replace('print":"0"', 'print":"1"'), "were run on different data"),
    ]:
        (tmp_path / "results-b.jsonl").write_text(line)
        assert main(["report", str(tmp_path)]) == 2
        assert re.search(message, capsys.readouterr().err)
    (tmp_path / "results-b.jsonl").write_text(f"\ufeff{second}\r\n\r\n{first}\r\n", "utf-8")
    assert main(["report", str(tmp_path)]) == 0
    assert f"2 of the preset's {len(rows)} runs" in (tmp_path / "report.md").read_text("utf-8")


def test_a_folder_that_is_not_a_studys(study, out, capsys):
    out.mkdir()
    (out / "report.md").write_text("mine")
    assert main(["report", str(out)]) == 2
    assert "holds no study" in capsys.readouterr().err
    assert study() == 2
    assert [path.read_text() for path in out.iterdir()] == ["mine"]
