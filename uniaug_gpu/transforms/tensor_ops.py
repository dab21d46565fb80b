"""torchvision's transforms that are one torch op on a whole batch, and draw nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from uniaug_gpu.transforms.own_code import Lambda


def _theirs(name: str, *arguments: Any) -> Callable[[Any], Any]:
    from torchvision.transforms import v2

    return getattr(v2, name)(*arguments)


class RGB(Lambda):
    """Gives grey images three channels."""

    def __init__(self) -> None:
        super().__init__(_theirs("RGB"), moves=False)


class LinearTransformation(Lambda):
    """Flattens each image, subtracts `mean_vector` and multiplies by the matrix, to whiten it."""

    def __init__(self, transformation_matrix: Tensor, mean_vector: Tensor) -> None:
        whitening = _theirs("LinearTransformation", transformation_matrix, mean_vector)
        super().__init__(whitening, moves=False)


class UniformTemporalSubsample(Lambda):
    """Keeps so many evenly spaced frames of each clip. Masks cannot follow it."""

    def __init__(self, num_samples: int) -> None:
        super().__init__(_theirs("UniformTemporalSubsample", num_samples), moves=True)
