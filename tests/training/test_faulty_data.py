"""Unreadable files, imbalanced classes, and files that belong to another run."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from support.training import (
    CPU,
    checkpoint,
    class_folders,
    command,
    encoded,
    interrupted,
    outcome,
    pictures,
    put,
    table,
    tiny,
)
from uniaug_gpu.experiments.data import load_data
from uniaug_gpu.experiments.grid import run_grid
from uniaug_gpu.experiments.training import (
    folder,
    load_trained,
    read_config,
    read_metrics,
    read_result,
    train,
)

SKIPPING = dataclasses.replace(CPU, skip_unreadable=True)
BAD = ("train/blue/000a.png", "train/red/gone.jpg", "val/red/empty.png", "test/green/cut.jpg")


@pytest.fixture
def own(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data")


def spoiled(root):
    put(root / BAD[0], b"<html>")
    (root / BAD[1]).symlink_to("nowhere")
    put(root / BAD[2])
    put(root / BAD[3], encoded(pictures(1, 64)[0][0], "JPEG")[:-300])
    return root


@pytest.mark.parametrize("stream", ["false", "true"])
def test_all_unreadable_files_are_listed_before_training(own, tmp_path, capsys, stream):
    for status, more in ((2, []), (0, ["--skip-unreadable"])):
        assert not (tmp_path / "out/config.json").exists()
        assert (
            command(own if more else spoiled(own), tmp_path / "out", *more, stream=stream, epochs=1)
            == status
        )
        printed = capsys.readouterr().err
        assert [printed.count(str(own / name)) for name in BAD] == [1] * 4
    result = read_result(tmp_path / "out")
    assert (result["val_samples"], result["test_samples"]) == (13, 19)


def test_skipping_gives_the_data_that_deleting_would(data, own):
    with pytest.warns(UserWarning, match="left out 4 unreadable"):
        found = load_data(spoiled(own), side=9, enlarge=False, skip_unreadable=True, workers=3)
    assert found.fingerprint == load_data(data, side=8).fingerprint


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"junk")])
def test_a_streamed_run_resumes_after_it_loses_files(own, tmp_path, monkeypatch, harm):
    config, out = tiny(own, stream=True), tmp_path / "out"
    interrupted(config, out, monkeypatch, 7)
    for name in ("train/red/002.png", "val/red/005.png"):
        harm(own / name)
    with pytest.raises(ValueError, match="--skip-unreadable"):
        train(config, out, runtime=CPU)
    with pytest.warns(UserWarning, match="unreadable"):
        result = train(config, out, runtime=SKIPPING)
    assert (result["resumed_from_epoch"], result["steps"], result["val_samples"]) == (1, 18, 12)
    with pytest.warns(UserWarning, match="unreadable"):
        assert run_grid({"out": config}, tmp_path, runtime=SKIPPING)[0].status == "skipped"


def test_deleting_files_that_were_skipped_changes_nothing(own, tmp_path, monkeypatch):
    config = tiny(spoiled(own), stream=True, epochs=2)
    with pytest.warns(UserWarning, match="left out 4"):
        train(config, tmp_path / "whole", runtime=SKIPPING)
    with pytest.warns(UserWarning, match="left out 4"):
        interrupted(config, tmp_path / "broken", monkeypatch, 7, SKIPPING)
    for name in BAD:
        (own / name).unlink()
    train(config, tmp_path / "broken", runtime=CPU)
    broken, whole = outcome(tmp_path / "broken"), outcome(tmp_path / "whole")
    assert whole[0].pop("left_out") == {"unreadable": 4}
    assert broken[0].pop("left_out") == {"gone since the run began": 4}
    assert broken == whole
    assert {row["file"] for row in table(tmp_path / "whole/left_out.csv")} == {
        str(own / name) for name in BAD
    }


@pytest.mark.parametrize(
    "change",
    [
        lambda root: shutil.copy(root / "train/red/002.png", root / "train/red/new.png"),
        lambda root: shutil.move(root / "train/red/002.png", root / "train/blue/002.png"),
        lambda root: [path.unlink() for path in list(root.glob("train/*/01*"))],
    ],
)
def test_skipping_does_not_let_other_data_in(own, tmp_path, monkeypatch, change):
    interrupted(tiny(own, stream=True), tmp_path / "out", monkeypatch, 0)
    change(own)
    with pytest.raises(ValueError, match="content of data differs"):
        train(tiny(own, stream=True), tmp_path / "out", runtime=SKIPPING)


def test_imbalance_is_said_and_each_class_is_scored(tmp_path, capsys):
    for name, count in {"many": 75, "rare": 2, "some": 25, "few": 10}.items():
        for number in range(count):  # all alike, so the largest class always wins
            put(tmp_path / "data" / name / f"{number}.png", encoded(np.zeros((8, 8), np.uint8)))
    assert (
        command(tmp_path / "data", tmp_path / "out", epochs=1, policy="none", duplicates="keep")
        == 0
    )
    printed, result = capsys.readouterr(), read_result(tmp_path / "out")
    assert (
        "the classes are imbalanced: 'many' has 60 training images and 'rare' has 2" in printed.err
    )
    assert "no test image scores 'rare'" in printed.err
    assert result["test_classes"] == {
        "few": {"samples": 1, "accuracy": 0},
        "many": {"samples": 7, "accuracy": 1},
        "rare": {"samples": 0, "accuracy": None},
        "some": {"samples": 3, "accuracy": 0},
    }
    assert (result["test_accuracy"], result["test_balanced_accuracy"]) == (7 / 11, 1 / 3)
    for line in ("balanced accuracy 33.33%", "0.00% of 3, never right", "rare  not scored"):
        assert line in printed.out


def test_a_tilde_is_the_home_folder_everywhere(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    result = train(config := tiny(data, epochs=1), "~/run", runtime=CPU)
    assert (read_result("~/run"), read_config("~/run")) == (result, config.resolved())
    assert load_trained("~/run").epoch == len(read_metrics("~/run")) == 1
    assert command(data, "~/run", epochs=1) == 0
    assert "already finished" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["checkpoint.pt", "result.json"])
def test_another_runs_file_is_refused(data, tmp_path, monkeypatch, name):
    other = class_folders(tmp_path / "other", train=48, val=3, test=3)
    train(tiny(other, epochs=1), tmp_path / "theirs", runtime=CPU)
    interrupted(tiny(data, epochs=1), tmp_path / "ours", monkeypatch, 0)
    shutil.copy(tmp_path / "theirs" / name, tmp_path / "ours")
    with pytest.raises(ValueError, match=f"{name} belongs to another run"):
        train(tiny(data, epochs=1), tmp_path / "ours", runtime=CPU)
    with pytest.raises(ValueError, match=f"{name} belongs to another run"):
        (load_trained if name == "checkpoint.pt" else read_result)(tmp_path / "ours")


def test_the_first_releases_checkpoints_are_told_apart_by_their_seed(tmp_path):
    out = shutil.copytree(Path(__file__).parent / "version_1", tmp_path / "out")
    stored = json.loads((out / "config.json").read_text())
    stored["config"]["seed"] += 1
    (out / "config.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match="belongs to another run"):
        load_trained(out)


def test_a_checkpoint_with_any_damaged_header_is_named_or_whole(tmp_path):
    folder.write_checkpoint(tmp_path, {"model": torch.arange(9)})
    path, generator = tmp_path / "checkpoint.pt", np.random.default_rng(0)
    content, expected = path.read_bytes(), checkpoint(tmp_path)["model"]
    for place in generator.choice(np.r_[:60, len(content) - 500 : len(content)], 250):
        damaged = bytearray(content)
        damaged[place] ^= 1 << generator.integers(8)
        path.write_bytes(damaged)
        try:
            found = folder.read_checkpoint(tmp_path)["model"]
        except ValueError as error:
            found = str(error)
        assert (
            "checkpoint.pt is damaged" in found if isinstance(found, str) else found.equal(expected)
        )
