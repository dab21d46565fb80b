"""A run's folder. Each file in it is replaced whole or not at all."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import torch

from uniaug_gpu.experiments.data.storage import replacing
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.fields import check_names

RUN_VERSION = 1  # of config.json, metrics.jsonl and result.json
CHECKPOINT_VERSION = 1
CONFIG, METRICS, CHECKPOINT, RESULT = "config.json", "metrics.jsonl", "checkpoint.pt", "result.json"
Folder = str | os.PathLike[str]
Record = dict[str, Any]


class InUse(BlockingIOError):
    """Another process is training in the folder."""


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
    return _known(path, record, RUN_VERSION)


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


def read_result(folder: Folder) -> Record | None:
    """A finished run's result.json, or None if the run has not finished."""
    return read_record(Path(folder, RESULT))


def read_metrics(folder: Folder) -> list[Record]:
    """A row for each epoch so far."""
    path = Path(folder, METRICS)
    lines = path.read_bytes().splitlines() if path.exists() else []
    return [_parse(path, line) for line in lines if line.strip()]


def read_config(folder: Folder) -> RunConfig:
    """The config of the run in a folder, with its defaults written out."""
    path = Path(folder, CONFIG)
    record = _parse(path, path.read_bytes())
    try:
        check_names(RunConfig, record["config"])
        return RunConfig(**record["config"]).resolved()
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} does not hold a config that this release reads: {error}"
        ) from None


def write_checkpoint(folder: Path, state: Record) -> None:
    content = io.BytesIO()  # torch.save would turn a full disk into a RuntimeError about offsets
    torch.save({"version": CHECKPOINT_VERSION} | state, content)
    with replacing(folder / CHECKPOINT) as file:
        file.write(content.getbuffer())


def read_checkpoint(folder: Folder) -> Record | None:
    path = Path(folder, CHECKPOINT)
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not compare the checksums
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} has the wrong checksum")
        state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0][:100]
        raise ValueError(
            f"{path} is damaged ({reason}). Restore it, or delete it to train from the start"
        ) from None
    return _known(path, state, CHECKPOINT_VERSION)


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
        yield
    finally:
        lock.release()


def describe(config: RunConfig, contents: Record, **facts: Any) -> Record:
    """What config.json holds. Data and policy files count by content, since paths move."""
    return {"config": dataclasses.asdict(config), "contents": contents} | facts


def _comparable(record: Record) -> Record:
    settings = record["config"] | record["contents"]
    return settings | {"processes": record["processes"], "data": record.get("data_fingerprint")}


def check_same_run(folder: Path, wanted: Record) -> None:
    """Refuse a folder that holds another run. What `wanted` has as None is not compared yet."""
    stored = read_record(folder / CONFIG)
    if stored is None:
        for name in (METRICS, CHECKPOINT, RESULT):
            if (folder / name).exists():
                raise ValueError(f"{folder} has {name} and no {CONFIG}: choose another folder")
        return
    there = _comparable(stored | {"config": dataclasses.asdict(read_config(folder))})
    here = _comparable(wanted)
    if here["data"] is None:
        del here["data"]
    here.pop("stream")  # the fingerprint says whether the data streams
    if here["processes"] is None:
        del here["processes"]
    if here["seed"] != there["seed"]:
        del here["subset_seed"]
    changes = [
        f"the content of {name} differs"
        if name == "data" or name in wanted["contents"] or name in stored["contents"]
        else f"{name} is {there[name]!r} there and {value!r} here"
        for name, value in here.items()
        if value != there[name]
    ]
    if changes:
        raise ValueError(
            f"{folder} holds a run with a different config: {'; '.join(changes[:6])}. "
            "Choose another folder, or delete this one"
        )
