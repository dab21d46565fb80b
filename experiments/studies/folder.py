"""A study's folder: study.json, and results.jsonl with a line for each finished run.

Those two hold no path and no weights, and are all that resuming and reporting need.
"""

from __future__ import annotations

import dataclasses
import json
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from uniaug_gpu.core import arguments
from uniaug_gpu.experiments.data.storage import replacing
from uniaug_gpu.experiments.studies.design import Choice, Preset, Rows, Run, Setup
from uniaug_gpu.experiments.training import RunConfig
from uniaug_gpu.experiments.training.folder import Record

STUDY_VERSION = 1  # of study.json and results.jsonl
SETUP, RESULTS, RUNS = "study.json", "results.jsonl", "runs"
_ROW = {"run": str, "settings": dict, "data_fingerprint": str, "result": dict}
_FIGURES = (
    *("test_accuracy", "val_accuracy", "train_accuracy", "steps", "batch_size"),
    *("images_per_second", "device", "device_name", "threads", "precision", "versions"),
)


def turn(out: Path) -> FileLock:
    """Shards that share a folder write its files one at a time."""
    return FileLock(out / ".lock")


def pictures_path(out: Path, data: str) -> Path:
    return out / RUNS / data / "pictures.npz"


def _parse(where: str, text: str | bytes) -> Record:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is damaged: {error}") from None
    if not isinstance(record, dict) or not isinstance(record.get("version"), int):
        raise ValueError(f"{where} was not written by uniaug study")
    if (version := record.pop("version")) > STUDY_VERSION:
        raise ValueError(f"{where} has format version {version}: upgrade uniaug_gpu")
    return record


def _write(path: Path, records: Iterable[Record], **style: Any) -> None:
    lines = (json.dumps({"version": STUDY_VERSION} | record, **style) for record in records)
    with replacing(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


def read_setup(out: Path) -> Setup | None:
    path = out / SETUP
    if not path.exists():
        return None
    record = _parse(str(path), path.read_bytes())
    try:
        arguments.one_of("preset", record["preset"], typing.get_args(Preset))
        arguments.one_of("choose", record["choose"], typing.get_args(Choice))
        record["data"], record["policies"] = tuple(record["data"]), dict(record["policies"])
        if not record["data"] or not all(isinstance(name, str) for name in record["data"]):
            raise ValueError("data must list names")
        record.setdefault("crop_first", "imagenet" in record["data"])  # as the first release did
        record.setdefault("version_1_data", record["data"])
        record["version_1_data"] = tuple(record["version_1_data"])
        return Setup(**record)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from None


def write_setup(out: Path, setup: Setup) -> None:
    _write(out / SETUP, [dataclasses.asdict(setup)], indent=2)


def read_rows(out: Path) -> dict[str, Record]:
    """The lines of results.jsonl, and of any results*.jsonl brought from another machine."""
    rows: dict[str, Record] = {}
    for path in sorted(out.glob("results*.jsonl"), key=lambda path: (path.name != RESULTS, path)):
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            if not line.strip():
                continue
            row = _parse(where := f"line {number} of {path}", line)
            wrong = [name for name, kind in _ROW.items() if not isinstance(row.get(name), kind)]
            if wrong := wrong or [name for name in _FIGURES if name not in row["result"]]:
                raise ValueError(f"{where} is damaged: it lacks {', '.join(wrong)}")
            rows.setdefault(row["run"], row)
    return rows


def write_rows(out: Path, rows: Rows) -> None:
    _write(out / RESULTS, (rows[name] for name in sorted(rows)), separators=(",", ":"))


def settings(config: RunConfig) -> Record:
    """Those that are not defaults, so a later release's new settings leave them alone."""
    given = ((field, getattr(config, field.name)) for field in dataclasses.fields(config))
    return {field.name: value for field, value in given if value != field.default}


def check_rows(out: Path, runs: Iterable[Run], rows: Rows) -> None:
    """Refuse results of other settings, or of different images under one name."""
    first: dict[str, Record] = {}
    for run in runs:
        if (row := rows.get(run.name)) is None:
            continue
        if row["settings"] != settings(run.config):
            raise ValueError(
                f"the result of {run.name} in {out} is of other settings than this preset's. "
                "Choose another folder, or remove that result"
            )
        other = first.setdefault(run.cell.data, row)
        if other["data_fingerprint"] != row["data_fingerprint"]:
            raise ValueError(f"{other['run']} and {run.name} in {out} were run on different data")
