"""Pipelines in Albumentations 2.0.8, its last release under the MIT licence."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness.timing import Unavailable


def _translated(step: Any, A: Any, cv2: Any) -> list[Any]:
    match step:
        case ua.RandomResizedCrop():
            sampling = cv2.INTER_CUBIC if step.interpolation == "bicubic" else cv2.INTER_LINEAR
            return [A.RandomResizedCrop(step.size, step.scale, step.ratio, sampling)]
        case ua.RandomCrop():
            return [A.Pad(step.padding), A.RandomCrop(*step.size)]  # type: ignore[misc]
        case ua.RandomHorizontalFlip():
            return [A.HorizontalFlip(step.p)]
        case ua.ColorJitter():
            factors = [own or (1, 1) for own in (step.brightness, step.contrast, step.saturation)]
            return [A.ColorJitter(*factors, step.hue or (0, 0), p=1)]
        case ua.Normalize():
            return [A.Normalize(step.mean, step.std)]
    raise Unavailable(f"Albumentations has no {type(step).__name__}")


def imported() -> tuple[Any, Any]:
    """Albumentations and OpenCV, with as many threads as torch."""
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks PyPI
    try:
        import albumentations
        import cv2
    except ImportError:
        raise Unavailable("pip install albumentations==2.0.8") from None
    cv2.setNumThreads(torch.get_num_threads())
    return albumentations, cv2


def pipeline(steps: Sequence[nn.Module]) -> Callable[[Sequence[np.ndarray]], Tensor]:
    """A function from images to a channels_last batch, which spares it a transposition."""
    albumentations, cv2 = imported()
    own = [part for step in steps for part in _translated(step, albumentations, cv2)]
    transform = albumentations.Compose(own)

    def call(images: Sequence[np.ndarray]) -> Tensor:
        batch = np.stack([transform(image=image)["image"] for image in images])
        return torch.from_numpy(batch).movedim(3, 1)

    return call
