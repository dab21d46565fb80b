"""The static report: what the kernels compile to, what they execute, and the bytes they move.

One process cannot compile, emulate and interpret, so each part runs this module in its own.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness import rows
from uniaug_gpu.benchmarks.rivals import recipes
from uniaug_gpu.benchmarks.static import estimates
from uniaug_gpu.benchmarks.suites import attention, augment
from uniaug_gpu.markdown import table
from uniaug_gpu.pictures import photo_crops

ARCHS = (75, 80, 86, 89, 90, 100, 120)
_RECIPES: dict[str, Callable[[], list[Any]]] = {
    "Evaluation, on a list": lambda: [recipes.evaluation(ua)],
    "DeiT, on a list": lambda: [ua.create_transform(224, **recipes.DEIT), recipes.mixing(ua)],
}
_INTRODUCTION = """\
# Static report

Written by `uniaug bench --static` with {versions}. Nothing here ran on a GPU, and nothing is a
timing.

## Executed work (estimates)

Each case ran in the PTX emulator on fewer images, and is scaled to a batch of 256. A block of
machine code is taken to run as often as the PTX that it came from. Instructions are a thread's, for
each output value; float64 ones are a warp's, for the batch. The bound is the least time that the
busiest unit or the memory needs for each launch, added up. It leaves out launches, latency and
conflicts in shared memory, so a real call is slower. A copy moves the bytes that the case must.
For evaluation that counts whole images, though only their centres are read.

{executed}
## Compiled kernels

Each row is one Triton launch of a call. A call with no `seed=` also has one torch launch, for its
seed. Instructions are counted once each, whichever branch they are in. Widths read
`bits: instructions`.

{compiled}
## Bytes moved

Counted in Triton's interpreter, for each launch with repeated addresses counted once, as a cache
would. The floor is one read of the input and one write of the output. UniformAugment applies a
fixed plan with the policy's own mix of none, one and two ops.

{moved}"""


def _calls(quick: bool) -> dict[str, Callable[[], object]]:
    def call(steps: list[Any], *size: int) -> Callable[[], object]:
        images = torch.zeros((), dtype=torch.uint8).expand(256, 3, *size).contiguous()
        return functools.partial(ua.Compose(steps, backend="triton"), images)

    def on_list(steps: list[Any]) -> Callable[[], object]:
        images = [torch.zeros(375 + n, 500, 3, dtype=torch.uint8).permute(2, 0, 1) for n in (0, 1)]
        return functools.partial(ua.Compose(steps, backend="triton"), images, torch.arange(2))

    calls = {"CIFAR pipeline": call(augment.cifar_pipeline(), 32, 32)}
    if not quick:
        calls |= {
            f"UniformAugment {n}x{n}": call([ua.UniformAugment()], n, n) for n in (32, 64, 224)
        }
        calls |= {"UniformAugment 225x223": call([ua.UniformAugment()], 225, 223)}
        calls |= {"ImageNet pipeline": call(augment.imagenet_pipeline(), 375, 500)}
        calls |= {name: on_list(recipe()) for name, recipe in _RECIPES.items()}
        calls |= attention.static_calls()
    return calls


def _compiled(quick: bool) -> Iterator[list[object]]:
    from uniaug_gpu.benchmarks.static.offline import capture

    def widths(counts: dict[int, int]) -> str:
        return ", ".join(f"{bits}: {count}" for bits, count in counts.items())

    for name, call in _calls(quick).items():
        for arch in (75, 80, 90) if quick else ARCHS:
            with capture(arch) as launches:
                call()
            for number, launch in enumerate(launches, 1):
                yield [
                    *(name, f"sm_{arch}", f"{number} of {len(launches)}"),
                    *(launch.kernel.name.removesuffix("_kernel"), launch.kernel.metadata.num_warps),
                    *(launch.registers, launch.stack_bytes, launch.shared_bytes),
                    *(launch.opcodes().total(), launch.opcodes("HMMA", "HGMMA", "UTCHMMA").total()),
                    *(widths(launch.widths("LDG", "LDGSTS")), widths(launch.widths("STG"))),
                ]


def _moved(quick: bool) -> Iterator[list[object]]:
    from uniaug_gpu.benchmarks.static.interpreter import checked

    plan = ua.Plan.from_list(augment.TYPICAL_ROWS)
    policy = functools.partial(ua.apply, plan=plan, backend="triton")
    pipeline = ua.Compose(augment.cifar_pipeline(), seed=0, backend="triton")
    calls: list[tuple[str, Any, int]] = [("CIFAR pipeline", pipeline, 32)]
    calls += [] if quick else [(f"UniformAugment {n}x{n}", policy, n) for n in (32, 64, 224)]
    for name, call, side in calls:
        images = photo_crops(len(plan), 3, (side, side))
        with checked() as counts:
            floor = images.nbytes + call(images).nbytes
        yield [name, len(plan), counts["distinct"], floor, f"{counts['distinct'] / floor:.3f}"]


def write_static_report(folder: Path, quick: bool) -> Path:
    """With `quick`, only the CIFAR pipeline."""
    if importlib.util.find_spec("triton") is None:
        raise ValueError("the static report needs Triton, which is not installed")

    def part(name: str) -> str:
        command = [sys.executable, "-m", __name__, name, *["quick"] * quick]
        environment = os.environ | {"TRITON_INTERPRET": str(int(name == "moved"))}
        environment |= {"CUDA_VISIBLE_DEVICES": ""}
        return subprocess.check_output(command, env=environment, text=True)

    folder.mkdir(parents=True, exist_ok=True)
    versions = ", ".join(f"{n} {v}" for n, v in rows.versions().items() if n in ("torch", "triton"))
    executed = "This part needs the emulator, which is in the tests of a source checkout.\n"
    if estimates.EMULATOR.is_dir():
        executed = "\n".join(part(str(arch)) for arch in estimates.GPUS)
    parts = {"executed": executed, "compiled": part("compiled"), "moved": part("moved")}
    text = _INTRODUCTION.format(versions=versions, **parts)
    (folder / "static.md").write_text(text, encoding="utf-8")
    return folder / "static.md"


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        print(estimates.estimated(int(sys.argv[1]), "quick" in sys.argv), end="")
    elif sys.argv[1] == "moved":
        header = ["Call", "Images", "Bytes", "Floor", "Over the floor"]
        print(table(header, _moved("quick" in sys.argv)), end="")
    else:
        header = ["Call", "Target", "Launch", "Kernel", "Warps", "Registers", "Spilled bytes"]
        header += ["Shared bytes", "Instructions", "Tensor-core", "Load widths", "Store widths"]
        print(table(header, _compiled("quick" in sys.argv)), end="")
