"""The runs in a grid's folder, grouped into arms: those that differ only in their seed."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from uniaug_gpu.experiments.reports import Results
from uniaug_gpu.experiments.studies.design import Cell, Run
from uniaug_gpu.experiments.training import folder, recipes
from uniaug_gpu.experiments.training.folder import Record
from uniaug_gpu.experiments.training.identity import data_request

COMPARISON = "comparison.json"  # which `compare` writes: its policies, in order, and their folders


def _row(root: Path, place: Path) -> Record:
    stored = folder.read_record(place / folder.CONFIG) or {}
    row = {"folder": place.relative_to(root).as_posix(), "config": folder.read_config(place)}
    row |= {"result": folder.read_result(place), "metrics": folder.read_metrics(place)}
    return row | {name: stored.get(name) for name in ("data_fingerprint", "contents", "processes")}


def _chosen(row: Record) -> dict[str, Any]:
    """The settings that are not those of the model's and the policy's recipes."""
    config = row["config"]
    given = dict(vars(config)) | {"processes": row["processes"]}
    usual = recipes.defaults(config) | {"subset_seed": config.seed, "processes": 1}
    usual |= {"copies": 1, "mixup": 0, "cutmix": 0, "label_smoothing": 0}
    for name in ("data", "model", "policy", "pipeline", "seed", "stream"):
        del given[name]
    return {name: own for name, own in given.items() if own is not None and own != usual.get(name)}


def _labels(rows: list[Record]) -> list[str]:
    """Each run's policy, and then whatever else sets its arm apart."""
    chosen, labels = [_chosen(row) for row in rows], []
    configs = [row["config"] for row in rows]
    models = {config.model for config in configs}
    for config, own in zip(configs, chosen, strict=True):
        words = []
        for name, value in own.items():
            peers = [r for r in configs if name not in recipes.VIT_ONLY or r.family == "vit"]
            differs = any(vars(peer).get(name) != value for peer in peers)
            if differs or name in recipes.ALL_POLICY_OPTIONS:
                words += [f"{name}={value}"] * any(other.get(name) != value for other in chosen)
        model = [str(config.model)] * (len(models) > 1)
        labels.append(", ".join([*model, str(config.pipeline or config.policy), *words]))
    # Files and functions count by their content, which one name may not have kept.
    contents = defaultdict[str, list[Record]](list)
    for label, row in zip(labels, rows, strict=True):
        contents[label] += [row["contents"]] * (row["contents"] not in contents[label])
    return [
        label + f" ({contents[label].index(row['contents']) + 1})" * (len(contents[label]) > 1)
        for label, row in zip(labels, rows, strict=True)
    ]


def listed_policies(root: Path) -> dict[str, str]:
    """A comparison's policies by their folders. A plain grid has none."""
    policies = (folder.read_record(root / COMPARISON) or {}).get("policies", {})
    if not isinstance(policies, dict):
        raise ValueError(f"{root / COMPARISON} is damaged: policies must be an object")
    return policies


def _results(rows: list[Record], order: list[str]) -> Results:
    def place(pair: tuple[str, Record]) -> tuple[int, bool, str]:
        (label, row), config = pair, pair[1]["config"]
        first = row["folder"].partition("/")[0]
        is_plain = config.policy == "none" and not config.pipeline
        return order.index(first) if first in order else len(order), not is_plain, label

    runs, finished = dict[str, Run](), dict[str, Record]()
    for label, row in sorted(zip(_labels(rows), rows, strict=True), key=place):
        run = Run(Cell(rows[0]["config"].data, "", label, None), row["config"])
        runs.setdefault(run.name, run)  # a copy of a run is no second sample
        if row["result"]:
            finished.setdefault(run.name, row)
    return Results(list(runs.values()), finished)


def read_arms(root: Path) -> list[Results]:
    """One `Results` for each set of runs that are scored on the same images, first arm first."""
    rows = [_row(root, place) for place in folder.runs_under(root)]
    paths = {row["data_fingerprint"]: row["config"].data for row in reversed(rows)}
    groups = defaultdict[tuple[Any, ...], list[Record]](list)
    editions = defaultdict[str, list[str]](list)  # the contents that one path has had
    for row in rows:
        # The same files have another fingerprint at another size, and keep it when they move.
        config = row["config"] = replace(row["config"], data=paths[row["data_fingerprint"]])
        seen = editions[repr(data_request(config))]
        seen += [row["data_fingerprint"]] * (row["data_fingerprint"] not in seen)
        scored = config.label_column, config.val_samples, config.test_samples, config.duplicates
        groups[config.data, seen.index(row["data_fingerprint"]), *scored].append(row)
    order = list(listed_policies(root))
    return [_results(own, order) for own in groups.values()]
