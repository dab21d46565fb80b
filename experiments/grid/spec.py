"""Grid files, and the names of runs."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from uniaug_gpu.experiments.training import RunConfig
from uniaug_gpu.experiments.training.fields import check_names

GRID_VERSION = 1
MOST_RUNS = 100_000
_PATHS = ("data", "policy_file", "ranges", "init_from", "model", "pipeline")


def run_name(config: RunConfig) -> str:
    """A folder name that is the same on every machine, such as "vit-64_uniform_seed0_3fa2c1d9".

    The digest is of the settings that are not defaults, so a later release's new settings leave it
    alone. Of a path, it takes only the last part.
    """
    given = {
        field.name: Path(value).name if field.name in _PATHS else value
        for field in dataclasses.fields(RunConfig)
        if (value := getattr(config, field.name)) != field.default
    }
    digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:8]
    model, policy = (
        as_folder(str(own)) for own in (config.model, config.pipeline or config.policy)
    )
    return f"{model}_{policy}_seed{config.seed}_{digest}"


def as_folder(name: str) -> str:
    """A model's or a function's name, as any system takes it."""
    return re.sub(r"[^\w.-]+", "-", Path(name).name)[-60:].strip(".-")


def _functions(config: RunConfig) -> list[object]:
    return [getattr(own, "function", None) for own in (config.model, config.pipeline)]


def named(runs: Mapping[str, RunConfig] | Iterable[RunConfig]) -> dict[str, RunConfig]:
    """Each run by its folder's name. A config that is listed twice runs once."""
    pairs = runs.items() if isinstance(runs, Mapping) else ((run_name(run), run) for run in runs)
    found: dict[str, RunConfig] = {}
    for name, config in pairs:
        if any(part in ("", ".", "..") or set(part) & set("\\:") for part in name.split("/")):
            raise ValueError(f"a run's name must be a relative path such as 'a/b', got {name!r}")
        if found.setdefault(name, config) != config:
            raise ValueError(
                f"two runs would share the folder {name}: their paths differ, but end alike. "
                "Rename one file or folder"
            )
        if _functions(found[name]) != _functions(config):
            raise ValueError(
                f"two runs would share the folder {name}: their functions differ, but have one "
                "name. Give the runs as a dict, by names of your own"
            )
    return found


def _choices(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list) or (name == "fill" and list not in map(type, value)):
        return [value]
    if not value:
        raise ValueError(f"{name} is an empty list")
    return value


def _underscored(table: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("-", "_"): value for name, value in table.items()}


def _configs(shared: dict[str, Any]) -> Iterator[RunConfig]:
    if (version := shared.pop("version", GRID_VERSION)) != GRID_VERSION:
        raise ValueError(f"this release reads format version {GRID_VERSION}, not {version!r}")
    blocks = shared.pop("runs", [{}])
    if not (isinstance(blocks, list) and blocks and all(isinstance(b, dict) for b in blocks)):
        raise ValueError("each group of runs must begin with a line of [[runs]]")
    for number, block in enumerate(blocks, 1):
        settings = _underscored(shared) | _underscored(block)
        try:
            check_names(RunConfig, settings)
            if "data" not in settings:
                raise ValueError("data is not set")
            for values in itertools.product(*itertools.starmap(_choices, settings.items())):
                yield RunConfig(**dict(zip(settings, values, strict=True)))
        except (TypeError, ValueError) as error:
            raise ValueError(f"[[runs]] {number}: {error}" if block else error) from None


def read_grid(path: str | os.PathLike[str]) -> list[RunConfig]:
    """The runs of a TOML file. Each [[runs]] table adds to the top level's; lists multiply."""
    try:
        table = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
        configs = list(itertools.islice(_configs(table), MOST_RUNS + 1))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8, as TOML must be") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    if len(configs) > MOST_RUNS:
        raise ValueError(f"{path} has over {MOST_RUNS:,} runs")
    return configs
