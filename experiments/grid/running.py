"""Works through a grid."""

from __future__ import annotations

import gc
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tqdm.auto import tqdm

from uniaug_gpu.experiments.grid.attempt import Outcome, attempt, earlier_result, failure
from uniaug_gpu.experiments.grid.on_ray import run_on_ray
from uniaug_gpu.experiments.grid.spec import named
from uniaug_gpu.experiments.training import RunConfig, Runtime
from uniaug_gpu.experiments.training.fields import check_fields
from uniaug_gpu.experiments.training.identity import DataChecks, in_grid
from uniaug_gpu.experiments.training.ranks import several_processes


@dataclass(frozen=True, kw_only=True)
class Launch:
    """Where the runs of a grid go. By default, one after another in this process."""

    shard: str = "1/1"
    """i/n takes every nth run, starting with the ith. i counts from 1."""
    ray: str | None = None
    """Run on Ray: "local" starts an instance on this machine; or "auto", or a cluster's address."""
    gpus_per_run: float | None = None
    """On Ray: a share of a GPU, such as 0.25. By default 1, if the cluster has any."""
    cpus_per_run: int = 1
    """On Ray: cores, and so torch's threads."""
    retries: int = 2
    """On Ray: how often a run resumes after its worker dies or it has a runtime error."""

    def __post_init__(self) -> None:
        check_fields(self, {"cpus_per_run": 1})
        match = re.fullmatch(r"(\d+)/(\d+)", self.shard)
        if not (match and 1 <= int(match[1]) <= int(match[2])):
            raise ValueError(f"shard must be i/n with i from 1 to n, got {self.shard!r}")
        if self.gpus_per_run is not None and self.ray is None:
            raise ValueError("gpus_per_run applies only with ray")
        if (self.gpus_per_run or 0) > 1:
            raise ValueError(f"gpus_per_run is at most 1, got {self.gpus_per_run}: use torchrun")

    def own(self, runs: Mapping[str, RunConfig] | Iterable[RunConfig]) -> dict[str, RunConfig]:
        """This shard's runs, by the names of their folders."""
        first, every = map(int, self.shard.split("/"))
        return dict(list(named(runs).items())[first - 1 :: every])


def _run_here(runs: dict[str, RunConfig], out: Path, runtime: Runtime) -> Iterator[Outcome]:
    for name, config in runs.items():
        try:
            outcome = Outcome(name, "finished", attempt(config, out / name, runtime))
        except Exception as error:
            outcome = failure(name, error)
        gc.collect()  # a failure's frames hold the run's device memory
        yield outcome


def summary(outcome: Outcome) -> str:
    if outcome.result is None:
        return f"{outcome.name}: failed: {outcome.error}"
    scores = [
        f", {split} {accuracy:.2%}"
        for split in ("val", "test")
        if (accuracy := outcome.result.get(f"{split}_accuracy")) is not None
    ]
    return f"{outcome.name}: {outcome.status}{''.join(scores)}"


def earlier_outcomes(runs: dict[str, RunConfig], out: Path, runtime: Runtime) -> dict[str, Outcome]:
    """Of the runs that have finished in `out`, and of those whose folder holds another's result."""
    outcomes, checks = {}, DataChecks(runtime)
    for name, config in runs.items():
        try:
            if result := earlier_result(config, out / name, checks):
                outcomes[name] = Outcome(name, "skipped", result)
        except (ValueError, OSError) as error:
            outcomes[name] = failure(name, error)
    return outcomes


def run_grid(
    runs: Mapping[str, RunConfig] | Iterable[RunConfig],
    out: str | os.PathLike[str],
    *,
    launch: Launch | None = None,
    runtime: Runtime | None = None,
    after_each: Callable[[Outcome], object] | None = None,
) -> list[Outcome]:
    """Train each run in `out`/NAME, and return this shard's outcomes in the order of `runs`.

    `runs` maps names to configs, or lists configs, which `run_name` then names. Finished runs are
    skipped and unfinished ones resume. A failure is an outcome, and the other runs go on.
    `after_each` gets the outcome of each run that trains, in this process, as soon as it ends.
    """
    launch, runtime, root = launch or Launch(), runtime or Runtime(), Path(out).expanduser()
    if several_processes():
        raise ValueError("a grid does not run under torchrun: use shards or Ray")
    own = in_grid(launch.own(runs), root)
    root.mkdir(parents=True, exist_ok=True)
    outcomes = earlier_outcomes(own, root, runtime)
    waiting = {name: config for name, config in own.items() if name not in outcomes}
    if launch.ray is None or not waiting:
        finishing = _run_here(waiting, root, runtime)
    else:
        needs = launch.cpus_per_run, launch.gpus_per_run, launch.retries
        finishing = run_on_ray(waiting, root, runtime, launch.ray, *needs)
    hidden = not runtime.progress
    with tqdm(total=len(own), initial=len(outcomes), unit="run", disable=hidden) as bar:
        for outcome in finishing:
            outcomes[outcome.name] = outcome
            if not hidden:
                bar.write(summary(outcome), sys.stderr)
            bar.update()
            if after_each is not None:
                after_each(outcome)
    return [outcomes[name] for name in own]
