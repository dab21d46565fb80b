"""The step of 8-bit ops."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from uniaug_gpu.core.forms import Form, Numbers, Size
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Chain, Choice, Sampler

Chains = tuple[tuple[Choice, ...], ...]


@dataclass(frozen=True)
class LevelOps(Step):
    """8-bit ops: `repeats` times, pick one of some chains of `length` choices.

    A float image that draws an op is rounded to levels first, unless the step is `precise`.
    """

    chains: Chains = ()
    length: int = 1
    repeats: int = 1
    live: bool = False  # the chains come in a tensor that the module may rewrite
    bilinear: bool = False
    fill: Numbers | None = None  # None for a step that refuses ops that move pixels
    replays: tuple[int, ...] = ()  # ops of `codes.BY_PIXEL` that only a given plan names
    bicubic: bool = False
    always: bool = False  # its one chain has no chance in it, so it stays on in `.eval()`
    channels: int | None = None  # of the result, which the ops have made grey
    precise: bool = False  # on all but 8-bit colour, its ops are those of `core/precise.py`

    def __post_init__(self) -> None:
        chains = tuple(tuple(Choice(*choice) for choice in chain) for chain in self.chains)
        object.__setattr__(self, "chains", chains)

    @property
    def slots(self) -> int:
        return self.length * self.repeats

    @cached_property
    def ops(self) -> frozenset[int]:
        named = {*self.replays, *(choice.op for chain in self.chains for choice in chain)}
        if self.precise:
            return frozenset(named)
        return (codes.COMMON if self.moves else codes.COMMON - codes.MOVES) | (
            codes.BY_PIXEL & named
        )

    @property
    def moves(self) -> bool:
        return self.fill is not None

    @cached_property
    def is_certain(self) -> bool:
        choices = [choice for chain in self.chains for choice in chain]
        are_fixed = all(choice.probability == 1 and choice.low == choice.high for choice in choices)
        return len(self.chains) == 1 and are_fixed and codes.CUTOUT not in {c.op for c in choices}

    def may_pad(self, size: Size) -> bool:
        is_open = self.live or not self.chains  # its ops come from elsewhere
        return self.moves and (is_open or self._draws_padding)

    @cached_property
    def _draws_padding(self) -> bool:
        return any(choice.op in codes.PADS for chain in self.chains for choice in chain)

    def most_drawn(self, ops: frozenset[int]) -> int:
        """The most slots of one image that its own draws may fill with any of these ops."""
        counts = (sum(choice.op in ops for choice in chain) for chain in self.chains)
        return self.slots if self.live else self.repeats * max(counts, default=0)

    @property
    def sampling(self) -> int:
        return codes.CUBIC if self.bicubic else codes.LINEAR if self.bilinear else codes.NEAREST

    @property
    def is_random(self) -> bool:
        return self.slots > 0 and not self.always

    @property
    def reforms(self) -> bool:
        return self.channels == 1

    def result(self, source: Form) -> Form:
        channels = self.channels or source.channels
        return source._replace(
            channels=channels, channels_last=source.channels_last and channels > 1
        )

    def samplers(self) -> tuple[Sampler, ...]:
        links = [
            Chain(n, self.length, len(self.chains), live=self.live) for n in range(self.length)
        ]
        return tuple(links * self.repeats)

    @cached_property
    def choices(self) -> np.ndarray:
        return np.array(self.chains, np.float64).ravel()

    @cached_property
    def _largest_shear(self) -> float:
        shears = [c for chain in self.chains for c in chain if c.op in codes.SHEARS]
        return max((max(-c.low, c.high) for c in shears), default=0)

    def keeps_precision(self, source: Form) -> bool:
        return self.precise and not (source.dtype == torch.uint8 and source.channels in (1, 3))

    def check(self, source: Form) -> None:
        if self.keeps_precision(source):
            if source.channels not in (1, 3) and self.ops & codes.NEED_COLOUR:
                raise ValueError(
                    "saturation, hue and greyscale need 1 or 3 channels, and got "
                    f"{source.channels} channels. Brightness and contrast take any number"
                )
            return
        source.check_colour("each op of a policy")
        source.check_fill(self.fill or ())
        source.stored(self.fill or (0.0,))

    def check_size(self, size: Size) -> None:
        check_shear(self._largest_shear, size)


def check_shear(factor: float, size: Size) -> None:
    """Pillow leaves fixed point once a corner maps 32,768 pixels away, and we cannot follow."""
    if factor > 1 and max(size) * (1 + factor) >= 32768:
        raise ValueError(
            f"a shear magnitude of {factor:g} is too large for images of {size}: "
            f"it must be below {32768 / max(size) - 1:g}"
        )
