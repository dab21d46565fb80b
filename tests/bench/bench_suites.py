"""The cases of `uniaug bench` under pytest-benchmark. Only an explicit path collects this file:

pytest tests/bench/bench_suites.py -k "augment and CIFAR"

UNIAUG_BENCH=full selects the full suites in place of the quick ones.
"""

import importlib
import itertools
import os

import pytest
import torch

from uniaug_gpu.benchmarks.harness.timing import Unavailable
from uniaug_gpu.cli.bench import SUITES

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def every_rival():
    for name in SUITES:
        suite = importlib.import_module(f"uniaug_gpu.benchmarks.suites.{name}")
        for case in suite.cases(DEVICE, os.environ.get("UNIAUG_BENCH") != "full"):
            for rival in case.rivals:
                yield pytest.param(case, rival, id=f"{name}, {case.title}, {rival.name}")


@pytest.mark.parametrize(("case", "rival"), list(every_rival()))
def test_time(benchmark, case, rival):
    try:
        call, counter = rival.prepare(), itertools.count()  # raises unless the result agrees
    except Unavailable as error:
        pytest.skip(str(error))

    def timed():
        call(next(counter))
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()

    for _ in range(1 + rival.backlog):
        timed()
    benchmark.group = case.title
    benchmark(timed)
