"""Python that only a GPU reaches, run against stand-ins for torch.cuda."""

import contextlib
import gc
import os
import threading
from types import SimpleNamespace

import pytest
import torch

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness import timing
from uniaug_gpu.benchmarks.harness.timing import Case, Rival, measure
from uniaug_gpu.benchmarks.rivals.augment import rivals
from uniaug_gpu.benchmarks.rivals.workload import Workload
from uniaug_gpu.benchmarks.suites import augment
from uniaug_gpu.experiments.training import Runtime
from uniaug_gpu.experiments.training.graphs import capturing
from uniaug_gpu.kernels.common import devices
from uniaug_gpu.loading.ahead import Ahead

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 1)


def test_new_threads_open_only_their_own_gpu(monkeypatch):
    current = threading.local()
    monkeypatch.setattr(torch.cuda, "set_device", lambda d: setattr(current, "index", d.index))
    ahead = Ahead(enumerate([["a"]]), lambda _: current.index, lambda _, read: read, 2, CUDA)
    with contextlib.closing(ahead):
        assert ahead.take() == [1]


def test_running_out_of_memory_in_a_turn_costs_one_row():
    def greedy(count):
        if count > 2:
            raise torch.OutOfMemoryError

    own = [Rival("greedy", lambda: greedy), Rival("modest", lambda: lambda _: None)]
    rows = measure(Case("s", "c", [1], torch.uint8, own), CPU, rounds=3, seconds=0)
    assert [(row.status, row.median_us is None) for row in rows] == [
        ("out of memory", True),
        ("ok", False),
    ]


@pytest.mark.filterwarnings("ignore:uniaug_gpu is using")
def test_without_triton_nothing_is_captured_and_the_row_says_so(monkeypatch):
    monkeypatch.setattr(devices, "_cuda_refusal", lambda: "this test has no Triton")
    ours = next(rivals(Workload([ua.RandAugment()], (4, 3, 8, 8), CUDA)))
    assert (ours.capturable, ours.note) == (False, "torch back end")


def test_triton_is_refused_on_an_old_gpu_without_a_compiler_and_on_rocm(monkeypatch):
    runtime = pytest.importorskip("triton.runtime")

    def refusal(target):
        driver = SimpleNamespace(active=SimpleNamespace(get_current_target=target))
        monkeypatch.setattr(runtime, "driver", driver)
        return devices._cuda_refusal.__wrapped__()

    def no_compiler():
        raise RuntimeError("Failed to find C compiler")

    assert refusal(lambda: SimpleNamespace(arch=75)) is None
    assert "7.5 or later, and this GPU has 7.0" in refusal(lambda: SimpleNamespace(arch=70))
    assert "Failed to find C compiler" in refusal(no_compiler)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert "ROCm" in refusal(lambda: SimpleNamespace(arch="gfx942"))


@pytest.mark.parametrize(("usable", "most"), [(2, 2), (208, 16)])
def test_workers_are_the_usable_cores_with_a_cap(monkeypatch, usable, most):
    monkeypatch.setattr(os, "cpu_count", lambda: 208)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(usable)), raising=False)
    names = [rival.name for rival in rivals(Workload([ua.RandAugment()], (4, 3, 8, 8), CPU))]
    assert [name for name in names if "workers" in name][-1] == f"Pillow, {most} workers"
    assert Runtime().chosen_workers() == most


@pytest.fixture
def graphs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=lambda: None))
    monkeypatch.setattr(torch.cuda, "graph", lambda graph: contextlib.nullcontext())


@pytest.mark.filterwarnings("ignore:uniaug_gpu is using")
def test_a_graph_reads_more_than_the_cache_holds(graphs):
    case, seen = next(augment.cases(CUDA, quick=True)), []
    timing._Timer(seen.append, CUDA, backlog=0, threads=1).capture(case.inputs)
    distinct = len({count % case.inputs for count in seen})
    assert distinct * torch.Size(case.shape).numel() > 2 * 50e6  # an H100's L2 has 50 MB


def test_no_garbage_is_freed_during_a_capture(graphs):
    class Cycle:
        def __init__(self):
            self.own = self

        def __del__(self):
            freed.append(1)

    freed = []
    Cycle()
    with capturing():
        assert freed == [1]
        Cycle()
        _ = [[] for _ in range(100_000)]
        assert freed == [1]
    assert gc.isenabled()
