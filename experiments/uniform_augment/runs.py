"""The runs of UniformAugment's Tables 2, 3, 4 and 6 and its Figure 1."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from uniaug_gpu.experiments.studies.design import SCHEDULE, Cell, Rows, Run, Setup, in_order, seeded
from uniaug_gpu.experiments.uniform_augment import published

POLICY_METHODS = {"faa": "level", "pba": "bin"}  # the magnitudes, in a file of sub-policies
LABELS = {
    "baseline": "Baseline",
    "cutout": "Cutout",
    "auto": "AutoAugment",
    "pba": "PBA",
    "faa": "Fast AutoAugment",
    "rand": "RandAugment",
    "uniform": "UniformAugment",
    "narrow": "Narrow",
    "wide": "Wide",
    **{f"ops-{count}": f"{count} op{'s' * (count > 1)}" for count in range(1, 9)},
}
_HEADLINE = ("uniform", "baseline", "cutout")
_METHODS: dict[str, dict[str, Any]] = {
    "uniform": {},
    "baseline": {"policy": "none", "cutout": 0},
    "cutout": {"policy": "none"},
    "auto": {"policy": "auto"},
    "rand": {"policy": "rand"},
}


@dataclass(frozen=True, kw_only=True)
class Scale:
    """With no `model`, the published models run on the published data sets."""

    settings: Mapping[str, Any]
    model: str | None = None
    samples: int | None = None
    seeds: int
    seeds_of: Mapping[str, int] = field(default_factory=dict)  # in place of `seeds`, by method
    sweep_seeds: int
    ops: tuple[int, ...]


SCALES = {
    "paper": Scale(settings={"val_samples": 0}, seeds=5, sweep_seeds=5, ops=tuple(range(1, 9))),
    # Long enough for the baseline to fit its training images, so that augmentation can help. A tie
    # with AutoAugment takes more seeds to show than a lead over the baseline does.
    "small": Scale(
        settings={"epochs": 400, "batch_size": 64, "val_samples": 0, "test_samples": 10_000},
        model="wrn-10-1",
        samples=1000,
        seeds=3,
        seeds_of={"uniform": 5, "auto": 5, "rand": 0},
        sweep_seeds=0,
        ops=(),
    ),
    "cpu": Scale(
        settings={"epochs": 60, "batch_size": 64, "val_samples": 0, "test_samples": 2000},
        model="wrn-10-1",
        samples=2000,
        seeds=3,
        sweep_seeds=2,
        ops=(1, 2, 4, 8),
    ),
    "quick": Scale(
        settings={"epochs": 4, "batch_size": 32, "val_samples": 0, "test_samples": 200},
        model="wrn-10-1",
        samples=320,
        seeds=2,
        sweep_seeds=1,
        ops=(1, 2, 4, 8),
    ),
}


def ops_arm(count: int) -> str:
    return "uniform" if count == 2 else f"ops-{count}"


def table_rows(setup: Setup) -> list[tuple[str, str]]:
    """The data and model of each row of Tables 2 to 4."""
    if model := SCALES[setup.preset].model:
        return [(data, model) for data in setup.data]
    for data in setup.data:
        if data not in published.MODELS:
            raise ValueError(
                f"the paper preset runs on {', '.join(published.MODELS)}, not on {data}. If it is "
                "one of those, give it as NAME=PATH"
            )
    return [(data, model) for data, models in published.MODELS.items() for model in models]


def swept_rows(setup: Setup) -> list[tuple[str, str]]:
    """The same, for Table 6 and Figure 1."""
    return table_rows(setup) if SCALES[setup.preset].model else [published.SWEPT]


def plan(setup: Setup, rows: Rows) -> list[Run]:
    scale, runs = SCALES[setup.preset], []

    def add(data: str, model: str, arm: str, seeds: int, settings: Mapping[str, Any]) -> None:
        # ImageNet's test images have no labels, and published errors are on its validation split.
        shared = {"test_samples": 0} if model.startswith("resnet") else dict(scale.settings)
        if model.startswith("resnet") and arm != "baseline" and not setup.crop_first:
            shared["policy_first"] = True
        cell = Cell(data, model, arm, scale.samples)
        runs.extend(seeded(cell, seeds, arm in _HEADLINE, model=model, **shared, **settings))

    for data, model in table_rows(setup):
        for method, settings in _METHODS.items():
            if not (method == "cutout" and model.startswith("resnet")):
                add(data, model, method, scale.seeds_of.get(method, scale.seeds), settings)
        for method, magnitudes in POLICY_METHODS.items():
            if (name := f"{data}/{method}") in setup.policies:
                file = {"policy": "file", "policy_file": name, "magnitudes": magnitudes}
                if setup.policies[name].startswith(SCHEDULE):
                    file = {"policy": "pba", "policy_file": name}
                add(data, model, method, scale.seeds, file)
    for data, model in swept_rows(setup):
        for ranges in ("narrow", "wide"):
            add(data, model, ranges, scale.sweep_seeds, {"ranges": ranges})
        for count in scale.ops:
            if count != 2:
                add(data, model, ops_arm(count), scale.sweep_seeds, {"num_ops": count})
    return in_order(runs)
