"""Augmentation: each policy, whole pipelines, each op alone, and growth with batch and pixels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness.timing import Case
from uniaug_gpu.benchmarks.rivals.augment import rivals
from uniaug_gpu.benchmarks.rivals.recipes import IMAGENET
from uniaug_gpu.benchmarks.rivals.workload import Given, Workload

CIFAR = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
_TRIVIAL = "TrivialAugmentWide, crop, flip, normalise"
_MOST_CPU_BYTES = 128 << 20
# Patterns for the names of the rivals that a kind of case has.
_OURS = "uniaug|uniaug, all cores|copy"
_PER_OP = f"{_OURS}|Pillow, torchvision v1|torchvision, per batch"
_FEW = f"{_OURS}|Pillow, torchvision v.|torchvision, .*|kornia, .*|DALI"
_PER_IMAGE = f"{_OURS}|Pillow, .*|torchvision, per image|Albumentations"
# (side, batch). Ten times the batch at each side, and ten times the pixels from 224 to 708.
_GROWTH = [(side, batch) for side in (32, 64, 224, 512) for batch in (32, 320, 1024, 4096)]
_GROWTH += [(32, 3200), (64, 3200), (224, 3200), (708, 32), (708, 320)]
# UniformAugment's mix in small: a quarter of the images get no op, half one and a quarter two.
TYPICAL_ROWS: list[list[tuple[Any, ...]]] = [
    *([] for _ in range(4)),
    *([op] for op in (("shear_x", 0.2), ("translate_y", -0.3), ("rotate", 20.0), ("invert",))),
    *([op] for op in (("equalize",), ("color", 0.5), ("sharpness", 1.6), ("posterize", 5.0))),
    [("shear_y", -0.1), ("autocontrast",)],
    [("contrast", 1.4), ("rotate", -9.0)],
    [("brightness", 1.3), ("cutout", 0.15, 0.4, 0.6)],
    [("solarize", 99.0), ("translate_x", 0.2)],
]


def cifar_pipeline() -> list[nn.Module]:
    normalize = ua.Normalize(*CIFAR, dtype=torch.float16)
    around = ua.RandomCrop(32, padding=4), ua.RandomHorizontalFlip(), normalize, ua.Cutout(16)
    return [ua.UniformAugment(), *around]


def imagenet_pipeline() -> list[nn.Module]:
    crop = ua.RandomResizedCrop(224, interpolation="bicubic"), ua.RandomHorizontalFlip()
    colour = ua.UniformAugment(), ua.ColorJitter(0.4, 0.4, 0.4)
    return [*crop, *colour, ua.Normalize(*IMAGENET, dtype=torch.float16)]


def trivial_pipeline(side: int) -> list[nn.Module]:
    around = ua.RandomCrop(side, padding=4), ua.RandomHorizontalFlip(), ua.Normalize(*CIFAR)
    return [ua.TrivialAugmentWide(), *around]


def photo_pipeline(colour: nn.Module) -> list[nn.Module]:
    return [ua.RandomResizedCrop(224), ua.RandomHorizontalFlip(), colour, ua.Normalize(*IMAGENET)]


def _alone(name: str) -> ua.SubPolicies:
    ends = ua.RANGES["default"][name]
    return ua.SubPolicies([[(name, 1.0, ends and 0.25 * ends[0] + 0.75 * ends[1])]])


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    def case(
        name: str,
        steps: Sequence[nn.Module],
        batch: int,
        size: tuple[int, int],
        chosen: str = ".*",
        given: Given = "batch",
    ) -> Case:
        work = Workload(steps, (batch, 3, *size), device, given)
        own = [rival for rival in rivals(work) if re.fullmatch(chosen, rival.name)]
        return Case("augment", name, work.shape, torch.uint8, own, work.batches)

    on_gpu = device.type == "cuda"
    large = 256 if on_gpu else 32 if quick else 64
    sizes = [(256, (32, 32)), (large, (224, 224))]
    policies = [ua.UniformAugment(), ua.TrivialAugmentWide(), ua.RandAugment(), ua.AutoAugment()]
    for policy in policies[:1] if quick else policies:
        chosen = ".*" if policy is policies[0] else _FEW
        for batch, size in sizes:
            yield case(type(policy).__name__, [policy], batch, size, chosen)
    yield case("CIFAR pipeline", cifar_pipeline(), 256, (32, 32), given="index")
    for batch, size in sizes[:1] if quick else sizes:
        yield case(_TRIVIAL, trivial_pipeline(size[0]), batch, size, _FEW)
    colours = {"TrivialAugmentWide": policies[1], "jitter": ua.ColorJitter(0.4, 0.4, 0.4, 0.1)}
    for name, colour in list(colours.items())[quick:]:
        name, batch = f"Resized crop, flip, {name}, normalise, on a list", 8 if quick else large
        yield case(name, photo_pipeline(colour), batch, (375, 500), _PER_IMAGE, "list")
    if quick:
        return
    plain = photo_pipeline(ua.ColorJitter(0.4, 0.4, 0.4))
    name = "Resized crop, flip, jitter without hue, normalise, on a list"
    yield case(name, plain, large, (375, 500), _PER_IMAGE, "list")
    one_thread = "uniaug|Pillow, torchvision v.|torchvision, per image"
    for name, steps in (("UniformAugment", policies[:1]), (_TRIVIAL, trivial_pipeline(224))):
        yield case(f"{name}, one image a call", steps, 64, (224, 224), one_thread, "each")
    name = "Crop, flip, normalise, one Pillow image a call"
    yield case(name, trivial_pipeline(32)[1:], 256, (32, 32), one_thread, "pillow")
    yield case("ImageNet pipeline", imagenet_pipeline(), large, (375, 500))
    for name in ua.RANGES["default"]:
        for batch, size in sizes:
            yield case(f"{name} alone", [_alone(name)], batch, size, _PER_OP)
    for side, batch in sorted(_GROWTH):
        if on_gpu or batch * 3 * side * side <= _MOST_CPU_BYTES:
            yield case("UniformAugment, growth", policies[:1], batch, (side, side), _OURS)
