"""Numbers with their uncertainty."""

from __future__ import annotations

import importlib.util
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95
LEAST_SEEDS = 3  # two that happen to agree would give a narrow interval
_NO_SPREAD = 1e-9  # scores that happen to tie do not show that there is no noise


def check_scipy() -> None:
    if importlib.util.find_spec("scipy") is None:
        raise ValueError('reports need SciPy: pip install ".[studies]", or pip install scipy')


def together(intervals: int) -> float:
    """Bonferroni's confidence for each of some intervals that must hold together."""
    return 1 - (1 - CONFIDENCE) / max(intervals, 1)


@dataclass(frozen=True)
class Estimate:
    """A value with a standard error of `freedom` degrees of freedom. With 0, it has no interval."""

    value: float
    error: float = math.inf
    freedom: float = 0
    seeds: int | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> Estimate:
        """The mean of one value for each seed."""
        mean, count = statistics.fmean(values), len(values)
        if count < LEAST_SEEDS or (spread := statistics.stdev(values)) < _NO_SPREAD:
            return cls(mean, seeds=count)
        return cls(mean, spread / math.sqrt(count), count - 1, count)

    def reach(self, confidence: float = CONFIDENCE) -> float:
        """Half the width of Student's interval."""
        if not self.freedom:
            return math.inf
        from scipy.special import stdtrit  # an extra, which a run's own plots do without

        return self.error * float(stdtrit(self.freedom, (1 + confidence) / 2))

    def interval(self, confidence: float = CONFIDENCE) -> tuple[float, float]:
        reach = self.reach(confidence)
        return self.value - reach, self.value + reach

    def draws(self, generator: np.random.Generator, count: int) -> np.ndarray:
        if not self.freedom:
            return np.full(count, np.nan)
        return self.value + self.error * generator.standard_t(self.freedom, count)

    def text(self, digits: int = 1) -> str:
        spread = f" ± {self.reach():,.{digits}f}" if self.freedom else ""
        return f"{self.value:,.{digits}f}{spread}"


@dataclass(frozen=True, eq=False)
class Sampled:
    """A value with simulated repeats. A repeat that is NaN could have been anything."""

    value: float
    draws: np.ndarray

    def interval(self, confidence: float = CONFIDENCE) -> tuple[float, float]:
        unknown, tail = np.isnan(self.draws), int(len(self.draws) * (1 - confidence) / 2)
        low = np.sort(np.where(unknown, -np.inf, self.draws))[tail]
        high = np.sort(np.where(unknown, np.inf, self.draws))[-1 - tail]
        return float(low), float(high)
