"""Albumentations' own pipelines and transforms, beside the same lines with our import."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

import uniaug_gpu as ua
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


def _shifted_hsv(red: Any, green: Any, blue: Any, hue: Any, saturation: Any, value: Any) -> Any:
    """In floats, with the hue in sixths of a turn."""
    high = red.maximum(green).maximum(blue)
    chroma = high - red.minimum(green).minimum(blue)
    lead = torch.where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = hue + torch.where(high == red, green - blue, lead) / (chroma + 1e-9)
    hue = hue - 6 * torch.floor(hue * (1 / 6))
    value = (high + value).clamp(0, 1)
    chroma = value * (chroma / (high + 1e-9) + saturation).clamp(0, 1)
    dips = 2 - abs(hue - 3), abs(hue - 2) - 1, abs(hue - 4) - 1
    return [value - chroma * dip.clamp(0, 1) for dip in dips]


_HSV = {"hue": (-0.67, 0.67), "saturation": (-0.12, 0.12), "value": (-0.08, 0.08)}
_AS_USERS_WRITE_THEM: dict[str, Callable[[], Any]] = {
    "HueSaturationValue": lambda: ua.PixelOp(_shifted_hsv, _HSV),
    "RandomGamma": lambda: ua.ValueOp(lambda x, gamma: x**gamma, {"gamma": (0.8, 1.2)}),
}


def _planes(result: Any) -> torch.Tensor:
    return result if isinstance(result, torch.Tensor) else torch.tensor(result).permute(2, 0, 1)


def _case(name: str, build: Build, work: Workload) -> Case:
    (count, _, side, _), host = work.shape, replace(work, device=torch.device("cpu"))
    by_name: dict[str, Any] = {}
    targets: dict[str, Any] = {}
    if "BBox" in name:
        by_name, targets = {"bboxes": [_BOX]}, {"boxes": torch.tensor([[_BOX]] * count)}
    if name == "CropNonEmptyMaskIfExists":
        mask = torch.eye(side, dtype=torch.uint8)
        by_name, targets = (
            {"mask": mask.numpy()},
            {"masks": mask.repeat(count, 1, 1).to(work.device)},
        )

    def given(images: Any) -> Any:
        return images / 255 if name == "FromFloat" else images

    def batched(module: Callable[..., Any]) -> Call:
        batches = [given(batch) for batch in work.data]
        return lambda count: module(batches[count % len(batches)], **targets)

    def each(library: Any) -> Call:
        transform = build(library)
        batches = [
            [x.permute(1, 2, 0).contiguous().numpy() for x in given(own)] for own in host.data
        ]

        def call(count: int) -> None:
            for image in batches[count % len(batches)]:
                transform(image=image, **by_name)

        expected = build(ours).batched()(given(work.data[0]), **targets)
        if isinstance(expected := expected[0] if targets else expected, torch.Tensor):
            found = [_planes(transform(image=x, **by_name)["image"]) for x in batches[0]]
            work.check_alike(name, torch.stack(found), expected=expected)
        return call

    rivals = [
        Rival("uniaug", lambda: batched(build(ours).batched())),
        Rival(
            "uniaug, an image a call", lambda: each(ours), "On the CPU, as Albumentations is called"
        ),
        Rival(
            "Albumentations",
            lambda: each(with_albumentations.imported()[0]),
            "Its results are neither stacked nor kept, so it does less",
            uses_torch_memory=False,
        ),
    ]
    if name in _AS_USERS_WRITE_THEM:
        rivals.append(
            Rival("uniaug, a user's formula", lambda: batched(_AS_USERS_WRITE_THEM[name]()))
        )
    return Case("ported", name, work.shape, torch.uint8, rivals, work.batches)


def _alone(name: str, library: Any) -> Any:
    transform = getattr(library, name)(**_ARGUMENTS.get(name, {}), p=1)
    return library.Compose(
        [transform], library.BboxParams("pascal_voc") if "BBox" in name else None
    )


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    everyday = functools.partial(ported.everyday, side=224)
    yield _case("An everyday pipeline", everyday, Workload((), (64, 3, 375, 500), device))
    if quick:
        return
    yield _case(
        "An everyday pipeline, on mixed sizes",
        everyday,
        Workload((), (64, 3, 375, 500), device, "list"),
    )
    melanoma = functools.partial(ported.melanoma, side=256)
    yield _case("SIIM's melanoma pipeline", melanoma, Workload((), (64, 3, 256, 256), device))
    for name in ours.__all__:
        if BuiltIn in getattr(getattr(ours, name), "__mro__", ()):
            yield _case(
                name, functools.partial(_alone, name), Workload((), (32, 3, 224, 224), device)
            )
