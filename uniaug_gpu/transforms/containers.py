"""Pipelines of steps, which draw once and fuse what they can."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import nn

from uniaug_gpu.core import arguments
from uniaug_gpu.runtime import declarations
from uniaug_gpu.runtime.compiler import compile_program
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.module import Augmentation

Steps = Iterable[Callable[..., Any]]
_MOST_ORDERED = 8  # a plan has a place for each of them in each turn


def _as_module(step: Any, place: object) -> nn.Module:
    from uniaug_gpu.interop.of_torchvision import as_listed  # which builds these containers

    if not callable(step) or isinstance(step, type):
        raise TypeError(f"step {place} must be a module or a function, got {step!r}")
    return as_listed(step)


class StepList(nn.ModuleList):
    """Takes functions too, and converts torchvision's transforms, whenever they are added."""

    def _get_name(self) -> str:
        return "ModuleList"  # a run folder holds a digest of how its pipeline prints

    def add_module(self, name: str, module: Any) -> None:
        super().add_module(name, _as_module(module, name))

    def insert(self, index: int, module: Any) -> None:
        super().insert(index, _as_module(module, index))

    def __setitem__(self, index: int, module: Any) -> None:
        super().__setitem__(index, _as_module(module, index))


class _Container(Augmentation):
    def __init__(
        self,
        transforms: Steps,
        declared: Declaration,
        shown: dict[str, Any],
        seed: int | None,
        backend: str,
    ) -> None:
        super().__init__(declared, shown, seed, backend)
        if not isinstance(transforms, Iterable):
            raise TypeError(f"transforms must be a list of steps, got {transforms!r}")
        self.transforms = StepList(transforms)  # type: ignore[arg-type]
        compile_program(self._outline([], self.training))  # raises if a step is out of place

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "transforms" and not isinstance(value, StepList):
            value = StepList(value)
        super().__setattr__(name, value)

    def train(self, mode: bool = True) -> Any:
        """Its steps then follow whichever pipeline calls them, so that they may be shared."""
        ours = [step for step in self.transforms if isinstance(step, Augmentation)]
        already = [step for step in ours if step._has_own_mode and step.training == mode]
        super().train(mode)
        for step in ours:
            step._has_own_mode = step in already
        return self


class Compose(_Container):
    """Applies steps in order, drawing and running for all of them.

    Consecutive built-in steps fuse, with the result that they would give one at a time.
    torchvision's transforms are converted. Any other callable gets the whole batch, must return
    images, and ends a fused run.
    """

    def __init__(
        self, transforms: Steps, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        super().__init__(transforms, Declaration(declarations.CHAIN), {}, seed, backend)


def _at_least_one(transforms: Any) -> Any:
    if not isinstance(transforms, (Sequence, nn.ModuleList)):
        raise TypeError(f"transforms must be a list of steps, got {transforms!r}")
    if len(transforms) == 0:
        raise ValueError("transforms is empty: give at least one")
    return transforms


class RandomApply(_Container):
    """Each image goes through all of `transforms` with probability `p`, and otherwise through
    none. In `.eval()` none does, unless `p` is 1."""

    def __init__(
        self, transforms: Steps, p: float = 0.5, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        p = arguments.number("p", p, 0, 1)
        declared = Declaration(declarations.APPLY, weights=[1 - p, p])
        super().__init__(_at_least_one(transforms), declared, {"p": p}, seed, backend)


class RandomChoice(_Container):
    """Each image goes through one of `transforms`, with weights `p`. All must give one shape.

    In `.eval()` none applies, unless the first sets the size or the dtype. Then that one does.
    """

    def __init__(
        self,
        transforms: Steps,
        p: Sequence[float] | None = None,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        count = len(_at_least_one(transforms))
        given = arguments.listed([1] * count if p is None else p)
        weights = [arguments.number("p", weight, 0, 1e30) for weight in given]
        if len(weights) != count or not sum(weights):
            raise ValueError(f"p must be {count} weights that are not all zero, got {p!r}")
        declared = Declaration(declarations.CHOICE, weights=weights)
        shown = {"p": [weight / sum(weights) for weight in weights]}
        super().__init__(transforms, declared, shown, seed, backend)


class RandomOrder(_Container):
    """Each image goes through all of `transforms`, of which there are up to 8, in its own order.

    `.eval()` keeps the listed order.
    """

    def __init__(
        self, transforms: Steps, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        count = len(_at_least_one(transforms))
        if count > _MOST_ORDERED:
            raise ValueError(f"RandomOrder takes up to {_MOST_ORDERED} steps, got {count}")
        super().__init__(transforms, Declaration(declarations.ORDER), {}, seed, backend)


class MultiView(_Container):
    """Returns a list with one view of the images for each of `transforms`.

    Every view has its own draws, also where a pipeline is listed twice. All read the source where
    it lies. In a `Compose`, the steps after it apply to each view.
    """

    def __init__(
        self, transforms: Steps, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        declared = Declaration(declarations.VIEWS)
        super().__init__(_at_least_one(transforms), declared, {}, seed, backend)
