"""Opens a study in a folder, and works through its runs."""

from __future__ import annotations

import fnmatch
import os
import typing
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from uniaug_gpu.core import arguments
from uniaug_gpu.experiments.data.downloads import ARCHIVES
from uniaug_gpu.experiments.grid import Launch, Outcome, run_grid
from uniaug_gpu.experiments.studies import catalog, folder, sources
from uniaug_gpu.experiments.studies.collecting import collect
from uniaug_gpu.experiments.studies.design import Choice, Preset, Rows, Run, Setup, Study
from uniaug_gpu.experiments.training import Runtime, identity

# A report uses only the last validation, and small runs have very short epochs.
RUNTIME = Runtime(eval_every=25, checkpoint_seconds=20.0)


def _merged(out: Path, stored: Setup | None, wanted: Setup) -> Setup:
    """A folder may gain data sets and policies, but keeps its study and its preset."""
    if stored is None:
        return wanted
    if (stored.study, stored.preset) != (wanted.study, wanted.preset):
        raise ValueError(
            f"{out} holds the {stored.preset} preset of {stored.study}: choose another folder"
        )
    for name, digest in wanted.policies.items():
        if stored.policies.get(name, digest) != digest:
            raise ValueError(f"{out} has another policy for {name}: choose another folder")
    data = tuple(dict.fromkeys(stored.data + wanted.data))
    policies = {**stored.policies, **wanted.policies}
    return replace(stored, data=data, policies=policies, choose=wanted.choose)


@dataclass(frozen=True)
class OpenStudy:
    """A study and its folder, from `open_study`."""

    out: Path
    study: Study
    setup: Setup
    sources: sources.Sources

    def select(self, runs: list[Run], only: Sequence[str], launch: Launch) -> list[Run]:
        """The runs that match any of `only`, and of those, this shard's.

        Finished runs keep their places, so that shards divide the rest as they did at first.
        """
        for pattern in only:
            if not any(fnmatch.fnmatchcase(run.name, pattern) for run in runs):
                raise ValueError(f"no run matches {pattern!r}; names are like {runs[0].name}")
        matching = [
            run for run in runs if any(fnmatch.fnmatchcase(run.name, p) for p in only or ["*"])
        ]
        own = launch.own({run.name: run.config for run in matching})
        return [run for run in matching if run.name in own]

    def check_data(self, runs: list[Run], rows: Rows, runtime: Runtime) -> None:
        """Unreadable data, or other images than the results so far had, stops the study at once.

        A download has a checksum, so it is fetched only if it has runs to wait for.
        """
        waiting = {run.name for run in self._waiting(runs, rows)}
        needed = {
            run.cell.data: run
            for run in runs
            if run.name in waiting
            or (run.name in rows and self.sources.data.get(run.cell.data) not in (None, *ARCHIVES))
        }
        for name, run in needed.items():
            config = self.sources.on_data(run).resolved()
            found = identity.run_data(config, runtime)
            earlier = {
                r["data_fingerprint"] for r in rows.values() if r["settings"]["data"] == name
            }
            if earlier - {found.fingerprint}:
                raise ValueError(
                    f"{config.data} is not the {name} on which the results in {self.out} were run: "
                    "its images or their order differ. Choose another folder, or use NAME=PATH"
                )

    def _waiting(self, runs: list[Run], rows: Rows) -> list[Run]:
        return [run for run in runs if run.name not in rows and not self.sources.lacking(run)]

    def run(
        self, *, only: Sequence[str] = (), launch: Launch | None = None, runtime: Runtime = RUNTIME
    ) -> list[Outcome]:
        """Train what has not finished, and return the outcomes of those runs."""
        out, launch, rows = self.out, launch or Launch(), folder.read_rows(self.out)
        runtime.chosen_device()
        runs = self.select(self.study.plan(self.setup, rows), only, launch)
        self.check_data(runs, rows, runtime)
        out.mkdir(parents=True, exist_ok=True)
        with folder.turn(out):
            setup = _merged(out, folder.read_setup(out), self.setup)
            folder.write_setup(out, setup)
        outcomes: dict[str, Outcome] = {}
        while True:
            runs, rows = collect(out, self.study, setup, self.sources)
            waiting = self._waiting(self.select(runs, only, launch), rows)
            configs = {r.name: self.sources.located(r) for r in waiting if r.name not in outcomes}
            if not configs:
                return list(outcomes.values())
            for outcome in run_grid(
                configs,
                out / folder.RUNS,
                launch=replace(launch, shard="1/1"),
                runtime=runtime,
                after_each=lambda _: collect(out, self.study, setup, self.sources),
            ):
                outcomes[outcome.name] = outcome


def open_study(
    name: str,
    out: str | os.PathLike[str],
    *,
    preset: Preset,
    data: Sequence[str | os.PathLike[str]] = (),
    policy_files: Sequence[str] = (),
    choose: Choice | None = None,
    as_is: bool = False,
) -> OpenStudy:
    """Check a study's arguments against its folder. Nothing is written until `.run()`.

    Args:
        name: "inductive-bias" or "uniform-augment".
        data: each is NAME, PATH or NAME=PATH. By default the folder's own, or else the study's.
        policy_files: for uniform-augment, each is DATA/faa=PATH or DATA/pba=PATH.
        choose: for inductive-bias, the masks of experiment 3. By default as in the folder, or else
            "published".
        as_is: as in `RunConfig`.
    """
    study, path = catalog.find(name), Path(out).expanduser()
    arguments.one_of("preset", preset, typing.get_args(Preset))
    if choose is not None:
        arguments.one_of("choose", choose, typing.get_args(Choice))
        if not study.chooses:
            raise ValueError(f"choose does not apply to {name}")
    if path.is_file():
        raise NotADirectoryError(f"{path} is a file, and a study needs a folder")
    stored = folder.read_setup(path)
    if stored is None and (path / "report.md").exists():
        raise ValueError(f"{path} has a report.md that no study wrote: choose another folder")
    if isinstance(data, (str, os.PathLike)):
        data = [data]
    data = data or [n for n in (stored.data if stored else [study.default_data]) if n in ARCHIVES]
    given = sources.Sources(
        sources.named_data(data), sources.named_policies(policy_files, study.policy_methods)
    )
    digests = {
        key: sources.policy_digest(file, key.partition("/")[2], study.policy_methods)
        for key, file in given.policies.items()
    }
    choose = choose or (stored.choose if stored else "published")
    setup = _merged(path, stored, Setup(name, preset, tuple(given.data), choose, digests))
    if not given.data:
        raise ValueError(f"say where the data is: {path} was run on {', '.join(setup.data)}")
    for key in digests:
        if key.partition("/")[0] not in setup.data:
            raise ValueError(f"the policy file {key} is for data that was not given")
    study.plan(setup, {})
    given = replace(given, version_1_data=setup.version_1_data, as_is=as_is)
    return OpenStudy(path, study, setup, given)
