"""What a pipeline's steps say of masks, in torchvision's dicts of fills and dtypes."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from uniaug_gpu.core import arguments
from uniaug_gpu.runtime.parts import Part, leaves
from uniaug_gpu.runtime.targets import IGNORE_INDEX


def _named(parts: list[Part], which: int) -> list[Any]:
    found = [own.module._for_masks[which] for own in leaves(parts) if own.facts is not None]
    return [own for own in found if own is not None]


def fill(parts: list[Part], default: float = IGNORE_INDEX) -> float:
    fills = _named(parts, 0) or [default]
    if any(own != fills[0] for own in fills):
        raise ValueError(f"masks have one fill in a call, and the steps name {fills}")
    return fills[0]


def positional_fill(parts: list[Part]) -> float:
    """For a `Mask` in torchvision's call, which there would get each step's plain fill."""
    for part in [] if _named(parts, 0) else leaves(parts):
        plain = getattr(part.module, "fill", None)
        if part.facts is None or isinstance(plain, dict) or not part.module._step.moves:
            continue
        if any(arguments.listed(plain)):
            warnings.warn(
                f"{type(part.module).__name__}'s fill={plain!r} colours only the image, and masks "
                "get 0, where torchvision would give them the fill. Name their value, as in "
                f"fill={{Mask: 255, 'others': {plain!r}}}, or pass ignore_index",
                stacklevel=2,
            )
    return fill(parts, 0)


def dtypes(parts: list[Part]) -> list[torch.dtype]:
    return _named(parts, 1)


def cast(masks: Any, dtype: torch.dtype) -> Any:
    return [cast(own, dtype) for own in masks] if isinstance(masks, list) else masks.to(dtype)
