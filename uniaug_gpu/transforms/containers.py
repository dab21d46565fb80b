"""A pipeline of steps that draws once and fuses what it can."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.runtime.parts import Part, check_order, leaves
from uniaug_gpu.torch_internals import constant_when_traced, has_forward_hooks


class _Function(nn.Module):
    """Lets a plain callable stand among modules."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, images: Tensor) -> Tensor:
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


class Compose(Augmentation):
    """Applies steps in order, drawing and running for all of them.

    Consecutive built-in steps fuse, with the result that they would give one at a time. Any other
    callable gets the whole batch, must return images, and ends a fused run.
    """

    def __init__(
        self,
        transforms: Iterable[Callable[..., Any]],
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__({}, seed, backend)
        if not isinstance(transforms, Iterable):
            raise TypeError(f"transforms must be a list of steps, got {transforms!r}")
        self.transforms = nn.ModuleList()
        for number, step in enumerate(transforms):
            if not callable(step) or isinstance(step, type):
                raise TypeError(f"step {number} must be a module or a function, got {step!r}")
            self.transforms.append(step if isinstance(step, nn.Module) else _Function(step))
        check_order(self._parts(warns=False))

    def train(self, mode: bool = True) -> Compose:
        super().train(mode)
        for step in self.transforms:
            if isinstance(step, Augmentation):
                step._mode_from_container = True
        return self

    def _parts(self, warns: bool = True) -> list[Part]:
        """The list may have changed since the last call, so it is checked anew."""
        parts: list[Part] = []
        listed: Any = self._modules["transforms"]  # a module's attributes are slow to look up
        for number, step in enumerate(listed._modules.values()):
            if not isinstance(step, Augmentation):
                parts.append(Part(step, None))
                continue
            if step.seed is not None or (step.backend != "auto" and step.backend != self.backend):
                raise ValueError(
                    f"step {number}, {type(step).__name__}, has a seed or backend of its own. "
                    "A Compose draws and runs for its steps: give them to it instead"
                )
            own = step._parts()
            if step.training != self.training and step._mode_from_container and warns:
                if any(part.facts is not None and part.facts.is_random for part in leaves(own)):
                    _warn_of_sharing(type(step).__name__, self.training)
            parts += own if _runs_as_ours(step) else [Part(step, None, own)]
        return parts
