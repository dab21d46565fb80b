"""The studies, by name."""

from __future__ import annotations

import importlib
import importlib.util

from uniaug_gpu.core import arguments
from uniaug_gpu.experiments.studies.design import Study

NAMES = ("inductive-bias", "uniform-augment")


def find(name: str) -> Study:
    package = arguments.one_of("study", name, NAMES).replace("-", "_")
    if importlib.util.find_spec("scipy") is None:
        raise ValueError('the studies need SciPy: pip install ".[studies]", or pip install scipy')
    return importlib.import_module(f"uniaug_gpu.experiments.{package}").STUDY
