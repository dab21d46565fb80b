"""The parts of every report: what has run and where, how intervals are made, what has not run."""

from __future__ import annotations

import collections
import statistics

from uniaug_gpu.experiments.reports.estimates import LEAST_SEEDS
from uniaug_gpu.experiments.reports.page import Page
from uniaug_gpu.experiments.reports.results import Results, hardware, loss, training_seconds
from uniaug_gpu.experiments.studies.design import Setup
from uniaug_gpu.experiments.training.scores import account
from uniaug_gpu.markdown import Marked

_PRESETS = {
    "quick": "It only checks that the study runs: its models are too briefly trained to show "
    "anything about the claims.",
    "cpu": "It is a reduction, so a verdict holds for its small models and short runs, and not for "
    "the published setting.",
    "small": "It is a reduction that spends its runs on the headline claims, so a verdict holds "
    "for its small models and data, and not for the published setting.",
    "paper": "It is the published setting, with our choices where that is left open.",
}
_COLUMNS = (
    *("test_accuracy", "val_accuracy", "train_accuracy", "test_loss", "train_samples"),
    *("val_samples", "test_samples", "epochs", "steps", "train_seconds", "images_per_second"),
)


def opening(page: Page, setup: Setup, results: Results) -> None:
    page.heading(1, f"{setup.study}, {setup.preset} preset")
    done, planned = len(results.rows), len(results.runs)
    rest = " The rest are listed at the end." if done < planned else ""
    page.text(
        f"{done} of the preset's {planned} runs have finished.{rest} {_PRESETS[setup.preset]}"
    )
    seconds = collections.defaultdict(list)
    for row in results.rows.values():
        where = hardware(row), row["result"]["versions"]["torch"]
        seconds[where].append(training_seconds(row))
    if seconds:
        lines = [(*where, len(own), f"{sum(own) / 60:,.1f}") for where, own in seconds.items()]
        page.table(
            ("Hardware", "torch", "Runs", "Minutes of training, at median epoch speeds"), lines
        )
    accounts = {
        row["settings"]["data"]: sentences
        for row in results.rows.values()
        if (sentences := " ".join(account(row["result"])))
    }
    for data, sentences in accounts.items():
        page.text(f"In {data}: {sentences}")


def _record(page: Page, results: Results) -> None:
    for run in results.runs:
        row = results.rows.get(run.name)
        page.record(
            "runs",
            **run.cell._asdict(),
            seed=run.config.seed,
            status="finished" if row else "not run",
            **{name: row and row["result"].get(name) for name in _COLUMNS},
            hardware=row and hardware(row),
        )
    for cell, runs in results.cells.items():
        values, mean = results.values(cell), results.mean(cell)
        low, high = mean.interval() if mean and mean.freedom else (None, None)
        page.record(
            "cells",
            **cell._asdict(),
            **{"seeds": len(values), "planned_seeds": len(runs)},
            **{"accuracy_percent": mean and mean.value, "low": low, "high": high},
            seed_deviation=statistics.stdev(values) if len(values) > 1 else None,
            loss=(mean_loss := results.mean(cell, loss)) and mean_loss.value,
        )


def closing(page: Page, setup: Setup, results: Results) -> None:
    page.heading(2, "Intervals and verdicts")
    page.text(
        "A table's entry is a mean, ± its 95% Student interval, with the number of seeds in "
        "brackets. Error bars are the same intervals. A seed sets the training subset, the first "
        "weights and every draw, so two arms are compared seed by seed, over the seeds that both "
        "have. Where an arm has more seeds than another in its table, its mean on the fewer "
        "follows, so that entries with one count subtract. An interval comes from the spread of "
        f"its own runs alone, and needs {LEAST_SEEDS} seeds. Every run is scored once, after its "
        "last epoch, on the same images. The intervals leave out the luck of those images. Test "
        "loss is the mean cross-entropy."
    )
    page.text(
        "A claim is supported if all its intervals lie where it says, contradicted if one lies "
        "wholly elsewhere, and otherwise undecided. Such a claim is judged only on the cases that "
        "the preset runs. A claim that some case exists needs one interval for it, or all against "
        "and no case left out. A verdict that needs all of a claim's intervals takes each at 95%. "
        "Otherwise one interval could decide, so they are widened to hold together at 95% "
        "(Bonferroni)."
    )
    page.text(
        Marked(
            "The numbers are in [runs.csv](runs.csv), [cells.csv](cells.csv) and "
            "[claims.csv](claims.csv)."
        )
    )
    _record(page, results)
    waiting: dict[tuple[str, str, str], list[str]] = {}
    for cell, runs in results.cells.items():
        if count := len(runs) - len(results.finished(cell)):
            size = f"{cell.samples:,}" if cell.samples else "all"
            reason = "" if cell.data in setup.data else "its data was not given"
            own = waiting.setdefault((cell.data, cell.model, reason), [])
            own.append(f"{cell.arm} on {size} ({count} of {len(runs)})")
    if waiting:
        page.heading(2, "Not run")
        lines = [(data, model, ", ".join(own), why) for (data, model, why), own in waiting.items()]
        page.table(("Data", "Model", "Arms, with the seeds that remain", "Note"), lines)
