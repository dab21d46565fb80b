"""Large images with masks or boxes, and images of many 16-bit channels."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors

import uniaug_gpu as ua
from uniaug_gpu.backends.select import resolve
from uniaug_gpu.benchmarks.harness.timing import Call, Case, Rival, Unavailable, rotation
from uniaug_gpu.benchmarks.rivals import with_albumentations, with_targets
from uniaug_gpu.benchmarks.rivals.workload import Workload
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import to_pillow

# Each with its title, channels, side, and the name of its target.
TASKS = {
    "segmentation": ("Segmentation, with masks", 3, 512, "masks"),
    "detection": ("Detection, with boxes", 3, 640, "boxes"),
    "satellite": ("Satellite bands", 13, 256, ""),
    "warp": ("Affine warp alone", 3, 640, ""),
}
_BOXES = 8  # of an image; COCO has about seven
_CHECKED = 2  # images that are compared value by value
Data = tuple[Any, Any]  # images, and their targets or None


class Job:
    """A task's rivals. Each gives a batch of images on the device, and moves its targets."""

    def __init__(
        self, task: str, batch: int, device: torch.device, side: int | None = None
    ) -> None:
        self.title, channels, usual, self.target = TASKS[task]
        self.task, self.device, self.side = task, device, side or usual
        self.work = Workload((), (batch, channels, self.side, self.side), device)
        self.dtype = torch.uint8 if channels == 3 else torch.uint16

    @functools.cached_property
    def data(self) -> list[Data]:
        batch, channels, *size = self.work.shape
        images = photo_crops(batch, 3, (size[0], size[1]))
        corners = torch.rand(batch, _BOXES, 2, 2, generator=torch.Generator().manual_seed(0))
        boxes = corners.sort(2).values.flatten(2) * (self.side - 2) + torch.tensor([0, 0, 2, 2])
        targets = {"masks": images[:, 0] // 13, "boxes": boxes}.get(self.target)
        if channels != 3:
            images = (images[:, torch.arange(channels) % 3].int() * 16).to(self.dtype)
        targets = None if targets is None else targets.to(self.device)
        copies = range(rotation(images.nbytes, self.device))
        return [(images.to(self.device, copy=True), targets) for _ in copies]

    def module(self, backend: str = "auto") -> Any:
        recipe = with_targets.in_torchvision(self.task, self.side)
        steps = recipe.transforms[self.task == "satellite" :]  # we need no floats first
        return ua.from_torchvision(type(recipe)(steps), backend=backend)

    def run(self, module: Any, images: Any, targets: Any, **options: Any) -> tuple[Tensor, ...]:
        if targets is None:
            return (module(images, **options),)
        return module(images, **{self.target: targets}, **options)

    def _checked(self, name: str, run: Callable[..., Any], convert: Callable[..., Data]) -> Call:
        batches, expected = (
            [convert(*own) for own in self.data],
            self.run(self.module(), *self.data[0]),
        )
        found = run(*batches[0])[0]
        scale = 255 if expected[0].dtype == torch.uint8 and found.is_floating_point() else 1
        self.work.check_alike(name, found * scale, expected=expected[0])
        return lambda count: run(*batches[count % len(batches)])

    def ours(self) -> Call:
        module, few = self.module(), [x if x is None else x[:_CHECKED] for x in self.data[0]]
        plan = module.sample(few[0])
        found = self.run(module, *few, plan=plan)
        expected = self.run(
            self.module("torch"), *(x if x is None else x.cpu() for x in few), plan=plan
        )
        torch.testing.assert_close(found[0].cpu(), expected[0], rtol=0, atol=0)
        torch.testing.assert_close(found[1:], expected[1:], check_device=False)
        return self._checked("uniaug", functools.partial(self.run, module), lambda *own: own)

    def _stacked(self, images: Any, targets: Any) -> Data:
        if self.target == "masks":
            targets = torch.stack(targets).to(self.device)
        return torch.stack(images).to(self.device), targets

    def torchvision(self, pillow: bool) -> Call:
        if pillow and self.dtype != torch.uint8:
            raise Unavailable("Pillow has no such images")
        recipe = with_targets.in_torchvision(self.task, self.side)
        canvas = {"format": "XYXY", "canvas_size": (self.side, self.side)}
        boxes = functools.partial(tv_tensors.BoundingBoxes, **canvas)
        wrap = {"masks": tv_tensors.Mask, "boxes": boxes}.get(self.target)

        def convert(images: Tensor, targets: Any) -> Data:
            each = [*map(to_pillow if pillow else tv_tensors.Image, images)]
            targets = targets.cpu() if pillow and wrap else targets
            return each, [*map(wrap, targets)] if wrap else [None] * len(each)

        def run(images: list[Any], targets: list[Any]) -> Data:
            found, moved = zip(*map(recipe, images, targets), strict=True)
            return self._stacked([*map(tv_tensors.Image, found)], moved)

        return self._checked("torchvision", run, convert)

    def albumentations(self) -> Call:
        library = with_albumentations.imported()[0]
        recipe = with_targets.in_albumentations(library, self.task, self.side)

        def convert(images: Tensor, targets: Any) -> Data:
            each: list[Any] = [{}] * len(images)
            if self.target == "masks":
                each = [{"mask": own} for own in targets.cpu().numpy()]
            elif self.target == "boxes":
                each = [
                    {"bboxes": own, "labels": np.arange(_BOXES)} for own in targets.cpu().numpy()
                ]
            return np.ascontiguousarray(images.cpu().numpy().transpose(0, 2, 3, 1)), each

        def run(images: Any, targets: list[Any]) -> Data:
            out = [recipe(image=x, **own) for x, own in zip(images, targets, strict=True)]
            masks = [torch.from_numpy(own["mask"]) for own in out if "mask" in own]
            found, masks = self._stacked([torch.from_numpy(own["image"]) for own in out], masks)
            return found.movedim(3, 1), masks  # channels_last spares it a transposition

        return self._checked("Albumentations", run, convert)

    def kornia(self) -> Call:
        library = importlib.import_module("kornia.augmentation")
        recipe = with_targets.in_kornia(library, self.task).to(self.device)

        @torch.no_grad()
        def run(images: Tensor, targets: Any) -> Any:
            floats = images / 255 if self.dtype == torch.uint8 else images.float()
            if targets is None:
                return (recipe(floats),)
            return recipe(floats, targets[:, None].float() if self.target == "masks" else targets)

        return self._checked("kornia", run, lambda *own: own)

    def rivals(self) -> Iterator[Rival]:
        outside: dict[str, Any] = {"uses_torch_memory": False}
        yield Rival("uniaug", self.ours, capturable=resolve("auto", self.device.type) == "triton")
        yield Rival("Pillow, torchvision v2", functools.partial(self.torchvision, True), **outside)
        yield Rival("torchvision, per image", functools.partial(self.torchvision, False))
        scales = self.task == "segmentation"
        note = "OpenCV's resize does not antialias, so it does less" * scales
        yield Rival("Albumentations", self.albumentations, note, **outside)
        yield Rival("kornia", self.kornia, "One warp scales and turns, so it does less" * scales)


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    for task in list(TASKS)[: 1 if quick else None]:
        job = (
            Job(task, 4, device, 128)
            if quick
            else Job(task, 64 if device.type == "cuda" else 16, device)
        )
        inputs = rotation(int(np.prod(job.work.shape)) * job.dtype.itemsize, device)
        yield Case("targets", job.title, job.work.shape, job.dtype, list(job.rivals()), inputs)
