"""Steps that move pixels by a 3x3 matrix, most of which keep the size."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from uniaug_gpu.core.forms import Form, Numbers, Size
from uniaug_gpu.core.ops import NAMES
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.kernels.common import codes, matrices
from uniaug_gpu.kernels.common.samplers import Choice, Corners, Insets, Ranges, Sampler

Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Warp(Step):
    """Sampled as Pillow does it. The op of its first slot says how the matrix is made."""

    sampling: int = codes.NEAREST
    fill: Numbers = (0.0,)
    centre: tuple[float, float] | None = None  # (x, y), if not the image's own
    mode: int = codes.CONSTANT
    more: ClassVar[tuple[int, ...]] = ()  # the op of a second slot, for the rest of its values

    @property
    def slots(self) -> int:
        return 1 + len(self.more)

    @property
    def ops(self) -> frozenset[int]:
        return frozenset((self.op, *self.more))

    @property
    def moves(self) -> bool:
        return True

    def for_labels(self) -> Step:
        return replace(self, sampling=codes.NEAREST)

    @property
    def mirrors(self) -> bool:
        return self.mode in codes.MIRRORS

    def may_pad(self, size: Size) -> bool:
        return self.mode == codes.CONSTANT

    def check(self, source: Form) -> None:
        source.stored(self.fill)

    def check_drawn(self, ops: np.ndarray, values: np.ndarray) -> None:
        order = self.op, *self.more
        if ((ops != codes.SKIP) & ((ops != order) | (ops[:, :1] == codes.SKIP))).any():
            raise ValueError(
                f"the plan must hold {' and then '.join(map(NAMES.__getitem__, order))}"
            )


@dataclass(frozen=True)
class Turn(Warp):
    """Pillow's `rotate`, by an angle from one of some ranges."""

    ranges: tuple[Range, ...]
    probability: float = 1.0
    square: bool = False  # other images would lose their ends
    op = codes.ROTATE

    @property
    def is_certain(self) -> bool:
        return self.probability == 1 and len({end for ends in self.ranges for end in ends}) == 1

    def may_pad(self, size: Size) -> bool:
        return super().may_pad(size) and not self.square

    @property
    def choices(self) -> np.ndarray:
        return np.ravel([Choice(self.op, self.probability, *own) for own in self.ranges])

    def check_size(self, size: Size) -> None:
        if self.square and size[0] != size[1]:
            raise ValueError(
                f"RandomRotate90 needs square images, so that all keep one shape, and got {size}. "
                "Put it after a square crop"
            )


@dataclass(frozen=True)
class Affine(Warp):
    """torchvision's `affine`."""

    ranges: tuple[Range, Range, Range, Range]  # of its op's values
    translate: tuple[float, float]  # the most, as shares of the width and the height
    op, more = codes.AFFINE, (codes.SHIFT,)

    @property
    def is_certain(self) -> bool:
        return not any(self.translate) and all(low == high for low, high in self.ranges)

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return (np.abs(values[:, 1, :2]) <= sizes[:, ::-1]).all(1)

    def samplers(self) -> tuple[Sampler, ...]:
        shifts = [(-most, most) for most in (*self.translate, 0, 0)]
        return Ranges.of(self.op, self.ranges), Ranges.of(codes.SHIFT, shifts, in_pixels=True)


@dataclass(frozen=True)
class Stretch(Warp):
    """Albumentations' affine map."""

    ranges: tuple[Range, ...]  # of the values of both its ops
    op, more = codes.STRETCH, (codes.SKEW,)

    def samplers(self) -> tuple[Sampler, ...]:
        return Ranges.of(self.op, self.ranges[:4]), Ranges.of(codes.SKEW, self.ranges[4:])


@dataclass(frozen=True)
class ZoomIn(Warp):
    """Albumentations' perspective."""

    spread: Range
    op, more = codes.TOP_CORNERS, (codes.BOTTOM_CORNERS,)

    def samplers(self) -> tuple[Sampler, ...]:
        (low, high), each = self.spread, enumerate((self.op, *self.more))
        return tuple(Insets(op, link, low, high - low) for link, op in each)


@dataclass(frozen=True)
class Perspective(Warp):
    """Each corner moves inward by up to `distortion` of half the image."""

    distortion: float
    probability: float
    op, more = codes.TOP_CORNERS, (codes.BOTTOM_CORNERS,)

    def samplers(self) -> tuple[Sampler, ...]:
        each = enumerate((self.op, *self.more))
        return tuple(Corners(op, link, self.probability, self.distortion) for link, op in each)

    def fits_drawn(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.all(values.reshape(-1, 8) <= np.tile(sizes[:, ::-1], 4), axis=1)

    def check_drawn(self, ops: np.ndarray, values: np.ndarray) -> None:
        super().check_drawn(ops, values)
        corners = values.reshape(len(values), 8).astype(np.float64)
        for row in np.flatnonzero((ops[:, 0] == self.op) & ~matrices.is_convex(corners.T)):
            raise ValueError(
                f"the perspective of image {row} is degenerate: its corners "
                f"{corners[row].reshape(4, 2).tolist()} must go clockwise round a convex area"
            )
