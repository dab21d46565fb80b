import shutil
import sys
from pathlib import Path

import pytest

from support.training import (
    CPU,
    class_folders,
    from_family,
    is_loopback,
    outcome,
    put,
    sockets,
    start,
    tiny,
    uniaug,
    wait_for,
)
from uniaug_gpu.cli import main
from uniaug_gpu.experiments.grid import Launch, read_grid, run_grid, run_name
from uniaug_gpu.experiments.training import RunConfig, read_metrics, read_result, train

GRID = """
data = "cifar10"  # café
seed = [0, 1]
batch-size = 64

[[runs]]
policy = ["none", "uniform"]

[[runs]]
policy = "rand"
fill = [1, 2, 3]
seed = 7
"""


def grid_file(folder, data, more):
    settings = "image_size = 8\ndepth = 1\nbatch_size = 8\n"
    return put(folder / "grid.toml", f"data = '{data}'\n{settings}{more}".encode())


def statuses(runs, out, **launch):
    return [found.status for found in run_grid(runs, out, launch=Launch(**launch), runtime=CPU)]


@pytest.mark.parametrize("content", [GRID.encode(), GRID.replace("\n", "\r\n").encode("utf-8-sig")])
def test_lists_multiply_and_tables_add_up(tmp_path, content):
    runs = read_grid(put(tmp_path / "grid.toml", content))
    assert [(run.seed, run.policy, run.fill) for run in runs] == [
        *((seed, policy, None) for seed in (0, 1) for policy in ("none", "uniform")),
        (7, "rand", (1, 2, 3)),
    ]
    assert {run.batch_size for run in runs} == {64}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GRID + "epoch = 3", r"\[\[runs\]\] 2: 'epoch' is not a setting; did you mean 'epochs'"),
        (GRID + "epochs = '3'", "epochs must be an integer"),
        (GRID + "epochs = []", "epochs is an empty list"),
        (GRID + "flip = True", "line 13"),
        ("seed = 1", "data is not set"),
        ("data = 'x'\n[runs]\nseed = 1", r"\[\[runs\]\]"),
        ("version = 2" + GRID, "format version 1, not 2"),
        (GRID.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_a_fault_in_a_grid_file_is_named(tmp_path, content, message):
    path = put(tmp_path / "grid.toml", content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=rf"grid\.toml.*{message}"):
        read_grid(path)


def test_names_are_the_same_on_every_machine_and_in_every_release():
    for data in ("cifar10", "/content/cifar10/"):
        assert run_name(RunConfig(data=data, samples=2000, lr=1)) == "vit-64_uniform_seed0_6c0f9bae"


@pytest.mark.parametrize(
    ("runs", "launch", "message"),
    [
        ([], {"shard": "0/2"}, "i from 1 to n"),
        ([], {"shard": "3/2"}, "i from 1 to n"),
        ([], {"gpus_per_run": 0.5}, "only with ray"),
        ({"../up": tiny("x")}, {}, "relative path"),
        ([tiny("a/images"), tiny("b/images")], {}, "would share the folder"),
    ],
)
def test_a_bad_grid_is_refused(tmp_path, runs, launch, message):
    with pytest.raises(ValueError, match=message):
        statuses(runs, tmp_path, **launch)


def test_a_failure_stops_no_other_run_and_finished_ones_are_skipped(data, tmp_path):
    runs = {
        "nan": tiny(data, lr=1e30),
        "arm/later": tiny(tmp_path / "later", epochs=1),
        "arm/good": tiny(data, epochs=1),
    }
    assert statuses(runs, tmp_path) == ["failed", "failed", "finished"]
    assert "Diverged" in (tmp_path / "nan/error.txt").read_text()
    assert (tmp_path / "arm/later/error.txt").exists()
    shutil.copytree(data, tmp_path / "later")
    assert statuses(runs, tmp_path) == ["failed", "finished", "skipped"]
    assert not (tmp_path / "arm/later/error.txt").exists()
    (changed,) = run_grid({"arm/good": tiny(data, epochs=2)}, tmp_path, runtime=CPU)
    assert "epochs is 1 there and 2 here" in changed.error


def test_shards_from_several_machines_merge_by_copying(data, tmp_path, capsys):
    def grid(machine, *more):
        path = grid_file(tmp_path, tmp_path / machine / "images", "epochs = 1\nseed = [0, 1, 2]")
        return main(["grid", str(path), "--device", "cpu", "--out", *map(str, more)])

    for shard, machine in enumerate("ab", 1):
        shutil.copytree(data, tmp_path / machine / "images")
        assert grid(machine, tmp_path / machine / "out", "--shard", f"{shard}/2") == 0
        shutil.copytree(tmp_path / machine / "out", tmp_path / "all", dirs_exist_ok=True)
        capsys.readouterr()
        assert grid("with no data", tmp_path / "all", "--list") == 0
        assert f"{shard + 1} of 3 runs have finished" in capsys.readouterr().out
    assert [len(list((tmp_path / machine / "out").iterdir())) for machine in "ab"] == [2, 1]
    assert grid("with no data", tmp_path / "all") == 0
    assert capsys.readouterr().out.count(": skipped, val") == 3


def test_other_data_under_the_same_name_is_refused(data, tmp_path, capsys):
    other = class_folders(tmp_path / "cars", train=9) / "train"
    words = "grid", tmp_path / "grid.toml", "--device", "cpu", "--out", tmp_path / "out"
    grid_file(tmp_path, data / "train", "epochs = 1")
    assert uniaug(*words) == 0
    capsys.readouterr()
    grid_file(tmp_path, other, "epochs = 1")
    for more in ([], ["--list"]):
        assert uniaug(*words, *more) == 1
        printed = capsys.readouterr().out
        assert "the content of data differs" in printed
        assert "%" not in printed
    grid_file(tmp_path, tmp_path / "absent/train", "epochs = 1")
    assert uniaug(*words) == 0
    assert f"is not here, so the results are those of {data}" in capsys.readouterr().err


def test_without_ray_the_extra_is_named(data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ValueError, match=r'install "\.\[ray\]"'):
        statuses([tiny(data)], tmp_path, ray="local")


@pytest.mark.skipif(sys.platform != "linux", reason="reads other processes' sockets")
def test_a_grid_on_ray_outlives_a_killed_worker_and_stays_on_loopback(data, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    shutil.copy(Path(__file__).with_name("users_code.py"), tmp_path / "in_working_folder.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    own = "model = 'in_working_folder:Net'\npipeline = 'in_working_folder:pipeline'"
    settings = f"data = '{data}'\nimage_size = 8\nbatch_size = 8\nepochs = 30\n{own}\n"
    path = put(tmp_path / "grid.toml", f"{settings}lr = [0.003, 1e30]".encode())
    (good, bad), root = read_grid(path), tmp_path / "out"
    out = root / run_name(good)
    options = "--ray", "local", "--gpus-per-run", 0.5, "--device", "cpu", "--out", root
    machine = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 1}', "HOME": str(tmp_path)}
    process = start("-m", "uniaug_gpu", "grid", path, *options, **machine)
    try:
        wait_for(lambda: len(read_metrics(out)) >= 2, process)
        opened = from_family(process, lambda one: [(one, file.path) for file in one.open_files()])
        (worker,) = [member for member, path in opened if path == str(out / ".lock")]
        worker.suspend()
        wait_for((root / run_name(bad) / "error.txt").exists, process)  # on the GPU's other half
        found, words = sockets(process), from_family(process, lambda member: member.cmdline())
        worker.kill()
        printed = process.communicate(timeout=300)[0]
    finally:
        process.terminate()
    assert process.returncode == 1, printed
    assert f"{run_name(bad)}: failed: Diverged: the loss" in printed
    assert 2 <= read_result(out)["resumed_from_epoch"] < 30
    train(good, tmp_path / "whole", runtime=CPU)
    assert outcome(out) == outcome(tmp_path / "whole")
    assert found
    assert all(is_loopback(end) for one in found for end in (one.laddr, one.raddr) if end), found
    assert not [word for word in words if word.endswith("dashboard.py")]
