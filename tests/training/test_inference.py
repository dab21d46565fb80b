"""`uniaug eval`, `uniaug predict` and `Trained.prepare`."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from support.training import (
    CLASSES,
    CPU,
    class_folders,
    encoded,
    pictures,
    put,
    table,
    tiny,
    uniaug,
)
from uniaug_gpu.experiments.data import decoding, survey
from uniaug_gpu.experiments.inference import (
    Evaluation,
    Prediction,
    evaluate,
    predict,
    report,
    write_predictions,
)
from uniaug_gpu.experiments.training import curves, load_trained, train


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNIAUG_DATA", str(out := tmp_path_factory.mktemp("trained")))
        patch.setattr(curves, "write_curves", lambda *_: None)
        assert train(tiny(data), out / "run", runtime=CPU)["test_accuracy"] == 1
    return out / "run"


@pytest.fixture
def lacking(data, tmp_path):
    """No blue, which is class 0, and one green image that is filed as red."""
    root = shutil.copytree(data / "test", tmp_path / "new")
    shutil.rmtree(root / "blue")
    (root / "green/001.png").rename(root / "red/001.png")
    return root


def test_eval_and_predict_agree_on_a_folder_that_lacks_a_class(run, lacking, tmp_path, capsys):
    assert uniaug("eval", run, "--data", lacking, "--out", tmp_path / "eval") == 0
    printed = capsys.readouterr().out
    for line in ("accuracy 91.67% on 12", "balanced accuracy 92.86%", "blue   not scored"):
        assert line in printed
    assert uniaug("predict", run, lacking, "--out", tmp_path / "found.csv") == 0
    assert "12/12" in capsys.readouterr().err
    rows = table(tmp_path / "found.csv")
    assert list(rows[0]) == ["path", "class", "probability"]
    assert all(1 / 3 < float(row["probability"]) <= 1 for row in rows)
    pairs = Counter((Path(row["path"]).parent.name, row["class"]) for row in rows)
    assert pairs == {("green", "green"): 5, ("red", "green"): 1, ("red", "red"): 6}
    confusions = table(tmp_path / "eval/confusions.csv")
    assert {(row["true"], row["predicted"]): int(row["images"]) for row in confusions} == pairs
    assert [row["accuracy"] for row in table(tmp_path / "eval/classes.csv")] == [
        "",
        "1",
        "0.85714286",
    ]
    assert Image.open(tmp_path / "eval/figures/confusions.png").width > 400


@pytest.mark.parametrize("stream", [False, True])
def test_predictions_are_made_of_the_pixels_that_training_scored(tmp_path, stream):
    data = class_folders(tmp_path / "data", 70, "JPEG", train=9, val=3)
    for number, image in enumerate(pictures(6, 90)[0]):
        put(
            data / f"test/{CLASSES[number % 3]}/{number}.jpg", encoded(image[: 40 + number], "JPEG")
        )
    result = train(tiny(data, stream=stream, epochs=9, lr=0.01), tmp_path / "run", runtime=CPU)
    found = list(predict(load_trained(tmp_path / "run"), data / "test", progress=False))
    assert [own.label for own in found] == [Path(own.path).parent.name for own in found]
    loss = -np.log([own.probability for own in found]).mean()
    assert loss == pytest.approx(result["test_loss"], rel=1e-5)


def test_eval_takes_any_layout_and_says_what_it_leaves_out(run, data, lacking, tmp_path):
    trained = load_trained(run)

    def samples(path, **options):
        return evaluate(trained, path, progress=False, **options).samples

    assert (samples(data), samples(data, split="val")) == (19, 13)
    assert samples(shutil.make_archive(tmp_path / "packed", "zip", lacking)) == 12
    assert samples(shutil.copytree(data / "val/red", tmp_path / "one/val/red").parents[1]) == 4
    with pytest.raises(ValueError, match=r"trained on the same picture \(48\). --split train"):
        samples(data / "train")
    assert samples(data / "train", split="train") == 48
    with pytest.raises(ValueError, match="no labelled val split"):
        samples(lacking, split="val")
    put(lacking / "red/bad.png")
    with pytest.raises(ValueError, match=r"(?s)--skip-unreadable.*bad\.png"):
        samples(lacking)
    with pytest.warns(UserWarning, match="left out 1 unreadable"):
        assert samples(lacking, skip_unreadable=True) == 12
    (lacking / "red").rename(lacking / "Red")
    assert uniaug("eval", run, "--data", lacking, "--out", tmp_path / "eval") == 0
    written = (tmp_path / "eval/report.md").read_text()
    assert "on 5 images" in written
    assert "8 file(s) are left out: of no class of the run" in written
    fates = Counter((row["true"], row["left_out"]) for row in table(tmp_path / "eval/images.csv"))
    assert fates == {("green", ""): 5, ("Red", "of no class of the run"): 8}
    (lacking / "green").rename(lacking / "Green")
    with pytest.raises(ValueError, match=r"\('Green', 'Red'\) is one of the run's"):
        samples(lacking)


def test_eval_matches_parquet_labels_by_name(run, tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    images, labels = (own[1:3] for own in pictures(3, seed=9))
    columns = {"image": list(map(encoded, images)), "label": [CLASSES[own] for own in labels]}
    for shard in range(2):
        parquet.write_table(pyarrow.table(columns), tmp_path / f"test-{shard}.parquet")
    found = evaluate(load_trained(run), tmp_path, progress=False)
    assert found.confusions == {("green", "green"): 2, ("red", "red"): 2}


def test_predict_keeps_names_as_text_and_goes_past_unreadable_files(
    run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    names, red = ["=1+1.png", 'a,"b"\r\n猫.PNG', "no ending"], encoded(pictures(3)[0][2])
    for name in (
        *names,
        "folder/deep/1.png",
        "folder/.hidden.png",
        os.fsdecode(b"folder/\xe9.png"),
    ):
        put(tmp_path / name, red)
    put(tmp_path / "folder/0.jpg", b"junk")
    put(tmp_path / "folder/notes.txt")
    assert uniaug("predict", run, "folder", *names, "absent.png", "--out", "new/found.csv") == 1
    printed, rows = capsys.readouterr(), table(tmp_path / "new/found.csv")
    assert [row["path"] for row in rows] == [
        "folder/deep/1.png",
        "folder/\\udce9.png",
        "'=1+1.png",
        *names[1:],
    ]
    assert {row["class"] for row in rows} == {"red"}
    assert printed.err.count("cannot read the image") == 2
    assert "wrote 5 predictions to new/found.csv, and could not read 2" in printed.out
    for paths, out, message in [
        ("folder/0.jpg", "new/found.csv", "none of the 1 image"),
        ("new", "new/found.csv", "there are no images in new"),
        ("folder", names[0], "ends in .csv"),
    ]:
        assert uniaug("predict", run, paths, "--out", out) == 2
        assert message in capsys.readouterr().err
    assert (table(tmp_path / "new/found.csv"), Path(names[0]).read_bytes()) == (rows, red)


def test_two_writers_of_one_file_leave_one_of_them_whole(tmp_path):
    def rows(label, between=lambda: None):
        yield from (Prediction(f"{n}.png", label, 0.5) for n in range(2000))
        between()
        yield Prediction("last.png", label, 0.5)

    out = tmp_path / "found.csv"
    write_predictions(rows("first", lambda: write_predictions(rows("the other"), out)), out)
    assert [row["class"] for row in table(out)] == ["first"] * 2001
    assert os.listdir(tmp_path) == ["found.csv"]


def test_a_users_own_table_is_not_replaced(run, data, tmp_path, capsys):
    content = "\ufeffpath,label\r\n1.png,red\r\n".encode()
    labels, classes = put(tmp_path / "labels.csv", content), put(tmp_path / "classes.csv", content)
    assert uniaug("predict", run, data / "val", "--out", labels) == 2
    assert uniaug("eval", run, "--data", data, "--out", tmp_path) == 2
    assert capsys.readouterr().err.count("has other columns") == 2
    assert labels.read_bytes() == classes.read_bytes() == content


@pytest.mark.plots
def test_odd_class_names_go_through_every_command(data, tmp_path, capfd):
    odd = shutil.copytree(data, tmp_path / os.fsdecode(b"caf\xe9"))
    names = {"red": "r\red", "blue": os.fsdecode(b"bl\xe9")}
    for folder in odd.glob("*/*"):
        folder.rename(folder.with_name(names.get(folder.name, folder.name)))
    settings = "--image-size 8 --depth 1 --epochs 1 --batch-size 8".split()
    out = tmp_path / os.fsdecode(b"r\xe9sultats")
    assert uniaug("train", "--data", odd, "--out", out, *settings) == 0
    assert uniaug("eval", out, "--data", odd) == 0
    assert [row["class"] for row in table(out / "eval/classes.csv")] == [
        "bl\\udce9",
        "green",
        "r\red",
    ]
    assert uniaug("predict", out, odd / "val", "--out", tmp_path / "found.csv") == 0
    assert len(table(tmp_path / "found.csv")) == 13
    assert r"r\red" in capfd.readouterr().out
    policies = "--policies", "none", "uniform", "--seeds", "1"
    assert uniaug("compare", "--data", odd, "--out", out / "compared", *settings, *policies) == 0


def test_predict_reads_only_just_ahead(run, data, monkeypatch):
    read, decode = [], survey.read_picture
    monkeypatch.setattr(decoding, "read_picture", lambda *given: read.append(1) or decode(*given))
    predictions = predict(load_trained(run), [data] * 100, progress=False)
    next(predictions)
    predictions.close()
    assert 8 <= len(read) <= 5 * 16 * 8  # a few batches of the most threads


def test_a_report_of_many_odd_classes_plots_the_most_confused(tmp_path):
    classes = ("=cmd", r"$\oops$", "_猫 | <b>", *map(str, range(40)))
    pairs = Counter({(name, name): 2 for name in classes} | {("39", "=cmd"): 1})
    found = Evaluation("data", None, classes, pairs)
    labels = [own.get_text() for own in report.confusion_plot(found).axes[0].get_yticklabels()]
    assert (len(labels), labels[:2], labels[-1]) == (20, list(classes[:2]), "39")
    assert r"| \_猫 \| \<b\> | 2 |" in report.write_evaluation(
        found, Path("run"), tmp_path
    ).read_text("utf-8")
    assert table(tmp_path / "classes.csv")[0]["class"] == "'=cmd"


@pytest.mark.parametrize("mode", ["RGB", "L", "LA", "RGBA", "P", "CMYK"])
def test_prepare_takes_whatever_training_did(run, tmp_path, mode):
    noise = np.random.default_rng(0).integers(0, 256, (8, 8, 4), np.uint8)
    image, trained = Image.fromarray(noise).convert(mode), load_trained(run)
    image.save(path := tmp_path / ("a.tif" if mode == "CMYK" else "a.png"))
    square = survey.read_picture((str(path), None), trained.reading).square
    expected = trained.prepare(torch.from_numpy(square).permute(2, 0, 1)[None])
    forms = [image, path, str(path)]
    if mode not in ("P", "CMYK"):
        forms.append(torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1))
        assert torch.equal(trained.prepare(forms[-1][None]), expected)
    assert torch.equal(trained.prepare(forms), expected.expand(len(forms), -1, -1, -1))
    for form in forms:
        assert torch.equal(trained.model(trained.prepare(form)), trained.model(expected))
    with pytest.raises(ValueError, match=r"channels before the sides, and got \(8, 8, 4\)"):
        trained.prepare(torch.from_numpy(noise))
