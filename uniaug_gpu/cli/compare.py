"""`uniaug compare`: which augmentation is best for some data."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from uniaug_gpu.cli.terminal import attended
from uniaug_gpu.cli.train import ShortFlags
from uniaug_gpu.experiments.comparison import compare, report
from uniaug_gpu.experiments.comparison.running import POLICIES
from uniaug_gpu.experiments.grid import Launch
from uniaug_gpu.experiments.grid.running import summary
from uniaug_gpu.experiments.training import Runtime
from uniaug_gpu.experiments.training.config import Policy, Settings


@dataclass(frozen=True, kw_only=True)
class Shared(Settings):
    """What all the runs have in common. A policy's options go to the policies that take them."""

    policy: tyro.conf.Suppress[Policy] = "none"
    pipeline: tyro.conf.Suppress[None] = None
    seed: int = 0
    """The first seed."""


@dataclass(frozen=True, kw_only=True)
class Options(ShortFlags):
    """Train each policy with several seeds, and rank them. The same command resumes."""

    out: Path
    """The folder for report.md and the runs."""
    policies: tuple[str, ...] = POLICIES
    """The first is the baseline. Each is a --policy of `uniaug train`, one of timm's strings such
    as rand-m9-mstd0.5-inc1, or your own pipeline, such as my_augment:build."""
    seeds: int = 3
    """Runs for each policy."""
    shared: tyro.conf.OmitArgPrefixes[Shared]
    launch: tyro.conf.OmitArgPrefixes[Launch] = field(default_factory=Launch)
    runtime: tyro.conf.OmitArgPrefixes[Runtime] = field(default_factory=Runtime)


def _compare(options: Options) -> int:
    settings = dict(vars(options.applied_to(options.shared)))
    del settings["policy"], settings["pipeline"]
    outcomes = compare(
        options.out,
        policies=options.policies,
        seeds=options.seeds,
        launch=options.launch,
        runtime=options.runtime,
        **settings,
    )
    failed = [outcome for outcome in outcomes if outcome.result is None]
    for outcome in failed:
        print(summary(outcome), file=sys.stderr)
    if len(failed) < len(outcomes):
        print(*report.verdicts(options.out), f"see {options.out / 'report.md'}", sep="\n")
    return int(bool(failed))


def run(options: Options) -> int:
    return attended("compare", lambda: _compare(options))
