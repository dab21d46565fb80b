"""The runs of "Structural vs Data Inductive Bias" (Gallardo and Jiang, 2023)."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from uniaug_gpu.experiments.studies.design import Cell, Rows, Run, Setup, in_order, seeded

COPIES = 4
Pair = tuple[int, int]  # local heads, in this many of the first layers
GRID = tuple((heads, layers) for heads in range(1, 5) for layers in range(1, 5))
PUBLISHED_PAIRS = ((2, 2), (1, 2), (3, 1))
ADDED_ARMS = ("equal-steps", "trivial-fixed", "uniform", "band")
_HEADLINE = ("global", "trivial", "equal-steps", "heads2-layers2")
# CIFAR has no validation split, so 5,000 of its 50,000 training images are held out.
_MOST_IMAGES = {"cifar10": 45_000, "cifar100": 45_000}


def pair_arm(pair: Pair) -> str:
    return f"heads{pair[0]}-layers{pair[1]}"


ARMS: dict[str, dict[str, Any]] = {
    "global": {"policy": "none"},
    "trivial": {"policy": "trivial-wide", "copies": COPIES},
    "local": {"policy": "none", "attention": "local"},
    "sparse": {"policy": "none", "attention": "sparse"},
    "equal-steps": {"policy": "none", "copies": COPIES},
    "trivial-fixed": {"policy": "trivial-wide", "copies": COPIES, "fixed_copies": True},
    "uniform": {"policy": "uniform", "copies": COPIES},
    "band": {"policy": "none", "attention": "band"},
    **{pair_arm(p): {"policy": "none", "local_heads": p[0], "local_layers": p[1]} for p in GRID},
}


@dataclass(frozen=True, kw_only=True)
class Scale:
    """The sizes of each experiment, and which of their cells run."""

    settings: Mapping[str, Any]
    sizes: tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
    first_heads: int = 2  # in experiment 1; the others have 4
    grid: tuple[Pair, ...] = GRID
    seeds: int = 1
    # In place of `seeds`, by arm and then size. A size that is not listed does not run.
    # "chosen" stands for experiment 3's masks.
    seeds_of: Mapping[str, Mapping[int, int]] = field(default_factory=dict)


SCALES = {
    "paper": Scale(
        settings={"model": "vit-128", "epochs": 100, "val_samples": 5000, "test_samples": 10_000},
        sizes=(
            (1000, 2000, 5000, 12_500, 20_000),
            (10_000, 50_000),
            (1000, 5000, 10_000, 20_000, 50_000),
        ),
        seeds=5,
    ),
    # Seeds are cheap at 1,000 images. The larger sizes only give the baseline its curve.
    "small": Scale(
        settings={"model": "vit-64", "epochs": 12, "batch_size": 64}
        | {"val_samples": 1000, "test_samples": 10_000},
        sizes=((1000, 5000), (5000,), (1000, 2000, 5000, 10_000, 20_000)),
        first_heads=4,
        grid=(*PUBLISHED_PAIRS, (4, 4)),
        seeds_of={
            "global": {1000: 5, 2000: 3, 5000: 3, 10_000: 3, 20_000: 3},
            **{arm: {1000: 5, 5000: 3} for arm in ("trivial", "equal-steps", "chosen")},
            **{arm: {1000: 5, 5000: 3} for arm in ("local", "sparse")},
            **{"band": {1000: 5}, "trivial-fixed": {}, "uniform": {}},
        },
        seeds=3,
    ),
    "cpu": Scale(
        settings={"model": "vit-64", "epochs": 12, "batch_size": 64}
        | {"val_samples": 1000, "test_samples": 2000},
        sizes=((1000, 5000), (10_000,), (1000, 2000, 5000, 10_000, 20_000)),
        first_heads=4,
        grid=(*PUBLISHED_PAIRS, (4, 4)),
        seeds_of={
            "global": {1000: 3, 2000: 2, 5000: 3, 10_000: 2, 20_000: 1},
            "trivial": {1000: 3, 5000: 1, 10_000: 1},
            "heads2-layers2": {1000: 3, 5000: 3, 10_000: 2},
            "chosen": {1000: 3, 5000: 1, 10_000: 1},
            **{arm: {1000: 3, 5000: 1} for arm in ("local", "sparse")},
            **{arm: {1000: 2} for arm in ADDED_ARMS},
        },
    ),
    "quick": Scale(
        settings={"model": "vit-64", "epochs": 2, "batch_size": 16}
        | {"val_samples": 50, "test_samples": 200},
        sizes=((50, 100), (100,), (50, 100, 200, 400)),
        seeds_of={
            "global": dict.fromkeys((50, 100, 200, 400), 2),
            "trivial": {50: 2, 100: 2, 200: 1},
            **{arm: {50: 1} for arm in ADDED_ARMS},
            "equal-steps": {50: 1, 100: 1},
        },
    ),
}


@dataclass(frozen=True)
class Layout:
    """Finds the cells of one preset on one data set. Experiments count from 1."""

    scale: Scale
    data: str

    def sizes(self, experiment: int) -> list[int]:
        return [min(n, _MOST_IMAGES.get(self.data, n)) for n in self.scale.sizes[experiment - 1]]

    def heads(self, experiment: int) -> int:
        return self.scale.first_heads if experiment == 1 else 4

    def cell(self, experiment: int, arm: str, size: int) -> Cell:
        model = f"{self.scale.settings['model']}-{self.heads(experiment)}heads"
        return Cell(self.data, model, arm, size)

    def runs(self, experiment: int, arms: Iterable[str]) -> list[Run]:
        scale, found = self.scale, []
        for arm in arms:
            shared = scale.seeds_of.get("chosen") if experiment == 3 else None
            listed = scale.seeds_of.get(arm, shared)
            settings = {**scale.settings, **ARMS[arm], "heads": self.heads(experiment)}
            for size in self.sizes(experiment):
                seeds = scale.seeds if listed is None else listed.get(size, 0)
                cell = self.cell(experiment, arm, size)
                found += seeded(cell, seeds, arm in _HEADLINE, **settings)
        return found

    def best_pairs(self, rows: Rows) -> tuple[Pair, ...]:
        """Experiment 2's best three by mean validation accuracy, once all of it has finished."""
        runs = {pair: self.runs(2, [pair_arm(pair)]) for pair in self.scale.grid}
        if any(run.name not in rows for own in runs.values() for run in own):
            return ()

        def accuracy(pair: Pair) -> float:
            return statistics.fmean(rows[run.name]["result"]["val_accuracy"] for run in runs[pair])

        return tuple(sorted(runs, key=accuracy, reverse=True)[:3])

    def chosen(self, setup: Setup, rows: Rows) -> tuple[Pair, ...]:
        return PUBLISHED_PAIRS if setup.choose == "published" else self.best_pairs(rows)


def plan(setup: Setup, rows: Rows) -> list[Run]:
    certain: list[Run] = []
    later: list[Run] = []
    for data in setup.data:
        layout = Layout(SCALES[setup.preset], data)
        certain += layout.runs(3, ("global", "trivial", "equal-steps"))
        masks = layout.runs(3, map(pair_arm, layout.chosen(setup, rows)))
        (certain if setup.choose == "published" else later).extend(masks)
        certain += layout.runs(1, ("global", "trivial", "local", "sparse", *ADDED_ARMS))
        certain += layout.runs(2, ("global", "trivial", *map(pair_arm, layout.scale.grid)))
    names = {run.name for run in certain}
    return in_order(certain) + in_order(run for run in later if run.name not in names)
