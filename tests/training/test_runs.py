"""Whole runs in this process, and the folders that they leave."""

import dataclasses
import json
import resource
import shutil
from unittest import mock

import pytest
import torch
from PIL import Image

from support.training import (
    CLASSES,
    CPU,
    OWN_MODEL,
    OWN_PIPELINE,
    checkpoint,
    class_folders,
    command,
    files,
    flags,
    interrupted,
    outcome,
    pictures,
    put,
    tiny,
)
from uniaug_gpu.cli import main
from uniaug_gpu.experiments.training import (
    Diverged,
    folder,
    learner,
    load_trained,
    loop,
    read_config,
    read_metrics,
    read_result,
    train,
)
from uniaug_gpu.models import names


@pytest.mark.plots
def test_the_command_learns_and_leaves_a_whole_folder(data, tmp_path, capsys):
    assert command(data, tmp_path, epochs=6, samples=42) == 0
    printed, result = capsys.readouterr(), read_result(tmp_path)
    assert "epoch 6/6: 100%" in printed.err
    assert "<00:00" in printed.err
    assert f"test accuracy {result['test_accuracy']:.2%} on 19 images" in printed.out
    names = "checkpoint.pt config.json curves.png metrics.jsonl result.json"
    assert sorted(files(tmp_path)) == names.split()
    assert Image.open(tmp_path / "curves.png").convert("L").getextrema() == (0, 255)
    assert min(result["test_accuracy"], result["val_accuracy"]) > 0.9
    expected = {"resumed_from_epoch": 0, "steps": 30, "train_samples": 42, "device": "cpu"}
    assert expected.items() <= result.items()
    assert result["backends"] == {"augmentation": "numba", "attention": "torch", "jpeg": None}
    assert result["versions"]["torch"] == torch.__version__
    assert 0 < result["train_seconds"] < result["seconds"]
    assert [row["step"] for row in read_metrics(tmp_path)] == [5, 10, 15, 20, 25, 30]
    assert read_config(tmp_path) == tiny(data, epochs=6, samples=42).resolved()
    before = files(tmp_path)
    assert command(data, tmp_path, epochs=6, samples=42) == 0
    assert "already finished" in capsys.readouterr().out
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--crop --flip --cutout 2", (True, True, 2)),
        ("--model wrn-10-1 --no-crop --no-cutout", (False, True, 0)),
        ("--model wrn-10-1 --no-flip --crop False", (False, False, 4)),
    ],
)
def test_crop_flip_and_cutout_have_switches(data, tmp_path, words, expected):
    shared = flags(data=data, out=tmp_path, steps=1, image_size=8, device="cpu")
    assert main(["train", *words.split(), *map(str, shared)]) == 0
    config = read_config(tmp_path)
    assert (config.crop, config.flip, config.cutout) == expected
    assert main(["train", "--flip", "--no-flip", *map(str, shared)]) == 2


def test_scores_are_the_last_models_over_the_whole_split(data, tmp_path):
    result = train(tiny(data, model="wrn-10-1", epochs=1), tmp_path, runtime=CPU)
    trained, (images, labels) = load_trained(tmp_path), map(torch.from_numpy, pictures(19, seed=2))
    logits = trained.model(trained.prepare(images.permute(0, 3, 1, 2)))
    assert (trained.classes, trained.epoch) == (CLASSES, 1)
    assert result["test_accuracy"] == (logits.argmax(1) == labels).sum().item() / 19
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert result["test_loss"] == pytest.approx(loss, rel=1e-5)


def test_scoring_and_the_callers_generator_do_not_touch_training(data, tmp_path):
    config, before = tiny(data, model="shake-8-2x4d"), torch.get_rng_state()
    train(config, tmp_path / "a", runtime=CPU)
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(99)
    rarely = dataclasses.replace(CPU, eval_every=5, checkpoint_seconds=1e9)
    with torch.no_grad():
        train(dataclasses.replace(config, test_samples=0), tmp_path / "b", runtime=rarely)
    train(dataclasses.replace(config, seed=1), tmp_path / "c", runtime=CPU)
    assert outcome(tmp_path / "a")[2] == outcome(tmp_path / "b")[2] != outcome(tmp_path / "c")[2]
    assert [row["val_loss"] is None for row in read_metrics(tmp_path / "b")] == [True, True, False]
    assert read_result(tmp_path / "b")["test_accuracy"] is None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"copies": 4, "epochs": 1, "policy": "trivial-wide"}, {"steps": 24, "epochs": 1}),
        ({"steps": 8, "epochs": None, "policy": "none"}, {"steps": 8, "epochs": 2}),
        ({"samples": 5, "val_samples": 0}, {"batch_size": 5, "steps": 3, "val_accuracy": None}),
    ],
)
def test_the_length_of_a_run(data, tmp_path, changes, expected):
    assert expected.items() <= train(tiny(data, **changes), tmp_path, runtime=CPU).items()


