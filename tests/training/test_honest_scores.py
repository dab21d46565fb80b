"""Duplicates, long pictures and narrow 16-bit files flatter or ruin no score."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from support.training import (
    CPU,
    checkpoint,
    class_folders,
    command,
    encoded,
    flags,
    interrupted,
    outcome,
    put,
    table,
    tiny,
    uniaug,
)
from uniaug_gpu.experiments.data import DataSet, Split, load_data
from uniaug_gpu.experiments.data.framing import Reading
from uniaug_gpu.experiments.data.subsets import divide
from uniaug_gpu.experiments.data.survey import common_window
from uniaug_gpu.experiments.grid import run_grid
from uniaug_gpu.experiments.inference import evaluate, predict
from uniaug_gpu.experiments.training import load_trained, read_result, train
from uniaug_gpu.experiments.training.recipes import VERSION_1_DATA

# It learns noise by heart in a second.
MEMORISER = {"model": "training.users_code:Linear", "policy": "none", "crop": False, "flip": False}
MEMORISER |= {"epochs": 20, "lr": 0.02, "batch_size": 32}
ANY_STORAGE = pytest.mark.parametrize("stream", [False, True])


def noise(root, count=200, names=("{}.png", "{} (1).png")):
    images = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    for number, image in enumerate(images):
        for name in names:
            put(root / "ab"[number % 2] / name.format(number), encoded(image))
    return root


def scored_accuracy(result):
    return (result["val_accuracy"] + result["test_accuracy"]) / 2


@ANY_STORAGE
def test_copies_of_noise_score_at_chance_and_are_counted(tmp_path, stream):
    config = tiny(noise(tmp_path / "data"), **MEMORISER, stream=stream)
    honest = train(config, tmp_path / "honest", runtime=CPU)
    assert honest["train_accuracy"] > 0.95
    assert scored_accuracy(honest) < 0.7
    assert [honest[f"{name}_samples"] for name in ("train", "val", "test")] == [320, 40, 40]
    assert honest["duplicates"] == len(table(tmp_path / "honest/duplicates.csv")) == 200
    if not stream:
        kept = train(replace(config, duplicates="keep"), tmp_path / "kept", runtime=CPU)
        assert scored_accuracy(kept) > 0.85
        assert kept["val_duplicates"] > 25


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 25), min_size=30, max_size=60), st.integers(0, 5))
def test_equal_pictures_stay_on_one_side_and_none_is_lost(pictures, seed):
    pictures = [*pictures, *range(30, 40)]
    rows = np.arange(len(pictures))
    data = DataSet((), {"train": Split(rows, rows % 3, np.c_[pictures, pictures])}, "")
    parts = divide(data, samples=None, val=None, test=None, seed=seed)
    splits = parts.train, parts.val, parts.test
    assert sorted(np.concatenate([split.images for split in splits])) == rows.tolist()
    assert sum(len(set(split.digests[:, 0])) for split in splits) == len(set(pictures))
    assert len(parts.val) == len(parts.test) == len(pictures) // 10


@ANY_STORAGE
def test_equal_pixels_are_found_in_any_format_and_one_other_pixel_is_not(tmp_path, stream):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 140, 3), np.uint8))
    jpeg = put(tmp_path / "a/1.jpg", encoded(photo, "JPEG"))
    put(tmp_path / "a/2.jpg", encoded(photo, "JPEG", progressive=True, comment="again"))
    pixels = np.array(Image.open(jpeg))
    put(tmp_path / "a/3.bmp", encoded(pixels, "BMP"))
    turned = Image.Exif()
    turned[0x0112] = 3
    put(tmp_path / "b/4.png", encoded(pixels[::-1, ::-1].copy(), exif=turned))
    pixels[70, 70, 1] ^= 1
    put(tmp_path / "b/5.png", encoded(pixels))
    duplicates = load_data(tmp_path, side=8, stream=stream, progress=False).duplicates
    assert [duplicate.image[-5:] for duplicate in duplicates] == ["2.jpg", "3.bmp", "4.png"]
    assert {duplicate.same_as for duplicate in duplicates} == {str(jpeg)}


@pytest.fixture
def leaking(tmp_path):
    """Half of the 80 test pictures are in train, and 10 more in val."""
    root = tmp_path / "data"
    noise(root / "train", names=["{}.png"])
    for number in range(140):
        file = root / "train" / "ab"[number % 2] / f"{number}.png"
        places = ["test"] * (number < 80) + ["val"] * (number >= 70)
        for split in places:
            put(root / split / file.parent.name / file.name, file.read_bytes())
        if number >= 40:
            file.unlink()
    return root


def test_own_splits_are_scored_without_what_they_share_and_with_it(leaking, tmp_path, capsys):
    run = tmp_path / "run"
    assert command(leaking, run, **MEMORISER | {"depth": None}) == 0
    result, printed = read_result(run), capsys.readouterr().out
    assert (result["test_samples"], result["test_duplicates"]) == (30, 50)
    assert (result["val_samples"], result["val_duplicates"]) == (70, 0)
    assert result["test_accuracy_with_duplicates"] > result["test_accuracy"] + 0.1
    assert f"test accuracy {result['test_accuracy']:.2%} on 30 images" in printed
    assert f"{result['test_accuracy_with_duplicates']:.2%} with the duplicates" in printed
    assert uniaug("eval", run, "--data", leaking, "--model", MEMORISER["model"]) == 0
    report = (run / "eval/report.md").read_text()
    assert f"{result['test_accuracy']:.2%} on 30 images" in report
    assert "40 file(s) are left out: the run trained on the same picture" in report
    assert f"the accuracy is {result['test_accuracy_with_duplicates']:.2%}" in report


@pytest.mark.plots
def test_a_comparison_takes_the_flags_of_train_and_reports_both_scores(leaking, tmp_path, capsys):
    def offered(name):
        with pytest.raises(SystemExit):
            uniaug(name, "--help")
        return {word.strip(",") for word in capsys.readouterr().out.split() if word[:2] == "--"}

    assert offered("train") - offered("compare") <= {"--pipeline", "--policy"}
    settings = {"model": MEMORISER["model"], "image_size": 8, "epochs": 1, "seeds": 1}
    words = "--no-flip", "--no-crop", "--policies", "none", "uniform", *flags(**settings)
    assert uniaug("compare", "--data", leaking, "--out", tmp_path / "out", *words) == 0
    stored = json.loads((tmp_path / "out/uniform/seed-0/config.json").read_text())
    assert stored["config"]["flip"] is False
    report = (tmp_path / "out/report.md").read_text()
    assert "50 test image(s) are in an earlier split too, and are left out" in report
    assert "With duplicates: test" in report


@pytest.mark.parametrize("storage", ["memory", "stream", "version 1"])
def test_eval_knows_the_training_images_wherever_they_are(tmp_path, storage):
    data, run = noise(tmp_path / "data", names=["{}.png"]), tmp_path / "run"
    result = train(tiny(data, **MEMORISER, stream=storage == "stream"), run, runtime=CPU)
    if storage == "version 1":
        state = checkpoint(run)
        del state["digests"], state["window"]
        torch.save(state | {"version": 1}, run / "checkpoint.pt")
    moved = shutil.copytree(data, tmp_path / "moved")
    for file in moved.rglob("*.png"):
        Image.open(file).save(file.with_name(f"new{file.stem}.bmp"))
        file.unlink()
    trained = load_trained(run, model=MEMORISER["model"])
    held_out = evaluate(trained, moved, progress=False)
    assert (held_out.samples, held_out.accuracy) == (40, pytest.approx(scored_accuracy(result)))
    assert held_out.left_out == {"the run trained on the same picture": 160}
    for split in ("val", "test"):
        scores = evaluate(trained, moved, split=split, progress=False)
        assert (scores.samples, scores.accuracy) == (20, pytest.approx(result[f"{split}_accuracy"]))
    learnt = evaluate(trained, moved, split="train", progress=False)
    assert (learnt.samples, learnt.accuracy > 0.95) == (160, True)
    assert "flatters" in " ".join(learnt.account())


def test_a_run_from_another_s_weights_is_not_scored_on_what_that_learnt(tmp_path, monkeypatch):
    quick = MEMORISER | {"epochs": 2}
    train(tiny(noise(tmp_path / "few", 100), **quick), tmp_path / "first", runtime=CPU)
    config = tiny(noise(tmp_path / "more"), **quick, init_from=tmp_path / "first")
    interrupted(config, tmp_path / "second", monkeypatch, 12)
    learnt = checkpoint(tmp_path / "first")["digests"]["train"]
    shutil.rmtree(tmp_path / "first")
    assert train(config, tmp_path / "second", runtime=CPU)["test_samples"] == 40
    digests = checkpoint(tmp_path / "second")["digests"]
    assert not torch.isin(learnt, torch.cat((digests["val"], digests["test"]))).any()
    assert torch.isin(learnt, digests["train"]).all()


def test_a_streamed_run_keeps_its_sides_when_it_loses_a_duplicate(tmp_path, monkeypatch):
    config = tiny(noise(tmp_path / "data", 30), stream=True, epochs=2)
    for name in ("whole", "cut"):
        interrupted(config, tmp_path / name, monkeypatch, 7)
    train(config, tmp_path / "whole", runtime=CPU)
    (tmp_path / "data/a/0 (1).png").unlink()
    with pytest.warns(UserWarning, match="1 of the run's images"):
        train(config, tmp_path / "cut", runtime=replace(CPU, skip_unreadable=True))
    first, later = (checkpoint(tmp_path / name)["digests"] for name in ("whole", "cut"))
    assert all(torch.equal(first[name], later[name]) for name in ("train", "val", "test"))


def with_marked_ends(root, size, rows):
    """The classes differ only in their top rows."""
    random = np.random.default_rng(0)
    for number in range(120):
        image = random.integers(90, 160, (*size, 3), np.uint8)
        image[:rows] = 255 * (number % 2)
        put(root / "ab"[number % 2] / f"{number}.png", encoded(image))
    return root


@ANY_STORAGE
@pytest.mark.parametrize(("model", "size"), [("vit-64", 16), ("timm/test_resnet", 32)])
def test_the_ends_of_long_pictures_are_learnt(tmp_path, stream, model, size):
    if model.startswith("timm"):
        pytest.importorskip("timm")
    data = with_marked_ends(tmp_path / "data", (128, 32), rows=7)
    depth = {"depth": 1} if model == "vit-64" else {}
    settings = {"model": model, "image_size": size, "policy": "none", "stream": stream} | depth
    result = train(tiny(data, **settings, epochs=6), tmp_path / "run", runtime=CPU)
    assert scored_accuracy(result) == 1
    trained, files = load_trained(tmp_path / "run"), sorted(data.rglob("*.png"))[55:65]
    predictions = list(predict(trained, files, progress=False))
    assert [own.label for own in predictions] == [file.parent.name for file in files]
    for given_as in (files, torch.from_numpy(np.stack(list(map(Image.open, files)))).movedim(3, 1)):
        shares = trained.model(trained.prepare(given_as)).softmax(1).amax(1)
        assert shares.tolist() == pytest.approx([own.probability for own in predictions], abs=1e-5)


@pytest.mark.parametrize(("framing", "learns"), [(None, True), ("centre", False)])
@ANY_STORAGE
def test_ordinary_pictures_are_whole_too_unless_the_flag_says(tmp_path, framing, learns, stream):
    config = tiny(with_marked_ends(tmp_path / "data", (24, 16), 1), **MEMORISER | {"epochs": 4})
    result = train(replace(config, framing=framing, stream=stream), tmp_path / "run", runtime=CPU)
    assert (scored_accuracy(result) > 0.9) == learns


@pytest.mark.parametrize("cuts_edges", [False, True])
def test_tensors_are_framed_as_files_are(cuts_edges):
    reading, random = Reading(32, cuts_edges=cuts_edges), np.random.default_rng(0)
    pictures = [random.integers(0, 256, (*size, 3), np.uint8) for size in ((40, 60), (20, 90))]
    usual, long = reading.framed([torch.from_numpy(own).movedim(2, 0) for own in pictures])
    assert np.array_equal(usual.movedim(0, 2), pictures[0])
    assert np.array_equal(long.movedim(0, 2), reading.square(pictures[1]))


@pytest.mark.parametrize(("floor", "stream"), [(0, False), (768, True), (30_208, False)])
def test_the_low_bits_of_16_bit_files_are_learnt(tmp_path, floor, stream, monkeypatch):
    random = np.random.default_rng(0)
    for number in range(100):
        image = (floor + random.integers(0, 120, (8, 8)) + 120 * (number % 2)).astype(np.uint16)
        image[3, 4] = 65535
        put(tmp_path / "data" / "ab"[number % 2] / f"{number}.png", encoded(image))
    config = tiny(tmp_path / "data", **MEMORISER | {"epochs": 4}, stream=stream)
    result = train(config, tmp_path / "run", runtime=CPU)
    assert (scored_accuracy(result), result["window"]) == (1, [floor, floor + 255])
    trained = load_trained(tmp_path / "run", model=MEMORISER["model"])
    assert evaluate(trained, tmp_path / "data", progress=False).accuracy == 1
    path = tmp_path / "data/b/99.png"
    for form in (Image.open(path), torch.from_numpy(image)):
        assert torch.equal(trained.prepare(form), trained.prepare(path))
    interrupted(config, tmp_path / "cut", monkeypatch, 3)
    train(config, tmp_path / "cut", runtime=CPU)
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "run")


@pytest.mark.parametrize(
    ("spans", "window"),
    [
        ([(10, 1000), (0, 900), (5, 1023)], (0, 1023)),
        ([(0, 1000)] * 20 + [(0, 65535)], (0, 1500)),
        ([(-1000, 3000), (-1024, 2000)], (-1024, 3000)),
        ([(900, 60_000), (4000, 30_000)], (0, 65535)),
        ([(65_530, 65_535)], (65_280, 65_535)),
    ],
)
def test_one_scale_holds_all_but_odd_files(spans, window):
    assert common_window(spans) == window


@ANY_STORAGE
def test_a_picture_beyond_the_kernels_longest_side_is_used(tmp_path, stream):
    data = class_folders(tmp_path / "data", train=9, test=3)
    for split, height in (("train", 40), ("test", 41)):
        put(data / split / "red/long.jpg", encoded(Image.new("RGB", (16_500, height)), "JPEG"))
    config = tiny(data, stream=stream, epochs=1, val_samples=0, batch_size=10)
    assert train(config, tmp_path / "run", runtime=CPU)["test_samples"] == 4
    trained = load_trained(tmp_path / "run")
    assert evaluate(trained, data, progress=False).samples == 4
    assert trained.prepare(data / "test/red/long.jpg").shape[-2:] == (8, 8)


def as_version_1(run):
    """What the release before these settings would have left."""
    stored = json.loads((run / "config.json").read_text())
    stored["config"] = {k: v for k, v in stored["config"].items() if k not in VERSION_1_DATA}
    (run / "config.json").write_text(json.dumps(stored | {"version": 1}))


def test_stored_runs_and_their_grid_keep_their_splits_and_crops(tmp_path, monkeypatch):
    data = with_marked_ends(tmp_path / "data", (40, 8), 7)
    shutil.copytree(data / "a", data / "a/copies")
    new = tiny(data, epochs=2, batch_size=32)
    old, grid = replace(new, **VERSION_1_DATA), tmp_path / "grid"
    for seed in (0, 1):
        train(replace(old, seed=seed), tmp_path / str(seed), runtime=CPU)
    interrupted(old, grid / "0", monkeypatch, 5)
    as_version_1(grid / "0")
    interrupted(new, grid / "0", monkeypatch, 1)
    runs = {str(seed): replace(new, seed=seed) for seed in (0, 1)}
    for status in ("finished", "skipped"):
        assert [run.status for run in run_grid(runs, grid, runtime=CPU)] == [status] * 2
    assert all(outcome(grid / name) == outcome(tmp_path / name) for name in runs)
    assert train(runs["1"], grid / "1", runtime=CPU)["duplicates_kept"]
    assert not train(new, tmp_path / "apart", runtime=CPU)["duplicates_kept"]
    with pytest.raises(ValueError, match="framing is 'centre' there and 'auto' here"):
        train(replace(new, framing="auto"), grid / "0", runtime=CPU)
