"""Run code in a fresh process, since one process cannot both interpret and compile kernels."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT, check=True, **variables):
    """Run Python on this checkout, with the interpreter off unless `variables` turn it on."""
    path = [str(ROOT), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(path), "TRITON_INTERPRET": "0"} | variables
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def compiling(function, *arguments):
    """Call a module-level function where `static.offline.capture` works. JSON in and out."""
    if importlib.util.find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    code = (
        "import json, runpy, sys; path, name, arguments = sys.argv[1:]; "
        "print(json.dumps(runpy.run_path(path)[name](*json.loads(arguments))))"
    )
    where = function.__code__.co_filename, function.__name__, json.dumps(arguments)
    return json.loads(python("-c", code, *where).stdout.splitlines()[-1])
