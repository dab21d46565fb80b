"""What the attention tuner searches: the shapes, and the candidates of each round."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch

from uniaug_gpu.kernels.attention.layout import WHOLE_TOKENS
from uniaug_gpu.kernels.attention.settings import Tiles, default_settings

PASSES = ("forward", "backward")
# The most registers with which one more program of four warps fits on a multiprocessor.
_REGISTER_CAPS = (168, 128, 96, 80, 72, 64, 56, 48)


@dataclass(frozen=True)
class Shape:
    dtype: torch.dtype
    side: int
    head_size: int
    masked: bool = True

    @property
    def tokens(self) -> int:
        return self.side * self.side + 1

    @property
    def model(self) -> Shape:
        """The shape whose result this one starts from: itself, if it is searched in full."""
        if self.dtype == torch.bfloat16:
            return replace(self, dtype=torch.float16)
        return replace(self, masked=True, head_size=max(self.head_size, 32))

    def __str__(self) -> str:
        kind = str(self.dtype).removeprefix("torch."), "masked" if self.masked else "no mask"
        return f"{self.tokens} tokens, head size {self.head_size}, {', '.join(kind)}"


@dataclass(frozen=True)
class Trial:
    """What a candidate with the right output cost."""

    microseconds: float
    registers: int
    spills: bool

    def __str__(self) -> str:
        return f"{self.microseconds} us, {self.registers} registers{', spills' * self.spills}"


@dataclass
class Search:
    """One pass of one shape. A candidate that failed has None."""

    shape: Shape
    direction: str
    arch: int
    turing: bool = False  # whether sm_75's tensor cores take this shape
    trials: dict[Tiles, Trial | None] = field(default_factory=dict)

    @property
    def default(self) -> Tiles:
        shape = self.shape
        settings = default_settings(
            self.arch, shape.dtype, shape.tokens, shape.head_size, self.turing
        )
        return getattr(settings, self.direction)

    @property
    def tensor_cores(self) -> bool:
        return self.arch >= 80 or self.turing

    @property
    def settled(self) -> bool:
        """Whether some candidate is right and does not spill."""
        return any(trial and not trial.spills for trial in self.trials.values())

    def best(self, spills: bool = False) -> tuple[Tiles, Trial]:
        """The fastest so far. One that spills counts only if asked for, or if all do."""
        passed = [(tiles, trial) for tiles, trial in self.trials.items() if trial]
        if not passed:
            raise RuntimeError(f"no {self.direction} kernel works for {self.shape}; see the log")
        return min(passed, key=lambda p: (p[1].spills and not spills, p[1].microseconds))


def shapes(arch: int, quick: bool) -> list[Shape]:
    """The quick ones are those of the ViT presets in mixed precision."""
    sizes = {torch.float16: [(8, 32), (8, 16)]}
    if not quick:
        sizes[torch.float16] += [(14, 32), (14, 64), (8, 64), (16, 32), (16, 64), (32, 64)]
        sizes[torch.float32] = [(8, 32), (8, 16), (14, 64)]
    if arch >= 80:
        sizes[torch.bfloat16] = sizes[torch.float16]
    return [
        Shape(dtype, side, head_size, masked)
        for dtype, listed in sizes.items()
        for side, head_size in listed
        for masked in (True, False)
    ]


def tile_shapes(search: Search) -> list[Tiles]:
    shape, short = search.shape, search.shape.tokens <= WHOLE_TOKENS
    narrow = not search.tensor_cores or shape.dtype == torch.float32  # operands stay in registers
    if narrow:
        sizes = [(64, 16, 4), (64, 16, 8), (32, 16, 2), (32, 16, 4), (16, 16, 1), (16, 16, 2)]
        sizes += [] if short else [(64, 32, 4)]
    elif short:
        sizes = [(64, 16, 4), (32, 16, 1), (16, 16, 1)]
    else:
        sizes = [(64, 16, 4), (64, 32, 4), (64, 64, 4), (64, 32, 2), (32, 32, 1), (32, 32, 2)]
    found = [
        Tiles(height, step, 16 if short or narrow else 32, warps, 1 if narrow else 2)
        for height, step, warps in sizes
        if height * shape.head_size <= 32 * warps * (16 if narrow else 32)  # sums for each thread
    ]
    found = [replace(tiles, edge_step=0) if tiles.rows == 16 else tiles for tiles in found]
    whole = [Tiles(64, 0, warps=warps) for warps in ((4,) if narrow else (2, 4))]
    return [search.default, *found, *(whole if short and search.tensor_cores else [])]


def pipelines(search: Search) -> list[Tiles]:
    tiles = search.best(spills=True)[0]
    if not tiles.step:
        return []
    stages = (1, 2) if search.arch < 80 or search.shape.dtype == torch.float32 else (1, 2, 3)
    edges = (0, 16) if search.shape.tokens <= WHOLE_TOKENS else (0, 32, 64)
    found = [replace(tiles, stages=count) for count in stages]
    return found + [replace(tiles, edge_step=step) for step in edges if tiles.rows > 16 or not step]


def register_caps(search: Search) -> list[Tiles]:
    tiles, trial = search.best(spills=True)
    if trial.spills:  # ptxas may spill a few to raise the occupancy, which a high cap stops
        return [replace(tiles, registers=255)]
    caps = [cap for cap in _REGISTER_CAPS if cap < trial.registers]
    return [replace(tiles, registers=cap) for cap in caps[:2]]
