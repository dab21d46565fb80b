"""Ranks the arms of a grid by their validation accuracy."""

from __future__ import annotations

import itertools
import math
import os
import statistics
from collections import defaultdict
from pathlib import Path

from uniaug_gpu.experiments.comparison.arms import listed_policies, read_arms
from uniaug_gpu.experiments.reports import Page, Results, figures
from uniaug_gpu.experiments.reports.estimates import LEAST_SEEDS, check_scipy, together
from uniaug_gpu.experiments.reports.page import check_own_report, span
from uniaug_gpu.experiments.reports.results import Measure
from uniaug_gpu.experiments.studies import folder as study_folder
from uniaug_gpu.experiments.studies.design import Cell
from uniaug_gpu.experiments.training import scores
from uniaug_gpu.markdown import Marked

MARK = "ranking.csv"
_COLUMNS = (
    *("val_accuracy", "val_balanced_accuracy", "test_accuracy", "test_balanced_accuracy"),
    *("train_accuracy", "train_samples", "val_samples", "test_samples", "epochs", "train_seconds"),
    *("val_accuracy_with_duplicates", "test_accuracy_with_duplicates"),
)
_UNDECIDED = "cannot be told apart"


def _percent(key: str) -> Measure:
    return lambda row: None if (own := row["result"].get(key)) is None else 100 * own


class Ranking:
    """The arms that have a score, best first. Only runs with no validation images use test's."""

    def __init__(self, results: Results) -> None:
        validated = any(row["result"]["val_samples"] for row in results.rows.values())
        self.results, self.split = results, "val" if validated else "test"
        self.measure = _percent(f"{self.split}_accuracy")
        self.cells = [cell for cell in results.cells if results.values(cell, self.measure)]
        self.ranked = sorted(self.cells, key=lambda cell: -self.mean(cell, self.measure))

    def mean(self, cell: Cell, measure: Measure) -> float:
        values = self.results.values(cell, measure)
        return statistics.fmean(values) if values else math.nan

    def lead(self, cell: Cell, other: Cell, comparisons: int) -> tuple[float, float, float]:
        """In points, with its interval. Arms with no seed in common have no bounds."""
        if (found := self.results.lead(cell, other, self.measure)) is None:
            return math.nan, -math.inf, math.inf
        return found.value, *found.interval(together(comparisons))

    def verdict(self) -> str:
        best, *rest = self.ranked
        if not rest:
            return f'Only "{best.arm}" has a score, so there is nothing to compare.'
        pairs = math.comb(len(self.ranked), 2)  # the best is known only after the fact
        close = [f'"{cell.arm}"' for cell in rest if not self.lead(best, cell, pairs)[1] > 0]
        if not close:
            return f'"{best.arm}" ranks first, and is better than every other.'
        return (
            f'"{best.arm}" ranks first, but {_UNDECIDED} from {" or ".join(close)}. More seeds '
            "narrow the intervals."
        )


def _table(page: Page, ranking: Ranking) -> None:
    results, first, lines = ranking.results, ranking.cells[0], []
    others = {"balanced": f"{ranking.split}_balanced_accuracy", "test": "test_accuracy"}
    for rank, cell in enumerate(ranking.ranked, 1):
        lead = dict.fromkeys(("lead", "lead_low", "lead_high"), math.nan)
        shown, verdict = "", "the baseline"
        if cell != first:
            value, low, high = found = ranking.lead(cell, first, len(ranking.cells) - 1)
            lead, shown = dict(zip(lead, found, strict=True)), span(value, low, high)
            verdict = "better" if low > 0 else "worse" if high < 0 else _UNDECIDED
        means = {name: ranking.mean(cell, _percent(key)) for name, key in others.items()}
        rest = ["" if math.isnan(own) else f"{own:.1f}" for own in means.values()]
        score = results.text(cell, ranking.measure, among=ranking.cells)
        lines.append((rank, cell.arm, score, shown, verdict, *rest))
        page.record(
            "ranking",
            **{"data": cell.data, "rank": rank, "arm": cell.arm, "ranked_on": ranking.split},
            seeds=len(results.values(cell, ranking.measure)),
            accuracy_percent=ranking.mean(cell, ranking.measure),
            **{"against": first.arm, **lead, "verdict": verdict},
            **{f"{name}_percent": own for name, own in means.items()},
        )
    scored = "Validation accuracy, %" if ranking.split == "val" else "Test accuracy, %"
    header = scored, f'Lead over "{first.arm}", points', "Verdict", "Balanced, %", "Test, %"
    page.table(("Rank", "Arm", *header), lines)


def _curves(page: Page, ranking: Ranking, name: str) -> None:
    figure, panels = figures.epoch_axes("training loss", "validation accuracy, %")
    plotted = {ranking.cells[0], *ranking.ranked[: figures.MOST_SERIES - 1]}
    for number, cell in enumerate(own for own in ranking.cells if own in plotted):
        rows = [*itertools.chain(*(run["metrics"] for run in ranking.results.finished(cell)))]
        for axes, key, scale in zip(panels, ("train_loss", "val_accuracy"), (1, 100), strict=True):
            epochs = defaultdict[int, list[float]](list)
            for row in (row for row in rows if row[key] is not None):
                epochs[row["epoch"]].append(scale * row[key])
            means = {epoch: statistics.fmean(own) for epoch, own in sorted(epochs.items())}
            figures.draw_curve(axes, means, cell.arm.replace(", ", ",\n"), number)
    which = (
        "" if len(plotted) == len(ranking.cells) else " Only the baseline and the best are shown."
    )
    caption = "Means over the seeds. Stronger augmentation raises the training loss by itself."
    page.figure(name, figures.finished(figure), caption + which)


