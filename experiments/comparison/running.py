"""Trains each of some policies with several seeds, as a grid."""

from __future__ import annotations

import dataclasses
import os
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from uniaug_gpu.core import arguments
from uniaug_gpu.experiments.comparison import report
from uniaug_gpu.experiments.comparison.arms import COMPARISON, listed_policies
from uniaug_gpu.experiments.comparison.sheets import contact_sheet
from uniaug_gpu.experiments.data.storage import replacing
from uniaug_gpu.experiments.grid import Launch, Outcome, run_grid
from uniaug_gpu.experiments.grid.spec import as_folder
from uniaug_gpu.experiments.reports.estimates import check_scipy
from uniaug_gpu.experiments.reports.page import check_own_report
from uniaug_gpu.experiments.studies import folder as study_folder
from uniaug_gpu.experiments.training import RunConfig, Runtime, folder, identity, recipes
from uniaug_gpu.experiments.training.config import Policy
from uniaug_gpu.experiments.training.fields import check_names
from uniaug_gpu.experiments.training.loop import checked
from uniaug_gpu.experiments.training.own_code import Code

POLICIES = ("none", "uniform", "trivial-wide")
MOST_SEEDS = 1000
_AROUND_A_POLICY = {"crop", "flip", "jitter"}


def _arm(policy: Any) -> tuple[str, dict[str, Any]]:
    """A policy's name, and the settings that choose it."""
    if callable(policy) or recipes.names_code(policy):
        code = Code.given("policies", policy)
        return str(code), {"policy": "none", "pipeline": code}
    if policy == "3a" or str(policy).startswith("rand-"):
        return policy, {"policy": "timm", "auto_augment": policy}
    return policy, {"policy": arguments.one_of("each policy", policy, typing.get_args(Policy))}


def _configs(policies: Sequence[Any], settings: dict[str, Any]) -> dict[str, RunConfig]:
    """Each policy gets those of the policies' options that it takes."""
    check_names(RunConfig, settings)
    if {"policy", "pipeline"} & set(settings):
        raise ValueError("list each policy and pipeline in policies")
    configs: dict[str, RunConfig] = {}
    unused = {name for name in recipes.ALL_POLICY_OPTIONS if settings.get(name) is not None}
    for name, chosen in map(_arm, policies):
        foreign = recipes.ALL_POLICY_OPTIONS - set(recipes.POLICY_OPTIONS[chosen["policy"]])
        foreign |= _AROUND_A_POLICY if "pipeline" in chosen else set()
        if as_folder(name) in map(as_folder, configs):
            raise ValueError(f"policies has two that are called {name}")
        own = {key: value for key, value in settings.items() if key not in foreign}
        configs[name] = RunConfig(**own | chosen)
        unused &= foreign
    if len(configs) < 2:
        raise ValueError(f"a comparison needs two policies or more, such as {' '.join(POLICIES)}")
    if unused:
        raise ValueError(f"{min(unused)} applies to none of these policies")
    if settings.get("val_samples") == 0:
        raise ValueError("policies are ranked on validation images, so val_samples cannot be 0")
    return configs


def _prepare(
    configs: dict[str, RunConfig], runs: dict[str, RunConfig], root: Path, runtime: Runtime
) -> None:
    """Refuse all that can be refused before training, and only then write the contact sheets."""
    check_scipy()
    check_own_report(root, report.MARK)
    runtime.chosen_device()
    runs = identity.in_grid(runs, root)
    firsts = zip(configs, runs.values(), strict=False)  # the first seed's runs lead
    configs = {name: checked(config, runtime) for name, config in firsts}
    data, checks = (
        identity.run_data(next(iter(configs.values())), runtime),
        identity.DataChecks(runtime),
    )
    for name, config in runs.items():
        if (root / name / folder.CONFIG).exists():
            record = identity.describe(config := config.resolved(), root / name, None)
            identity.check_same_run(root / name, record)
            record["data_fingerprint"] = checks.fingerprint(config, root / name)
            identity.check_same_run(root / name, record)
    sheets = {name: contact_sheet(config, data) for name, config in configs.items()}
    (root / "figures").mkdir(parents=True, exist_ok=True)
    with study_folder.turn(root):
        for name, sheet in sheets.items():
            with replacing(root / "figures" / f"sheet-{as_folder(name)}.png") as file:
                sheet.save(file, "PNG")
        policies = {as_folder(name): name for name in configs}
        earlier = {key: own for key, own in listed_policies(root).items() if key not in policies}
        folder.write_record(root / COMPARISON, {"policies": policies | earlier})


def compare(
    out: str | os.PathLike[str],
    *,
    policies: Sequence[str | Callable[..., Any]] = POLICIES,
    seeds: int = 3,
    launch: Launch | None = None,
    runtime: Runtime | None = None,
    **settings: Any,
) -> list[Outcome]:
    """Train each policy in `out`/POLICY/seed-N, and write `out`/report.md. A second call resumes.

    Args:
        policies: values of `RunConfig`'s `policy`, `auto_augment` or `pipeline`. The first is the
            baseline.
        seeds: how many runs each has.
        settings: other fields of `RunConfig`, with `data` among them. `seed` is the first seed.
    """
    root, runtime = Path(out).expanduser(), runtime or Runtime()
    configs = _configs([policies] if isinstance(policies, str) else policies, settings)
    runs = {
        f"{as_folder(name)}/seed-{config.seed + seed}": dataclasses.replace(
            config, seed=config.seed + seed
        )
        for seed in range(arguments.integer("seeds", seeds, 1, MOST_SEEDS))
        for name, config in configs.items()
    }
    _prepare(configs, runs, root, runtime)
    outcomes = run_grid(runs, root, launch=launch, runtime=runtime)
    if any(outcome.result for outcome in outcomes):
        report.write_report(root)
    return outcomes
