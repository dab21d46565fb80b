"""A study's finished runs by cell, and estimates from their seeds."""

from __future__ import annotations

import collections
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

from uniaug_gpu.experiments.reports.estimates import Estimate
from uniaug_gpu.experiments.studies.design import Cell, Rows, Run
from uniaug_gpu.experiments.training.folder import Record

Measure = Callable[[Record], float | None]  # of a line of results.jsonl
OWN_VARIANCE_SEEDS = 5  # a cell with fewer borrows the variance of its data set and model


def accuracy(row: Record) -> float:
    """In percent, on the test images, or on the validation images if there are none."""
    result = row["result"]
    return 100 * result["val_accuracy" if result["test_accuracy"] is None else "test_accuracy"]


def error_rate(row: Record) -> float:
    return 100 - accuracy(row)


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

    def values(self, cell: Cell, measure: Measure = accuracy) -> list[float]:
        return [value for value in map(measure, self.finished(cell)) if value is not None]

    def _variance(self, cells: Iterable[Cell], measure: Measure) -> tuple[float, int]:
        """Between seeds, pooled over the cells, and its degrees of freedom."""
        groups = [own for cell in cells if len(own := self.values(cell, measure)) > 1]
        freedom = sum(len(own) - 1 for own in groups)
        squares = sum(statistics.variance(own) * (len(own) - 1) for own in groups)
        return squares / max(freedom, 1), freedom

    def combined(
        self, weights: Mapping[Cell, float], measure: Measure = accuracy
    ) -> Estimate | None:
        """A weighted sum of cells' means, or None if one has no finished run."""
        value, shares = 0.0, collections.defaultdict[tuple[Cell, ...], float](float)
        for cell, weight in weights.items():
            if not (own := self.values(cell, measure)):
                return None
            value += weight * statistics.fmean(own)
            family = tuple(other for other in self.cells if other[:2] == cell[:2])
            shares[(cell,) if len(own) >= OWN_VARIANCE_SEEDS else family] += weight**2 / len(own)
        parts = [(share, *self._variance(cells, measure)) for cells, share in shares.items()]
        total = sum(share * variance for share, variance, _ in parts)
        if not (total and all(freedom for *_, freedom in parts)):  # equal scores show no spread
            return Estimate(value)
        # Welch and Satterthwaite's degrees of freedom
        spread = sum((share * variance) ** 2 / freedom for share, variance, freedom in parts)
        return Estimate(value, math.sqrt(total), total**2 / spread)

    def mean(self, cell: Cell, measure: Measure = accuracy) -> Estimate | None:
        return self.combined({cell: 1}, measure)

    def lead(self, cell: Cell, other: Cell, measure: Measure = accuracy) -> Estimate | None:
        return self.combined({cell: 1, other: -1}, measure)

    def text(self, cell: Cell, measure: Measure = accuracy, digits: int = 1) -> str:
        """For a table: "41.2 ± 1.3 (3)", with the count of seeds. Empty if it is not planned."""
        if (mean := self.mean(cell, measure)) is None:
            return "not run" if cell in self.cells and not self.finished(cell) else ""
        return f"{mean.text(digits)} ({len(self.values(cell, measure))})"
