"""`uniaug grid`: the runs of a TOML file."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import tyro

from uniaug_gpu.cli.terminal import attended
from uniaug_gpu.experiments.grid import Launch, read_grid, run_grid
from uniaug_gpu.experiments.grid.running import earlier_outcomes, summary
from uniaug_gpu.experiments.training import RunConfig, Runtime, identity


@dataclass(frozen=True, kw_only=True)
class Options:
    """Train many runs. Finished ones are skipped, and a failed one does not stop the rest."""

    file: tyro.conf.Positional[Path]
    """TOML with the settings of `uniaug train`. Lists multiply, and [[runs]] tables add up."""
    out: Path
    """Each run gets a folder inside this one."""
    list: bool = False
    """Train nothing, and list the runs with the results that there are."""
    launch: tyro.conf.OmitArgPrefixes[Launch] = field(default_factory=Launch)
    runtime: tyro.conf.OmitArgPrefixes[Runtime] = field(default_factory=Runtime)


def _varying(runs: list[RunConfig]) -> list[str]:
    first = vars(runs[0])
    names = [name for name in first if any(vars(run)[name] != first[name] for run in runs)]
    return [name for name in names if name not in ("model", "policy", "seed")]


def _grid(options: Options) -> int:
    configs = read_grid(options.file)
    own, varying = options.launch.own(configs), _varying(configs)
    if options.list:
        root = options.out.expanduser()
        found = earlier_outcomes(identity.in_grid(own, root), root, options.runtime).values()
        outcomes = [replace(one, status="finished") if one.result else one for one in found]
    else:
        outcomes = run_grid(configs, options.out, launch=options.launch, runtime=options.runtime)
    lines = {outcome.name: summary(outcome) for outcome in outcomes}
    for name, config in own.items():
        given = [f"{key}={vars(config)[key]}" for key in varying if vars(config)[key] is not None]
        print(lines.get(name, f"{name}: not finished") + f" ({', '.join(given)})" * bool(given))
    failed = sum(outcome.status == "failed" for outcome in outcomes)
    print(f"{len(outcomes) - failed} of {len(own)} runs have finished in {options.out}")
    return int(failed > 0)


def run(options: Options) -> int:
    return attended("grid", lambda: _grid(options))
