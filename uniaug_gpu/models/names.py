"""Models by name."""

from __future__ import annotations

import re
from typing import Any

from torch import nn

from uniaug_gpu.models import of_timm
from uniaug_gpu.models.shake_shake import ShakeShake
from uniaug_gpu.models.vit import ViT
from uniaug_gpu.models.vit_config import PRESETS
from uniaug_gpu.models.wide_resnet import WideResNet

_RESNET_BLOCKS = {50: [3, 4, 6, 3], 200: [3, 24, 36, 3]}
_PATTERNS = {
    "vit": "|".join(PRESETS),
    "wrn": r"wrn-(\d+)-(\d+)",
    "shake": r"shake-(\d+)-2x(\d+)d",
    "resnet": r"resnet-(50|200)",
    "timm": of_timm.PREFIX + r"[\w.-]+",  # never one of timm's hub or folder sources
}


def parse_name(name: str) -> tuple[str, list[int]]:
    """A model's family ("vit", "wrn", "shake", "resnet" or "timm"), and the sizes in its name."""
    for family, pattern in _PATTERNS.items():
        if match := re.fullmatch(pattern, name):
            return family, [int(number) for number in match.groups()]
    raise ValueError(
        f"model={name!r} is not known; use {', '.join(PRESETS)}, wrn-DEPTH-WIDTH (wrn-40-2, "
        "wrn-28-10), shake-26-2x32d, shake-26-2x96d, resnet-50, resnet-200 or timm/NAME"
    )


def build_model(name: str, *, num_classes: int = 10, **options: Any) -> nn.Module:
    """A new model, such as "vit-64", "wrn-40-2", "shake-26-2x32d", "resnet-50" or "timm/NAME".

    `options` go to `ViT.preset`, `WideResNet`, `ShakeShake` or torchvision's `ResNet`. timm's
    models take `pretrained`, `image_size` and the options of `timm.create_model`.
    """
    family, sizes = parse_name(name)
    if family == "timm":
        return of_timm.build(name, num_classes, **options)
    if family == "vit":
        return ViT.preset(name, num_classes=num_classes, **options)
    if family == "resnet":
        from torchvision.models.resnet import Bottleneck, ResNet

        return ResNet(Bottleneck, _RESNET_BLOCKS[sizes[0]], num_classes=num_classes, **options)
    kind = WideResNet if family == "wrn" else ShakeShake
    return kind(sizes[0], sizes[1], num_classes=num_classes, **options)
