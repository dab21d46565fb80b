"""Pipelines of steps, which draw once and fuse what they can."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import nn

from uniaug_gpu.core import arguments
from uniaug_gpu.core.steps import Join
from uniaug_gpu.images.tv_classes import TARGETS
from uniaug_gpu.runtime.module import Augmentation, Transform
from uniaug_gpu.runtime.parts import Part, chained, check_order, chosen, forked, leaves
from uniaug_gpu.torch_internals import constant_when_traced, has_forward_hooks

Steps = Iterable[Callable[..., Any]]


class Lambda(nn.Module):
    """Lets a function stand among modules. It gets the whole batch, or each image of a list.

    It gets only the images, as tensors, so torchvision's `types` must include those.
    """

    def __init__(self, function: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        if not callable(function):
            raise TypeError(f"Lambda needs a function, got {function!r}")
        if types and all(getattr(own, "__name__", "") in TARGETS for own in types):
            raise ValueError("Lambda gets only the images. Change the targets outside the pipeline")
        self.function = function

    def forward(self, images: Any) -> Any:
        return self.function(images)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


def _runs_as_ours(step: Augmentation) -> bool:
    """Whether calling it would run none of the user's code, so that it can be flattened."""
    kind = type(step)
    if kind.forward is not Augmentation.forward or kind.__call__ is not nn.Module.__call__:
        return False
    return "forward" not in step.__dict__ and not has_forward_hooks(step)


@constant_when_traced
def _warn_of_sharing(name: str, training: bool) -> None:
    own, other = ("train", "eval") if training else ("eval", "train")
    warnings.warn(
        f"this Compose is in .{own}(), but another that shares its {name} has switched that step "
        f"to .{other}(). Give each pipeline its own steps, or call .{own}() on this one again",
        stacklevel=2,
    )


class _Container(Augmentation):
    """A subclass says how the parts of its `transforms` make its own."""

    def __init__(
        self, transforms: Steps, shown: dict[str, Any], seed: int | None, backend: str
    ) -> None:
        super().__init__(shown, seed, backend)
        if not isinstance(transforms, Iterable):
            raise TypeError(f"transforms must be a list of steps, got {transforms!r}")
        self.transforms = nn.ModuleList()
        for number, step in enumerate(transforms):
            if not callable(step) or isinstance(step, type):
                raise TypeError(f"step {number} must be a module or a function, got {step!r}")
            self.transforms.append(step if isinstance(step, nn.Module) else Lambda(step))

    def _check(self) -> None:
        check_order(self._parts(warns=False))

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        for step in self.transforms:
            if isinstance(step, Augmentation):
                step._mode_from_container = True
        return self

    def _takes_arrays(self) -> bool:
        steps = list(self.transforms)[:1]
        return any(isinstance(own, Augmentation) and own._takes_arrays() for own in steps)

    def _of(self, children: list[list[Part]]) -> list[Part]:
        raise NotImplementedError

    def _parts(self, warns: bool = True) -> list[Part]:
        """The list may have changed since the last call, so it is checked anew."""
        children: list[list[Part]] = []
        listed: Any = self._modules["transforms"]  # a module's attributes are slow to look up
        for number, step in enumerate(listed._modules.values()):
            if not isinstance(step, Augmentation):
                children.append([Part(step, None)])
                continue
            if step.seed is not None or (step.backend != "auto" and step.backend != self.backend):
                raise ValueError(
                    f"step {number}, {type(step).__name__}, has a seed or backend of its own. "
                    f"A {type(self).__name__} draws and runs for its steps: give them to it instead"
                )
            own = step._parts()
            if step.training != self.training and step._mode_from_container and warns:
                if any(part.facts is not None and part.facts.is_random for part in leaves(own)):
                    _warn_of_sharing(type(step).__name__, self.training)
            children.append(own if _runs_as_ours(step) else [Part(step, None, own)])
        return self._of(children)


class Compose(_Container):
    """Applies steps in order, drawing and running for all of them.

    Consecutive built-in steps fuse, with the result that they would give one at a time. Any other
    callable gets the whole batch, must return images, and ends a fused run.
    """

    def __init__(
        self, transforms: Steps, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        super().__init__(transforms, {}, seed, backend)
        self._check()

    def _of(self, children: list[list[Part]]) -> list[Part]:
        return chained(children)


def _at_least_one(transforms: Any) -> Any:
    if not isinstance(transforms, (Sequence, nn.ModuleList)):
        raise TypeError(f"transforms must be a list of steps, got {transforms!r}")
    if len(transforms) == 0:
        raise ValueError("transforms is empty: give at least one")
    return transforms


class Choosing:
    """The shares of some branches, as `parts.chosen` takes them."""

    def __init__(self, weights: Sequence[float]) -> None:
        sums = list(itertools.accumulate(weights, initial=0.0))
        self.bounds = [f"{a / sums[-1]!r},{b / sums[-1]!r}" for a, b in itertools.pairwise(sums)]
        self.join = Transform(Join(), {}, None, "auto")

    def parts(self, module: nn.Module, branches: list[list[Part]]) -> list[Part]:
        return chosen(module, branches, self.bounds, self.join)


class RandomApply(_Container):
    """Each image goes through all of `transforms` with probability `p`, and otherwise through
    none. In `.eval()` none does, unless `p` is 1."""

    def __init__(
        self, transforms: Steps, p: float = 0.5, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        p = arguments.number("p", p, 0, 1)
        super().__init__(_at_least_one(transforms), {"p": p}, seed, backend)
        self._choosing, self._is_sure = Choosing([1 - p, p]), p == 1
        self._check()

    def _of(self, children: list[list[Part]]) -> list[Part]:
        parts = chained(children)
        return parts if self._is_sure else self._choosing.parts(self, [[], parts])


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
        weights = [
            arguments.number("p", own, 0, 1e30)
            for own in arguments.listed([1] * count if p is None else p)
        ]
        if len(weights) != count or not sum(weights):
            raise ValueError(f"p must be {count} weights that are not all zero, got {p!r}")
        super().__init__(transforms, {"p": [own / sum(weights) for own in weights]}, seed, backend)
        self._choosing = Choosing(weights)
        self._check()

    def _of(self, children: list[list[Part]]) -> list[Part]:
        return self._choosing.parts(self, children)


class MultiView(_Container):
    """Returns a list with one view of the images for each of `transforms`.

    Every view has its own draws, also where a pipeline is listed twice. All read the source where
    it lies. In a `Compose`, the steps after it apply to each view.
    """

    def __init__(
        self, transforms: Steps, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        super().__init__(_at_least_one(transforms), {}, seed, backend)
        self._check()

    def _of(self, children: list[list[Part]]) -> list[Part]:
        return [forked(self, children, views=True)]
