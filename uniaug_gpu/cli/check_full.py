"""`uniaug check --full`: every part in a process of its own, and one page about them all.

A faulty kernel ruins its process's CUDA context, and a part may hang. Neither stops the others.
"""

from __future__ import annotations

import os
import pkgutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from uniaug_gpu.backends.select import refusal
from uniaug_gpu.benchmarks.harness import report, rows
from uniaug_gpu.markdown import plain, table

PAGE = "check.md"
PART_SECONDS = 600  # after which a part counts as hung. With no cache, one compiles for minutes
BENCHMARK_SECONDS = 120
_ERROR_LINES = 25


class Part(NamedTuple):
    title: str
    function: str  # takes a device, and yields what it checked and whether that passed
    seconds: float = PART_SECONDS
    needs_gpu: bool = False
    needs_triton: bool = False


PARTS = (
    Part("Augmentation", "uniaug_gpu.cli.check_augment:every_step"),
    Part("Attention", "uniaug_gpu.cli.check_attention:checks", needs_triton=True),
    Part("Warps and targets", "uniaug_gpu.cli.check_augment:warps"),
    Part("CUDA graphs", "uniaug_gpu.cli.check_gpu:graphs", needs_gpu=True, needs_triton=True),
    Part("Mixed-precision training", "uniaug_gpu.cli.check_gpu:training", needs_gpu=True),
    Part("JPEG decoding on the GPU", "uniaug_gpu.cli.check_gpu:jpegs", needs_gpu=True),
)


def _python(arguments: Sequence[str], seconds: float, **variables: str) -> tuple[list[str], str]:
    """The lines that a process printed, and what went wrong with it, if anything."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        command, fault = [sys.executable, "-u", *arguments], ""
        try:
            environment = os.environ | {"PYTHONIOENCODING": "utf-8"} | variables
            subprocess.run(
                command, stdout=out, stderr=errors, env=environment, timeout=seconds, check=True
            )
        except subprocess.TimeoutExpired:
            fault = f"It was stopped after {seconds:.0f} seconds. A second try compiles less.\n"
        except subprocess.CalledProcessError as error:
            errors.seek(0)
            last = errors.read().decode(errors="replace").splitlines()[-_ERROR_LINES:]
            shown = textwrap.indent("\n".join(last), "    ", lambda _: True)
            fault = f"It ended with status {error.returncode}.\n\n{shown}\n"
        out.seek(0)
        return out.read().decode(errors="replace").splitlines(), fault


def _checked(part: Part, device: torch.device, cache: str) -> tuple[str, str]:
    """A verdict, and the part's section of the page."""
    if part.needs_gpu and device.type != "cuda":
        return "skipped, since there is no GPU", ""
    if part.needs_triton and (reason := refusal("triton", device.type)):
        return f"skipped, since {reason}", ""
    lines, fault = _python(
        ["-m", __name__, part.function, str(device)], part.seconds, UNIAUG_DATA=cache
    )
    results = [line.split("\t", 1) for line in lines if line.startswith(("ok\t", "MISMATCH\t"))]
    wrong = sum(verdict != "ok" for verdict, _ in results)
    verdict = f"FAILED {wrong} of {len(results)}" if wrong else f"passed {len(results)}"
    text = table(["Result", "Check"], results) if results else ""
    return f"FAILED to finish, and {verdict}" if fault else verdict, f"{text}\n{fault}"


def _timed(seconds: float, folder: Path) -> tuple[str, str]:
    """A benchmark that runs out of time has not failed. Its rows so far are kept."""
    _, fault = _python(["-m", "uniaug_gpu", "bench", "--quick", "--out", str(folder)], seconds)
    found = rows.read_rows(folder / "rows.jsonl") if (folder / "rows.jsonl").exists() else []
    lines = []
    for (_, _, title), rivals in report.by_case(found).items():
        for row in (row for row in rivals if row.median_us):
            lines.append(
                [title, row.rival, report.figure(row.median_us), report.figure(row.device_us)]
            )
    text = table(["Case", "Rival", "Call, µs", "Device, µs"], lines) if lines else ""
    state = "FAILED after" if fault.startswith("It ended") else "cut short at" if fault else "timed"
    return f"{state} {len(lines)} rows", f"{text}\n{fault}"


def run(device: torch.device, out: Path) -> int:
    out.mkdir(parents=True, exist_ok=True)
    about = ", ".join(f"{name} {version}" for name, version in rows.versions().items())
    head = f"# uniaug check --full\n\n{plain(rows.device_name(device))}; {plain(about)}\n\n"
    verdicts, sections = [], []

    def add(title: str, verdict: str, section: str) -> None:
        print(verdict, flush=True)
        verdicts.append((title, verdict))
        if section.strip():
            sections.append(f"\n## {title}\n\n{section.rstrip()}\n")
        page = head + table(["Part", "Result"], verdicts) + "".join(sections)
        (out / PAGE).write_text(page, encoding="utf-8")

    (out / PAGE).write_text(head, encoding="utf-8")  # a bad folder must not cost a whole run
    print("The first time, a part may compile kernels for a few minutes.")
    with tempfile.TemporaryDirectory() as folder:
        for part in PARTS:
            print(f"{part.title}: ", end="", flush=True)
            add(part.title, *_checked(part, device, folder))
        print("Quick benchmark: ", end="", flush=True)
        add("Quick benchmark", *_timed(BENCHMARK_SECONDS, Path(folder)))
    failures = sum(verdict.startswith("FAILED") for _, verdict in verdicts)
    print(f"{failures} part(s) failed" if failures else "every check passed")
    print(f"wrote {out / PAGE}")
    return int(failures > 0)


if __name__ == "__main__":
    for name, passed in pkgutil.resolve_name(sys.argv[1])(torch.device(sys.argv[2])):
        print("ok" if passed else "MISMATCH", name, sep="\t")
