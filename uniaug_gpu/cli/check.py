"""`uniaug check`: does this installation give the right results?"""

from __future__ import annotations

import itertools
import os
import platform
from dataclasses import dataclass
from pathlib import Path

import torch

from uniaug_gpu.backends.select import refusal
from uniaug_gpu.benchmarks.harness.rows import device_name, versions
from uniaug_gpu.cli import check_attention, check_augment, check_full


@dataclass(frozen=True)
class Options:
    """Run the back ends against Pillow and float64. With no GPU, Triton's are interpreted.

    The exit status is 1 if any result differs.
    """

    full: bool = False
    """Also every step, CUDA graphs, training, JPEG decoding and the quick benchmark. It goes on
    after a failure, and writes one page for a bug report."""
    out: Path = Path("check")
    """With --full, the folder for check.md."""


def run(options: Options) -> int:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device.type == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    if options.full:
        return check_full.run(device, options.out)
    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    print(f"device: {device_name(device)}")
    refusals = {"triton": refusal("triton", device.type), "numba": refusal("numba", "cpu")}
    if refusals["triton"]:
        print(f"Triton kernels: not checked, because {refusals['triton']}")
    elif device.type == "cuda" and os.environ.get("TRITON_INTERPRET", "0") == "0":
        print("Triton kernels: compiled, on the GPU")
    else:
        print("Triton kernels: in Triton's interpreter, on the CPU")
    if refusals["numba"]:
        print(f"Numba kernels: not checked, because {refusals['numba']}")
    else:
        print(f"Numba kernels: compiled, on up to {torch.get_num_threads()} thread(s)")
    results = check_augment.checks(device, [*(n for n in refusals if not refusals[n]), "torch"])
    if not refusals["triton"]:
        results = itertools.chain(results, check_attention.checks(device))
    failures = 0
    for name, passed in results:
        print(f"{'ok' if passed else 'MISMATCH':<9}{name}", flush=True)
        failures += not passed
    print(f"{failures} check(s) failed" if failures else "every check passed")
    if failures and platform.machine().lower() not in ("x86_64", "amd64"):
        print("The reference is Pillow on x86-64. On this processor its blends may differ by 1.")
    return int(failures > 0)
