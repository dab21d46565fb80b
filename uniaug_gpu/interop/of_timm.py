"""timm's `create_transform`, from our steps. timm itself is not imported."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch import nn

from uniaug_gpu import transforms as ours
from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.forms import Size
from uniaug_gpu.interop.timm_policies import policy_steps
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.transforms.base import Transform
from uniaug_gpu.transforms.geometry import filter_fields
from uniaug_gpu.transforms.output import erasing_ratio

_ERASING = {"const": codes.FLAT, "rand": codes.BY_CHANNEL, "pixel": codes.BY_VALUE}
# Arguments that are refused unless they are unset, and those that matter only beside them.
_LEFT_OUT = ("crop_border_pixels", "tf_preprocessing", "separate", "naflex", "patchify")
_IDLE = ("patch_size", "max_seq_len", "patchify_channels_last", "patchify_flatten")


class TimmStep(Transform):
    """A step of timm's that torchvision lacks."""

    def __init__(self, name: str, step: steps.Step, **shown: Any) -> None:
        super().__init__(step, {"name": name, **shown}, None, "auto")


def _framing(
    size: Size, share: float, mode: str, sampling: str, fill: list[int]
) -> list[nn.Module]:
    scaled = math.floor(size[0] / share), math.floor(size[1] / share)
    if mode == "squash" or (mode == "center" and scaled[0] == scaled[1]):
        return [
            ours.Resize(scaled if mode == "squash" else scaled[0], sampling),
            ours.CenterCrop(size),
        ]
    how = "fit" if mode == "border" else "cover"
    resize = steps.Resize(scaled, how=how, **filter_fields(sampling))
    colour = tuple(map(float, fill)) if mode == "border" else (0.0,)
    crop = steps.Crop(size, pad_if_needed=True, centred=True, fill=colour, fill_in_levels=True)
    return [TimmStep(how, resize, size=scaled), TimmStep("centre", crop, size=size, fill=colour)]


def _erasing(probability: float, mode: str, most: int) -> nn.Module:
    """1 to `most` boxes, which share the area of one."""
    noise = _ERASING[arguments.one_of("re_mode", mode.lower() or "const", tuple(_ERASING))]

    def box(chance: float, count: int) -> nn.Module:
        scale, ratio = (0.02 / count, 1 / 3 / count), erasing_ratio((0.3, 1 / 0.3))
        step = steps.EraseArea(chance, scale, ratio, fill=(0.0,), noise=noise)
        return TimmStep("erase", step, p=chance, mode=mode)

    if most == 1:
        return box(probability, 1)
    counts = [ours.Compose([box(1, count)] * count) for count in range(1, most + 1)]
    return ours.RandomChoice(
        [ours.Identity(), *counts], [1 - probability] + [probability / most] * most
    )


def _jitter(amounts: Any, probability: float | None) -> nn.Module:
    each = arguments.listed(amounts) if isinstance(amounts, (list, tuple)) else [amounts] * 3
    if len(each) not in (3, 4):
        raise ValueError(f"color_jitter must be one number, or 3 or 4 of them, got {amounts!r}")
    jitter = ours.ColorJitter(*each)
    return jitter if probability is None else ours.RandomApply([jitter], probability)


def create_transform(
    input_size: int | Sequence[int] = 224,
    is_training: bool = False,
    no_aug: bool = False,
    train_crop_mode: str | None = None,
    scale: Sequence[float] | None = None,
    ratio: Sequence[float] | None = None,
    hflip: float = 0.5,
    vflip: float = 0.0,
    color_jitter: float | Sequence[float] | None = 0.4,
    color_jitter_prob: float | None = None,
    grayscale_prob: float = 0.0,
    gaussian_blur_prob: float = 0.0,
    auto_augment: str | None = None,
    interpolation: str = "bilinear",
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    re_prob: float = 0.0,
    re_mode: str = "const",
    re_count: int = 1,
    re_num_splits: int = 0,
    crop_pct: float | None = None,
    crop_mode: str | None = None,
    *,
    use_prefetcher: bool = False,
    normalize: bool = True,
    seed: int | None = None,
    backend: str = "auto",
    **others: Any,
) -> ours.Compose:
    """timm's pipeline for these arguments, which mean what they do there.

    `auto_augment` is "3a", or "rand" with any of m, n, p, mstd, mmax and inc. A ValueError names
    anything of timm's that is left out.
    """
    for name, value in others.items():
        if name not in (*_LEFT_OUT, *_IDLE):
            raise TypeError(f"create_transform() got an unexpected keyword argument {name!r}")
        if value and name in _LEFT_OUT:
            raise ValueError(f"{name}={value!r} is not supported")
    size = arguments.size("input_size", arguments.listed(input_size)[-2:])
    sampling = arguments.interpolation(interpolation, "random")
    fill = [min(255, round(255 * own)) for own in arguments.per_channel("mean", mean)]
    augments, found = is_training and not no_aug, list[nn.Module]()
    if not augments:
        sampling = sampling.replace("random", "bilinear")
    if augments:
        arguments.one_of("train_crop_mode", train_crop_mode or "rrc", ("rrc",))
        found.append(
            ours.RandomResizedCrop(size, scale or (0.08, 1.0), ratio or (3 / 4, 4 / 3), sampling)
        )
        found += [ours.RandomHorizontalFlip(hflip)] if hflip else []
        found += [ours.RandomVerticalFlip(vflip)] if vflip else []
        found += policy_steps(auto_augment, sampling, fill) if auto_augment else []
        if color_jitter is not None and (not auto_augment or auto_augment == "3a"):
            found.append(_jitter(color_jitter, color_jitter_prob))
        found += [ours.RandomGrayscale(grayscale_prob)] if grayscale_prob else []
        if gaussian_blur_prob:
            found.append(ours.RandomApply([ours.GaussianBlur(23)], gaussian_blur_prob))
    elif is_training:
        found += [
            ours.Resize(input_size if isinstance(input_size, int) else size, sampling),
            ours.CenterCrop(size),
        ]
    else:
        mode = arguments.one_of("crop_mode", crop_mode or "center", ("center", "squash", "border"))
        found += _framing(
            size, arguments.number("crop_pct", crop_pct or 0.875, 0.01, 100), mode, sampling, fill
        )
    if normalize and not use_prefetcher:
        found.append(ours.Normalize(mean, std))
        if augments and arguments.number("re_prob", re_prob, 0, 1):
            if re_num_splits > 1:
                raise ValueError(f"re_num_splits={re_num_splits} is not supported")
            found.append(
                _erasing(re_prob, re_mode, arguments.integer("re_count", re_count or 1, 1, 8))
            )
    return ours.Compose(found, seed=seed, backend=backend)
