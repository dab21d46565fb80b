"""`uniaug report`: the report of a study, a comparison or a grid, from its finished runs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import tyro

from uniaug_gpu.experiments import comparison, studies
from uniaug_gpu.experiments.studies.folder import SETUP


@dataclass(frozen=True)
class Options:
    """Rebuild report.md, its figures and its CSV files. It needs no data and no checkpoints."""

    folder: tyro.conf.Positional[Path]
    """The --out of `uniaug study`, `uniaug compare` or `uniaug grid`."""


def run(options: Options) -> int:
    is_study = (options.folder.expanduser() / SETUP).exists()
    print(f"wrote {(studies if is_study else comparison).write_report(options.folder)}")
    return 0
