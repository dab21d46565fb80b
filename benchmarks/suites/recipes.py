"""Whole recipes on photographs of mixed sizes, from decoded images and from JPEG files."""

from __future__ import annotations

import functools
import importlib
import io
import random
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor
from torchvision.transforms import v2

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness.timing import Call, Case, Rival, Unavailable
from uniaug_gpu.benchmarks.rivals import recipes, recipes_in_albumentations, with_albumentations
from uniaug_gpu.benchmarks.rivals.workload import Workload
from uniaug_gpu.reference import to_pillow

_CHECKED = 4  # images that are compared value by value
_CLASSES = 1000


def deit() -> ua.Compose:
    return ua.Compose(
        [ua.create_transform(224, **recipes.DEIT), recipes.mixing(ua, label_smoothing=0.1)]
    )


@dataclass(frozen=True)
class _Recipe:
    name: str
    ours: Callable[[], Any]
    torchvision: Callable[[bool], list[Any]]  # its views, for Pillow images or for tensors
    timm: dict[str, Any] | None = None
    albumentations: Callable[[Any], list[Any]] | None = None
    mixes: bool = False
    from_files: bool = False
    blurring: Callable[[Any], list[Any]] | None = None  # its views, if they blur


def _views(views: Callable[[Any], list[Any]]) -> tuple[Any, Any]:
    return lambda: ua.MultiView(views(ua)), lambda _: views(v2)


_EVALUATION = lambda: recipes.evaluation(ua), lambda _: [recipes.evaluation(v2)]
_DEIT = deit, lambda pillow: [recipes.like_deit(v2, "bicubic" if pillow else "bilinear")]
RECIPES = (
    _Recipe("Evaluation", *_EVALUATION, {}, recipes_in_albumentations.evaluation),
    _Recipe("DeiT", *_DEIT, recipes.DEIT, mixes=True),
    _Recipe(
        "SimCLR",
        *_views(recipes.simclr),
        None,
        recipes_in_albumentations.simclr,
        blurring=recipes.simclr,
    ),
    _Recipe(
        "DINO", *_views(recipes.dino), None, recipes_in_albumentations.dino, blurring=recipes.dino
    ),
    _Recipe("DeiT, from JPEG files", *_DEIT, recipes.DEIT, mixes=True, from_files=True),
)


def _pillow_blur(_: int, sigma: tuple[float, float]) -> Callable[[Image.Image], Image.Image]:
    """DINO's own code blurs in this way, which is many times quicker than torchvision's."""
    return lambda image: image.filter(ImageFilter.GaussianBlur(random.uniform(*sigma)))


def _jpeg(image: Tensor) -> bytes:
    file = io.BytesIO()
    to_pillow(image).save(file, "JPEG", quality=90)
    return file.getvalue()


