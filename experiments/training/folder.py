"""A run's folder. Each file in it is replaced whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import torch

from uniaug_gpu.experiments.data.storage import remove_drafts, replacing
from uniaug_gpu.experiments.training import recipes
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.fields import check_names
from uniaug_gpu.experiments.training.own_code import Code

RUN_VERSION = 1  # of metrics.jsonl and result.json
CONFIG_VERSION = 2
CHECKPOINT_VERSION = 2
CONFIG, METRICS, CHECKPOINT, RESULT = "config.json", "metrics.jsonl", "checkpoint.pt", "result.json"
MANIFEST, CURVES, TENSORBOARD = "files.npz", "curves.png", "tensorboard"
LEFT_OUT, DUPLICATES = "left_out.csv", "duplicates.csv"
Folder = str | os.PathLike[str]
Record = dict[str, Any]


class InUse(BlockingIOError):
    """Another process is training in the folder."""


def inside(folder: Folder, name: str) -> Path:
    return Path(folder, name).expanduser()


def _known(path: Path, record: Any, newest: int) -> Record:
    if not isinstance(record, dict) or not isinstance(record.get("version"), int):
        raise ValueError(f"{path} was not written by uniaug train: choose another folder")
    if record["version"] > newest:
        raise ValueError(f"{path} has format version {record['version']}: upgrade uniaug_gpu")
    return record


def _parse(path: Path, text: bytes) -> Record:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return _known(path, record, CONFIG_VERSION if path.name == CONFIG else RUN_VERSION)


def read_record(path: Path) -> Record | None:
    return _parse(path, path.read_bytes()) if path.exists() else None


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_record(path: Path, record: Record) -> Record:
    text = json.dumps({"version": RUN_VERSION} | record, indent=2)
    _write_text(path, text + "\n")
    return json.loads(text)


def write_metrics(folder: Path, rows: list[Record]) -> None:
    lines = (json.dumps({"version": RUN_VERSION} | row) + "\n" for row in rows)
    _write_text(folder / METRICS, "".join(lines))


def _check_owner(path: Path, record: Record) -> None:
    """Refuse a file of another run. Those of the first release have only a seed to tell by."""
    if (stored := read_record(path.with_name(CONFIG))) is None:
        return
    marks = [(record.get("run_id"), stored.get("run_id"))]
    if record.get("run_id") is None and "augmentation" in record:
        marks += [(record["augmentation"][0].item(), stored["config"].get("seed", 0))]
        marks += [(list(record["classes"]), stored["classes"])]
    if any(own != wanted for own, wanted in marks):
        raise ValueError(
            f"{path} belongs to another run than the {CONFIG} beside it. Restore this run's own, "
            "or delete it. To start from another run's weights, give --init-from"
        )


def read_result(folder: Folder) -> Record | None:
    """A finished run's result.json, or None if the run has not finished."""
    if (result := read_record(path := inside(folder, RESULT))) is not None:
        _check_owner(path, result)
    return result


def read_metrics(folder: Folder) -> list[Record]:
    """A row for each epoch so far."""
    path = inside(folder, METRICS)
    lines = path.read_bytes().splitlines() if path.exists() else []
    return [_parse(path, line) for line in lines if line.strip()]


def read_config(folder: Folder) -> RunConfig:
    """The config of the run in a folder, with its defaults written out.

    The names of your own code cannot be imported from it: `dataclasses.replace` them.
    """
    path = inside(folder, CONFIG)
    if (record := read_record(path)) is None:
        raise FileNotFoundError(f"{path.parent} holds no run: there is no {CONFIG} in it")
    try:
        check_names(RunConfig, settings := dict(record["config"]))
        if record["version"] == 1:
            settings = recipes.VERSION_1_DATA | settings
        if recipes.names_code(settings.get("model")):
            settings["model"] = Code(settings["model"])
        if settings.get("pipeline") is not None:
            settings["pipeline"] = Code(settings["pipeline"])
        return RunConfig(**settings).resolved()
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} does not hold a config that this release reads: {error}"
        ) from None


def runs_under(root: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(root):
        folders.sort()
        if CONFIG in files and {METRICS, RESULT, ".lock"} & set(files):
            folders.clear()
            yield Path(place)


def write_checkpoint(folder: Path, state: Record) -> None:
    content = io.BytesIO()  # torch.save would turn a full disk into a RuntimeError about offsets
    torch.save({"version": CHECKPOINT_VERSION} | state, content)
    with replacing(folder / CHECKPOINT) as file:
        file.write(content.getbuffer())


def read_checkpoint(folder: Folder) -> Record | None:
    path = inside(folder, CHECKPOINT)
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not compare the checksums
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} has the wrong checksum")
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # the disk's fault. Those two come of a damaged offset or method
        reason = str(error).partition("\n")[0][:100]
        raise ValueError(
            f"{path} is damaged ({reason}). Restore it, or delete it to train from the start"
        ) from None
    _check_owner(path, _known(path, state, CHECKPOINT_VERSION))
    return state


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other processes out. The system frees the lock when this one ends, however it ends."""
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file, and a run needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InUse(f"another process is training in {folder}") from None
    try:
        remove_drafts(folder)
        yield
    finally:
        lock.release()
