"""A study's finished runs by cell, and estimates from their seeds."""

from __future__ import annotations

import collections
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from uniaug_gpu.experiments.reports.estimates import Estimate
from uniaug_gpu.experiments.studies.design import Cell, Rows, Run
from uniaug_gpu.experiments.training.folder import Record

Measure = Callable[[Record], float | None]  # of a line of results.jsonl
OWN_VARIANCE_SEEDS = 5  # a cell with fewer borrows the variance of its data set and model
_NO_SPREAD = 1e-18  # scores that happen to tie do not show that there is no noise


def accuracy(row: Record) -> float:
    """In percent, on the test images, or on the validation images if there are none."""
    result = row["result"]
    return 100 * result["val_accuracy" if result["test_accuracy"] is None else "test_accuracy"]


def error_rate(row: Record) -> float:
    return 100 - accuracy(row)


def training_seconds(row: Record) -> float:
    """At the speed of the run's median epoch, so that compiling and pauses count little."""
    result = row["result"]
    return result["steps"] * result["batch_size"] / result["images_per_second"]


def hardware(row: Record) -> str:
    result = row["result"]
    threads = f", {result['threads']} thread(s)" if result["device"] == "cpu" else ""
    return f"{result['device_name']}{threads}, {result['precision']}"


class Results:
    def __init__(self, runs: Sequence[Run], rows: Rows) -> None:
        self.runs = runs
        self.rows = {run.name: rows[run.name] for run in runs if run.name in rows}
        self.cells: dict[Cell, list[Run]] = {}
        for run in runs:
            self.cells.setdefault(run.cell, []).append(run)

    def finished(self, cell: Cell) -> list[Record]:
        return [self.rows[run.name] for run in self.cells.get(cell, ()) if run.name in self.rows]

    def _by_seed(self, cell: Cell, measure: Measure) -> dict[int, float]:
        runs = (run for run in self.cells.get(cell, ()) if run.name in self.rows)
        found = {run.config.seed: measure(self.rows[run.name]) for run in runs}
        return {seed: value for seed, value in found.items() if value is not None}

    def values(self, cell: Cell, measure: Measure = accuracy) -> list[float]:
        return list(self._by_seed(cell, measure).values())

    def _pooled(self, like: Cell, measure: Measure, *, paired: bool) -> tuple[float, int]:
        """The variance of one run among those of a model and data set, and its degrees of freedom.

        It is what the cells' means leave unexplained, or if `paired`, those and the seeds' effects.
        """
        blocks = collections.defaultdict[int | None, list[tuple[Cell, int, float]]](list)
        for cell in self.cells:
            if cell[:2] == like[:2]:
                blocks[cell.samples] += [
                    (cell, *run) for run in self._by_seed(cell, measure).items()
                ]
        squares, freedom = 0.0, 0
        for block in filter(None, blocks.values()):
            cells, seeds, values = zip(*block, strict=True)
            factors = (cells, seeds) if paired else (cells,)
            columns = [[own == level for own in f] for f in factors for level in dict.fromkeys(f)]
            design = np.array(columns, float).T
            effects, _, rank, _ = np.linalg.lstsq(design, values, rcond=None)
            squares += float(((design @ effects - values) ** 2).sum())
            freedom += len(values) - int(rank)
        return squares / max(freedom, 1), freedom

    def combined(
        self, weights: Mapping[Cell, float], measure: Measure = accuracy
    ) -> Estimate | None:
        """A weighted sum of the means of one model's cells, or None if runs are lacking.

        Cells of one size share their subsets and first weights, so they are combined seed by seed,
        over the seeds that all of them have. Sizes count as independent.
        """
        value, parts, borrowed = 0.0, [], collections.defaultdict[bool, float](float)
        for size in dict.fromkeys(cell.samples for cell in weights):
            block = [
                (w, self._by_seed(c, measure)) for c, w in weights.items() if c.samples == size
            ]
            seeds = [seed for seed in block[0][1] if all(seed in own for _, own in block)]
            if not seeds:
                return None
            sums = [sum(weight * own[seed] for weight, own in block) for seed in seeds]
            value += statistics.fmean(sums)
            if len(sums) >= OWN_VARIANCE_SEEDS:
                parts.append((statistics.variance(sums) / len(sums), len(sums) - 1))
            else:
                cancels = abs(sum(weight for weight, _ in block)) < 1e-9
                borrowed[cancels] += sum(weight**2 for weight, _ in block) / len(sums)
        for paired, share in borrowed.items():
            variance, freedom = self._pooled(next(iter(weights)), measure, paired=paired)
            parts.append((share * variance, freedom))
        total = sum(variance for variance, _ in parts)
        if total < _NO_SPREAD or not all(freedom for _, freedom in parts):
            return Estimate(value)
        # Welch and Satterthwaite's degrees of freedom
        return Estimate(value, math.sqrt(total), total**2 / sum(v**2 / f for v, f in parts))

    def mean(self, cell: Cell, measure: Measure = accuracy) -> Estimate | None:
        return self.combined({cell: 1}, measure)

    def lead(self, cell: Cell, other: Cell, measure: Measure = accuracy) -> Estimate | None:
        return self.combined({cell: 1, other: -1}, measure)

    def text(self, cell: Cell, measure: Measure = accuracy, digits: int = 1) -> str:
        """For a table: "41.2 ± 1.3 (3)", with the count of seeds. Empty if it is not planned."""
        if (mean := self.mean(cell, measure)) is None:
            return "not run" if cell in self.cells and not self.finished(cell) else ""
        return f"{mean.text(digits)} ({len(self.values(cell, measure))})"
