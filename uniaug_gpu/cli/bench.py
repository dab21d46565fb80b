"""`uniaug bench`: runs suites, and writes their rows, table and plots."""

from __future__ import annotations

import importlib
import itertools
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import torch
import tyro

from uniaug_gpu.benchmarks.harness import report, rows
from uniaug_gpu.benchmarks.harness.plots import write_plots
from uniaug_gpu.benchmarks.harness.timing import measure
from uniaug_gpu.benchmarks.static.report import write_static_report

Suite = Literal[
    "augment", "recipes", "files", "targets", "detection", "ported", "attention", "train"
]
SUITES = get_args(Suite)


@dataclass(frozen=True)
class Options:
    """Time the library beside its rivals, on the GPU if there is one."""

    suites: tyro.conf.Positional[tuple[Suite, ...]] = ()
    """By default, all of them."""
    out: Path = Path("bench")
    """The folder for rows.jsonl, report.md and the plots. Earlier rows there are kept."""
    quick: bool = False
    """Fewer cases and shorter turns."""
    only: tuple[str, ...] = ()
    """Run the cases whose title holds any of these texts, such as "rotate" or "224x224"."""
    threads: int | None = None
    """torch's CPU threads. By default, torch's own choice."""
    static: bool = False
    """Time nothing. Compile the kernels for each kind of GPU and write static.md. Needs no GPU."""
    compare: tuple[Path, Path] | None = None
    """Run nothing, and compare two files of rows, old then new. Exits with 1 if any is slower."""


def _command(options: Options) -> str:
    words = ["uniaug bench", *options.suites, *["--quick"] * options.quick]
    words += ["--only", *map(repr, options.only)] if options.only else []
    return " ".join(words + ([f"--threads {options.threads}"] if options.threads else []))


def run(options: Options) -> int:
    if options.compare:
        text, slower = report.comparison(*map(rows.read_rows, options.compare))
        print(text, end="")
        return int(slower > 0)
    if options.static:
        print(f"wrote {write_static_report(options.out, options.quick)}")
        return 0
    if options.threads is not None:
        if options.threads < 1:
            raise ValueError(f"--threads must be at least 1, got {options.threads}")
        torch.set_num_threads(options.threads)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the memory profiler logs each start and stop
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / "rows.jsonl"
    done = rows.read_rows(path) if path.exists() else []
    earlier, versions, commit = len(done), rows.versions(), rows.commit()
    rounds, seconds = (5, 0.01) if options.quick else (9, 0.01 if device.type == "cuda" else 0.05)
    names = options.suites or SUITES
    suites = [importlib.import_module(f"uniaug_gpu.benchmarks.suites.{name}") for name in names]
    print(f"on {rows.device_name(device)}; microseconds a call, and on the device")
    for case in itertools.chain.from_iterable(s.cases(device, options.quick) for s in suites):
        if options.only and not any(text in case.title for text in options.only):
            continue
        print(case.title, flush=True)
        for row in measure(case, device, rounds=rounds, seconds=seconds):
            row = replace(row, versions=versions, commit=commit, command=_command(options))
            rows.append_row(path, row)
            done.append(row)
            times = f"{report.figure(row.median_us):>12}{report.figure(row.device_us):>12}"
            print(f"  {row.rival:<32}{times if row.median_us else row.status}", flush=True)
    if len(done) == earlier:
        raise ValueError(f"no case's title holds any of {list(options.only)}")
    (options.out / "report.md").write_text(report.markdown(done), encoding="utf-8")
    plots = write_plots(done, options.out)
    print("wrote", ", ".join(map(str, [path, options.out / "report.md", *plots])))
    return 0
