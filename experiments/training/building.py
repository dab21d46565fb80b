"""Builds the model and the augmentation that a resolved config describes."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import uniaug_gpu as ua
from uniaug_gpu.core.spaces import range_table
from uniaug_gpu.experiments.data import Split
from uniaug_gpu.experiments.training import recipes
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.models import LocalHeads, build_model

_IMAGES_TO_AVERAGE = 5000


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


def make_model(config: RunConfig, classes: int, attention_backend: str = "auto") -> nn.Module:
    options: dict[str, Any] = {}
    if config.family == "wrn":
        options = {"norm_momentum": recipes.WRN_NORM_MOMENTUM}
    elif config.family == "vit":
        local = LocalHeads(config.local_heads or 0, config.local_layers or 0)
        options = {name: getattr(config, name) for name in ("image_size", "patch_size", "heads")}
        options |= {"depth": config.depth, "masks": local if local.heads else config.attention}
        options |= {"radius": config.mask_radius, "stride": config.mask_stride}
        options |= {"backend": attention_backend}
    return build_model(config.model, num_classes=classes, **options)


def _ranges(given: str) -> Any:
    if given in ua.RANGES:
        return given
    path = Path(given).expanduser()
    if not path.is_file():
        raise ValueError(f"ranges={given!r} is neither a file nor one of {', '.join(ua.RANGES)}")
    try:
        table = json.loads(path.read_bytes())
        if not isinstance(table, dict):
            raise ValueError('it must hold an object, such as {"rotate": [-30, 30]}')
        return dict(sorted(range_table(table).items()))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def make_policy(config: RunConfig) -> nn.Module | None:
    given: Any = config  # resolving has set all that the policy takes
    shared = {"interpolation": given.interpolation, "fill": given.fill}
    match config.policy:
        case "uniform":
            return ua.UniformAugment(given.num_ops, ranges=_ranges(given.ranges), **shared)
        case "trivial-wide":
            return ua.TrivialAugmentWide(given.bins, **shared)
        case "trivial":
            return ua.TrivialAugment(given.space, num_magnitude_bins=given.bins, **shared)
        case "rand":
            return ua.RandAugment(given.num_ops, given.magnitude, given.bins, **shared)
        case "auto":
            return ua.AutoAugment(given.auto_policy, **shared)
        case "file":
            reading = {"magnitudes": given.magnitudes, "random_sign": given.random_sign}
            return ua.SubPolicies(Path(given.policy_file).expanduser(), **reading, **shared)
    return None


def file_contents(policy: nn.Module | None) -> dict[str, Any]:
    """What a policy read from a file, as JSON values under the name of the file's setting."""
    found: dict[str, Any] = {}
    if isinstance(policy, ua.SubPolicies):
        found = {"policy_file": policy.policy}
    elif isinstance(policy, ua.UniformAugment) and not isinstance(policy.ranges, str):
        found = {"ranges": policy.ranges}
    return json.loads(json.dumps(found))


def stored_side(config: RunConfig) -> int:
    """The side before the centre crop of evaluation: 256 for the ImageNet recipe's 224."""
    assert config.image_size is not None
    return round(config.image_size * 8 / 7) if config.family == "resnet" else config.image_size


def _centre(config: RunConfig, streams: bool) -> list[nn.Module]:
    """The steps that bring an image to the model's size with nothing left to chance."""
    assert config.image_size is not None
    whole = ua.RandomResizedCrop(stored_side(config), interpolation="bicubic").eval()
    if config.family == "resnet":
        return [whole, ua.CenterCrop(config.image_size)]
    return [whole] if streams else []


@dataclass(frozen=True)
class Pipelines:
    """Makes a run's pipelines, which end in the form that its model takes."""

    config: RunConfig
    statistics: Statistics
    streams: bool = False
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    backend: str = "auto"

    def _normalize(self) -> nn.Module:
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        mean, std = self.statistics.mean, self.statistics.std
        return ua.Normalize(mean, std, dtype=self.dtype, memory_format=layout)

    def for_training(self, policy: nn.Module | None) -> ua.Compose:
        config, size = self.config, self.config.image_size
        assert size is not None
        resized = config.crop and config.family == "resnet"
        steps = _centre(config, self.streams)
        if resized:
            steps = [ua.RandomResizedCrop(size, scale=(0.1, 1.0), interpolation="bicubic")]
        steps += [] if policy is None else [policy]
        steps += [ua.RandomCrop(size, padding=size // 8)] if config.crop and not resized else []
        steps += [ua.RandomHorizontalFlip()] if config.flip else []
        steps += [ua.ColorJitter(0.4, 0.4, 0.4), ua.PCALighting(0.1)] if config.jitter else []
        steps += [self._normalize(), *([ua.Cutout(config.cutout)] if config.cutout else [])]
        return ua.Compose(steps, seed=config.seed, backend=self.backend)

    def for_scoring(self) -> ua.Compose:
        steps = [*_centre(self.config, self.streams), self._normalize()]
        return ua.Compose(steps, backend=self.backend).eval()
