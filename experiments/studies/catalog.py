"""The studies, by name."""

from __future__ import annotations

import importlib

from uniaug_gpu.core import arguments
from uniaug_gpu.experiments.studies.design import Study

NAMES = ("inductive-bias", "uniform-augment")


def find(name: str) -> Study:
    from uniaug_gpu.experiments.reports.estimates import check_scipy  # reports import this package

    package = arguments.one_of("study", name, NAMES).replace("-", "_")
    check_scipy()
    return importlib.import_module(f"uniaug_gpu.experiments.{package}").STUDY
