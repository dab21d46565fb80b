"""Finds geometry inside a user's step, which the pipeline's masks could not follow."""

from __future__ import annotations

import inspect
import re
from typing import Any

from torch import nn

from uniaug_gpu.torch_internals import constant_when_traced

# What in other libraries may move pixels and keep the size. A new size is noticed anyway.
_MOVERS = re.compile(
    r"torchvision\..*\.(Random(\w*Flip|\w*Crop|Rotation|Affine|Perspective)|Elastic\w*|\w*Aug\w*)"
    r"|torchvision\..*functional.*\.(\w*flip|rotate|affine|perspective|elastic\w*|\w*crop)"
    r"|kornia\..*\.GeometricAugmentationBase2D"
)


def _mover(step: Any) -> Any:
    facts = getattr(step, "_facts", None)
    if facts is not None:
        return step if step._draws_moves() and (step.training or facts.eval_text) else None
    kinds = [step] if inspect.isfunction(step) else type(step).__mro__
    if any(_MOVERS.fullmatch(f"{kind.__module__}.{kind.__name__}") for kind in kinds):
        return step
    held = getattr(step, "transforms", None)  # torchvision's containers keep a plain list
    inner = list(held) if isinstance(held, (list, tuple)) else []
    inner += [getattr(step, name, None) for name in ("function", "func")]  # ours, and a partial's
    inner += step.children() if isinstance(step, nn.Module) else ()
    return next((found for own in inner if own is not None and (found := _mover(own))), None)


@constant_when_traced
def mover_in(step: nn.Module) -> str:
    """The name of something within the step that moves pixels, or "" if none can be seen."""
    found = _mover(step)
    return "" if found is None else getattr(found, "__name__", type(found).__name__)


def refusal(mover: str, step: Any) -> ValueError:
    return ValueError(
        f"{mover} moves pixels inside the step {type(step).__name__.strip('_')}, which gets only "
        "the images, so the masks cannot follow. List uniaug_gpu's own transforms directly in the "
        "Compose, or in a nested Compose"
    )
