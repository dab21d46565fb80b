"""Kernels run on the GPU where there is one, and otherwise in Triton's interpreter.

With no GPU, UNIAUG_EMULATE=90 compiles them for sm_90, and runs them in `support.emulator`.
"""

import gc
import importlib.util
import os

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
HAS_TRITON = importlib.util.find_spec("triton") is not None
EMULATED = 0 if HAS_GPU else int(os.environ.get("UNIAUG_EMULATE", 0))
if EMULATED:
    importlib.import_module("support.emulator").install(EMULATED)
elif not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
torch.set_num_threads(1)  # tests run side by side, and waiting threads spin


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that torch and the rivals imported


def pytest_runtest_setup(item):
    is_emulated = EMULATED and "device" in item.fixturenames
    has_stand_in = "cuda" in item.fixturenames
    if item.get_closest_marker("gpu") and not (HAS_GPU or is_emulated or has_stand_in):
        pytest.skip("needs a CUDA GPU")


@pytest.fixture
def interpreter():
    if HAS_GPU or EMULATED or not HAS_TRITON:
        pytest.skip("needs Triton's interpreter, which the tests use only when there is no GPU")


@pytest.fixture
def traffic(interpreter):
    """Checks the bounds of every interpreted access, and counts bytes and matrix work."""
    from support.replay import replaying
    from uniaug_gpu.benchmarks.static.interpreter import checked

    with replaying(), checked() as counts:
        yield counts


@pytest.fixture
def device(request):
    """Where the kernels run. Interpreted ones have their bounds checked."""
    if HAS_GPU:
        return torch.device("cuda")
    if not EMULATED:
        request.getfixturevalue("traffic")
    return torch.device("cpu")


@pytest.fixture
def cuda(request):
    """Makes "cuda" a device: the GPU, or with none, `support.stand_in`."""
    from support import stand_in

    stand_in.forget_choices()
    if HAS_GPU:
        yield stand_in.REAL
    else:
        request.getfixturevalue("traffic")
        with stand_in.StandIn(request.getfixturevalue("monkeypatch")) as installed:
            yield installed
    stand_in.forget_choices()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
