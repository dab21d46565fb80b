"""The user's own models and pipelines, timm's models, and runs from another run's weights."""

import dataclasses
import functools
import json
import random
import shutil
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms import v2
from training import users_code

import uniaug_gpu as ua
from support.training import (
    CPU,
    OWN_MODEL,
    OWN_PIPELINE,
    checkpoint,
    command,
    interrupted,
    outcome,
    pictures,
    put,
    tiny,
    uniaug,
)
from uniaug_gpu.experiments.grid import run_grid, run_name
from uniaug_gpu.experiments.training import RunConfig, load_trained, read_config, read_result, train
from uniaug_gpu.experiments.training.pipelines import Pipelines, Statistics, own_pipeline

MINE = """
import uniaug_gpu as ua
from torch import nn

def build(classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))

def augment():
    return [ua.RandomHorizontalFlip(0.5)]
"""
TIMM = "timm/test_resnet.r160_in1k"


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """A module in the working folder, which is not on Python's path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [own for own in sys.path if own])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield put(tmp_path / "mine.py", MINE.encode())
    sys.modules.pop("mine", None)


def generators():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def test_names_and_functions_train_alike_and_leave_the_generators_alone(data, tmp_path):
    named = {"model": OWN_MODEL, "pipeline": OWN_PIPELINE, "depth": None, "lr": 0.03}
    assert command(data, tmp_path / "a", **named) == 0
    config = tiny(data, model=users_code.Net, pipeline=users_code.pipeline, lr=0.03)
    before = generators()
    assert train(config, tmp_path / "b", runtime=CPU)["test_accuracy"] > 0.9
    assert generators() == before
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b")
    state = checkpoint(tmp_path / "a")
    assert (state["mean"], state["std"]) == ((0.5,), (0.25,))  # scoring normalises as training did


def test_a_run_folder_imports_nothing(data, tmp_path, mine, capsys):
    assert command(data, "run", model="mine:build", pipeline="mine.py:augment", depth=None) == 0
    del sys.modules["mine"]
    for use in (lambda: load_trained("run"), lambda: train(read_config("run"), "again")):
        with pytest.raises(ValueError, match=r"your own code, mine:build.*--model"):
            use()
    with pytest.raises(ValueError, match=r"your own code, mine\.py:augment.*--pipeline"):
        train(dataclasses.replace(read_config("run"), model=OWN_MODEL), "again")
    assert uniaug("predict", "run", data, "--out", "found.csv") == 2
    assert uniaug("report", ".") == 0
    assert "mine" not in sys.modules
    assert uniaug("eval", "run", "--data", data, "--model", "mine:build") == 0
    assert f"\naccuracy {read_result('run')['test_accuracy']:.2%} on 19" in capsys.readouterr().out
    with pytest.raises(ValueError, match="do not fit this model"):
        load_trained("run", model=users_code.Net)


@pytest.mark.parametrize(
    ("old", "new", "name"), [("0.5", "1", "pipeline"), ("d(1", "d((1, 1)", "model")]
)
def test_edited_code_is_another_run(data, mine, old, new, name):
    runs = [tiny(data, model="mine:build", pipeline="mine:augment", epochs=1)]
    assert [run_grid(runs, "out", runtime=CPU)[0].status for _ in "ab"] == ["finished", "skipped"]
    mine.write_text(MINE.replace(old, new))
    del sys.modules["mine"]
    assert f"the content of {name} differs" in run_grid(runs, "out", runtime=CPU)[0].error
    path = next(mine.parent.rglob("config.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"torch": "2.0"}))
    with pytest.warns(UserWarning, match=f"the {name} may have changed"):
        assert run_grid(runs, "out", runtime=CPU)[0].status == "skipped"


def test_functions_are_told_apart_in_a_grid(tmp_path):
    partials = [tiny("x", model=functools.partial(users_code.Net, width=n)) for n in (2, 3)]
    names = [run_name(config) for config in (*partials, tiny("x", model=TIMM, pipeline="a/b.py:c"))]
    assert len(set(names)) == 3
    assert not set("".join(names)) & set("/:<>")
    with pytest.raises(ValueError, match="their functions differ"):
        run_grid([tiny("x", pipeline=lambda n=n: ua.RandAugment(n)) for n in (1, 2)], tmp_path)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ua.RandAugment(),
        lambda size: [ua.RandomCrop(size, padding=1), lambda images: 255 - images],
        lambda image_size: v2.Compose([v2.RandomResizedCrop(image_size), v2.ToImage()]),
        lambda num_classes: ua.CutMix(num_classes=num_classes),
        lambda image_size: ua.create_transform(image_size, is_training=True),
        ua.Compose([ua.Resize(10), ua.RandomCrop(8)]),
    ],
)
@pytest.mark.parametrize("streams", [False, True])
def test_a_pipeline_of_any_form_gives_a_normalised_batch(build, streams):
    config = tiny("x", pipeline=build).resolved()
    own = own_pipeline(config, 3)
    pipelines = Pipelines(config, Statistics.within(own) or Statistics(), streams)
    pipelines.check_own(own, 8, torch.device("cpu"))
    sides = (9, 20, 31) if streams else (8, 8, 8)
    images = [torch.from_numpy(pictures(1, side)[0][0]).permute(2, 0, 1) for side in sides]
    found = pipelines.for_training(own)(
        images if streams else torch.stack(images), labels=torch.arange(3)
    )[0]
    assert found.shape == (3, 3, 8, 8)
    assert -2.2 < found.min() < 0 < found.max() < 2.7


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "absent:build"}, "there is no module absent"),
        ({"model": "training.users_code:absent"}, "has no function absent"),
        ({"model": "a b:c"}, "as in my_module:build"),
        ({"pipeline": "uniform"}, "as in my_module:build"),
        ({"model": lambda classes: None}, "must return an nn.Module"),
        ({"model": lambda classes, width: None}, "may take num_classes and image_size.*width"),
        ({"model": lambda: users_code.Net(10)}, r"must give \(2, 3\) logits.*gave \(2, 10\)"),
        ({"model": lambda classes: nn.Linear(99, classes)}, "check image_size"),
        ({"pipeline": lambda: None}, "must return a transform"),
        ({"pipeline": lambda: ua.RandomResizedCrop(9)}, r"gave \(4, 3, 9, 9\)"),
        ({"pipeline": lambda: lambda x: x / 64 - 2}, "Normalise with a Normalize step"),
        ({"pipeline": OWN_PIPELINE, "policy": "rand"}, "does not go with a pipeline"),
        ({"pipeline": OWN_PIPELINE, "flip": True}, "does not go with a pipeline"),
        ({"pretrained": True}, "pretrained is for timm/NAME"),
        ({"init_from": "absent"}, "no folder with a checkpoint"),
        ({"label_smoothing": 1}, "below 1"),
        ({"policy": "timm", "auto_augment": "rand-x9"}, "'x9' is not supported"),
        ({"auto_augment": "3a"}, "does not apply to policy='uniform'"),
        ({"model": "timm/hf-hub:some/one"}, "is not known"),
    ],
)
def test_a_fault_is_named_and_leaves_no_run(data, tmp_path, changes, message):
    with pytest.raises((ValueError, OSError), match=message):
        train(tiny(data, **changes), tmp_path, runtime=CPU)
    assert not (tmp_path / "config.json").exists()


def test_init_from_keeps_the_weights_and_other_classes_get_a_new_head(data, tmp_path, monkeypatch):
    first, renamed = tmp_path / "first", shutil.copytree(data / "train", tmp_path / "renamed")
    (renamed / "red").rename(renamed / "rose")
    train(tiny(data, epochs=1), first, runtime=CPU)
    for name, own in {"same": data / "train", "other": renamed}.items():
        train(tiny(own, init_from=first, lr=0, epochs=1, seed=1), tmp_path / name, runtime=CPU)
        was, now = checkpoint(first), checkpoint(tmp_path / name)
        changed = [key for key in was["model"] if not was["model"][key].equal(now["model"][key])]
        assert changed == ([] if name == "same" else ["head.weight", "head.bias"])
        assert now["mean"] == was["mean"]
    with pytest.raises(ValueError, match=r"first do not fit this model: Missing"):
        train(tiny(data, init_from=first, model="wrn-10-1"), tmp_path / "cnn", runtime=CPU)

    config = tiny(renamed, init_from=first, epochs=2)
    train(config, tmp_path / "whole", runtime=CPU)
    interrupted(config, tmp_path / "broken", monkeypatch, 7)
    with pytest.raises(ValueError, match="content of init_from differs"):
        train(tiny(renamed, init_from=tmp_path / "other", epochs=2), tmp_path / "broken")
    shutil.rmtree(first)
    train(config, tmp_path / "broken", runtime=CPU)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def test_a_timm_model_is_fine_tuned_and_resumes_with_no_download(data, tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    published, name = timm.create_model(TIMM[5:], num_classes=3), TIMM[5:].partition(".")[0]
    torch.save(published.state_dict(), weights := tmp_path / "published.pt")
    for key, value in {"file": str(weights), "hf_hub_id": None, "num_classes": 3}.items():
        monkeypatch.setattr(timm.models._registry._model_pretrained_cfgs[TIMM[5:]], key, value)
    config = RunConfig(data=data, model=TIMM, pretrained=True).resolved()
    assert (config.image_size, config.epochs, config.optimizer) == (160, 10, "adamw")
    config = tiny(data, model=TIMM, pretrained=True, image_size=32, epochs=2, samples=16, lr=1e-5)
    train(config, tmp_path / "whole", runtime=CPU)
    state = checkpoint(tmp_path / "whole")
    assert state["mean"] == state["std"] == (0.5, 0.5, 0.5)
    for key, is_kept in {"conv1.0.weight": True, "fc.weight": False}.items():
        assert (
            torch.allclose(state["model"][key], published.state_dict()[key], atol=1e-3) == is_kept
        )
    interrupted(config, tmp_path / "broken", monkeypatch, 3)
    weights.unlink()
    train(config, tmp_path / "broken", runtime=CPU)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    assert load_trained(tmp_path / "whole").side == 8
    for changes, message in [
        ({}, "cannot fetch the weights of timm/test_resnet"),
        ({"model": f"timm/{name}t"}, f"did you mean timm/{name}"),
        ({"model": f"timm/{name}.absent"}, f"that model has {name}.r160_in1k"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(dataclasses.replace(config, **changes), tmp_path / "bad", runtime=CPU)


def test_a_timm_transformer_takes_another_size_and_a_lower_rate(data, tmp_path):
    pytest.importorskip("timm")
    config = RunConfig(data=data, model="timm/test_vit", image_size=32, steps=1, batch_size=2)
    rates = [
        dataclasses.replace(config, model=own, pretrained=True).resolved().lr
        for own in (TIMM, config.model)
    ]
    assert rates[0] >= 10 * rates[1]
    train(config, tmp_path, runtime=CPU)
    assert checkpoint(tmp_path)["model"]["pos_embed"].shape[1] == 1 + 2 * 2


@pytest.mark.parametrize(
    ("package", "words"), [("timm", ["--model", TIMM]), ("tensorboard", ["--tensorboard"])]
)
def test_a_missing_extra_is_named(data, tmp_path, monkeypatch, capsys, package, words):
    monkeypatch.setitem(sys.modules, package, None)
    assert command(data, tmp_path / "out", *words, depth=None) == 2
    assert f'pip install ".[{package}]"' in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
