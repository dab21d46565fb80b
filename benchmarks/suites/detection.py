"""What boxes and keypoints cost, and torchvision's detection presets."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness.timing import Call, Case, Rival
from uniaug_gpu.benchmarks.rivals import with_targets
from uniaug_gpu.benchmarks.rivals.workload import Workload
from uniaug_gpu.reference import to_pillow

_OBJECTS, _KEYPOINTS = 8, 17  # of an image, and of a person. COCO has about seven objects
_LIGHT, _WHOLE = "Crop and flip", "Affine, flip, jitter"
_COCO = 480, 640
Sample = tuple[Any, dict[str, Tensor]]


def _boxes(count: int, size: Any) -> Tensor:
    """(count, _OBJECTS, 4), the same for every rival."""
    corners = torch.rand(count, _OBJECTS, 2, 2, generator=torch.Generator().manual_seed(0))
    room = torch.tensor([size[1], size[0]]) - 2
    return (corners.sort(2).values * room).flatten(2) + torch.tensor([0, 0, 2, 2])


def _sample(image: Tensor, boxes: Tensor, pillow: bool = False) -> Sample:
    wrapped = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:])
    target = {"boxes": wrapped, "labels": torch.arange(_OBJECTS)}
    return to_pillow(image) if pillow else tv_tensors.Image(image), target


def _recipe(name: str, side: int) -> v2.Compose:
    if name == _LIGHT:
        return v2.Compose([v2.RandomCrop(side, side // 16), v2.RandomHorizontalFlip()])
    return with_targets.in_torchvision("detection", side)


def _cost_of_points(recipe: str, device: torch.device) -> Case:
    work = Workload((), (64, 3, 64, 64), device)
    boxes = _boxes(64, (64, 64)).to(device)
    keypoints = boxes[:, :1, :2] + torch.rand(64, _KEYPOINTS, 2, device=device)

    def ours(**targets: Tensor) -> Call:
        module = ua.from_torchvision(_recipe(recipe, 64))
        return work.rotating(functools.partial(module, **targets))

    rivals = [
        Rival("uniaug", functools.partial(ours, boxes=boxes, keypoints=keypoints)),
        Rival("uniaug, images alone", ours, "It moves no targets, so it does less"),
    ]
    name = f"{recipe}, with boxes and keypoints"
    return Case("detection", name, work.shape, torch.uint8, rivals, work.batches)


def _one_sample(name: str, side: int) -> Case:
    """As a data set's `transforms` is called."""
    work = Workload((), (1, 3, side, side), torch.device("cpu"))
    recipe, boxes = _recipe(name, side), _boxes(1, (side, side))[0]

    def each(transform: Callable[..., Any], pillow: bool = False) -> Call:
        samples = [_sample(batch[0], boxes, pillow) for batch in work.data]
        return lambda count: transform(*samples[count % len(samples)])

    rivals = [
        Rival("uniaug", lambda: each(ua.from_torchvision(recipe))),
        Rival("Pillow, torchvision v2", lambda: each(recipe, True), uses_torch_memory=False),
        Rival("torchvision, per image", lambda: each(recipe)),
    ]
    title = f"{name}, on one sample with boxes"
    return Case("detection", title, work.shape, torch.uint8, rivals, work.batches)


def _preset(name: str, batch: int, device: torch.device) -> Case:
    work, recipe = Workload((), (batch, 3, *_COCO), device, "list"), with_targets.preset(name)

    def batches(pillow: bool) -> list[list[Sample]]:
        return [
            [
                _sample(image, _boxes(batch, image.shape[1:])[row], pillow)
                for row, image in enumerate(images)
            ]
            for images in work.data
        ]

    def ours() -> Call:
        module = ua.from_torchvision(recipe)
        given = [[*map(list, zip(*samples, strict=True))] for samples in batches(False)]
        return lambda count: module(*given[count % len(given)])

    def theirs(pillow: bool) -> Call:
        given, steps = batches(pillow), recipe.transforms
        if pillow:  # the references' default, which makes tensors just before the floats
            steps = [*steps[1:-4], steps[0], *steps[-4:]]
        transform = v2.Compose(steps)
        return lambda count: [transform(*sample) for sample in given[count % len(given)]]

    rivals = [
        Rival("uniaug", ours),
        Rival("Pillow, torchvision v2", lambda: theirs(True), uses_torch_memory=False),
        Rival("torchvision, per image", lambda: theirs(False)),
    ]
    return Case(
        "detection", f"torchvision's {name} preset", work.shape, torch.uint8, rivals, work.batches
    )


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    yield _cost_of_points(_WHOLE, device)
    if not quick:
        yield _cost_of_points(_LIGHT, device)
        yield from (_one_sample(name, side) for name in (_WHOLE, _LIGHT) for side in (64, 640))
        yield from (_preset(name, 16, device) for name in ("ssd", "lsj"))
