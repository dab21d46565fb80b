"""Steps that read other images."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uniaug_gpu.core.forms import Form, Numbers, Size
from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Choice, Ranges, Sampler

_BINS = 1024  # of equal probability, within each of which a share is uniform


def _beta_edges(a: float, b: float) -> np.ndarray:
    """Quantiles of Beta(a, b). Its density is integrated over log odds, where it has no pole."""
    reach = np.arcsinh(40 / min(a, b, 1))
    odds = np.log(a / b) + np.sinh(np.linspace(-reach, reach, 1 << 16))
    logs = -a * np.logaddexp(0, -odds) - b * np.logaddexp(0, odds)
    density = np.exp(logs - logs.max())
    below = np.concatenate([[0], np.cumsum((density[1:] + density[:-1]) * np.diff(odds))])
    shares = np.linspace(0, 1, _BINS + 1).clip(0.1 / _BINS, 1 - 0.1 / _BINS)
    edges = 0.5 + 0.5 * np.tanh(np.interp(shares * below[-1], below, odds) / 2)
    return edges.round(7)  # so that machines agree, whatever the last bits of their exp


@dataclass(frozen=True)
class Mix(Step):
    """Takes a share of each image from its partner, the previous image or clip of the batch."""

    kind: int  # its op
    beta: tuple[float, float] | None  # the share's distribution. With None, the share is 1
    classes: int | None = None  # these two are for the labels
    smoothing: float = 0.0

    @property
    def ops(self) -> frozenset[int]:
        # Exclusive steps run as one, which then has the slots of them all.
        return frozenset((codes.MIXUP, codes.CUTMIX) if self.gates else (self.kind,))

    @cached_property
    def choices(self) -> np.ndarray:
        edges = np.ones(2) if self.beta is None else _beta_edges(*self.beta)
        edges = np.sqrt(edges) if self.kind == codes.CUTMIX else edges
        bins = itertools.pairwise(edges)
        return np.array([Choice(self.kind, 1.0, *ends) for ends in bins], np.float64).ravel()

    def check(self, source: Form) -> None:
        if source.size is None:
            raise ValueError(
                "MixUp and CutMix need images of one size: put a crop or Resize((height, width)) "
                "before them"
            )

    def excludes(self, other: Step) -> bool:
        """Whether it and the step just before it are branches of one choice."""
        return type(other) is Mix and any(
            (back, depth) == (other_back + 1, other_depth) and low >= high
            for back, depth, low, *_ in self.gates
            for other_back, other_depth, _, high, *_ in other.gates
        )


@dataclass(frozen=True)
class Join(Mix):
    """The partner is the same image, as another branch of a container left it."""

    kind: int = codes.BRANCH
    beta: tuple[float, float] | None = None

    @property
    def ops(self) -> frozenset[int]:
        return frozenset((codes.BRANCH,))

    def for_labels(self) -> Step | None:
        return self if self.beta is None else None  # it picks, and does not blend

    def check(self, source: Form) -> None:
        pass


@dataclass(frozen=True)
class Tiles(Step):
    """Four images that meet at a drawn point of a canvas. An image that skips it is centred there.

    It is a segment by itself, which `runtime/mosaic.py` applies.
    """

    size: Size
    fill: Numbers
    op = codes.MOSAIC

    @property
    def moves(self) -> bool:
        return True

    def for_labels(self) -> Step:
        return self

    def may_pad(self, size: Size) -> bool:
        return True

    def samplers(self) -> tuple[Sampler, ...]:
        return (Ranges.of(self.op, [(0.25, 0.75), (0.25, 0.75), (0, 0), (0, 0)]),)
