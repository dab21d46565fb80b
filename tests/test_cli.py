"""`uniaug demo` and `uniaug check`."""

import contextlib
import os
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import uniaug_gpu as ua
from support.process import ROOT, python
from uniaug_gpu.cli import check, check_full, check_gpu, main
from uniaug_gpu.pictures import photograph, read_picture
from uniaug_gpu.reference import from_pillow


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
        assert 3 * 40 < Image.open(tmp_path / "contact_sheet.png").height <= 3 * 232 + 8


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


def test_check_fails_on_a_mismatch(monkeypatch, capsys):
    monkeypatch.setattr(check, "refusal", lambda *_: "this test leaves them out")
    monkeypatch.setattr(ua, "apply", lambda images, *_, **__: images)
    assert main(["check"]) == 1
    assert "MISMATCH" in capsys.readouterr().out


OLD_INTERPRETER = """
import sys, torch, uniaug_gpu as ua
from triton.runtime import interpreter

def as_in_triton_3_6(tensor, scope, patch=interpreter._patch_lang_tensor):
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda _: sys.exit("a scalar is no loop bound"))

interpreter._patch_lang_tensor = as_in_triton_3_6
images, q = torch.randint(256, (1, 3, 80, 80), dtype=torch.uint8), torch.randn(1, 1, 197, 16)
plan = ua.Plan.from_list([[("invert",)]])
torch.testing.assert_close(*({} for name in ("triton", "torch")))
"""


@pytest.mark.parametrize(
    "call", ["ua.apply(images, plan, backend=name)", "ua.masked_attention(q, q, q, backend=name)"]
)
def test_the_kernels_loop_in_an_interpreter_that_the_tests_have_not_patched(interpreter, call):
    python("-c", OLD_INTERPRETER.format(call), TRITON_INTERPRET="1")


def test_an_unknown_command(capsys):
    assert main(["dmeo"]) == 2
    assert "demo" in capsys.readouterr().err


def test_the_full_check_goes_on_after_failures_and_writes_one_page(tmp_path, monkeypatch, capsys):
    (tmp_path / "faults.py").write_text(
        "def wrong(device):\n    yield 'a | b', False\n    raise RuntimeError('bad address')\n"
        "def hangs(device):\n    __import__('time').sleep(600)\n"
    )
    faults = (
        check_full.Part("Wrong", "faults:wrong", 200),
        check_full.Part("Slow", "faults:hangs", 1),
    )
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{ROOT}")
    real = [own for own in check_full.PARTS if own.title != "Attention"]
    monkeypatch.setattr(check_full, "PARTS", (*faults, *real))
    monkeypatch.setattr(check_full, "BENCHMARK_SECONDS", 0)
    assert main(["check", "--full", "--out", str(tmp_path / "out")]) == 1
    assert "2 part(s) failed" in capsys.readouterr().out
    page = (tmp_path / "out" / "check.md").read_text("utf-8")
    for text in (
        *("| MISMATCH | a \\| b |", "    RuntimeError: bad address", "stopped after 1 seconds"),
        *("| Augmentation | passed 18 |", "| Quick benchmark | cut short at 0 rows |"),
        "| Warps and targets | passed 3 |",
    ):
        assert text in page
    assert page.count("skipped, since there is no GPU") == 3 * (not torch.cuda.is_available())


def test_the_checks_for_a_gpu_can_fail(monkeypatch):
    cpu = torch.device("cpu")
    assert [passed for _, passed in check_gpu.jpegs(cpu)] == [True]
    monkeypatch.setattr(check_gpu, "from_pillow", lambda image: from_pillow(image) ^ 1)
    assert [passed for _, passed in check_gpu.jpegs(cpu)] == [False]
    frozen = contextlib.nullcontext(SimpleNamespace(replay=lambda: None))  # its draw never changes
    monkeypatch.setattr(check_gpu, "capturing", lambda: frozen)
    assert [passed for _, passed in check_gpu.graphs(cpu)] == [False, False]


@pytest.mark.gpu
def test_the_checks_for_a_gpu_pass(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("UNIAUG_DATA", str(tmp_path))
    gpu = torch.device("cuda")
    if not cuda.is_real:
        cuda.use_quick_kernels()
        cuda.decode_jpegs()
    results = [*check_gpu.graphs(gpu), *check_gpu.training(gpu), *check_gpu.jpegs(gpu)]
    assert [passed for _, passed in results] == [True] * 5
    assert sum("captured steps" in name for name, _ in results) == 2


@pytest.mark.gpu
def test_the_demo_names_the_gpu(cuda, tmp_path, capsys):
    if not cuda.is_real:
        cuda.use_quick_kernels()
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert f"back end on {torch.cuda.get_device_name()}:" in capsys.readouterr().out
