"""What a study is made of: cells, each run with several seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from uniaug_gpu.experiments.training import RunConfig
from uniaug_gpu.experiments.training.folder import Record

Preset = Literal["quick", "cpu", "small", "paper"]
Choice = Literal["published", "best"]
SCHEDULE = "schedule:"  # begins the digest of a policy file that is one of PBA's schedules
Rows = Mapping[str, Record]  # the finished runs' lines of results.jsonl, by the runs' names


class Cell(NamedTuple):
    """The runs that differ only in their seed. `samples` is None for all the training images."""

    data: str
    model: str
    arm: str
    samples: int | None

    @property
    def name(self) -> str:
        return f"{self.data}/{self.model}/{self.arm}/{self.samples or 'all'}"


@dataclass(frozen=True)
class Run:
    """`config` names its data and its policy file, and holds no path."""

    cell: Cell
    config: RunConfig
    headline: bool = False

    @property
    def name(self) -> str:
        return f"{self.cell.name}/seed-{self.config.seed}"


@dataclass(frozen=True)
class Setup:
    """What study.json holds. `policies` maps "DATA/METHOD" to a digest of that policy.

    `crop_first` marks a folder whose ImageNet runs began with the crop before the policy.
    `version_1_data` names the data sets whose runs began with version 1 of config.json.
    """

    study: str
    preset: Preset
    data: tuple[str, ...]
    choose: Choice = "published"
    policies: Mapping[str, str] = field(default_factory=dict)
    crop_first: bool = False
    version_1_data: tuple[str, ...] = ()


@dataclass(frozen=True)
class Study:
    """`plan` lists the runs in order, and may add to the end of the list as results come in.

    `observe(run, folder, data, pictures)` takes numbers from a finished run's model, so that the
    report needs no checkpoint. It may keep images of the data in the file `pictures`.
    """

    default_data: str
    plan: Callable[[Setup, Rows], list[Run]]
    report: Callable[[Setup, Any, Any], None]  # takes reports.Results and reports.Page
    observe: Callable[[Run, Path, str, Path], Record] | None = None
    policy_methods: Mapping[str, str] = field(default_factory=dict)  # to their `magnitudes`
    chooses: bool = False


def seeded(cell: Cell, seeds: int, headline: bool, **settings: Any) -> list[Run]:
    config = RunConfig(data=cell.data, samples=cell.samples, **settings)
    return [Run(cell, replace(config, seed=seed), headline) for seed in range(seeds)]


def in_order(runs: Iterable[Run]) -> list[Run]:
    """Each run once. Headline cells lead, and all have one seed before others get a second."""
    first: dict[str, Run] = {}
    for run in runs:
        first.setdefault(run.name, run)

    def place(run: Run) -> tuple[bool, int, bool]:
        seed = run.config.seed
        return seed > 0 and not run.headline, seed, not run.headline

    return sorted(first.values(), key=place)
