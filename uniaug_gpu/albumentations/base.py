"""What all transforms share, and the base of those that are a few of our own steps."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, dataclass_transform

import torch

from uniaug_gpu.albumentations import samples
from uniaug_gpu.albumentations.arguments import mask_fill
from uniaug_gpu.albumentations.running import USUAL, Offsets, Runner
from uniaug_gpu.albumentations.samples import Sample
from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.kernels.formulas.tracing import Pixel
from uniaug_gpu.runtime import declarations
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.transforms.containers import Compose
from uniaug_gpu.transforms.formulas import Parameters, traced

Parts = Sequence[steps.Step | Augmentation]


class Ported(Augmentation):
    """A step or a container, which prints as the transform that it stands for."""

    def __init__(self, declared: Declaration, children: Sequence[Augmentation] = ()) -> None:
        super().__init__(declared, {}, None, "auto")
        self._declared, self._hidden_steps, self.text = (
            declared.text,
            tuple(children),
            declared.name,
        )

    def __repr__(self) -> str:
        return self.text


def joined(kind: str, children: Sequence[Augmentation], **declared: Any) -> Ported:
    """These were written for one image, so their branches may give any sizes."""
    return Ported(Declaration(kind, sizes_may_differ=True, **declared), children)


def any_of(children: Sequence[Augmentation]) -> Ported:
    return joined(declarations.CHOICE, children, weights=[1] * len(children))


def new_seed() -> int:
    """From torch's generator, which differs between a `DataLoader`'s workers."""
    return int(torch.randint(2**62, (), device="cpu"))


class BasicTransform:
    """Call it with arrays by name, or list it in a `Compose`, ours or this package's."""

    p: float
    _is_built_in: ClassVar[bool] = False  # all of it is done by our steps

    def _apply_to(self, sample: Sample) -> None:
        raise NotImplementedError

    def _as_certain_step(self) -> Augmentation:
        raise NotImplementedError

    @property
    def _chance(self) -> float:
        return self.p

    def _run(self, sample: Sample, force: bool = False) -> None:
        if force or sample.random.random() < self._chance:
            self._apply_to(sample)

    def _as_step(self, force: bool = False) -> Augmentation:
        chance = 1 if force else self._chance
        step = joined(declarations.APPLY, [self._as_certain_step()], weights=[1 - chance, chance])
        step.text = repr(self)
        return step

    def batched(self) -> Compose:
        """The same as a `uniaug_gpu.Compose`, for whole batches of tensors on any device."""
        return Compose([self._as_step()])

    def __call__(self, *unnamed: Any, force_apply: bool = False, **data: Any) -> dict[str, Any]:
        if unnamed:
            raise KeyError("pass arrays by name, as in transform(image=array), or use batched()")
        return self._call(data, force_apply)

    def _call(self, data: dict[str, Any], force: bool) -> dict[str, Any]:
        sample = samples.take(data, {}, {}, new_seed())
        self._run(sample, force)
        return samples.give(sample)


@dataclass_transform(eq_default=False, frozen_default=True)
class BuiltIn(BasicTransform):
    """A subclass is a frozen dataclass of its arguments, with a `_build` that makes its steps."""

    _is_built_in = True
    _offsets: ClassVar[Offsets] = USUAL

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith(__package__):
            raise TypeError(
                f"{cls.__name__} cannot change a built-in transform, which runs in the kernels. "
                "Derive it from ImageOnlyTransform or DualTransform"
            )
        dataclasses.dataclass(frozen=True, eq=False)(cls)

    def __post_init__(self) -> None:
        arguments.number("p", self.p, 0, 1)
        self._as_certain_step()

    def _build(self) -> Parts:
        raise NotImplementedError

    def _part(self, step: steps.Step | Augmentation) -> Augmentation:
        if isinstance(step, Augmentation):
            return step
        fill = mask_fill(getattr(self, "fill_mask", 0)) if step.may_pad((1, 1)) else None
        fills: dict[str, Any] = {"named_mask_fill": fill, "positional_mask_fill": fill}
        name, text = type(self).__name__, segment_text([step])
        return Ported(Declaration(declarations.STEP, name, text, **fills))

    def _in_turn(self, *parts: steps.Step | Augmentation) -> Augmentation:
        return joined(declarations.CHAIN, [*map(self._part, parts)])

    @functools.cached_property
    def _module(self) -> Augmentation:
        return self._in_turn(*self._build())

    @functools.cached_property
    def _runner(self) -> Runner:
        return Runner(self._module, self._offsets)

    def _as_certain_step(self) -> Augmentation:
        return self._module

    def _apply_to(self, sample: Sample) -> None:
        self._runner(sample)


def on_values(
    body: Callable[..., Any], drawn: Parameters | None = None, **fields: Any
) -> steps.Step:
    """The step `body(value, pixel, **drawn)`, on stored numbers."""

    def outputs(pixel: Pixel, /, **values: Any) -> list[Any]:
        return [body(pixel.channels[0], pixel, **values)]

    return steps.Pointwise(*traced(outputs, drawn), counts_levels=True, **fields)


def on_colours(
    body: Callable[..., Sequence[Any]],
    drawn: Parameters | None = None,
    *,
    skips_grey: bool = False,
    **fields: Any,
) -> steps.Step:
    """The step `body((red, green, blue), pixel, **drawn)`. A grey counts as all three."""

    def on_grey(pixel: Pixel, /, **values: Any) -> Sequence[Any]:
        grey = pixel.channels[:1]
        return grey if skips_grey else body(grey * 3, pixel, **values)[:1]

    formula, ranges = traced(
        lambda pixel, /, **values: body(pixel.channels, pixel, **values), drawn
    )
    grey, _ = traced(on_grey, drawn)
    return steps.Pointwise(formula, ranges, counts_levels=True, grey=grey, **fields)


def by_channel(pixel: Pixel, values: Sequence[Any]) -> Any:
    """The one for the channel in hand. A single value serves all."""
    chosen = values[0]
    for channel, value in enumerate(values[1:], 1):
        chosen = torch.where(pixel.channel == channel, value, chosen)
    return chosen
