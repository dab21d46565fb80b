"""What every step knows of itself."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from uniaug_gpu.core.forms import Form, Size
from uniaug_gpu.core.sizes import EXACT, Rule, resized
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import CHOICE_WIDTH, Chain, Sampler


@dataclass(frozen=True)
class Step:
    """Fields hold only what JSON can: numbers, strings, None and tuples of those."""

    # The `samplers.Gate`s of the containers that it stands in. If one is shut, it draws SKIP.
    gates: tuple[tuple[Any, ...], ...] = field(default=(), kw_only=True)
    # Whether its `fill` is in 8-bit levels, which `lay_out` turns into the images' own units.
    fill_in_levels: bool = field(default=False, kw_only=True)
    op: ClassVar[int] = codes.SKIP  # what its slot holds when it applies

    @property
    def slots(self) -> int:
        """How many columns of a plan it draws."""
        return 1

    @property
    def ops(self) -> frozenset[int]:
        """The ops that its slots may hold."""
        return frozenset((self.op,))

    @property
    def is_random(self) -> bool:
        return self.slots > 0

    @property
    def moves(self) -> bool:
        """Whether a plan for it may move pixels, so that masks must follow."""
        return False

    @property
    def on_levels(self) -> bool:
        """Whether it is defined on 8-bit levels, to which floats in [0, 1] are rounded."""
        return False

    @property
    def rule(self) -> Rule | None:
        """How it changes sizes, if it does. Such a step cannot be skipped."""
        return None

    @property
    def out_size(self) -> Size | None:
        """The size that it gives every image, if it does."""
        rule = self.rule
        return rule[1:] if rule is not None and rule[0] == EXACT else None

    @property
    def reforms(self) -> bool:
        """Whether its result cannot share a batch with images that skipped it."""
        return self.rule is not None or not self.slots

    @property
    def is_certain(self) -> bool:
        """Whether every image gets the same change, although it takes random numbers."""
        return False

    def in_eval(self) -> Step | None:
        """What stands in for it in `.eval()`, if anything."""
        return self if self.is_certain or not self.is_random else None

    def for_channels(self, channels: int) -> Step:
        """The step as it applies to images with so many."""
        return self

    def for_labels(self) -> Step | None:
        """The step as it applies to a palette's indices, or None if it needs their colours."""
        return None

    def may_pad(self, size: Size) -> bool:
        """Whether its draws may bring in pixels from outside an image of this size."""
        return False

    @property
    def mirrors(self) -> bool:
        """Whether its border may show a mirrored copy of part of the image."""
        return False

    def samplers(self) -> tuple[Sampler, ...]:
        """One for each slot. By default, a uniform pick among its `choices`."""
        return (Chain(link=0, length=1, chains=len(self.choices) // CHOICE_WIDTH),) * self.slots

    @property
    def choices(self) -> np.ndarray:
        """The chains that its `Chain` samplers pick from, as flat numbers."""
        return np.empty(0)

    def result(self, source: Form) -> Form:
        """This may see symbolic sizes."""
        if self.rule is None or source.size is None:
            return source._replace(size=self.out_size or source.size)
        return source._replace(size=resized(self.rule, *source.size))

    def check(self, source: Form) -> None:
        """Raise if it cannot apply to such images, whatever their size."""

    def check_size(self, size: Size) -> None:
        """Raise if it cannot apply to an image of this size."""

    def check_drawn(self, ops: np.ndarray, values: np.ndarray) -> None:
        """Raise if its slots of a given plan make no sense together."""

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Whether each image's (slots, 4) values suit its height and width."""
        return np.ones(len(values), bool)
