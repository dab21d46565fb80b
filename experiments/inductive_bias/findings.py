"""The study's results on one data set, looked up by experiment, arm and size."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from uniaug_gpu.experiments.inductive_bias.extra_data import LEAST_SIZES, Baseline, Extra
from uniaug_gpu.experiments.inductive_bias.runs import (
    ADDED_ARMS,
    ARMS,
    GRID,
    Layout,
    Pair,
    pair_arm,
)
from uniaug_gpu.experiments.reports import Estimate, Results
from uniaug_gpu.experiments.reports.results import Measure, accuracy, hardware, training_seconds
from uniaug_gpu.experiments.studies.design import Cell
from uniaug_gpu.experiments.studies.sources import title
from uniaug_gpu.experiments.training.folder import Record

FIRST_ARMS = ("global", "trivial", "local", "sparse", *ADDED_ARMS)
LABELS = {
    "global": "Global (baseline)",
    "trivial": "TrivialAugment, fresh",
    "local": "All local",
    "sparse": "All sparse",
    "equal-steps": "Global, equal steps",
    "trivial-fixed": "TrivialAugment, fixed",
    "uniform": "UniformAugment",
    "band": "All band",
    **{pair_arm(pair): f"Local {pair}" for pair in GRID},
}

# Augmentation takes more steps than the baseline, and is credited only with what it adds to them.
_CREDITED = {"trivial": {"global": 1, "trivial": 1, "equal-steps": -1}}


def credit_label(arm: str) -> str:
    return "TrivialAugment, over equal steps" if arm in _CREDITED else LABELS[arm]


def patches_attended(row: Record) -> float | None:
    return row.get("observed", {}).get("patches_attended")


@dataclass(frozen=True)
class Findings:
    """`chosen` are experiment 3's masks: none while they wait for experiment 2."""

    results: Results
    layout: Layout
    chosen: tuple[Pair, ...]

    @property
    def title(self) -> str:
        return title(self.layout.data)

    @property
    def masks(self) -> list[str]:
        return list(map(pair_arm, self.chosen))

    def cell(self, experiment: int, arm: str, size: int) -> Cell:
        return self.layout.cell(experiment, arm, size)

    def sizes(self, experiment: int, *arms: str) -> list[int]:
        """Those at which the preset has all of these arms."""
        return [
            size
            for size in self.layout.sizes(experiment)
            if all(self.cell(experiment, arm, size) in self.results.cells for arm in arms)
        ]

    def series(self, experiment: int, arm: str, measure: Measure = accuracy) -> dict[int, Estimate]:
        cells = {size: self.cell(experiment, arm, size) for size in self.layout.sizes(experiment)}
        return {n: mean for n, cell in cells.items() if (mean := self.results.mean(cell, measure))}

    def lead(
        self, experiment: int, arm: str, other: str, size: int, measure: Measure = accuracy
    ) -> Estimate | None:
        cells = self.cell(experiment, arm, size), self.cell(experiment, other, size)
        return self.results.lead(*cells, measure)

    def credited_sizes(self, experiment: int, *arms: str) -> list[int]:
        """Those at which the preset has these arms, with the controls that they need."""
        return self.sizes(experiment, *(own for arm in arms for own in _CREDITED.get(arm, [arm])))

    def credited(self, experiment: int, signs: Mapping[tuple[str, int], int]) -> Estimate | None:
        """A sum of the accuracies with which arms are credited, each given by arm and size."""
        weights = collections.Counter[Cell]()
        for (arm, size), sign in signs.items():
            for own, weight in _CREDITED.get(arm, {arm: 1}).items():
                weights[self.cell(experiment, own, size)] += sign * weight
        return self.results.combined({cell: own for cell, own in weights.items() if own})

    def group_lead(
        self, arms: Iterable[str], others: Iterable[str], size: int, measure: Measure = accuracy
    ) -> Estimate | None:
        """In experiment 2, one group's mean less another's."""
        weights: dict[Cell, float] = {}
        for group, sign in ((list(arms), 1), (list(others), -1)):
            weights |= {self.cell(2, arm, size): sign / len(group) for arm in group}
        return self.results.combined(weights, measure)

    @functools.cached_property
    def timed_on(self) -> str | None:
        """Times compare only on one kind of hardware: the one with most of experiment 1's runs."""
        cells = (self.cell(1, arm, size) for arm in FIRST_ARMS for size in self.layout.sizes(1))
        used = collections.Counter(hardware(r) for c in cells for r in self.results.finished(c))
        return max(used, key=used.__getitem__, default=None)

    def log_seconds(self, row: Record) -> float | None:
        return math.log(training_seconds(row)) if hardware(row) == self.timed_on else None

    @functools.cached_property
    def baseline(self) -> Baseline | None:
        points = self.series(3, "global")
        return Baseline(points) if len(points) >= LEAST_SIZES else None

    def extra(self, arm: str, size: int) -> Extra | None:
        mean = self.credited(3, {(arm, size): 1})
        if self.baseline is None or mean is None:
            return None
        return self.baseline.extra(size, mean, list(ARMS).index(arm))
