"""Pipelines in `kornia.augmentation`, whose policies draw one op for the whole batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness.timing import Unavailable


def _translated(step: Any) -> Any:
    from kornia import augmentation as K

    match step:
        case ua.TrivialAugmentWide():
            return K.auto.TrivialAugment()
        case ua.RandAugment():
            return K.auto.RandAugment(step.num_ops, step.magnitude)
        case ua.AutoAugment():
            return K.auto.AutoAugment(step.policy)
        case ua.RandomCrop():
            return K.RandomCrop(step.size, padding=step.padding, cropping_mode="resample")
        case ua.RandomHorizontalFlip():
            return K.RandomHorizontalFlip()
        case ua.Normalize():
            return K.Normalize(step.mean, step.std)
    raise Unavailable(f"kornia has no {type(step).__name__}")


def pipeline(steps: Sequence[nn.Module], device: torch.device) -> Callable[[Tensor], Tensor]:
    """A function from uint8 batches to float32 ones."""
    module = nn.Sequential(*map(_translated, steps)).to(device)

    @torch.no_grad()
    def call(images: Tensor) -> Tensor:
        return module(images / 255)

    return call
