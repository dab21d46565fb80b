"""`uniaug eval`: a run's model on labelled images."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from uniaug_gpu.cli.predict import OfRun
from uniaug_gpu.cli.terminal import attended
from uniaug_gpu.experiments.inference import evaluate, report
from uniaug_gpu.experiments.reports.page import check_own_report
from uniaug_gpu.experiments.training import scores


@dataclass(frozen=True, kw_only=True)
class Options(OfRun):
    """Score a run's model: accuracy, balanced and per-class accuracy, and a plot of confusions."""

    data: str
    """Any data that `uniaug train` takes. Its classes are matched to the run's by name."""
    split: Literal["train", "val", "test"] | None = None
    """By default test, or else val, or else all the images, less those that the run trained on.
    train scores those."""
    out: Path | None = None
    """The folder for the report and the plot. By default RUN/eval."""
    label_column: str | None = None
    """Of Parquet files. By default the run's."""
    skip_unreadable: bool = False
    """Score without the images that cannot be read."""


def _eval(options: Options) -> int:
    trained, out = options.trained(), (options.out or options.run / "eval").expanduser()
    check_own_report(out, report.MARK)
    found = evaluate(
        trained,
        options.data,
        split=options.split,
        label_column=options.label_column,
        skip_unreadable=options.skip_unreadable,
        progress=options.progress,
    )
    where = f" of the {found.split} split" if found.split else ""
    print(f"accuracy {found.accuracy:.2%} on {found.samples:,} images{where}")
    print(*found.account(), *scores.summary(found.by_class), sep="\n")
    print(f"see {report.write_evaluation(found, options.run, out)} for the confusions")
    return 0


def run(options: Options) -> int:
    return attended("eval", lambda: _eval(options), "nothing was written")