def test_data_with_no_splits_has_both_held_out(data, tmp_path):
    result = train(tiny(data / "train", epochs=1), tmp_path, runtime=CPU)
    counts = [result[f"{split}_samples"] for split in ("train", "val", "test")]
    assert (counts, result["held_out"]) == ([40, 4, 4], ["test", "val"])


@pytest.mark.parametrize(
    "changes",
    [
        {"local_heads": 2, "local_layers": 1, "crop": True, "cutout": 2},
        {"model": "shake-8-2x4d", "policy": "rand"},
        {"model": "wrn-10-1", "stream": True},
        {"copies": 2, "samples": 24, "fixed_copies": True, "flip": True},
        {"copies": 2, "samples": 24, "originals": True, "mixup": 0.4},
        {"policy": "timm", "mixup": 0.2, "cutmix": 1, "label_smoothing": 0.1, "stream": True},
        {"model": OWN_MODEL, "pipeline": OWN_PIPELINE, "optimizer": "sgd"},
    ],
)
def test_a_run_broken_anywhere_ends_as_an_unbroken_one(data, tmp_path, monkeypatch, changes):
    monkeypatch.setattr(loop, "STRETCH_STEPS", 4)
    config = tiny(data, epochs=2, **changes)
    train(config, tmp_path / "whole", runtime=CPU)
    for steps in (1, 5, 3, 5):
        interrupted(config, tmp_path / "broken", monkeypatch, steps)
    result = train(config, tmp_path / "broken", runtime=CPU)
    assert (result["resumed_from_epoch"], result["resumed_from_step"]) == (1, 10)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_mixed_precision_resumes_with_its_loss_scale(data, tmp_path, monkeypatch, precision):
    config, runtime = tiny(data, epochs=2), dataclasses.replace(CPU, precision=precision)
    assert train(config, tmp_path / "whole", runtime=runtime)["train_loss"] < 1
    interrupted(config, tmp_path / "broken", monkeypatch, 7, runtime)
    train(config, tmp_path / "broken", runtime=runtime)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    assert bool(checkpoint(tmp_path / "whole")["optimizer"]["scaler"]) == (precision == "fp16")


@pytest.mark.usefixtures("traffic")
def test_the_kernels_train_exactly_as_the_torch_back_end_does(data, tmp_path):
    config = tiny(data, model="wrn-10-1", samples=8, batch_size=4, epochs=1, test_samples=2)
    for backend in ("triton", "torch"):
        runtime = dataclasses.replace(CPU, backend=backend)
        result = train(
            dataclasses.replace(config, val_samples=0), tmp_path / backend, runtime=runtime
        )
        assert result["backends"]["augmentation"] == backend
    assert outcome(tmp_path / "triton")[1:] == outcome(tmp_path / "torch")[1:]


def test_a_run_stopped_after_its_last_checkpoint_only_scores(data, tmp_path):
    train(tiny(data), tmp_path, runtime=CPU)
    whole = outcome(tmp_path)
    (tmp_path / "result.json").unlink()
    (tmp_path / "metrics.jsonl").unlink()
    assert train(tiny(data), tmp_path, runtime=CPU)["resumed_from_epoch"] == 3
    assert outcome(tmp_path) == whole


def test_a_full_disk_leaves_the_last_checkpoint_whole(data, tmp_path, monkeypatch):
    interrupted(tiny(data), tmp_path, monkeypatch, 7)
    before, limits = files(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before["checkpoint.pt"]) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"could not write \S+checkpoint\.pt"):
            train(tiny(data), tmp_path, runtime=CPU)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files(tmp_path) == before
    assert train(tiny(data), tmp_path, runtime=CPU)["resumed_from_epoch"] == 1


@pytest.mark.parametrize("finished", [False, True])
def test_another_config_is_refused_and_nothing_changes(data, tmp_path, monkeypatch, finished):
    out, ranges = tmp_path / "out", put(tmp_path / "r.json", b'{"rotate": [-9, 9], "invert": null}')
    config = tiny(data, ranges=ranges)
    train(config, out, runtime=CPU) if finished else interrupted(config, out, monkeypatch, 7)
    before = files(out)
    for changes, message in (
        ({"seed": 1}, r": seed is 0 there and 1 here\. "),
        ({"epochs": 4, "policy": "none", "ranges": None}, "epochs is 3 there and 4 here"),
        ({"data": class_folders(tmp_path / "other", train=48)}, "content of data differs"),
        ({"stream": True}, "content of data differs"),
        ({"ranges": put(tmp_path / "s.json", b'{"rotate": [-8, 9]}')}, "content of ranges"),
    ):
        with pytest.raises(ValueError, match=message):
            train(dataclasses.replace(config, **changes), out, runtime=CPU)
    assert files(out) == before
    put(ranges, b'{"invert": null, "rotate": [-9.0, 9.0]}')
    moved = {"data": shutil.copytree(data, tmp_path / "moved"), "ranges": ranges.rename(out / "r")}
    result = train(dataclasses.replace(config, num_ops=2, **moved), out, runtime=CPU)
    assert result["resumed_from_epoch"] == (not finished)


