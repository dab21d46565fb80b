"""The `uniaug` command: a table of subcommands.

Each is a module with an `Options` dataclass and `run(options) -> exit status`. Only the chosen
one is imported, so `check` can switch Triton's interpreter on before anything loads Triton.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence

import tyro

COMMANDS = {
    "demo": "augment pictures and write a labelled contact sheet",
    "tune": "search the kernels' launch settings on this GPU",
    "check": "print versions and the device, and run the kernels against their references",
    "bench": "time the library beside its rivals",
    "train": "train a classifier, or resume its run",
    "eval": "score a run's model on labelled images, class by class",
    "predict": "classify image files with a run's model, into a CSV file",
    "compare": "rank augmentation policies on your data, and write a report",
    "grid": "train the runs that a file lists, here, in shards or on Ray",
    "study": "run a published study, or resume it, and write its report",
    "report": "report on the finished runs of a study, a comparison or a grid",
}


def _usage() -> str:
    lines = [f"  {name:<9}{summary}" for name, summary in COMMANDS.items()]
    return "\n".join(["usage: uniaug COMMAND [--help] ...", "", *lines])


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    if name not in COMMANDS:
        print(f"uniaug: unknown command {name!r}\n{_usage()}", file=sys.stderr)
        return 2
    command = importlib.import_module(f"uniaug_gpu.cli.{name}")
    try:
        return int(command.run(tyro.cli(command.Options, prog=f"uniaug {name}", args=rest)))
    except (ValueError, OSError) as error:  # bad input; anything else keeps its traceback
        print(f"uniaug {name}: {error}", file=sys.stderr)
        return 2
