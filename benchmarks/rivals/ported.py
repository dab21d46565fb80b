"""Pipelines that are written once, for Albumentations and for `uniaug_gpu.albumentations`."""

from __future__ import annotations

from typing import Any


def everyday(library: Any, side: int) -> Any:
    return library.Compose(
        [
            library.RandomResizedCrop((side, side)),
            library.HorizontalFlip(),
            library.Affine(scale=(0.9, 1.1), translate_percent=(-0.06, 0.06), rotate=(-15, 15)),
            library.RandomBrightnessContrast(),
            library.HueSaturationValue(),
            library.CoarseDropout(),
            library.Normalize(),
            library.ToTensorV2(),
        ]
    )


def melanoma(library: Any, side: int) -> Any:
    """After the first place of SIIM-ISIC 2020 (Ha, Liu and Liu), in version 2's arguments."""
    blurs = [library.MotionBlur(5), library.MedianBlur(5), library.GaussianBlur(5)]
    distortions = [library.OpticalDistortion(1.0), library.GridDistortion(5, 1.0)]
    hole = (int(side * 0.375),) * 2
    return library.Compose(
        [
            library.Transpose(),
            library.VerticalFlip(),
            library.HorizontalFlip(),
            library.RandomBrightnessContrast(0.2, 0.2, p=0.75),
            library.OneOf([*blurs, library.GaussNoise((0.009, 0.021))], p=0.7),
            library.OneOf([*distortions, library.ElasticTransform(alpha=3)], p=0.7),
            library.CLAHE(4.0, p=0.7),
            library.HueSaturationValue(10, 20, 10),
            library.ShiftScaleRotate(0.1, 0.1, 15, border_mode=0, p=0.85),
            library.Resize(side, side),
            library.CoarseDropout((1, 1), hole, hole, p=0.7),
            library.Normalize(),
        ]
    )
