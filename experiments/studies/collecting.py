"""Moves what finished runs found from their folders into results.jsonl."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from uniaug_gpu.experiments.studies import folder
from uniaug_gpu.experiments.studies.design import Run, Setup, Study
from uniaug_gpu.experiments.studies.sources import Sources
from uniaug_gpu.experiments.training import folder as run_folder
from uniaug_gpu.experiments.training.folder import Record
from uniaug_gpu.experiments.training.identity import as_begun


def _row(run: Run, place: Path) -> Record | None:
    if (result := run_folder.read_result(place)) is None:
        return None
    named = {"data": run.config.data, "policy_file": run.config.policy_file}
    wanted = as_begun(run.config, place).resolved()
    if replace(run_folder.read_config(place), **named) != wanted:  # type: ignore[arg-type]
        raise ValueError(f"{place} holds a run with other settings than this preset's")
    stored = run_folder.read_record(place / run_folder.CONFIG) or {}
    return {
        "run": run.name,
        "settings": folder.settings(run.config),
        "data_fingerprint": stored["data_fingerprint"],
        "result": result,
    }


def collect(
    out: Path, study: Study, setup: Setup, sources: Sources
) -> tuple[list[Run], dict[str, Record]]:
    """The planned runs and the finished ones' rows. A model is observed once its data is given."""
    with folder.turn(out):
        rows, changed = folder.read_rows(out), True
        while changed:  # new results may lengthen the plan
            changed, runs = False, study.plan(setup, rows)
            for run in runs:
                place, data = out / folder.RUNS / run.name, sources.data.get(run.cell.data)
                if run.name not in rows and (row := _row(run, place)):
                    rows[run.name], changed = row, True
                unseen = run.name in rows and "observed" not in rows[run.name]
                if unseen and study.observe and data and (place / run_folder.CHECKPOINT).exists():
                    pictures = folder.pictures_path(out, run.cell.data)
                    rows[run.name]["observed"] = study.observe(run, place, data, pictures)
                    changed = True
            folder.check_rows(out, runs, rows)
            if changed:
                folder.write_rows(out, rows)
    return runs, rows
