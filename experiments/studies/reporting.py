"""Rebuilds a study's report from the runs that have finished."""

from __future__ import annotations

import os
from pathlib import Path

from uniaug_gpu.experiments.studies import catalog, folder
from uniaug_gpu.experiments.studies.collecting import collect
from uniaug_gpu.experiments.studies.sources import Sources


def write_report(out: str | os.PathLike[str]) -> Path:
    """Write report.md, its figures and its CSV files in a study's folder, and return the first."""
    path = Path(out).expanduser()
    if (setup := folder.read_setup(path)) is None:
        raise FileNotFoundError(f"{path} holds no study: there is no {folder.SETUP} in it")
    study = catalog.find(setup.study)
    # The reports' package imports this one.
    from uniaug_gpu.experiments.reports import Page, Results, accounts

    runs, rows = collect(path, study, setup, Sources())
    with folder.turn(path):
        results, page = Results(runs, rows), Page(path)
        accounts.opening(page, setup, results)
        study.report(setup, results, page)
        accounts.closing(page, setup, results)
        return page.save()
