"""What makes two runs the same one: their settings, and the content of all that those name."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uniaug_gpu.experiments.data import DataSet, load_data
from uniaug_gpu.experiments.data.manifest import as_first_listed
from uniaug_gpu.experiments.data.subsets import NO_DIGESTS, Parts, divide
from uniaug_gpu.experiments.training import building, folder, own_code, pipelines, recipes
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.folder import CHECKPOINT, CONFIG, METRICS, RESULT, Record
from uniaug_gpu.experiments.training.runtime import Runtime
from uniaug_gpu.generators import generators_kept

_CODE = ("model", "pipeline")


def as_begun(config: RunConfig, out: Path) -> RunConfig:
    """The run in `out` goes on treating its data as it did, where the config does not say how."""
    if not (out / CONFIG).exists():
        return config
    stored = folder.read_config(out)
    return config.with_defaults({name: getattr(stored, name) for name in recipes.VERSION_1_DATA})


def in_grid(runs: Mapping[str, RunConfig], root: Path) -> dict[str, RunConfig]:
    """A new run beside ones of version 1 treats their data as they do, so that all compare."""
    of_version_1, configs = set(), {}
    for place in folder.runs_under(root):
        with contextlib.suppress(ValueError, OSError):  # that run's own attempt will report it
            if (folder.read_record(place / CONFIG) or {})["version"] == 1:
                of_version_1.add(Path(folder.read_config(place).data).name)
    for name, config in runs.items():
        configs[name] = config
        if (root / name / CONFIG).exists():
            with contextlib.suppress(ValueError, OSError):
                configs[name] = as_begun(config, root / name)
        elif Path(config.data).name in of_version_1:
            configs[name] = config.with_defaults(recipes.VERSION_1_DATA)
    return configs


def data_request(config: RunConfig) -> dict[str, Any]:
    """The arguments of `load_data` that a resolved config decides."""
    sizes = {"side": pipelines.stored_side(config), "enlarge": not pipelines.resizes_crops(config)}
    names = "data", "stream", "label_column", "framing", "bits", "as_is"
    return {name: getattr(config, name) for name in names} | sizes


def run_data(config: RunConfig, runtime: Runtime) -> DataSet:
    how: Any = {"progress": runtime.progress, "skip_unreadable": runtime.skip_unreadable}
    return load_data(**data_request(config), **how, workers=runtime.chosen_workers())


def run_parts(config: RunConfig, data: DataSet, learnt: np.ndarray = NO_DIGESTS) -> Parts:
    return divide(
        data,
        samples=config.samples,
        val=config.val_samples,
        test=config.test_samples,
        seed=config.subset_seed or 0,
        keeps_duplicates=config.duplicates == "keep",
        learnt=learnt,
    )


def as_it_began(out: Path, data: DataSet, skip_unreadable: bool) -> DataSet | None:
    """Streamed data in the rows that the run in `out` first had, if files have gone since."""
    if not (out / CONFIG).exists():
        return None
    restored, lost = as_first_listed(out / folder.MANIFEST, data)
    if lost and not skip_unreadable:
        raise ValueError(
            f"{lost:,} of the images that the run in {out} began with are gone. Restore them, "
            "give --skip-unreadable to go on without them, or choose another folder"
        )
    if lost:
        warnings.warn(f"{lost:,} of the run's images are gone or unreadable", stacklevel=2)
    return None if restored is data else restored


def first_weights(config: RunConfig) -> Record:
    """The checkpoint of `config.init_from`."""
    assert config.init_from is not None
    if (state := folder.read_checkpoint(config.init_from)) is None:
        raise FileNotFoundError(f"init_from={config.init_from!r} is no folder with a {CHECKPOINT}")
    return state


def _weights_digest(config: RunConfig, out: Path) -> str:
    """A run that has a checkpoint of its own no longer needs the one that it began from."""
    is_gone = not Path(config.init_from or "", CHECKPOINT).expanduser().exists()
    if is_gone and any((out / name).exists() for name in (CHECKPOINT, RESULT)):
        return (folder.read_record(out / CONFIG) or {}).get("contents", {}).get("init_from", "")
    digest = hashlib.sha256()
    for weight in filter(torch.is_tensor, first_weights(config)["model"].values()):
        digest.update(weight.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def describe(config: RunConfig, out: Path, processes: int | None) -> Record:
    """What config.json holds, but for the data. Files and code count by content: paths move."""
    contents = building.file_contents(building.make_policy(config))
    with generators_kept():
        if config.family == "own":
            contents["model"] = own_code.digest(building.make_model(config, 2))
        if config.pipeline:
            contents["pipeline"] = own_code.digest(pipelines.own_pipeline(config, 2))
    if config.init_from:
        contents["init_from"] = _weights_digest(config, out)
    names = {name: str(own) for name in _CODE if (own := getattr(config, name))}
    record = {"config": vars(config) | names, "contents": contents, "processes": processes}
    return record | {"torch": str(torch.__version__)}


def _comparable(record: Record) -> Record:
    settings = record["config"] | record["contents"]
    return settings | {"processes": record["processes"], "data": record.get("data_fingerprint")}


def run_id(out: Path, record: Record) -> str | None:
    """What marks a run's files as its own. A folder of the first release has none."""
    if (stored := folder.read_record(out / CONFIG)) is not None:
        return stored.get("run_id")
    text = json.dumps(_comparable(record) | {"stream": None}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def check_same_run(out: Path, wanted: Record) -> None:
    """Refuse a folder that holds another run. What `wanted` has as None is not compared yet."""
    stored = folder.read_record(out / CONFIG)
    if stored is None:
        for name in (METRICS, CHECKPOINT, RESULT):
            if (out / name).exists():
                raise ValueError(f"{out} has {name} and no {CONFIG}: choose another folder")
        return
    there = _comparable(stored | {"config": dataclasses.asdict(folder.read_config(out))})
    here = _comparable(wanted)
    if here["data"] is None:
        del here["data"]
    here.pop("stream")  # the fingerprint says whether the data streams
    if here["processes"] is None:
        del here["processes"]
    if here["seed"] != there["seed"]:
        del here["subset_seed"]
    for name in set(_CODE) & set(wanted["contents"]) & set(stored["contents"]):
        same_name = stored["config"][name] == wanted["config"][name]
        if same_name and here[name] != there[name] and stored["torch"] != wanted["torch"]:
            del here[name]  # another torch may print the same modules in other words
            warnings.warn(f"the {name} may have changed since {out} began", stacklevel=2)
    changes = [
        f"the content of {name} differs"
        if name == "data" or name in wanted["contents"] or name in stored["contents"]
        else f"{name} is {there[name]!r} there and {value!r} here"
        for name, value in here.items()
        if value != there[name]
    ]
    if changes:
        raise ValueError(
            f"{out} holds a run with a different config: {'; '.join(changes[:6])}. "
            "Choose another folder, or delete this one"
        )


class DataChecks:
    """Checks many runs' folders against their data, and loads each data set once."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = dataclasses.replace(runtime, skip_unreadable=True)
        self._skips, self._seen = runtime.skip_unreadable, dict[str, DataSet]()

    def fingerprint(self, config: RunConfig, out: Path) -> str:
        if (key := repr(data_request(config))) not in self._seen:
            data = run_data(config, self._runtime)
            if not data.splits["train"].streams:  # the pixels are not needed again
                splits = {name: own.take(np.arange(0)) for name, own in data.splits.items()}
                data = dataclasses.replace(data, splits=splits)
            self._seen[key] = data
        return (as_it_began(out, self._seen[key], self._skips) or self._seen[key]).fingerprint
