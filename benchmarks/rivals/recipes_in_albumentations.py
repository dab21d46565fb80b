"""The recipes in Albumentations, as lists of views. It has no RandAugment, so no DeiT."""

from __future__ import annotations

from typing import Any

from uniaug_gpu.benchmarks.rivals.recipes import IMAGENET

_CUBIC = 2  # OpenCV's INTER_CUBIC


def evaluation(A: Any) -> list[Any]:
    return [A.Compose([A.SmallestMaxSize(256), A.CenterCrop(224, 224), A.Normalize(*IMAGENET)])]


def _view(A: Any, crop: Any, jitter: tuple[float, ...], blur: float, *after: Any) -> Any:
    colour = A.HorizontalFlip(), A.ColorJitter(*jitter, p=0.8), A.ToGray(p=0.2)
    side = crop.size[0] // 20 * 2 + 1
    blurred = A.GaussianBlur((side, side), (0.1, 2.0), p=blur)
    return A.Compose([crop, *colour, blurred, *after, A.Normalize(*IMAGENET)])


def simclr(A: Any) -> list[Any]:
    return [_view(A, A.RandomResizedCrop((224, 224)), (0.8, 0.8, 0.8, 0.2), 0.5)] * 2


def dino(A: Any) -> list[Any]:
    def view(size: int, scale: tuple[float, float], *rest: Any) -> Any:
        crop = A.RandomResizedCrop((size, size), scale, interpolation=_CUBIC)
        return _view(A, crop, (0.4, 0.4, 0.2, 0.1), *rest)

    large = view(224, (0.4, 1.0), 1.0), view(224, (0.4, 1.0), 0.1, A.Solarize(p=0.2))
    return [*large, *[view(96, (0.05, 0.4), 0.5)] * 8]
