"""The augmentation tuner and its table."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import uniaug_gpu as ua
from support.images import PAPER_OPS, assert_same, mixed, random_rows
from support.process import ROOT
from uniaug_gpu.benchmarks.tuning import augment as tuner
from uniaug_gpu.cli import main
from uniaug_gpu.kernels.augment import settings, table
from uniaug_gpu.kernels.augment.settings import Launch, Settings

VERSION_1 = """{"version": 1, "entries": [
{"arch": 61, "kernel": "small", "launch": {"pixels": 1024, "warps": 2, "registers": 0}}]}"""


@pytest.fixture
def user_table(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "uniaug_gpu").mkdir()
    table.TABLE.reload()
    yield tmp_path / "uniaug_gpu" / "augment.json"
    table.TABLE.reload()


def test_the_library_reads_a_version_1_table_and_an_update_keeps_other_gpus(user_table):
    user_table.write_text(VERSION_1, encoding="utf-8-sig")
    assert table.for_arch(61) == table.defaults()._replace(small=Launch(1024, 2))
    table.TABLE.update(user_table, [table.Entry(90, "small", Launch(1024, 32))])
    assert (table.for_arch(61).small.warps, table.for_arch(90).small.warps) == (2, 32)
    assert table.for_arch(62) == table.defaults()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (": 2,", ": 3,", "warps must be"),
        ("small", "tiny", "kernel one of"),
        (": 1,", ": 2,", "version"),
    ],
)
def test_a_bad_table_is_named(user_table, old, new, message):
    user_table.write_text(VERSION_1.replace(old, new))
    with pytest.raises(ValueError, match=rf"augment\.json .*{message}"):
        table.for_arch(61)


def test_a_search_rejects_a_wrong_output(device, monkeypatch):
    real, said = tuner._apply, []

    def faulty(kernel, launch, *arguments):
        return real(kernel, launch, *arguments) ^ (launch != Launch(1024, 4))

    monkeypatch.setattr(tuner, "_apply", faulty)
    with ThreadPoolExecutor(1) as pool:
        candidates, shapes = {"small": [Launch(1024, 4)]}, {"small": (2, 8, 8)}
        (entry,) = tuner.search(candidates, shapes, device, 90, pool, said.append)
    assert (entry.arch, entry.launch, entry.measured["default_us"]) == (90, Launch(1024, 4), None)
    assert "its output is wrong" in said[0]


def test_the_resize_is_searched_too(device):
    (rival,) = tuner._rivals("resize", {Launch(4096, 8, 64): ""}, (1, 8, 8), device)
    assert rival.prepare()(0).shape == (1, 3, 224, 224)


def test_settings_and_groups_do_not_change_a_result(device, monkeypatch):
    images = mixed(7, 3, (24, 24))
    plan = ua.Plan.from_list(random_rows([PAPER_OPS[n::7] for n in range(7)], ranges="default"))
    monkeypatch.setattr(settings, "ONE_PROGRAM_PIXELS", 0)
    monkeypatch.setattr(settings, "group", lambda step, _: (1, 3, 16)[min(step, 2)])
    with table.trying(Settings(first_pass=Launch(256, 1), later_pass=Launch(512, 2))):
        assert_same(ua.apply(images.to(device), plan, backend="triton"), ua.apply(images, plan))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_the_command_needs_a_gpu(capsys):
    assert main(["tune"]) == 2
    assert "needs a CUDA GPU" in capsys.readouterr().err


def test_the_table_in_the_manual_is_read(tmp_path):
    page = (ROOT / "docs/reference/benchmarks.md").read_text("utf-8")
    (tmp_path / table.TABLE.name).write_text(page.split("```json")[1].split("```")[0])
    assert table.TABLE.read(tmp_path / table.TABLE.name) == [
        table.Entry(90, "small", Launch(1024, 4))
    ]
