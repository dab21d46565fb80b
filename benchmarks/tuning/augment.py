"""Search the augmentation kernels' launch settings on the present GPU, and write them to a table.

Each kernel's candidates are timed on the same images and plans, with the other kernels at their
defaults. Worker processes compile into Triton's cache first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness import rows
from uniaug_gpu.benchmarks.harness.timing import Call, Case, Rival, Unavailable, measure, rotation
from uniaug_gpu.benchmarks.tuning.workers import compilers
from uniaug_gpu.kernels.augment import table
from uniaug_gpu.kernels.augment.settings import Launch
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.transforms.base import Transform

Shape = tuple[int, int, int]  # batch, height, width
_SHAPES: dict[str, Shape] = {
    "small": (256, 32, 32),
    "medium": (256, 64, 64),
    "first_pass": (256, 224, 224),
    "later_pass": (256, 224, 224),
    "unaligned_pass": (256, 225, 223),
    "resize": (256, 375, 500),
}
_TILES = [(512, 1), (512, 2), (512, 4), (1024, 2), (1024, 4), (1024, 8), (2048, 4), (2048, 8)]
_CANDIDATES = {
    "small": [Launch(1024, warps) for warps in (2, 4, 8, 16)],
    "medium": [Launch(4096, warps) for warps in (8, 16, 32)],
    "first_pass": [*(Launch(*tile) for tile in _TILES), Launch(2048, 4, 64), Launch(4096, 8)],
    "later_pass": [*(Launch(*tile) for tile in _TILES), Launch(1024, 4, 64), Launch(2048, 4, 128)],
    "unaligned_pass": [Launch(*tile) for tile in _TILES[1:6]],
    "resize": [Launch(pixels, warps, 64) for pixels in (512, 1024, 4096) for warps in (1, 2, 4)],
}
_MARGIN = 0.98  # a candidate must beat the default by more than the noise


def _module(kernel: str, backend: str) -> Transform:
    if kernel == "resize":
        return ua.RandomResizedCrop(224, seed=0, backend=backend)
    return ua.UniformAugment(seed=0, backend=backend)


def _apply(kernel: str, launch: Launch, module: Transform, images: Tensor, plan: ua.Plan) -> Any:
    """A module repeats the launches of its first call, so each candidate needs its own."""
    with table.trying(table.defaults()._replace(**{kernel: launch})):
        return module(images, plan=plan)


def _compile(kernel: str, launch: Launch, shape: Shape, device: torch.device) -> str:
    """Run a candidate once, in a worker. Gives its error, if any."""
    images = torch.zeros((1, 3, *shape[1:]), dtype=torch.uint8, device=device)
    try:
        plan = _module(kernel, "torch").sample(images)
        _apply(kernel, launch, _module(kernel, "triton"), images, plan).cpu()
    except Exception as error:  # too many registers or too much shared memory, mostly
        return f"{type(error).__name__}: {str(error).strip()[:120]}"
    return ""


def _inputs(shape: Shape, device: torch.device) -> int:
    return rotation(3 * math.prod(shape), device)


def _rivals(
    kernel: str, errors: Mapping[Launch, str], shape: Shape, device: torch.device
) -> list[Rival]:
    pictures = photo_crops(shape[0], 3, shape[1:]).to(device)
    inputs = [pictures.clone() for _ in range(_inputs(shape, device))]
    policy = _module(kernel, "torch")
    plans = [policy.sample(pictures) for _ in range(16)]
    expected = policy(pictures, plan=plans[0])

    def prepare(launch: Launch) -> Call:
        if errors[launch]:
            raise Unavailable(errors[launch])
        own = functools.partial(_apply, kernel, launch, _module(kernel, "triton"))
        if not torch.equal(own(pictures, plans[0]), expected):
            raise Unavailable("its output is wrong")
        return lambda n: own(inputs[n % len(inputs)], plans[n % len(plans)])

    options = {"capturable": True, "uses_torch_memory": False}
    return [Rival(str(c), functools.partial(prepare, c), **options) for c in errors]  # type: ignore[arg-type]


def search(
    candidates: Mapping[str, Sequence[Launch]],
    shapes: Mapping[str, Shape],
    device: torch.device,
    arch: int,
    pool: Executor,
    log: Callable[[str], None],
) -> list[table.Entry]:
    """An entry for each kernel. Its default is always among the candidates."""
    jobs = {
        kernel: {
            launch: pool.submit(_compile, kernel, launch, shapes[kernel], device)
            for launch in dict.fromkeys([getattr(table.defaults(), kernel), *own])
        }
        for kernel, own in candidates.items()
    }
    entries = []
    for kernel, own_jobs in jobs.items():
        errors = {launch: job.result() for launch, job in own_jobs.items()}
        rivals = _rivals(kernel, errors, shapes[kernel], device)
        case = Case("tuning", kernel, (), torch.uint8, rivals, _inputs(shapes[kernel], device))
        times = {}
        for launch, row in zip(errors, measure(case, device, rounds=5, seconds=0.001), strict=True):
            if time := row.device_us or row.median_us:
                times[launch] = time
            log(f"{kernel}, {launch}: {f'{time} us' if time else row.status}")
        if not times:
            raise ValueError(f"no candidate for {kernel} works here; run `uniaug check`")
        default = getattr(table.defaults(), kernel)
        best = min(times, key=lambda launch: times[launch] * (_MARGIN if launch == default else 1))
        measured = {"gpu": rows.device_name(device), "triton": rows.versions().get("triton")}
        figures = {"shape": shapes[kernel], "us": times[best], "default_us": times.get(default)}
        entries.append(table.Entry(arch, kernel, best, measured | figures))
    return entries


def tune(device: torch.device, folder: Path, quick: bool, log: Callable[[str], None]) -> Path:
    """Tune for this GPU, and return the updated table in `folder`. `quick` keeps to 64x64."""
    path = table.TABLE.path_in(folder)
    table.TABLE.read(path)  # a table that cannot be updated should not cost a whole search
    candidates = {k: c for k, c in _CANDIDATES.items() if not quick or _SHAPES[k][1] <= 64}
    with compilers(device) as (arch, pool):
        entries = search(candidates, _SHAPES, device, arch, pool, log)
    table.TABLE.update(path, entries)
    return path
