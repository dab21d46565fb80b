"""The docs' examples run, and a folder of format version 1 still opens."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from support.process import ROOT
from support.training import CLASSES, CPU, pictures, put, table, tiny, uniaug
from uniaug_gpu.experiments.grid import read_grid
from uniaug_gpu.experiments.training import load_trained, read_config, read_metrics, train

VERSION_1 = Path(__file__).parent / "version_1"  # stopped after the second of three epochs


def example(page, language):
    return re.search(
        f"```{language}\n(.*?)```", (ROOT / "docs" / "guides" / page).read_text(), re.DOTALL
    )[1]


@pytest.mark.parametrize(("page", "runs"), [("training.md", 1), ("grids.md", 2)])
def test_a_python_example_runs(data, tmp_path, monkeypatch, page, runs):
    monkeypatch.chdir(tmp_path)
    code = example(page, "python").replace('"cifar10"', f"{str(data)!r}, image_size=8")
    exec(code, {})
    assert len(list(tmp_path.rglob("result.json"))) == runs


def test_the_example_grid_has_as_many_runs_as_it_says(tmp_path):
    assert len(set(read_grid(put(tmp_path / "g", example("grids.md", "toml").encode())))) == 30


def test_the_docs_name_every_stored_key(data, tmp_path):
    result = train(tiny(data, epochs=1), tmp_path, runtime=CPU)
    stored = result, read_metrics(tmp_path)[0], torch.load(tmp_path / "checkpoint.pt")
    named = re.findall(r"`(\w+)`", (ROOT / "docs/reference/run-folders.md").read_text())
    assert {key for record in stored for key in record} <= set(named)


def test_a_version_1_folder_predicts_and_resumes(data, tmp_path):
    trained, (images, labels) = load_trained(VERSION_1), map(torch.from_numpy, pictures(13, seed=1))
    logits = trained.model(trained.prepare(images.permute(0, 3, 1, 2)))
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert (trained.classes, trained.epoch) == (CLASSES, 2)
    assert loss == pytest.approx(read_metrics(VERSION_1)[-1]["val_loss"], rel=1e-4)
    config = tiny(data, model=read_config(VERSION_1).model)
    result = train(config, shutil.copytree(VERSION_1, tmp_path / "out"), runtime=CPU)
    assert (result["resumed_from_epoch"], result["epochs"]) == (2, 3)


def test_the_guides_commands_run(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "more-photos", "new-photos"):
        shutil.copytree(data / "test", name)
    text = (ROOT / "docs/guides/your-data.md").read_text("utf-8").replace("\\\n", "")
    text = re.sub(r"timm/\S+ --pretrained .*--epochs 6", "wrn-10-1 --image-size 8 --epochs 1", text)
    commands = re.findall(r"^uniaug (.*)", text.replace("--seeds 3", "--seeds 1"), re.M)
    assert [uniaug(*command.split()) for command in commands] == [0] * 4
    assert len(table(tmp_path / "found.csv")) == 19
    assert len(table(tmp_path / "comparison/ranking.csv")) == 3


def test_the_examples_of_own_code_and_of_predicting_run(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data / "train", "photos")
    pages = (
        (ROOT / "docs/guides" / page).read_text("utf-8")
        for page in ("own-code.md", "predicting.md")
    )
    code = "".join(re.findall("```python\n(.*?)```", "".join(pages), re.DOTALL))
    names = {"__name__": "example"}
    exec(code.replace('"runs/first"', '"runs/mine", model=network'), names)
    assert names["logits"].shape == (1, 3)
    assert capsys.readouterr().out.count("photos") == len(names["scores"].images) == 48
    assert names["scores"].samples == 8
