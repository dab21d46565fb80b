"""One run of a grid, whose failure must not stop the others."""

from __future__ import annotations

import contextlib
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from uniaug_gpu.experiments.training import RunConfig, Runtime, building, folder, train

ERROR = "error.txt"


@dataclass(frozen=True)
class Outcome:
    """`result` is the run's result.json. "skipped" means that it had finished before."""

    name: str
    status: Literal["finished", "skipped", "failed"]
    result: folder.Record | None = None
    error: str | None = None


def earlier_result(config: RunConfig, out: Path) -> folder.Record | None:
    """The result of this config if it has finished in `out`. The data need not be at hand."""
    result = folder.read_result(out)
    if result is not None:
        config = config.resolved()
        contents = building.file_contents(building.make_policy(config))
        folder.check_same_run(out, folder.describe(config, contents, processes=None))
        if Path(config.data).name != Path(folder.read_config(out).data).name:
            return None  # only the content can tell, and `train` compares that
    return result


def attempt(config: RunConfig, out: Path, runtime: Runtime) -> folder.Record:
    """Train, and keep the traceback of a failure in the folder until a later try succeeds."""
    try:
        result = train(config, out, runtime=runtime)
    except Exception as error:
        if not isinstance(error, folder.InUse):
            with contextlib.suppress(OSError):
                out.mkdir(parents=True, exist_ok=True)
                (out / ERROR).write_text(traceback.format_exc(), "utf-8", "replace")
        raise
    (out / ERROR).unlink(missing_ok=True)
    return result


def failure(name: str, error: BaseException) -> Outcome:
    return Outcome(name, "failed", error=f"{type(error).__name__}: {error}".strip())
