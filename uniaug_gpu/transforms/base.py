"""The base of the transforms that are one built-in step, or a few."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from uniaug_gpu.core import arguments
from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.core.ops import is_number
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.core.steps import Step
from uniaug_gpu.images.tv_classes import TARGETS
from uniaug_gpu.runtime import declarations
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.module import Augmentation


def _fills_by_class(fill: Any) -> dict[str, list[float]]:
    """torchvision's choice from a dict of fills. Where it would find none, any image's serves."""
    if not isinstance(fill, dict):
        return {}
    keys = {name: [name] for name in arguments.IMAGE_CLASSES}
    keys[arguments.TENSOR_FOR_PILLOW] = [arguments.TENSOR, arguments.PILLOW]
    return {
        name: list(arguments.per_channel("fill", arguments.for_images(fill, *preferred, "others")))
        for name, preferred in keys.items()
    }


def _positional_mask_fill(fill: Any) -> float | None:
    """None for a colour, which torchvision cannot give a mask."""
    fill = arguments.for_masks(fill) if isinstance(fill, dict) else fill
    numbers = set(arguments.listed(0 if fill is None else fill))
    return float(numbers.pop()) if len(numbers) == 1 else None


def _target_dtypes(dtype: Any) -> dict[str, str]:
    named = arguments.by_class(dtype) if isinstance(dtype, dict) else {}
    named["Mask"] = arguments.for_masks(dtype)
    return {
        kind: str(named[name]).removeprefix("torch.")
        for name, kind in TARGETS.items()
        if isinstance(named.get(name), torch.dtype)
    }


class Transform(Augmentation):
    """One built-in step. `shown` are its settings as the user gave them, which stay fixed."""

    _gives_class = ""  # of image, if torchvision's transform of this name changes it

    def __init__(
        self,
        step: Step,
        shown: dict[str, Any],
        seed: int | None,
        backend: str,
        *,
        extra: Mapping[str, CustomOp] | None = None,
        probability: float = 1.0,
    ) -> None:
        fill = shown.get("fill") if step.moves else None
        named_mask_fill = arguments.for_masks(fill)
        declared = Declaration(
            declarations.STEP,
            step=segment_text([step]),
            weights=[1 - probability, probability] if probability < 1 else [],
            own_ops=list(extra or ()),
            fills=_fills_by_class(fill),
            named_mask_fill=float(named_mask_fill) if is_number(named_mask_fill) else None,
            positional_mask_fill=_positional_mask_fill(fill),
            gives_class=self._gives_class,
            target_dtypes=_target_dtypes(shown.get("dtype")),
        )
        super().__init__(declared, shown, seed, backend)
        self._step, self._extra_ops = step, dict(extra or {})


class Recipe(Augmentation):
    """A few steps that the user sees as one."""

    _kind = declarations.CHAIN

    def __init__(
        self, steps: Sequence[Augmentation], shown: dict[str, Any], seed: int | None, backend: str
    ) -> None:
        super().__init__(Declaration(self._kind), shown, seed, backend)
        self._hidden_steps = tuple(steps)
