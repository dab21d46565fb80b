"""Albumentations' own pipelines and transforms, beside the same lines with our import."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from uniaug_gpu import albumentations as ours
from uniaug_gpu.albumentations.base import BuiltIn
from uniaug_gpu.benchmarks.harness.timing import Call, Case, Rival
from uniaug_gpu.benchmarks.rivals import ported, with_albumentations
from uniaug_gpu.benchmarks.rivals.workload import Workload

Build = Callable[[Any], Any]
_SIZE = {"height": 160, "width": 160}
# Those that have no default, or whose default does not suit a 224x224 image.
_ARGUMENTS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("Resize", "CenterCrop", "RandomCrop", "RandomSizedBBoxSafeCrop"), _SIZE),
    "LongestMaxSize": {"max_size": 160},
    "SmallestMaxSize": {"max_size": 160},
    "CropNonEmptyMaskIfExists": _SIZE,
    "Crop": {"x_max": 160, "y_max": 160},
    "Pad": {"padding": 16},
    "PadIfNeeded": {"min_height": 256, "min_width": 256},
    "Affine": {"scale": (0.9, 1.1), "rotate": (-15, 15)},  # by default it changes nothing
    "RandomResizedCrop": {"size": (160, 160)},
    "RandomSizedCrop": {"min_max_height": (100, 200), "size": (160, 160)},
}
_BOX = [60.0, 70, 150, 170]


def _planes(result: Any) -> torch.Tensor:
    return result if isinstance(result, torch.Tensor) else torch.tensor(result).permute(2, 0, 1)


def _case(name: str, build: Build, shape: tuple[int, int, int, int], device: torch.device) -> Case:
    work, host = Workload((), shape, device), Workload((), shape, torch.device("cpu"))
    by_name: dict[str, Any] = {}
    targets: dict[str, Any] = {}
    if "BBox" in name:
        by_name, targets = {"bboxes": [_BOX]}, {"boxes": torch.tensor([[_BOX]] * shape[0])}
    if "Mask" in name and "Unsharp" not in name:
        by_name = {"mask": np.eye(shape[2], dtype=np.uint8)}
        targets = {
            "masks": torch.eye(shape[2], dtype=torch.uint8).repeat(shape[0], 1, 1).to(device)
        }

    def given(images: torch.Tensor) -> torch.Tensor:
        return images / 255 if name == "FromFloat" else images

    @functools.cache
    def expected() -> Any:
        result = build(ours).batched()(given(work.data[0]), **targets)
        return result[0] if targets else result

    def batched() -> Call:
        module, batches = build(ours).batched(), [given(batch) for batch in work.data]
        return lambda count: module(batches[count % len(batches)], **targets)

    def each(load: Callable[[], Any]) -> Call:
        transform = build(load())
        batches = [
            list(given(batch).permute(0, 2, 3, 1).contiguous().numpy()) for batch in host.data
        ]

        def call(count: int) -> list[Any]:
            return [transform(image=x, **by_name)["image"] for x in batches[count % len(batches)]]

        if isinstance(expected(), torch.Tensor):
            work.check_alike(name, torch.stack([*map(_planes, call(0))]), expected=expected())
        return call

    rivals = [
        Rival("uniaug", batched),
        Rival("uniaug, an image a call", lambda: each(lambda: ours), "On the CPU"),
        Rival(
            "Albumentations",
            lambda: each(lambda: with_albumentations.imported()[0]),
            "Its results are not stacked",
            uses_torch_memory=False,
        ),
    ]
    return Case("ported", name, shape, torch.uint8, rivals, work.batches)


def _alone(name: str, library: Any) -> Any:
    transform = getattr(library, name)(**_ARGUMENTS.get(name, {}), p=1)
    return library.Compose(
        [transform], library.BboxParams("pascal_voc") if "BBox" in name else None
    )


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    everyday = functools.partial(ported.everyday, side=224)
    yield _case("An everyday pipeline", everyday, (64, 3, 375, 500), device)
    if quick:
        return
    melanoma = functools.partial(ported.melanoma, side=256)
    yield _case("SIIM's melanoma pipeline", melanoma, (64, 3, 256, 256), device)
    for name in ours.__all__:
        if BuiltIn in getattr(getattr(ours, name), "__mro__", ()):
            yield _case(name, functools.partial(_alone, name), (32, 3, 224, 224), device)
