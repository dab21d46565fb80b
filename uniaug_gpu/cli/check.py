"""`uniaug check`: does this installation give the right results?"""

from __future__ import annotations

import itertools
import os
import platform
from dataclasses import dataclass

import torch

from uniaug_gpu.benchmarks.harness.rows import device_name, versions
from uniaug_gpu.cli import check_attention, check_augment
from uniaug_gpu.kernels.common.devices import triton_refusal


@dataclass(frozen=True)
class Options:
    """Run the kernels against Pillow and float64, on the GPU or else in Triton's interpreter.

    The exit status is 1 if any result differs.
    """


def run(options: Options) -> int:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device.type == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    print(f"device: {device_name(device)}")
    if refusal := triton_refusal(device.type):
        print(f"kernels: not checked, because {refusal}")
    elif device.type == "cuda" and os.environ.get("TRITON_INTERPRET", "0") == "0":
        print("kernels: compiled, on the GPU")
    else:
        print("kernels: in Triton's interpreter, on the CPU")
    results = check_augment.checks(device, kernels=not refusal)
    if not refusal:
        results = itertools.chain(results, check_attention.checks(device))
    failures = 0
    for name, passed in results:
        print(f"{'ok' if passed else 'MISMATCH':<9}{name}", flush=True)
        failures += not passed
    print(f"{failures} check(s) failed" if failures else "every check passed")
    if failures and platform.machine().lower() not in ("x86_64", "amd64"):
        print("The reference is Pillow on x86-64. On this processor its blends may differ by 1.")
    return int(failures > 0)
