"""`uniaug demo` and `uniaug check`."""

import re

import numpy as np
import pytest
import torch
from PIL import Image

import uniaug_gpu as ua
from support.process import python
from uniaug_gpu.cli import check, main
from uniaug_gpu.pictures import photograph, read_picture


def test_the_default_demo_repeats(tmp_path, capsys):
    for folder in "ab":
        assert main(["demo", "--out", str(tmp_path / folder)]) == 0
    assert re.search(
        r"(numba|triton) back end on .*: [\d,]+ images a second", capsys.readouterr().out
    )
    first, second = (np.array(Image.open(tmp_path / f / "contact_sheet.png")) for f in "ab")
    assert np.array_equal(first, second)
    original = read_picture(photograph())
    original.thumbnail((192, 192))
    assert np.array_equal(first[8:200, 8 : 8 + original.width], original)


def test_pictures_are_read_as_they_are_seen(tmp_path):
    stripes = np.tile(np.array([10, 200], np.uint8), (4, 3))
    grey, turned = Image.fromarray(stripes), Image.Exif()
    turned[0x0112] = 6  # to be turned a quarter clockwise
    grey.save(tmp_path / "grey.png")
    grey.convert("RGB").quantize(2).save(tmp_path / "palette.png")
    grey.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(stripes.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    grey.convert("RGBA").save(tmp_path / "opaque.png")
    grey.convert("CMYK").save(tmp_path / "print.tiff")
    for path in tmp_path.iterdir():
        assert np.array_equal(read_picture(path).convert("L"), stripes), path
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert (np.array(read_picture(tmp_path / "clear.png")) == 255).all()


def test_a_demo_of_an_untidy_folder(tmp_path):
    (tmp_path / "deeper").mkdir()
    Image.new("L", (1, 1)).save(tmp_path / "dot $x$ 猫.PNG")
    Image.new("RGB", (900, 40), "red").save(tmp_path / "deeper" / "wide.jpeg")
    Image.new("P", (32, 32)).save(tmp_path / "small.gif")
    for stray in ("._small.gif", ".DS_Store", "notes.txt"):
        (tmp_path / stray).write_text("no picture")
    for _ in range(2):  # the second run must not take the first one's sheet for a picture
        assert main(["demo", str(tmp_path), "--out", str(tmp_path), "--policy", "rand"]) == 0
        assert Image.open(tmp_path / "contact_sheet.png").height == 3 * 232 + 8


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing.png", "cannot read"), ("cut.jpg", "truncated"), ("empty", "holds no pictures")],
)
def test_a_demo_names_what_it_cannot_read(tmp_path, capsys, name, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.jpg").write_bytes(photograph().read_bytes()[:2000])
    assert main(["demo", str(tmp_path / name), "--out", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert name in error
    assert message in error


def test_check_passes_and_says_where_the_kernels_ran():
    pytest.importorskip("triton")
    printed = python("-m", "uniaug_gpu", "check").stdout
    assert ("on the GPU" if torch.cuda.is_available() else "interpreter") in printed
    for part in (
        f"torch {torch.__version__.split('+')[0]}",
        "tiled kernels",
        "numba back",
        "attention",
    ):
        assert part in printed


def test_check_fails_on_a_mismatch(monkeypatch, capsys):
    monkeypatch.setattr(check, "refusal", lambda *_: "this test leaves them out")
    monkeypatch.setattr(ua, "apply", lambda images, *_, **__: images)
    assert main(["check"]) == 1
    assert "MISMATCH" in capsys.readouterr().out


def test_an_unknown_command(capsys):
    assert main(["dmeo"]) == 2
    assert "demo" in capsys.readouterr().err