class _Job:
    """A recipe's rivals. Each gives a list of views, on the device."""

    def __init__(self, recipe: _Recipe, batch: int, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.work = Workload((), (batch, 3, 375, 500), device, "list")
        self.labels = torch.arange(batch) * 7 % _CLASSES

    def _batches(self, convert: Callable[[Tensor], Any]) -> list[list[Any]]:
        convert = _jpeg if self.recipe.from_files else convert
        return [[convert(image) for image in batch] for batch in self.work.data]

    def _run(self, module: Any, images: Any, labels: Tensor, **options: Any) -> list[Tensor]:
        out = module(images, labels=labels, **options)[0]
        return out if isinstance(out, list) else [out]

    @functools.cached_property
    def _expected(self) -> list[Tensor]:
        """Before any mixing. A rival mixes a batch by one draw, which sets all of its contrast."""
        ours = self.recipe.ours()
        unmixed = ours.transforms[0] if self.recipe.mixes else ours
        return self._run(unmixed, self.work.data[0], self.labels)

    def _checked(self, name: str, run: Callable[[Any], list[Tensor]], batches: list[Any]) -> Call:
        for found, expected in zip(run(batches[0]), self._expected, strict=True):
            self.work.check_alike(name, found, expected=expected)
        return lambda count: run(batches[count % len(batches)])

    def ours(self) -> Call:
        module, plain, labels = self.recipe.ours(), self.recipe.ours(), self.labels.to(self.device)
        images, plain.backend = self.work.data[0][:_CHECKED], "torch"
        plan = module.sample(images)
        found = self._run(module, images, labels[:_CHECKED], plan=plan)
        expected = self._run(
            plain, [own.cpu() for own in images], self.labels[:_CHECKED], plan=plan
        )
        if not all(torch.equal(a.cpu(), b) for a, b in zip(found, expected, strict=True)):
            raise AssertionError("our kernels differ from the torch back end")

        def run(given: Any) -> list[Tensor]:
            own = ua.read_images(given, self.device) if self.recipe.from_files else given
            return self._run(module, own, labels)

        batches = self._batches(lambda image: image)
        return lambda count: run(batches[count % len(batches)])

    def _one_by_one(self, name: str, views: list[Any], pillow: bool, mix: Any) -> Call:
        def run(images: list[Any]) -> list[Tensor]:
            if self.recipe.from_files:
                images = [Image.open(io.BytesIO(own)).convert("RGB") for own in images]
            return [torch.stack(list(map(view, images))).to(self.device) for view in views]

        call = self._checked(name, run, self._batches(to_pillow if pillow else lambda image: image))
        if self.recipe.mixes:
            return lambda count: [mix(call(count)[0], self.labels.to(self.device))[0]]
        return call

    def torchvision(self, pillow: bool) -> Call:
        return self._one_by_one(
            "torchvision", self.recipe.torchvision(pillow), pillow, recipes.mixing(v2)
        )

    def timm(self) -> Call:
        if self.recipe.timm is None:
            raise Unavailable("timm has no such recipe")
        try:
            data = importlib.import_module("timm.data")
        except ImportError:
            raise Unavailable("pip install timm") from None
        views = [data.create_transform(224, **self.recipe.timm)]
        return self._one_by_one("timm", views, True, data.Mixup(0.8, 1.0, num_classes=_CLASSES))

    def albumentations(self) -> Call:
        if self.recipe.albumentations is None:
            raise Unavailable("Albumentations has no RandAugment")
        views = self.recipe.albumentations(with_albumentations.imported()[0])

        def run(images: list[np.ndarray]) -> list[Tensor]:
            out = (np.stack([view(image=image)["image"] for image in images]) for view in views)
            return [torch.from_numpy(own).movedim(3, 1).to(self.device) for own in out]

        return self._checked(
            "Albumentations", run, self._batches(lambda x: x.movedim(0, 2).cpu().numpy())
        )

    def rivals(self) -> Iterator[Rival]:
        outside: dict[str, Any] = {"uses_torch_memory": False}
        yield Rival("uniaug", self.ours)
        yield Rival("Pillow, torchvision v2", functools.partial(self.torchvision, True), **outside)
        if self.recipe.blurring is not None:
            views = self.recipe.blurring(
                types.SimpleNamespace(**vars(v2) | {"GaussianBlur": _pillow_blur})
            )
            prepare = functools.partial(self._one_by_one, "Pillow", views, True, None)
            yield Rival("Pillow, with its own blur", prepare, "torchvision v2 otherwise", **outside)
        if not self.recipe.from_files:
            yield Rival(
                "torchvision, per image",
                functools.partial(self.torchvision, False),
                "v2, on tensors",
            )
        yield Rival("timm", self.timm, **outside)
        yield Rival(
            "Albumentations",
            self.albumentations,
            "OpenCV's resize does not antialias, so it does less",
            **outside,
        )


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    for recipe in RECIPES[:1] if quick else RECIPES:
        job = _Job(recipe, 8 if quick else 256 if device.type == "cuda" else 64, device)
        yield Case("recipes", recipe.name, job.work.shape, torch.uint8, list(job.rivals()))
