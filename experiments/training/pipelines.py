"""The steps that take a run's stored images to its model: the recipe's, or the user's own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

import uniaug_gpu as ua
from uniaug_gpu.experiments.data import Split
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.own_code import Code

_IMAGES_TO_AVERAGE = 5000
# The families that take resized crops, and the least share of an image's area in one.
_LEAST_CROP = {"resnet": 0.1, "timm": 0.5}


@dataclass(frozen=True)
class Statistics:
    """Of each channel, on a scale of 0 to 1."""

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # ImageNet's
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    @classmethod
    def of(cls, train: Split) -> Statistics:
        if train.streams:
            return cls()
        counts = np.zeros((3, 256), np.int64)
        for image in train.images[:_IMAGES_TO_AVERAGE]:
            counts += [np.bincount(channel.ravel(), minlength=256) for channel in image]
        shares, levels = counts / counts[0].sum(), np.arange(256) / 255
        mean = (shares * levels).sum(1)
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
        return cls(tuple(mean.round(4).tolist()), tuple(std.clip(0.01).round(4).tolist()))

    @classmethod
    def within(cls, steps: nn.Module | None) -> Statistics | None:
        """Those of the `Normalize` among some steps, be it ours or another library's."""
        modules = steps.modules() if steps is not None else ()
        found = {
            cls(*(tuple(np.ravel(getattr(own, name)).tolist()) for name in ("mean", "std")))
            for own in modules
            if type(own).__name__ == "Normalize" and hasattr(own, "mean") and hasattr(own, "std")
        }
        if len(found) > 1:
            raise ValueError("the pipeline normalises in several ways, and scoring needs one")
        return found.pop() if found else None


def resizes_crops(config: RunConfig) -> bool:
    return config.family in _LEAST_CROP


def stored_side(config: RunConfig) -> int:
    """The side before the centre crop of evaluation: 256 for the ImageNet recipe's 224."""
    assert config.image_size is not None
    return round(config.image_size * 8 / 7) if resizes_crops(config) else config.image_size


def _to_size(config: RunConfig, streams: bool, any_shape: bool) -> list[nn.Module]:
    """The steps that bring an image to the model's size with nothing left to chance."""
    assert config.image_size is not None
    side = stored_side(config)
    whole: nn.Module = ua.RandomResizedCrop(side, interpolation="bicubic").eval()
    crops_pictures = config.framing == "centre" or (streams and resizes_crops(config))
    if any_shape and not crops_pictures:
        whole = ua.Resize((side, side), interpolation="bicubic")
    if resizes_crops(config):
        return [whole, ua.CenterCrop(config.image_size)]
    return [whole] if any_shape else []


def own_pipeline(config: RunConfig, classes: int) -> ua.Compose:
    """What `config.pipeline` builds, with no seed of its own."""
    assert isinstance(config.pipeline, Code) and config.image_size  # noqa: PT018
    built = config.pipeline.build("pipeline", image_size=config.image_size, num_classes=classes)
    if type(built).__module__.startswith("torchvision."):
        built = ua.from_torchvision(built)
    if type(built) is ua.Compose:
        built = list(built.transforms)
    steps = list(built) if isinstance(built, (list, tuple)) else [built]
    if not all(callable(step) and not isinstance(step, type) for step in steps):
        raise ValueError(
            f"pipeline={config.pipeline} must return a transform or a list of them, and returned "
            f"{built!r:.80}"
        )
    return ua.Compose(steps).train()


@dataclass(frozen=True)
class Pipelines:
    """Makes a run's pipelines, which end in the form that its model takes."""

    config: RunConfig
    statistics: Statistics
    streams: bool = False
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    backend: str = "auto"
    classes: int = 2

    def _normalize(self) -> nn.Module:
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        mean, std = self.statistics.mean, self.statistics.std
        return ua.Normalize(mean, std, dtype=self.dtype, memory_format=layout)

    def _around_policy(self, policy: nn.Module | None) -> list[nn.Module]:
        config, size = self.config, self.config.image_size
        assert size is not None
        resized = config.crop and resizes_crops(config)
        steps = _to_size(config, self.streams, any_shape=self.streams)
        if resized:
            scale = _LEAST_CROP[config.family], 1.0
            steps = [ua.RandomResizedCrop(size, scale=scale, interpolation="bicubic")]
        if policy is not None:
            steps.insert(0 if config.policy_first else len(steps), policy)
        steps += [ua.RandomCrop(size, padding=size // 8)] if config.crop and not resized else []
        steps += [ua.RandomHorizontalFlip()] if config.flip else []
        return steps + (
            [ua.ColorJitter(0.4, 0.4, 0.4), ua.PCALighting(0.1)] if config.jitter else []
        )

    def _before_own(self, own: nn.Module) -> list[nn.Module]:
        resizes = any(isinstance(step, (ua.RandomResizedCrop, ua.Resize)) for step in own.modules())
        return [] if resizes else _to_size(self.config, self.streams, any_shape=self.streams)

    def _mixing(self) -> list[nn.Module]:
        alphas = (ua.MixUp, self.config.mixup), (ua.CutMix, self.config.cutmix)
        steps: list[Any] = [kind(alpha, self.classes) for kind, alpha in alphas if alpha]
        return [ua.RandomChoice(steps)] if len(steps) > 1 else steps

    def for_training(self, policy: nn.Module | None) -> ua.Compose:
        """`policy` is the config's, or the whole of its own pipeline."""
        config = self.config
        if config.pipeline and policy is not None:
            steps = [*self._before_own(policy), policy]
        else:
            steps = self._around_policy(policy)
        steps += [] if Statistics.within(policy) else [self._normalize()]
        steps += [ua.Cutout(config.cutout)] if config.cutout else []
        return ua.Compose(steps + self._mixing(), seed=config.seed, backend=self.backend)

    def for_scoring(self, any_shape: bool = False) -> ua.Compose:
        """With `any_shape` it also takes images that are not the run's stored squares."""
        steps = [*_to_size(self.config, self.streams, any_shape or self.streams), self._normalize()]
        return ua.Compose(steps, backend=self.backend).eval()

    def check_own(self, own: nn.Module, side: int, device: torch.device) -> None:
        """Try the user's pipeline, since scoring must give the model what training did."""
        name, size = f"pipeline={self.config.pipeline}", self.config.image_size
        images = torch.zeros(4, 3, side, side, dtype=torch.uint8, device=device)
        images[2:] = 255
        trial = ua.Compose([*self._before_own(own), own], seed=0, backend=self.backend)
        found = trial(images, labels=torch.zeros(4, dtype=torch.int64, device=device))[0]
        if not isinstance(found, torch.Tensor) or found.shape != (4, 3, size, size):
            got = tuple(found.shape) if isinstance(found, torch.Tensor) else type(found).__name__
            raise ValueError(
                f"{name} must give a batch of (4, 3, {size}, {size}) for image_size={size}, and "
                f"gave {got}"
            )
        if found.is_floating_point() and not Statistics.within(own):
            if found.min() < -0.5 or found.max() > 1.5:
                raise ValueError(
                    f"{name} gives floats far outside 0 to 1. Normalise with a Normalize step, "
                    "which scoring can repeat, or leave that to the runner"
                )
