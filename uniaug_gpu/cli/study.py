"""`uniaug study`: the runs of a published study, and its report."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tyro

from uniaug_gpu.cli.terminal import attended
from uniaug_gpu.experiments.grid import Launch, Outcome
from uniaug_gpu.experiments.grid.running import summary
from uniaug_gpu.experiments.studies import OpenStudy, folder, open_study, write_report
from uniaug_gpu.experiments.studies.cost import Work, estimated_seconds, operations
from uniaug_gpu.experiments.studies.design import Choice, Preset
from uniaug_gpu.experiments.studies.running import RUNTIME
from uniaug_gpu.experiments.training import Runtime, machine


@dataclass(frozen=True, kw_only=True)
class Options:
    """Run a study and write its report. Give the same command again to resume."""

    name: tyro.conf.Positional[Literal["inductive-bias", "uniform-augment"]]
    """The study."""
    preset: Preset
    """quick takes minutes and shows nothing. cpu runs every arm briefly, small spends a few
    core-hours on the headline claims, and paper is the full setting."""
    out: Path
    """The study's folder."""
    data: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """NAME, PATH or NAME=PATH; may be repeated. By default cinic10, or for uniform-augment,
    cifar10."""
    only: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """Take only the runs whose names match, such as '*/wrn-40-2/uniform/*'; may be repeated."""
    list: bool = False
    """Train nothing, and list the runs with their results or their estimated cost."""
    choose: Choice | None = None
    """inductive-bias: experiment 3 takes the published masks, or the best of experiment 2."""
    policy_file: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """uniform-augment: DATA/faa=PATH adds Fast AutoAugment's sub-policies, and DATA/pba=PATH a
    schedule of PBA's; may be repeated."""
    as_is: bool = False
    """Go on with folders that may be no classes, or with missing shards."""
    launch: tyro.conf.OmitArgPrefixes[Launch] = field(default_factory=Launch)
    runtime: tyro.conf.OmitArgPrefixes[Runtime] = RUNTIME


def _duration(seconds: float) -> str:
    for unit, size in (("years", 365 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"


def _list(opened: OpenStudy, options: Options) -> int:
    rows, finished, costs = folder.read_rows(opened.out), 0, []
    runs = opened.select(opened.study.plan(opened.setup, rows), options.only, options.launch)
    opened.check_data([run for run in runs if run.name in rows], rows, options.runtime)
    for run in runs:
        line = f"{run.name}: {Work.of(run.config).steps:,} steps"
        if run.name in rows:
            finished += 1
            print(summary(Outcome(run.name, "finished", rows[run.name]["result"])))
        elif reason := opened.sources.lacking(run):
            print(f"{line}, not run: {reason}")
        else:
            costs.append(estimated_seconds(run.config, options.runtime))
            print(f"{line}, about {_duration(costs[-1])}")
    print(f"{finished} of {len(runs)} runs have finished, and {len(costs)} can run")
    total = sum(operations(run.config) for run in runs)
    print(f"all {len(runs)} take about {total:.1e} floating-point operations")
    if costs:
        print(
            f"estimate: {_duration(sum(costs))} in one process on "
            f"{machine.device_name(options.runtime.chosen_device())}, from a few timed steps of "
            "each model, without augmentation, reading or scoring"
        )
    return 0


def _study(options: Options) -> int:
    opened = open_study(
        options.name,
        options.out,
        preset=options.preset,
        data=options.data,
        policy_files=options.policy_file,
        choose=options.choose,
        as_is=options.as_is,
    )
    if options.list:
        return _list(opened, options)
    outcomes = opened.run(only=options.only, launch=options.launch, runtime=options.runtime)
    failed = [outcome for outcome in outcomes if outcome.status == "failed"]
    for outcome in failed:
        print(summary(outcome), file=sys.stderr)
    report, rows = write_report(opened.out), folder.read_rows(opened.out)
    runs = opened.study.plan(opened.setup, rows)
    print(
        f"{sum(run.name in rows for run in runs)} of {len(runs)} runs have finished; see {report}"
    )
    return int(bool(failed))


def run(options: Options) -> int:
    return attended("study", lambda: _study(options))
