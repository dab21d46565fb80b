"""What a result records about the machine."""

from __future__ import annotations

import platform
import sys

import torch

_MODULES = ("uniaug_gpu", "torch", "triton", "numba", "torchvision", "kornia", "numpy", "PIL")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return torch.cpu.get_capabilities().get("cpu_name") or platform.machine()


def versions() -> dict[str, str]:
    """Of Python, and of those libraries that this process has loaded."""
    loaded = {
        name: str(sys.modules[name].__version__) for name in _MODULES if sys.modules.get(name)
    }
    return {"python": platform.python_version()} | loaded