@pytest.mark.parametrize("name", ["config.json", "checkpoint.pt", "result.json"])
def test_another_programs_files_are_not_overwritten(data, tmp_path, name):
    put(tmp_path / name, b'{"mine": 1}')
    with pytest.raises(ValueError, match="choose another folder"):
        train(tiny(data), tmp_path, runtime=CPU)
    assert files(tmp_path) == {name: b'{"mine": 1}'}


def test_a_first_try_that_fails_on_its_input_does_not_claim_the_folder(data, tmp_path, capsys):
    assert command(data, tmp_path, samples=49) == 2
    assert "samples=49, and the data has 48" in capsys.readouterr().err
    assert command(data, tmp_path, samples=8) == 0


def test_damaged_or_newer_files_are_refused_and_kept(data, tmp_path, monkeypatch):
    interrupted(tiny(data), tmp_path, monkeypatch, 7)
    path, state = tmp_path / "checkpoint.pt", checkpoint(tmp_path)
    content = path.read_bytes()
    weights = state["model"]["head.weight"].numpy().tobytes()
    for damaged in (b"", content[:-99], content.replace(weights, weights[::-1])):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"checkpoint\.pt is damaged"):
            train(tiny(data), tmp_path, runtime=CPU)
        assert path.read_bytes() == damaged
    torch.save(state | {"version": folder.CHECKPOINT_VERSION + 1}, path)
    with pytest.raises(ValueError, match="upgrade uniaug_gpu"):
        train(tiny(data), tmp_path, runtime=CPU)


def test_a_folder_from_before_a_setting_existed_resumes(data, tmp_path, monkeypatch):
    interrupted(tiny(data), tmp_path, monkeypatch, 7)
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["config"]["copies"], stored["config"]["jitter"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert train(tiny(data), tmp_path, runtime=CPU)["resumed_from_epoch"] == 1


def test_tensorboard_has_each_epoch_once_after_a_resumption(data, tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    runtime = dataclasses.replace(CPU, tensorboard=True)
    interrupted(tiny(data), tmp_path, monkeypatch, 7)
    interrupted(
        tiny(data), tmp_path, monkeypatch, 7, dataclasses.replace(runtime, checkpoint_seconds=1e9)
    )
    train(tiny(data), tmp_path, runtime=runtime)
    logged = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("val/loss")
    assert [own.step for own in logged] == [1, 2, 3]
    losses = [row["val_loss"] for row in read_metrics(tmp_path)]
    assert [own.value for own in logged] == pytest.approx(losses)


def test_a_nan_loss_stops_the_run_with_a_message(data, tmp_path, capsys):
    assert command(data, tmp_path, lr=1e30) == 1
    assert "the loss became NaN or infinite by step 2, in epoch 1" in capsys.readouterr().err
    assert sorted(files(tmp_path)) == ["config.json"]


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(torch.OutOfMemoryError, 1, "smaller --batch-size"), (KeyboardInterrupt, 130, "resumes")],
)
def test_the_command_says_what_to_do_next(
    data, tmp_path, monkeypatch, capsys, error, status, message
):
    monkeypatch.setattr(learner.Learner, "step", mock.Mock(side_effect=error))
    assert command(data, tmp_path) == status
    assert message in capsys.readouterr().err


def test_weights_ruined_by_an_epochs_last_step_are_not_saved(data, tmp_path, monkeypatch):
    interrupted(tiny(data), tmp_path, monkeypatch, 7)
    before = files(tmp_path)
    monkeypatch.setattr(
        "uniaug_gpu.experiments.training.schedule.Schedule.rate",
        lambda _, step: torch.nan if step == 11 else 1e-3,
    )
    with pytest.raises(Diverged, match="the weights became NaN"):
        train(tiny(data), tmp_path, runtime=CPU)
    assert files(tmp_path) == before


def test_a_streamed_run_learns_as_a_resident_one_does(data, tmp_path):
    for stream in (True, False):
        assert (
            train(tiny(data, stream=stream), tmp_path / str(stream), runtime=CPU)["streamed"]
            == stream
        )
    streamed, held = (read_result(tmp_path / name) for name in ("True", "False"))
    assert streamed["backends"]["jpeg"] == "pillow"
    assert min(streamed["test_accuracy"], held["test_accuracy"]) > 0.9


@pytest.mark.parametrize("stream", [False, True])
def test_the_imagenet_recipe_runs_on_photos_of_mixed_sizes(tmp_path, monkeypatch, stream):
    monkeypatch.setitem(names._RESNET_BLOCKS, 50, [1] * 4)
    class_folders(tmp_path / "data", 40, "JPEG", train=3, val=3)
    data = class_folders(tmp_path / "data", 21, train=3)
    changes = {"image_size": 28, "stream": stream, "test_samples": 0, "epochs": 1}
    result = train(tiny(data, model="resnet-50", **changes), tmp_path / "out", runtime=CPU)
    assert (result["train_samples"], result["val_samples"], result["streamed"]) == (6, 3, stream)
    assert 0 < result["val_loss"] < 10
