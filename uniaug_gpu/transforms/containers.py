"""A pipeline of steps that draws once and fuses what it can."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from uniaug_gpu.runtime.module import Augmentation, Transform
from uniaug_gpu.transforms.around import Normalize


class _Function(nn.Module):
    """Lets a plain callable stand among modules."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, images: Tensor) -> Tensor:
        return self.function(images)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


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
            if isinstance(step, Augmentation) and (step.seed is not None or step.backend != "auto"):
                raise ValueError(
                    f"step {number}, {type(step).__name__}, has a seed or backend of its own. "
                    "A Compose draws and runs for its steps: give them to it instead"
                )
            self.transforms.append(step if isinstance(step, nn.Module) else _Function(step))
        normalised = False
        for part in self._parts():
            if normalised and isinstance(part, Transform) and part._is_ops:
                raise ValueError(
                    f"{type(part).__name__} needs images in [0, 1], and would get normalised ones: "
                    "put it before Normalize"
                )
            normalised = isinstance(part, Normalize) or (normalised and isinstance(part, Transform))

    def _parts(self) -> list[nn.Module]:
        parts: list[nn.Module] = []
        listed: Any = self._modules["transforms"]  # a module's attributes are slow to look up
        for step in listed._modules.values():
            parts += step._parts() if isinstance(step, Compose) else [step]
        return parts
