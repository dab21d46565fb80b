"""One run of a grid, whose failure must not stop the others."""

from __future__ import annotations

import contextlib
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from uniaug_gpu.experiments.data.downloads import ARCHIVES
from uniaug_gpu.experiments.training import RunConfig, Runtime, folder, identity, train

ERROR = "error.txt"


@dataclass(frozen=True)
class Outcome:
    """`result` is the run's result.json. "skipped" means that it had finished before."""

    name: str
    status: Literal["finished", "skipped", "failed"]
    result: folder.Record | None = None
    error: str | None = None


def earlier_result(
    config: RunConfig, out: Path, checks: identity.DataChecks
) -> folder.Record | None:
    """The result of this config if it has finished in `out`. Data that is at hand must be the
    same, and a download is so by its name."""
    if (result := folder.read_result(out)) is None:
        return None
    config, first = config.resolved(), folder.read_config(out).data
    record = identity.describe(config, out, None)
    identity.check_same_run(out, record)
    if config.data not in ARCHIVES and Path(config.data).expanduser().exists():
        identity.check_same_run(out, record | {"data_fingerprint": checks.fingerprint(config, out)})
    elif Path(config.data).name != Path(first).name or (
        config.data in ARCHIVES and config.data != first
    ):
        return None  # only the content can tell, and `train` compares that
    elif config.data != first:
        warnings.warn(
            f"{config.data} is not here, so the results are those of {first}", stacklevel=2
        )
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
