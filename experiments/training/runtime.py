"""How a run is carried out on this machine."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Literal

import torch

from uniaug_gpu.backends.select import refusal
from uniaug_gpu.experiments.training.fields import check_fields
from uniaug_gpu.kernels.common.devices import triton_refusal
from uniaug_gpu.kernels.common.threads import MOST_WORKERS, usable_cores

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """These may change when a run resumes."""

    device: str = "auto"
    """cpu, cuda or cuda:N. "auto" takes a GPU if there is one."""
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    """By default fp32 on a CPU, bf16 on a GPU that has it, and otherwise fp16 with loss scaling."""
    cuda_graph: bool = True
    """Capture the whole step in a CUDA graph, for models of under 10 million parameters."""
    backend: Literal["auto", "triton", "numba", "torch", "kornia"] = "auto"
    """Of augmentation."""
    attention_backend: Literal["auto", "triton", "torch"] = "auto"
    """Of the ViTs' attention. "torch" is SDPA."""
    workers: int | None = None
    """Threads that read and decode images. By default one for each core, up to 16."""
    skip_unreadable: bool = False
    """Go on without the images that cannot be read, or that a streamed run has lost."""
    tensorboard: bool = False
    """Also log each epoch for TensorBoard, in the run's folder."""
    eval_every: int = 1
    """Epochs between validations. The last epoch always has one."""
    checkpoint_seconds: float = 0.0
    """The least time between checkpoints. At 0, every epoch has one."""
    progress: bool = True
    """Show progress bars."""

    def __post_init__(self) -> None:
        check_fields(self, {"workers": 1, "eval_every": 1})
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise ValueError(f"device must be auto, cpu, cuda or cuda:N, got {self.device!r}")

    def chosen_device(self) -> torch.device:
        """Under torchrun, each process takes the GPU of its local rank."""
        if self.device == "cpu" or (self.device == "auto" and not torch.cuda.is_available()):
            device = torch.device("cpu")
        else:
            index = int(self.device.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
            if index >= (count := torch.cuda.device_count()):
                raise ValueError(f"the run needs GPU {index}, and torch finds {count} GPU(s)")
            device = torch.device("cuda", index)
        if "triton" in (self.backend, self.attention_backend):
            if reason := triton_refusal(device.type):
                raise ValueError(f"the triton back end cannot run: {reason}")
        if self.backend == "numba" and (reason := refusal("numba", device.type)):
            raise ValueError(f"the numba back end cannot run: {reason}")
        return device

    def chosen_precision(self, device: torch.device) -> str:
        has_bf16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        if self.precision == "auto":
            return "fp32" if device.type == "cpu" else "bf16" if has_bf16 else "fp16"
        if self.precision == "bf16" and device.type == "cuda" and not has_bf16:
            raise ValueError(f"a {torch.cuda.get_device_name(device)} has no bf16: use fp16")
        return self.precision

    def chosen_workers(self) -> int:
        return self.workers or min(usable_cores(), MOST_WORKERS)
