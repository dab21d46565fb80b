"""What gets installed."""

import ast
import os
import shutil
import subprocess
import sysconfig
import tomllib
import venv

import pytest

import uniaug_gpu as ua
from support.process import ROOT, python
from support.training import class_folders
from uniaug_gpu.experiments.training import read_result

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
OFFLINE = "--no-deps", "--no-build-isolation", "--no-index", "--no-compile"


def test_the_package_list_is_the_tree():
    found = set()
    for name, folder in PROJECT["tool"]["setuptools"]["package-dir"].items():
        for file in (ROOT / folder).rglob("*.py"):
            parts = file.parent.relative_to(ROOT / folder).parts
            if not (parts and (ROOT / folder / parts[0]).is_symlink()):
                found.add(".".join([name, *parts]))
    assert found == set(PROJECT["tool"]["setuptools"]["packages"])


def test_the_version_is_stated_alike():
    assert ua.__version__ == PROJECT["project"]["version"]


def installed(source, site):
    """The files that pip puts in `site`, less its own notes."""
    python("-m", "pip", "install", *OFFLINE, "--target", site, source, cwd=site.parent)
    files = (x for x in site.rglob("*") if x.is_file() and ".dist-info" not in str(x))
    return {file.relative_to(site): file.read_bytes() for file in files}


@pytest.fixture
def copy(tmp_path):
    """The tracked files, as a fresh clone has them."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path / "copy"
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in filter(None, listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    return folder


def test_the_readmes_two_installs_work_in_their_order(copy, tmp_path):
    """A file that the first leaves in site-packages would hide the second."""
    home = tmp_path / "environment"
    venv.create(home)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    variables = {name: value for name, value in os.environ.items() if "PYTHON" not in name}
    variables["CUDA_VISIBLE_DEVICES"] = ""

    def run(*arguments):
        command = [home / "bin" / "python", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    for source, location in (([copy], packages), (["-e", copy], copy)):
        run("-m", "pip", "install", *OFFLINE, *source)
        assert "numba back end" in run(home / "bin" / "uniaug", "demo", "--out", "demo")
        assert str(location) in run("-c", "import uniaug_gpu; print(uniaug_gpu.__file__)")
    assert not (packages / "uniaug_gpu").exists()


def test_an_installed_copy_runs_the_demo_and_trains_outside_the_checkout(copy, tmp_path):
    site = tmp_path / "site"
    for command in ("init", "add .", "-c user.name=test -c user.email=test@test commit -m test"):
        subprocess.run(["git", *command.split()], cwd=copy, check=True, capture_output=True)
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=copy)  # by way of an sdist
    from_wheel = installed(next(tmp_path.glob("*.whl")), site)
    assert installed(f"git+{copy.as_uri()}", tmp_path / "from git") == from_wheel
    shutil.rmtree(copy)
    names = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert names == {"bin", "uniaug_gpu"}
    for data in ("py.typed", "kernels/attention/table.json", "kernels/augment/augment.json"):
        assert (site / "uniaug_gpu" / data).is_file()
    command, there = site / "bin" / "uniaug", {"cwd": tmp_path, "PYTHONPATH": str(site)}
    there |= {"CUDA_VISIBLE_DEVICES": ""}
    assert "numba back end" in python(command, "demo", "--out", "out", **there).stdout
    data = class_folders(tmp_path / "data", 32, "PNG", train=18, test=6)
    settings = "--model", "wrn-10-1", "--epochs", 1, "--batch-size", 6, "--policy", "uniform"
    python(
        command, "train", "--data", data, *settings, "--out", "run", UNIAUG_DATA="cache", **there
    )
    assert read_result(tmp_path / "run")["backends"]["augmentation"] == "numba"
    assert (tmp_path / "out" / "contact_sheet.png").stat().st_size > 100_000
    files = {file.relative_to(site) for file in (site / "uniaug_gpu").rglob("*") if file.is_file()}
    assert {file.suffix for file in files - set(from_wheel)} <= {".pyc"}


def test_no_kernel_unpacks_into_a_nested_tuple():
    """Triton 3.8 takes that, and 3.6 then compiles nothing that can reach it."""
    trees = [ast.parse(path.read_bytes()) for path in (ROOT / "kernels").rglob("*.py")]
    functions = [own for tree in trees for own in tree.body if isinstance(own, ast.FunctionDef)]
    kernels = [
        own for own in functions if "triton.jit" in str([*map(ast.unparse, own.decorator_list)])
    ]
    shared = ast.parse((ROOT / "kernels" / "formulas" / "draws.py").read_bytes())
    kernels += [own for own in shared.body if isinstance(own, ast.FunctionDef)]
    targets = [
        (own.name, node.targets[0])
        for own in kernels
        for node in ast.walk(own)
        if isinstance(node, ast.Assign)
    ]
    assert len(kernels) > 100
    assert [
        name
        for name, own in targets
        if any(isinstance(x, ast.Tuple) for x in getattr(own, "elts", ()))
    ] == []
