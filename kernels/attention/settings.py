"""Launch settings, and the rule that gives them wherever no table has an entry."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch

from uniaug_gpu.kernels.attention.layout import CELL, WHOLE_TOKENS

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
MAX_HEAD_SIZE = 128
_CHOICES = {
    "rows": (16, 32, 64),
    "step": (0, 16, 32, 64),
    "edge_step": (0, 16, 32, 64),
    "warps": (1, 2, 4, 8),
    "stages": (1, 2, 3, 4),
    "registers": (0, *range(32, 256, 8), 255),
}


@dataclass(frozen=True)
class Tiles:
    """How one pass is launched."""

    rows: int  # tokens that a program owns
    step: int  # tokens that it visits at a time; 0 selects the kernel that holds a whole head
    edge_step: int = 0  # the step of a separate 16-row program for leading tokens; 0 for none
    warps: int = 4
    stages: int = 1
    registers: int = 0  # a cap for each thread; 0 leaves it to the compiler

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if type(value) is not int or value not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    forward: Tiles
    backward: Tiles
    tensor_cores: bool


class Features(NamedTuple):
    """What a call has beyond self-attention under a mask."""

    unequal: bool = False  # in its numbers of queries and keys
    terms: bool = False  # a bias, or dropout


PLAIN = Features()


def default_settings(
    arch: int, dtype: torch.dtype, tokens: int, head_size: int, turing: bool = False,
    features: Features = PLAIN,
) -> Settings:  # fmt: skip
    """Settings that fit any GPU from sm_75 up. With `turing`, that one has tensor cores too.

    Where the cap is 255 registers, it stops ptxas from spilling a few to raise the occupancy.
    """
    short = tokens <= WHOLE_TOKENS and not features.unequal
    widest_with_edge = 0 if features.terms else 64 if arch == 90 else 32
    if arch < 80 and not turing:
        # Without tensor cores a product keeps its operands in registers, so tiles must be small.
        rows, warps = (32, 2) if head_size <= 16 else (32, 4) if head_size <= 64 else (16, 8)
        forward = backward = Tiles(rows, 16, 16 if head_size <= 32 else 0, warps, registers=255)
    elif dtype == torch.float32:
        # Each operand is split in two, for three TF32 products.
        rows = 64 if head_size <= 32 else 32 if head_size <= 64 else 16
        forward = backward = Tiles(rows, 16, 16 if rows == 64 else 0, registers=255)
    elif short and head_size <= (64 if tokens <= CELL else widest_with_edge):
        rows = 16 if tokens <= 16 else 32 if tokens <= 32 else 64
        forward = backward = Tiles(rows, 0, warps=rows // 16)
    elif head_size > 64:
        forward = Tiles(64, 16 if features.terms else 32, 16, stages=2, registers=255)
        backward = Tiles(32 if turing or features.terms else 64, 16, 16, registers=255)
    elif short or features.terms:
        forward = backward = Tiles(64, 16, 16, stages=2, registers=255)
    elif turing and head_size > 32:
        forward, backward = Tiles(64, 32, 32), Tiles(64, 16, 16, registers=255)
    elif arch not in (80, 90) and head_size > 32:  # a longer backward step spills on these
        forward, backward = Tiles(64, 32, 32, stages=2), Tiles(64, 16, 16, stages=2, registers=255)
    else:
        forward = backward = Tiles(64, 32, 64 if head_size <= 32 else 32, stages=2)
    return Settings(forward, backward, tensor_cores=arch >= 80 or turing)
