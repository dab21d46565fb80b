"""The augmentation part of `uniaug check`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

import uniaug_gpu as ua
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import pillow_batch

# All 15 ops. Round factors are the ones that reveal a fused multiply-add.
_ROWS: list[list[Any]] = [
    [("shear_x", 0.25), ("equalize",), ("brightness", 1.3)],
    [("rotate", -23.5), ("autocontrast",), ("posterize", 5.0)],
    [("color", 1.7), ("shear_y", -0.2), ("contrast", 0.3)],
    [("sharpness", 1.9), ("translate_x", 0.2), ("solarize", 150.0)],
    [("invert",), ("translate_y", -0.3), ("cutout", 0.3, 0.4, 0.6)],
]


def _pipeline(backend: str) -> ua.Compose:
    normalize = ua.Normalize(0.5, 0.25, dtype=torch.float16)
    around = ua.RandomCrop(32, padding=4), ua.RandomHorizontalFlip(), normalize, ua.Cutout(16)
    return ua.Compose([ua.UniformAugment(), *around], seed=0, backend=backend)


def checks(device: torch.device, kernels: bool) -> Iterator[tuple[str, bool]]:
    """Yield what was checked and whether it passed. Without `kernels`, only the torch back end."""
    plan = ua.Plan.from_list(_ROWS)
    for side, path in ((32, "one-program"), (80, "tiled")):
        images = photo_crops(len(plan), 3, (side, side))
        expected = pillow_batch(images, plan.tolist())
        for backend in ("triton", "torch") if kernels else ("torch",):
            found = ua.apply(images.to(device), plan, backend=backend).cpu()
            name = f"{path} kernels" if backend == "triton" else "torch back end"
            yield f"{name}, {side}x{side}: all 15 ops equal Pillow", torch.equal(found, expected)
    if kernels:
        images = photo_crops(8, 3, (32, 32))
        found, expected = _pipeline("triton")(images.to(device)), _pipeline("torch")(images)
        yield "fused pipeline: draws and bytes equal torch's", torch.equal(found.cpu(), expected)
