"""Executed instructions, and the least time that they could take. None of it is a timing."""

from __future__ import annotations

import importlib
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.rivals import recipes
from uniaug_gpu.benchmarks.rivals.workload import Workload
from uniaug_gpu.benchmarks.suites import attention, augment
from uniaug_gpu.benchmarks.suites.recipes import deit
from uniaug_gpu.markdown import table
from uniaug_gpu.pictures import photo_crops

EMULATOR = Path(__file__).resolve().parents[2] / "tests" / "support" / "emulator"
BATCH = 256
# Machine instructions, by the unit that executes them.
_UNITS = {
    "float64": r"D(ADD|MUL|FMA|SETP)|(F2F|I2F|F2I|FRND)\..*F64",
    "conversions": r"MUFU|(F2F|I2F|F2I|FRND)\b|POPC|FLO|BREV",
    "integers": r"LOP3|IADD3|SHF\b|PRMT|F?SEL|[IF]SETP|V?[IF]MNMX|LEA|MOV\b|SGXT|IABS|PLOP3",
    "multiplies": r"IMAD|IDP",
    "loads and stores": r"LD[GSL]|ST[GSL]|ATOM|RED|SHFL",
}


class Gpu(NamedTuple):
    """From NVIDIA's data sheets, and the throughput table of the CUDA programming guide."""

    name: str
    processors: int
    megahertz: int
    bytes_a_microsecond: int
    rates: dict[str, float]  # a warp's instructions a clock, on one processor
    matrix_flops: int  # the same, in float16


GPUS = {
    75: Gpu(
        "T4", 40, 1590, 320_000, dict(zip(_UNITS, (1 / 16, 0.5, 2, 2, 0.5), strict=True)), 1024
    ),
    90: Gpu("H100", 132, 1980, 3_350_000, dict(zip(_UNITS, (2, 0.5, 2, 2, 1), strict=True)), 4096),
}


class Ran(NamedTuple):
    images: int
    values: int  # of the output
    floor: int  # the bytes that must be moved


def _augmenting(steps: list[nn.Module], count: int, size: tuple[int, int]) -> Ran:
    images, module = photo_crops(count, 3, size), ua.Compose(steps, seed=0, backend="triton")
    out, read = module(images), images.nbytes
    if isinstance(steps[0], ua.RandomResizedCrop):
        rows: Any = ua.Compose(steps, seed=0, backend="torch").sample(images).tolist()
        read = sum(3 * row[0][0][3] * row[0][0][4] for row in rows)
    return Ran(count, out.numel(), read + out.nbytes)


def _following(recipe: Callable[[], ua.Compose], count: int) -> Ran:
    """A recipe, on a list of photographs of mixed sizes."""
    images = Workload((), (count, 3, 375, 500), torch.device("cpu"), "list").pictures[:count]
    module = ua.Compose([recipe()], seed=0, backend="triton")
    out, _ = module(images, torch.arange(count))
    rows: Any = ua.Compose([recipe()], seed=0, backend="torch").sample(images).tolist()
    return Ran(
        count, out.numel(), sum(3 * row[0][0][3] * row[0][0][4] for row in rows) + out.nbytes
    )


def _attending(side: int) -> Ran:
    shape, cpu = (2, attention.HEADS, side * side + 1, 32), torch.device("cpu")
    inputs = attention.packed_inputs(shape, torch.float16, cpu, sets=1)[0]
    mask = ua.AttentionMask.for_grid(side, ["local"] * attention.HEADS)
    attention.run(partial(ua.masked_attention, mask=mask, backend="triton"), inputs, True)
    values = torch.Size(shape).numel()
    return Ran(shape[0], values, 11 * 2 * values)  # 4 tensors in the forward pass, and 7 after


def warped(sampling: str = "bilinear") -> list[nn.Module]:
    affine = ua.RandomAffine(10, (0.1, 0.1), (0.5, 1.5), 2, sampling)
    return [affine, ua.RandomHorizontalFlip(), ua.Normalize(*augment.IMAGENET, dtype=torch.float16)]


def _cases() -> Iterator[tuple[str, Callable[[], Ran]]]:
    def photos(*colour: nn.Module) -> list[nn.Module]:
        finish = ua.Normalize(*augment.IMAGENET, dtype=torch.float16)
        return [ua.RandomResizedCrop(224), ua.RandomHorizontalFlip(), *colour, finish]

    policy, bilinear = ua.UniformAugment(), ua.UniformAugment(interpolation="bilinear")
    for name, steps, count, size in (
        ("CIFAR pipeline", augment.cifar_pipeline(), 64, (32, 32)),
        ("UniformAugment 32x32", [policy], 256, (32, 32)),
        ("UniformAugment 224x224", [policy], 128, (224, 224)),
        ("The same, bilinear", [bilinear], 128, (224, 224)),
        ("Resized crop, flip, normalise", photos(), 32, (375, 500)),
        ("The same with UniformAugment", photos(policy), 32, (375, 500)),
        ("ImageNet pipeline", augment.imagenet_pipeline(), 32, (375, 500)),
        ("Bilinear affine, flip, normalise", warped(), 4, (640, 640)),
    ):
        yield name, partial(_augmenting, list(steps), count, size)
    yield "Evaluation, on a list", partial(_following, partial(recipes.evaluation, ua), 8)
    yield "DeiT with mixing, on a list", partial(_following, deit, 32)
    for side in (8, 14):
        yield f"Attention, {side * side + 1} tokens, local, both passes", partial(_attending, side)


def _by_unit(opcodes: Counter[str]) -> Counter[str]:
    out: Counter[str] = Counter()
    for opcode, times in opcodes.items():
        out[next((unit for unit, own in _UNITS.items() if re.match(own, opcode)), "")] += times
    return out


def _needs(launch: Any, gpu: Gpu) -> dict[str, float]:
    """Microseconds, for each thing that could limit a launch."""
    counts = _by_unit(launch.opcodes)
    clocks = {unit: counts[unit] / rate for unit, rate in gpu.rates.items()}
    clocks |= {
        "issuing": counts.total() / 4,
        "tensor cores": launch.matrix_flops / gpu.matrix_flops,
    }
    times = {unit: own / gpu.processors / gpu.megahertz for unit, own in clocks.items()}
    return times | {"memory": launch.bytes_moved / gpu.bytes_a_microsecond}


def estimated(arch: int, quick: bool) -> str:
    """A table for one GPU. From here on, this process's Triton launches on the emulator."""
    sys.path.append(str(EMULATOR.parents[1]))
    launches = importlib.import_module("support.emulator.counting").install(arch)
    gpu, lines = GPUS[arch], []
    for name, call in list(_cases())[: 1 if quick else None]:
        launches.clear()
        ran = call()
        counts = _by_unit(sum((launch.opcodes for launch in launches), Counter[str]()))
        needs, scale = [_needs(launch, gpu) for launch in launches], BATCH / ran.images
        least = sum(max(own.values()) for own in needs)
        longest = max(needs, key=lambda own: max(own.values()))
        work = f"{32 * counts.total() / ran.values:.1f}", f"{scale * counts['float64']:,.0f}"
        bound = f"{scale * least:.1f}", f"{least * gpu.bytes_a_microsecond / ran.floor:.2f}"
        lines.append([name, len(launches), *work, *bound, max(longest, key=longest.__getitem__)])
    header = [f"Case, on the {gpu.name} (sm_{arch})", "Launches", "Instructions a value", "float64"]
    header += ["Estimated bound, µs", "Over a copy", "Longest launch is bound by"]
    return table(header, lines)
