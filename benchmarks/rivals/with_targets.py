"""Recipes for segmentation, detection and satellite images, as each library's users write them.

The first follows DeepLab's and MMSegmentation's training, and the second YOLOv5's without its
mosaic. Ours are torchvision's, converted.
"""

from __future__ import annotations

from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from uniaug_gpu.benchmarks.rivals.recipes import IMAGENET

BANDS = tuple(1000.0 + 100 * n for n in range(13)), tuple(600.0 + 20 * n for n in range(13))
_BILINEAR = v2.InterpolationMode.BILINEAR
_JITTER, _YOLO_JITTER = (0.4, 0.4, 0.4), (0.4, 0, 0.7, 0.015)


def in_torchvision(task: str, side: int) -> v2.Compose:
    floats = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    fill = {tv_tensors.Mask: 255, "others": 0}
    affine = v2.RandomAffine(10, (0.1, 0.1), (0.5, 1.5), 2, _BILINEAR, 114)
    steps = {
        "segmentation": [
            v2.ScaleJitter((side, side), (0.5, 2.0)),
            v2.RandomCrop(side, pad_if_needed=True, fill=fill),
            v2.RandomRotation(10, _BILINEAR, fill=fill),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(*_JITTER),
            *floats,
            v2.Normalize(*IMAGENET),
        ],
        "detection": [affine, v2.RandomHorizontalFlip(), v2.ColorJitter(*_YOLO_JITTER), *floats],
        "warp": [affine],
        "satellite": [
            v2.ToDtype(torch.float32),  # torchvision has no geometry for uint16
            v2.RandomHorizontalFlip(),
            v2.RandomAffine(180, scale=(0.8, 1.25), interpolation=_BILINEAR),
            v2.Normalize(*BANDS),
        ],
    }
    return v2.Compose(steps[task])


def preset(name: str, side: int = 1024) -> v2.Compose:
    """A training preset of torchvision's detection references, for tensors. `lsj` crops with
    `RandomCrop`, where theirs has a class of its own."""
    fill = {tv_tensors.Mask: 0, "others": (123, 117, 104)}
    steps: dict[str, list[Any]] = {
        "hflip": [],
        "lsj": [v2.ScaleJitter((side, side)), v2.RandomCrop(side, pad_if_needed=True, fill=fill)],
        "multiscale": [
            v2.RandomShortestSize([side * n // 32 for n in range(15, 26)], side * 13 // 10)
        ],
        "ssd": [v2.RandomPhotometricDistort(), v2.RandomZoomOut(fill), v2.RandomIoUCrop()],
        "ssdlite": [v2.RandomIoUCrop()],
    }
    ending = [
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.ConvertBoundingBoxFormat("XYXY"),
        v2.SanitizeBoundingBoxes(),
        v2.ToPureTensor(),
    ]
    return v2.Compose([v2.ToImage(), *steps[name], *ending])


def in_albumentations(A: Any, task: str, side: int) -> Any:
    shear = {"x": (-2, 2), "y": (0, 0)}
    affine = A.Affine(
        (0.5, 1.5), (-0.1, 0.1), None, (-10, 10), shear, keep_ratio=True, fill=114, p=1
    )
    steps = {
        "segmentation": [
            A.RandomScale((-0.5, 1.0), p=1),
            A.RandomCrop(side, side, pad_if_needed=True, pad_position="random", fill_mask=255),
            A.Rotate(10, fill_mask=255, p=1),
            A.HorizontalFlip(),
            A.ColorJitter(*_JITTER, 0, p=1),
            A.Normalize(*IMAGENET),
        ],
        "detection": [affine, A.HorizontalFlip(), A.ColorJitter(*_YOLO_JITTER, p=1), A.ToFloat()],
        "warp": [affine],
        "satellite": [
            A.HorizontalFlip(),
            A.Affine((0.8, 1.25), rotate=(-180, 180), keep_ratio=True, p=1),
            A.Normalize(*BANDS, max_pixel_value=1),
        ],
    }
    boxes = A.BboxParams("pascal_voc", ["labels"]) if task == "detection" else None
    return A.Compose(steps[task], boxes)


def in_kornia(K: Any, task: str) -> Any:
    """For floats. It has no scale jitter with a draw for each image, so one warp does all."""
    affine = K.RandomAffine(
        10, (0.1, 0.1), (0.5, 1.5), 2, fill_value=114 / 255, padding_mode="fill", p=1
    )
    steps = {
        "segmentation": [
            K.RandomAffine(10, (0.1, 0.1), (0.5, 2.0), p=1),
            K.RandomHorizontalFlip(),
            K.ColorJitter(*_JITTER),
            K.Normalize(*IMAGENET),
        ],
        "detection": [affine, K.RandomHorizontalFlip(), K.ColorJitter(*_YOLO_JITTER)],
        "warp": [affine],
        "satellite": [
            K.RandomHorizontalFlip(),
            K.RandomAffine(180, scale=(0.8, 1.25), p=1),
            K.Normalize(*BANDS),
        ],
    }
    targets = {"segmentation": ["mask"], "detection": ["bbox_xyxy"]}.get(task, [])
    return K.AugmentationSequential(*steps[task], data_keys=["input", *targets])
