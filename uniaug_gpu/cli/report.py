"""`uniaug report`: a study's report, from the runs that have finished."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import tyro

from uniaug_gpu.experiments.studies import write_report


@dataclass(frozen=True)
class Options:
    """Rebuild a study's report.md, figures and CSV files. It needs no data and no checkpoints."""

    folder: tyro.conf.Positional[Path]
    """The --out of `uniaug study`."""


def run(options: Options) -> int:
    print(f"wrote {write_report(options.folder)}")
    return 0
