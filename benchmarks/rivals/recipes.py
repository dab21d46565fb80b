"""Published recipes, each written once for any library that has torchvision v2's names.

Sources: torchvision's `references/classification/presets.py`; DeiT's `datasets.py`; SimCLR (Chen
et al., 2020), appendix A; DINO's `main_dino.py`; FixMatch (Sohn et al., 2020), section 2.3.
A recipe of several views is a list of pipelines.
"""

from __future__ import annotations

from typing import Any

import torch

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DEIT: dict[str, Any] = {
    "is_training": True,
    "auto_augment": "rand-m9-mstd0.5-inc1",
    "interpolation": "bicubic",
}
DEIT |= {"re_prob": 0.25, "re_mode": "pixel"}  # for `create_transform`


def _floats(T: Any) -> list[Any]:
    return [T.PILToTensor(), T.ToDtype(torch.float32, scale=True), T.Normalize(*IMAGENET)]


def evaluation(T: Any) -> Any:
    return T.Compose(
        [T.Resize(256, antialias=True), T.CenterCrop(224), *_floats(T), T.ToPureTensor()]
    )


def training(T: Any, size: int = 224) -> Any:
    policy = T.TrivialAugmentWide(interpolation=T.InterpolationMode.BILINEAR)
    crop = T.RandomResizedCrop(size, antialias=True), T.RandomHorizontalFlip()
    return T.Compose([*crop, policy, *_floats(T), T.RandomErasing(0.1), T.ToPureTensor()])


def like_deit(T: Any, sampling: str = "bicubic") -> Any:
    """The nearest that torchvision has. Its tensors take no bicubic policy."""
    crop = T.RandomResizedCrop(224, interpolation=T.InterpolationMode.BICUBIC)
    policy = T.RandomApply([T.RandAugment(1, 27, interpolation=T.InterpolationMode(sampling))])
    erasing = T.RandomErasing(0.25, value="random")
    return T.Compose([crop, T.RandomHorizontalFlip(), policy, policy, *_floats(T), erasing])


def mixing(T: Any, classes: int = 1000, **options: Any) -> Any:
    pair = (
        T.MixUp(alpha=0.8, num_classes=classes, **options),
        T.CutMix(num_classes=classes, **options),
    )
    return T.RandomChoice(pair)


def _colour(T: Any, *jitter: float) -> list[Any]:
    maybe = T.RandomApply([T.ColorJitter(*jitter)], p=0.8)
    return [T.RandomHorizontalFlip(), maybe, T.RandomGrayscale(0.2)]


def _blur(T: Any, size: int, p: float) -> Any:
    return T.RandomApply([T.GaussianBlur(size // 20 * 2 + 1, (0.1, 2.0))], p=p)


def simclr(T: Any, size: int = 224) -> list[Any]:
    steps = T.RandomResizedCrop(size), *_colour(T, 0.8, 0.8, 0.8, 0.2), _blur(T, size, 0.5)
    return [T.Compose([*steps, *_floats(T)])] * 2


def dino(T: Any, sizes: tuple[int, int] = (224, 96), small_views: int = 8) -> list[Any]:
    def view(size: int, scale: tuple[float, float], *after: Any) -> Any:
        crop = T.RandomResizedCrop(size, scale, interpolation=T.InterpolationMode.BICUBIC)
        return T.Compose([crop, *_colour(T, 0.4, 0.4, 0.2, 0.1), *after, *_floats(T)])

    large, small = sizes
    first = view(large, (0.4, 1.0), _blur(T, large, 1.0))
    second = view(large, (0.4, 1.0), _blur(T, large, 0.1), T.RandomSolarize(128, p=0.2))
    return [first, second, *[view(small, (0.05, 0.4), _blur(T, small, 0.5))] * small_views]


def fixmatch(T: Any) -> list[Any]:
    weak = [T.RandomHorizontalFlip(), T.RandomCrop(32, padding=4, padding_mode="reflect")]
    cutout = T.RandomErasing(1, (0.25, 0.25), (1, 1))
    return [
        T.Compose([*weak, *_floats(T)]),
        T.Compose([*weak, T.RandAugment(2, 10), *_floats(T), cutout]),
    ]
