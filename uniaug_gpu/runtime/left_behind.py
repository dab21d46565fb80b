"""Looks inside a user's step for geometry that targets cannot follow, and for one draw a batch."""

from __future__ import annotations

import inspect
import re
import warnings
import weakref
from typing import Any

from torch import nn

from uniaug_gpu.torch_internals import constant_of_module

# What in other libraries may move pixels and keep the size. A new size is noticed anyway.
_MOVERS = re.compile(
    r"torchvision\..*\.(Random(\w*Flip|\w*Crop|Rotation|Affine|Perspective)|Elastic\w*|\w*Aug\w*)"
    r"|torchvision\..*functional.*\.(\w*flip|rotate|affine|perspective|elastic\w*|\w*crop)"
    r"|kornia\..*\.GeometricAugmentationBase2D"
)


_RANDOM = re.compile(
    r"torchvision\.transforms\..*\."
    r"(Random\w+|\w*Aug\w*|\w*Jitter|Elastic\w*|GaussianBlur|JPEG|MixUp|CutMix)"
)
_ON_POINTS = re.compile(
    r"torchvision\..*\.(Sanitize\w+|ConvertBoundingBoxFormat|ClampKeyPoints|SetClampingMode)"
)
_warned: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def _find(step: Any, names: re.Pattern[str]) -> Any:
    facts = getattr(step, "_facts", None)
    if facts is not None:
        moves = names is _MOVERS and step._draws_moves()
        return step if moves and (step.training or facts.eval_text) else None
    if names is _MOVERS and hasattr(step, "_draws_moves") and step.training:
        return step
    kinds = [step] if inspect.isfunction(step) else type(step).__mro__
    if any(names.fullmatch(f"{kind.__module__}.{kind.__name__}") for kind in kinds):
        return step
    held = getattr(step, "transforms", None)  # torchvision's containers keep a plain list
    inner = list(held) if isinstance(held, (list, tuple)) else []
    inner += [getattr(step, name, None) for name in ("function", "func")]  # ours, and a partial's
    inner += step.children() if isinstance(step, nn.Module) else ()
    return next((found for own in inner if own is not None and (found := _find(own, names))), None)


@constant_of_module
def mover_in(step: nn.Module) -> str:
    """The name of something within the step that moves pixels, or "" if none can be seen."""
    found = _find(step, _MOVERS)
    return "" if found is None else getattr(found, "__name__", type(found).__name__)


@constant_of_module
def check_not_on_points(step: nn.Module) -> None:
    if (found := _find(step, _ON_POINTS)) is not None:
        raise ValueError(
            f"torchvision's {type(found).__name__} would get only the images inside this pipeline. "
            "Call it on each target that comes out"
        )


@constant_of_module
def warn_of_one_draw(step: nn.Module) -> None:
    if step not in _warned:
        _warned.add(step)
        if (found := _find(step, _RANDOM)) is not None:
            warnings.warn(
                f"torchvision's {type(found).__name__} draws once for the whole batch, so all "
                "images change alike. uniaug_gpu's transforms draw for each: use the one of that "
                "name, or uniaug_gpu.from_torchvision",
                stacklevel=2,
            )


def refusal(mover: str, step: Any, followers: str) -> ValueError:
    return ValueError(
        f"{mover} moves pixels inside the step {type(step).__name__.strip('_')}, which gets only "
        f"the images, so the {followers} cannot follow. List uniaug_gpu's own transforms directly "
        "in the Compose, or in a nested Compose"
    )
