from dataclasses import dataclass

import pytest
import torch

import uniaug_gpu as ua
from uniaug_gpu.kernels.augment import settings


@dataclass
class Path:
    """One of the exact implementations, and the device that it is tested on."""

    backend: str
    device: torch.device

    @property
    def interpreted(self):
        return self.backend == "triton" and self.device.type == "cpu"

    def apply(self, images, rows, **options):
        plan = rows if isinstance(rows, ua.Plan) else ua.Plan.from_list(rows)
        return ua.apply(images.to(self.device), plan, backend=self.backend, **options).cpu()


def _path(request, monkeypatch):
    if request.param == "numba":
        return Path("numba", torch.device("cpu"))
    if request.param == "torch":
        return Path("torch", torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    if request.param == "tiled":  # small images are quicker to interpret, and take the same code
        monkeypatch.setattr(settings, "ONE_PROGRAM_PIXELS", 0)
    return Path("triton", request.getfixturevalue("device"))


@pytest.fixture(params=["numba", "torch", "one_program", "tiled"])
def path(request, monkeypatch):
    return _path(request, monkeypatch)


@pytest.fixture(params=["one_program", "tiled"])
def kernels(request, monkeypatch):
    return _path(request, monkeypatch)


@pytest.fixture(params=["numba", "torch", "triton"])
def engine(request, monkeypatch):
    """A back end, with the kernel path that it would choose."""
    return _path(request, monkeypatch)
