"""Pipeline steps as plain data: what each draws and how its draws are applied.

A custom op takes only tensors, numbers and strings, so steps travel as a key: the digests of
their contents, joined by "+". Modules register their steps when they are built or unpickled.
"""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import torch

from uniaug_gpu.kernels.common import codes

Size = tuple[int, int]
Numbers = tuple[float, ...]  # one for all channels, or one each


class Choice(NamedTuple):
    """One op with its chance and its magnitudes. `codes` explains the last two fields."""

    op: int
    probability: float = 1.0
    low: float = 0.0
    high: float = 0.0
    mix: int = codes.BETWEEN
    unit: int = codes.AS_IS


Chains = tuple[tuple[Choice, ...], ...]


@dataclass(frozen=True)
class Ops:
    """8-bit ops: `repeats` times, pick one of some chains of `length` choices."""

    chains: Chains = ()
    length: int = 1
    repeats: int = 1
    live: bool = False  # the chains come in a tensor that the module may rewrite
    bilinear: bool = False
    fill: Numbers | None = (0.0,)  # None if no op of the step moves pixels
    hue: bool = False


@dataclass(frozen=True)
class Flip:
    op: int
    probability: float


@dataclass(frozen=True)
class Crop:
    size: Size
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # left, top, right, bottom
    pad_if_needed: bool = False
    mode: int = codes.CONSTANT
    fill: Numbers = (0.0,)
    centred: bool = False


@dataclass(frozen=True)
class ResizedCrop:
    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]
    cubic: bool
    centred: bool = False


@dataclass(frozen=True)
class Lighting:
    matrix: Numbers  # 3x3, from three normal deviates to the offsets of the channels


@dataclass(frozen=True)
class Normalize:
    mean: Numbers
    std: Numbers
    dtype: torch.dtype | None
    channels_last: bool | None


@dataclass(frozen=True)
class Cutout:
    size: Size
    fill: Numbers


@dataclass(frozen=True)
class Erase:
    probability: float
    scale: tuple[float, float]
    ratio: tuple[float, float]
    fill: Numbers


Step = Ops | Flip | Crop | ResizedCrop | Lighting | Normalize | Cutout | Erase

_REGISTERED: dict[str, Step] = {}


def register(step: Step) -> str:
    key = hashlib.blake2b(repr(step).encode(), digest_size=8).hexdigest()
    _REGISTERED[key] = step
    return key


@functools.lru_cache(maxsize=1024)
def steps_of(key: str) -> tuple[Step, ...]:
    return tuple(_REGISTERED[part] for part in key.split("+") if part)


def slots_of(step: Step) -> int:
    if isinstance(step, Ops):
        return step.length * step.repeats
    return 0 if isinstance(step, Normalize) else 1


def is_random(step: Step) -> bool:
    if isinstance(step, (Crop, ResizedCrop)):
        return not step.centred
    return slots_of(step) > 0


def size_after(step: Step, size: Size) -> Size:
    return step.size if isinstance(step, (Crop, ResizedCrop)) else size


def codes_of(step: Step) -> tuple[int, ...]:
    """The built-in ops that a step can replay."""
    if isinstance(step, Ops):
        first = codes.IDENTITY if step.fill is not None else codes.INVERT
        return tuple(range(first, codes.HUE + step.hue))
    if isinstance(step, Flip):
        return (step.op,)
    drawn = {Crop: codes.CROP, ResizedCrop: codes.RESIZED_CROP, Lighting: codes.LIGHTING}
    return () if isinstance(step, Normalize) else (drawn.get(type(step), codes.ERASE),)
