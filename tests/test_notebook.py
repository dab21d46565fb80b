"""The Colab notebook's cells, run in order by IPython."""

import json
import os
import subprocess

import pytest
import torch

from support.process import ROOT, python
from support.training import class_folders
from uniaug_gpu.kernels.common.files import user_folder

NOTEBOOK = json.loads((ROOT / "docs" / "colab.ipynb").read_text("utf-8"))
SETTINGS, *CELLS = ("".join(c["source"]) for c in NOTEBOOK["cells"] if c["cell_type"] == "code")


def run(folder, settings, **options):
    (folder / "cells.ipy").write_text("\n".join([SETTINGS, settings, *CELLS]))
    return python("-m", "IPython", "cells.ipy", cwd=folder, IPYTHONDIR=str(folder), **options)


@pytest.mark.parametrize(("given", "message"), [("", "Set LOCATION"), ("x.zip", "x.zip is not a")])
def test_a_missing_location_is_named(tmp_path, given, message):
    done = run(tmp_path, f"%colors nocolor\nLOCATION = {given!r}", check=False)
    assert f"ValueError: {message}" in done.stdout


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_cells_install_check_time_and_train(tmp_path):
    pytest.importorskip("triton")
    class_folders(tmp_path / "data", side=32, train=48, val=6, test=6)
    subprocess.run(
        ["git", "archive", "-o", tmp_path / "my upload.zip", "HEAD"], cwd=ROOT, check=True
    )
    site = tmp_path / "site"
    done = run(
        tmp_path,
        "LOCATION = 'my upload.zip'\n"
        "CHECK = ''\n"  # the full check has tests of its own
        "BENCH += ' attention --only 65 --threads 1'\n"
        "TRAIN += ' --data data --samples 24 --batch-size 8 --epochs 1'",
        PYTHONPATH=str(site),
        PATH=f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}",
        XDG_CACHE_HOME=str(tmp_path),
        NUMBA_CACHE_DIR=str(user_folder().parent),  # where the other tests keep their kernels
        OMP_NUM_THREADS="1",
        PIP_TARGET=str(site),
        PIP_NO_DEPS="1",
        PIP_NO_INDEX="1",
        PIP_NO_BUILD_ISOLATION="0",  # pip reads this one inverted
    )
    where = "on the GPU" if torch.cuda.is_available() else "interpreter"
    for part in (where, "tiled kernels", "numba back", "attention", "every check passed"):
        assert part in done.stdout
    assert f"torch {torch.__version__.split('+')[0]}" in done.stdout
    assert (tmp_path / "bench" / "attention-call.png").is_file()
    assert 0 <= json.loads((tmp_path / "run" / "result.json").read_text())["test_accuracy"] <= 1
