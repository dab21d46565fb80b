"""What every step knows of itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from uniaug_gpu.core.forms import Form, Size
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Sampler


@dataclass(frozen=True)
class Step:
    """Fields hold only what JSON can: numbers, strings, None and tuples of those."""

    op: ClassVar[int] = codes.SKIP  # what its slot holds when it applies
    takes_lists: ClassVar[bool] = False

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
    def draws_moves(self) -> bool:
        """Whether its own draws may."""
        return self.moves

    @property
    def out_size(self) -> Size | None:
        """The size that it gives every image, if it does. Such a step cannot be skipped."""
        return None

    def in_eval(self) -> Step | None:
        """What stands in for it in `.eval()`, if anything."""
        return None if self.is_random else self

    def samplers(self, source: Form) -> tuple[Sampler, ...]:
        """One for each slot."""
        raise NotImplementedError

    @property
    def choices(self) -> np.ndarray:
        """The chains that its `Chain` samplers pick from, as flat numbers."""
        return np.empty(0)

    def result(self, source: Form) -> Form:
        """This may see symbolic sizes, so it compares none."""
        return source._replace(size=self.out_size or source.size)

    def check(self, source: Form) -> None:
        """Raise if it cannot apply to such images."""
