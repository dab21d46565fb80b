"""`uniaug compare`, and `uniaug report` on any grid's folder."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from support.training import OWN_PIPELINE, TINY, class_folders, flags, put, table, tiny, uniaug
from uniaug_gpu.experiments.comparison import compare, write_report
from uniaug_gpu.experiments.training import folder, read_config, read_result


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


def invented(out, name, accuracies, fingerprint="0", **settings):
    """Finished run folders, one for each seed."""
    for seed, accuracy in enumerate(accuracies):
        config = tiny(**{"data": "pets", "seed": seed} | settings).resolved()
        (place := out / f"{name}{seed}").mkdir(parents=True)
        record = {"config": dataclasses.asdict(config), "contents": {}, "processes": 1}
        folder.write_record(place / "config.json", record | {"data_fingerprint": fingerprint})
        scores = {"val_accuracy": accuracy / 100, "test_accuracy": 1 - accuracy / 100}
        folder.write_record(place / "result.json", scores | {"val_samples": 200, "held_out": []})
        folder.write_metrics(place, [scores | {"epoch": 1, "train_loss": 1.0}])


def report(out):
    return write_report(out).read_text("utf-8"), table(out / "ranking.csv")


def test_a_comparison_trains_reports_and_grows(data, tmp_path, capsys):
    def run(*policies, data=data, seeds=1, **changes):
        settings = TINY | {"data": data, "out": tmp_path / "out", "epochs": 1, "samples": 8}
        words = flags(**settings | changes, seeds=seeds, device="cpu", magnitude=20)
        return uniaug("compare", "--policies", *policies, *words)

    out = tmp_path / "out"
    assert run("rand", "none", OWN_PIPELINE) == 0
    assert "cannot be told apart" in capsys.readouterr().out
    assert read_config(out / "rand/seed-0").magnitude == 20
    page, rows = (out / "report.md").read_text("utf-8"), table(out / "ranking.csv")
    assert {row["against"] for row in rows} == {"rand, magnitude=20"}
    (plain,) = (row for row in rows if row["arm"] == "none")
    accuracy = read_result(out / "none/seed-0")["val_accuracy"]
    assert float(plain["accuracy_percent"]) == pytest.approx(100 * accuracy)
    pictures = [Image.open(out / path).tobytes() for path in re.findall(r"!\[.*\]\((.*)\)", page)]
    assert len(set(pictures)) == 4  # the curves, and a sheet for each policy
    assert uniaug("report", out) == 0
    assert (out / "report.md").read_text("utf-8") == page

    before = {path: path.read_bytes() for path in out.rglob("*.*") if path.is_file()}
    for changes in ({"epochs": 2}, {"data": class_folders(tmp_path / "other", train=30)}):
        assert run("rand", "uniform", **changes) == 2
        assert "holds a run with a different config" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in out.rglob("*.*") if path.is_file()}
    assert run("none", "rand", seeds=2) == 0
    assert (out / "none/seed-0/result.json").read_bytes() == before[out / "none/seed-0/result.json"]
    seeds = {row["arm"]: (row["seeds"], row["against"]) for row in table(out / "ranking.csv")}
    assert (seeds["none"], seeds[OWN_PIPELINE]) == (("2", "none"), ("1", "none"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policies": ["none"]}, "two policies or more"),
        ({"policies": ["none", "none"]}, "two that are called none"),
        ({"policies": ["none", "trivial-augment"]}, "trivial-wide"),
        ({"policies": ["none", "rand-q1"]}, "'q1' is not supported"),
        ({"policies": ["none", "absent:build"]}, "no module absent"),
        ({"magnitude": 3}, "applies to none of these"),
        ({"epoch": 3}, "did you mean 'epochs'"),
        ({"val_samples": 0}, "ranked on validation images"),
        ({"seeds": 0}, "seeds must be"),
    ],
)
def test_a_bad_comparison_is_refused_before_anything_is_written(data, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        compare(tmp_path / "out", data=data, **options)
    assert not (tmp_path / "out").exists()


def test_arms_are_ranked_on_validation_with_paired_intervals(tmp_path, undrawn):
    generator = np.random.default_rng(0)
    luck = generator.normal(70, 8, 6)  # of a seed, and larger than any lead
    leads = {"none": 0, "uniform": 3, "auto": 0.1, "rand": -3}
    scores = {name: luck + lead + generator.normal(0, 0.5, 6) for name, lead in leads.items()}
    for name, own in scores.items():
        invented(tmp_path, name, own, policy=name)
    page, rows = report(tmp_path)
    assert [row["arm"] for row in rows] == sorted(scores, key=lambda name: -scores[name].mean())
    assert {row["arm"]: row["verdict"] for row in rows} == {
        **{"none": "the baseline", "uniform": "better"},
        **{"auto": "cannot be told apart", "rand": "worse"},
    }
    expected = stats.ttest_rel(scores["uniform"], scores["none"]).confidence_interval(1 - 0.05 / 3)
    assert [float(rows[0][end]) for end in ("lead_low", "lead_high")] == pytest.approx(expected)
    assert '"uniform" ranks first, and is better than every other' in page


@pytest.mark.parametrize("scores", [([50], [90]), ([50, 50], [90, 90]), ([50, 54], [55, 51])])
def test_too_little_evidence_decides_nothing(tmp_path, undrawn, scores):
    for name, own in zip(("none", "rand"), scores, strict=True):
        invented(tmp_path, name, own, policy=name)
    page, rows = report(tmp_path)
    assert '"rand" ranks first, but cannot be told apart from "none"' in page
    assert rows[0]["verdict"] == "cannot be told apart"


def test_a_grids_arms_are_named_by_what_differs_and_data_sets_stay_apart(tmp_path, undrawn):
    invented(tmp_path, "a", [50, 51])
    invented(tmp_path, "b", [52, 53], lr=0.1, num_ops=3)
    invented(tmp_path, "deep/c", [54, 55], model="wrn-10-1", data="moved/pets")
    invented(tmp_path, "d", [56, 57], fingerprint="1", data="=cars|<b>")
    invented(tmp_path, "e", [58, 59], fingerprint="2")  # other images at the first path
    shutil.copytree(tmp_path / "a0", tmp_path / "copy")
    (tmp_path / "b1/result.json").unlink()
    page, rows = report(tmp_path)
    assert [(row["data"], row["arm"], row["seeds"]) for row in rows] == [
        ("pets", "wrn-10-1, uniform, lr=0.003", "2"),
        ("pets", "vit-64, uniform, lr=0.1, num_ops=3", "1"),
        ("pets", "vit-64, uniform, lr=0.003", "2"),
        ("'=cars|<b>", "uniform", "2"),
        ("pets", "uniform", "2"),
    ]
    assert r"## =cars\|\<b\>" in page
    assert "have not finished, and are left out: vit-64, uniform, lr=0.1, num_ops=3, seed 1" in page


def test_a_report_replaces_no_other_and_needs_a_finished_run(tmp_path, undrawn):
    invented(tmp_path, "a", [50])
    put(tmp_path / "report.md", b"mine")
    with pytest.raises(ValueError, match=r"another report\.md"):
        write_report(tmp_path)
    (tmp_path / "report.md").unlink()
    (tmp_path / "comparison.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match="upgrade uniaug_gpu"):
        write_report(tmp_path)
    (tmp_path / "comparison.json").unlink()
    (tmp_path / "a0/result.json").unlink()
    with pytest.raises(ValueError, match="has finished with a score yet"):
        write_report(tmp_path)
