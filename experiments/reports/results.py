"""A study's finished runs by cell, and estimates from their seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from uniaug_gpu.experiments.reports.estimates import Estimate
from uniaug_gpu.experiments.studies.design import Cell, Rows, Run
from uniaug_gpu.experiments.training.folder import Record

Measure = Callable[[Record], float | None]  # of a line of results.jsonl


def accuracy(row: Record) -> float:
    """In percent, on the test images, or on the validation images if there are none."""
    result = row["result"]
    return 100 * result["val_accuracy" if result["test_accuracy"] is None else "test_accuracy"]


def loss(row: Record) -> float | None:
    """The mean cross-entropy, on the same images."""
    result = row["result"]
    return result.get("val_loss" if result["test_accuracy"] is None else "test_loss")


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


def _seeds_label(seeds: tuple[int, ...]) -> str:
    """A count stands for the first seeds. Shards can finish others first, so those are listed."""
    if seeds == tuple(range(len(seeds))):
        return str(len(seeds))
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"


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

    def combined(
        self, weights: Mapping[Cell, float], measure: Measure = accuracy
    ) -> Estimate | None:
        """A weighted sum of some cells' means, or None if runs are lacking.

        It is taken seed by seed, over the seeds that all the cells have. Its error comes from the
        spread of those sums alone, since other arms may vary differently.
        """
        scores = [(weight, self._by_seed(cell, measure)) for cell, weight in weights.items()]
        seeds = [seed for seed in scores[0][1] if all(seed in own for _, own in scores)]
        sums = [sum(weight * own[seed] for weight, own in scores) for seed in seeds]
        return Estimate.of(sums) if sums else None

    def mean(self, cell: Cell, measure: Measure = accuracy) -> Estimate | None:
        return self.combined({cell: 1}, measure)

    def lead(self, cell: Cell, other: Cell, measure: Measure = accuracy) -> Estimate | None:
        return self.combined({cell: 1, other: -1}, measure)

    def text(
        self, cell: Cell, measure: Measure = accuracy, digits: int = 1, among: Iterable[Cell] = ()
    ) -> str:
        """For a table: "41.2 ± 1.3 (3)", with the count of seeds. Empty if it is not planned.

        Where a cell `among` the table's lacks some of these seeds, the mean without them follows.
        So the entries with one count subtract to give the lead.
        """
        if not (own := self._by_seed(cell, measure)):
            return "not run" if cell in self.cells and not self.finished(cell) else ""
        others = (self._by_seed(other, measure) for other in (cell, *among))
        shared = dict.fromkeys(tuple(seed for seed in own if seed in other) for other in others)
        return "; ".join(
            f"{Estimate.of([own[seed] for seed in seeds]).text(digits)} ({_seeds_label(seeds)})"
            for seeds in sorted(filter(None, shared), key=len, reverse=True)
        )