def _luck(ranking: Ranking) -> str:
    best = ranking.ranked[0]
    count = ranking.results.finished(best)[0]["result"][f"{ranking.split}_samples"]
    # Agresti and Coull's 95% interval, which is sound near 100%
    share = (ranking.mean(best, ranking.measure) / 100 * count + 2) / (count + 4)
    reach = 196 * math.sqrt(share * (1 - share) / (count + 4))
    return (
        f"Every run is scored on the same {count:,} images, so one image is {100 / count:.2g} "
        "points. The intervals cover the luck of the seeds, and not the choice of those images, "
        f"which alone leaves an accuracy uncertain by about {reach:.1f} points."
    )


def _account(page: Page, ranking: Ranking) -> None:
    """Which images the scores leave out, and the scores with any duplicates."""
    row = ranking.results.finished(ranking.ranked[0])[0]
    result = row["result"]
    held_out = " and ".join(scores.SPLIT_TITLES[split] for split in result["held_out"])
    sentences = [f"The {held_out} images are held out from training."] if held_out else []
    if account := list(scores.account(result)):
        sentences += [*account, f"The folder {row['folder']} lists those files."]
    if sentences:
        page.text(" ".join(sentences))
    splits = [split for split in scores.SPLIT_TITLES if result.get(f"{split}_duplicates")]
    if splits and not result["duplicates_kept"]:
        measures = [_percent(f"{split}_accuracy_with_duplicates") for split in splits]
        header = [f"With duplicates: {scores.SPLIT_TITLES[split]}, %" for split in splits]
        lines = [
            (cell.arm, *(f"{ranking.mean(cell, measure):.1f}" for measure in measures))
            for cell in ranking.ranked
        ]
        page.table(("Arm", *header), lines)


def _section(page: Page, results: Results, number: int) -> None:
    ranking = Ranking(results)
    page.heading(2, results.runs[0].cell.data)
    if waiting := [run for run in results.runs if run.name not in results.rows]:
        names = "; ".join(f"{run.cell.arm}, seed {run.config.seed}" for run in waiting)
        page.text(f"These runs have not finished, and are left out: {names}.")
    for run in results.runs:
        row = results.rows.get(run.name, {})
        columns = {name: row.get("result", {}).get(name) for name in _COLUMNS}
        facts = {"data": run.cell.data, "arm": run.cell.arm, "seed": run.config.seed}
        page.record("runs", **facts, folder=row.get("folder"), **columns)
    if not ranking.cells:
        return
    page.text(ranking.verdict())
    _table(page, ranking)
    page.text(_luck(ranking))
    _account(page, ranking)
    _curves(page, ranking, f"curves-{number}")


def _method(page: Page) -> None:
    page.heading(2, "How to read this")
    page.text(
        "An arm is the runs that differ only in their seed. Its score is the mean after the last "
        "epoch, ± a 95% Student interval, with the number of seeds in brackets. Balanced accuracy "
        "is the mean over the classes. A lead is taken seed by seed, since a seed sets the first "
        "weights and the order of the images. The leads' intervals are widened to hold together "
        f"at 95% (Bonferroni), and two arms {_UNDECIDED} if theirs includes 0. The claim that one "
        f"arm is the best allows for all pairs of arms. Fewer than {LEAST_SEEDS} seeds, or scores "
        "that all tie, give no interval. Where arms have different seeds, a score is also given on "
        "those in common."
    )
    page.text(Marked(f"The numbers are in [{MARK}]({MARK}) and [runs.csv](runs.csv)."))


def verdicts(out: str | os.PathLike[str]) -> list[str]:
    """The report's first sentence on each data set."""
    rankings = map(Ranking, read_arms(Path(out).expanduser()))
    return [ranking.verdict() for ranking in rankings if ranking.cells]


def write_report(out: str | os.PathLike[str]) -> Path:
    """Write report.md, ranking.csv and runs.csv in a grid's folder, and return the first.

    It needs no data, no code and no checkpoints.
    """
    root = Path(out).expanduser()
    if not (groups := read_arms(root)):
        raise FileNotFoundError(f"{root} holds no study, and no runs")
    check_scipy()
    check_own_report(root, MARK)
    if not any(Ranking(results).cells for results in groups):
        raise ValueError(f"no run in {root} has finished with a score yet")
    page = Page(root)
    page.heading(1, f"The runs in {root.resolve().name}")
    for number, results in enumerate(groups, 1):
        _section(page, results, number)
    sheets = {f"sheet-{place}": name for place, name in listed_policies(root).items()}
    sheets = {
        file: name for file, name in sheets.items() if (root / f"figures/{file}.png").exists()
    }
    if sheets:
        page.heading(2, "What each policy does to your images")
    for file, name in sheets.items():
        page.heading(3, name)
        page.picture(file, "Each row has a training image, and then draws as the model sees them.")
    _method(page)
    with study_folder.turn(root):
        return page.save()
