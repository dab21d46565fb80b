"""Effective additional data: how many more images the baseline would need to tie with a method.

The curve is that of Geiping et al. (2022, arXiv:2210.06441), accuracy = b - a n^-c.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from uniaug_gpu.experiments.reports import Estimate, Sampled

LEAST_SIZES = 4  # one more than the curve's parameters, so that a bad fit shows
DRAWS = 4000
_EXPONENTS = (0.001, 4.0)  # at the low end, the curve is a straight line in log n
_CANDIDATES, _ROUNDS = 17, 6  # each round narrows the exponent's range eightfold


@dataclass(frozen=True)
class Curve:
    """accuracy = ceiling - scale * n ** -exponent. The fields are arrays of one shape."""

    ceiling: np.ndarray
    scale: np.ndarray
    exponent: np.ndarray

    @classmethod
    def fit(cls, sizes: ArrayLike, accuracies: ArrayLike, weights: ArrayLike = 1.0) -> Curve:
        """Weighted least squares, for each (sizes,) row of `accuracies`.

        Given the exponent the fit is linear, so only the exponent is searched.
        """
        n, y = np.asarray(sizes, float), np.asarray(accuracies, float)[..., None, :]
        w = np.broadcast_to(np.asarray(weights, float), n.shape)

        def mean(values: np.ndarray) -> np.ndarray:
            return (values @ w / w.sum())[..., None]

        first, last = np.log(_EXPONENTS)
        centre, reach = np.full((*y.shape[:-1], 1), (first + last) / 2), (last - first) / 2
        for _ in range(_ROUNDS):
            logs = (centre + np.linspace(-reach, reach, _CANDIDATES)[:, None]).clip(first, last)
            x = -(n ** -np.exp(logs))  # (..., candidates, sizes)
            dx, dy = x - mean(x), y - mean(y)
            slope = mean(dx * dy) / mean(dx * dx)
            best = mean((dy - slope * dx) ** 2).argmin(-2, keepdims=True)
            centre, reach = np.take_along_axis(logs, best, -2), 2 * reach / (_CANDIDATES - 1)
        fields = mean(y) - slope * mean(x), slope, np.exp(logs)
        return cls(*(np.take_along_axis(field, best, -2)[..., 0, 0] for field in fields))

    def accuracy(self, size: ArrayLike) -> np.ndarray:
        return self.ceiling - self.scale * np.asarray(size, float) ** -self.exponent

    def size(self, accuracy: ArrayLike) -> np.ndarray:
        """The inverse: infinite from the ceiling up, and NaN if the curve does not rise."""
        with np.errstate(all="ignore"):
            gap = np.maximum(self.ceiling - np.asarray(accuracy, float), 0)
            return np.where(self.scale > 0, (self.scale / gap) ** (1 / self.exponent), np.nan)


@dataclass(frozen=True, eq=False)
class Extra(Sampled):
    """In images. "extrapolated" means that the tie lies outside the sizes that the baseline ran."""

    status: Literal["interpolated", "extrapolated", "undefined"]


class Baseline:
    """The curve through the baseline's mean accuracies by size, and its simulated repeats.

    Each repeat moves the means by their own errors and fits again. Where the means lie further from
    the curve than their errors explain, the errors are scaled up to match.
    """

    def __init__(self, points: Mapping[int, Estimate]) -> None:
        if len(points) < LEAST_SIZES:
            raise ValueError(f"the curve needs {LEAST_SIZES} sizes or more, got {len(points)}")
        self.sizes = list(points)
        values = np.array([point.value for point in points.values()])
        errors = np.array([point.error for point in points.values()])
        known = all(point.freedom and point.error for point in points.values())
        weights = errors**-2 if known else np.ones(len(points))
        self.curve = Curve.fit(self.sizes, values, weights)
        squares = weights @ (values - self.curve.accuracy(self.sizes)) ** 2
        misfit = math.sqrt(max(1, squares / (len(points) - 3))) if known else 1
        generator = np.random.default_rng(0)
        draws = np.stack([point.draws(generator, DRAWS) for point in points.values()], 1)
        self._repeats = Curve.fit(self.sizes, values + misfit * (draws - values), weights)

    def extra(self, size: int, method: Estimate, seed: int = 0) -> Extra:
        """For a method trained on `size` images. Methods that are compared need their own seeds."""
        tie = float(self.curve.size(method.value))
        ties = self._repeats.size(method.draws(np.random.default_rng((1, size, seed)), DRAWS))
        inside = min(self.sizes) <= tie <= max(self.sizes)
        if self.curve.ceiling > 100:  # no accuracy gets there, so it holds only between the sizes
            ties = np.where(ties > max(self.sizes), np.inf, ties) if inside else ties * np.nan
        if not math.isfinite(tie):
            return Extra(tie, ties - size, "undefined")
        return Extra(tie - size, ties - size, "interpolated" if inside else "extrapolated")
