"""`uniaug predict`: a run's model on image files."""

from __future__ import annotations

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import tyro
from tqdm.auto import tqdm

from uniaug_gpu.cli.terminal import attended
from uniaug_gpu.experiments.inference import predict, write_predictions
from uniaug_gpu.experiments.training import Runtime, Trained, load_trained, read_result


@dataclass(frozen=True, kw_only=True)
class OfRun:
    run: tyro.conf.Positional[Path]
    """A run's folder: the --out of `uniaug train`."""
    model: str | None = None
    """For a run of your own model, its function again, such as my_nets:build."""
    device: str = "auto"
    """cpu, cuda or cuda:N. "auto" takes a GPU if there is one."""
    progress: bool = True
    """Show a progress bar."""

    def trained(self) -> Trained:
        device = Runtime(device=self.device).chosen_device()
        trained = load_trained(self.run, device=device, model=self.model)
        if read_result(self.run) is None:
            warnings.warn(
                f"{self.run} has not finished: this is epoch {trained.epoch}", stacklevel=2
            )
        return trained


@dataclass(frozen=True, kw_only=True)
class Options(OfRun):
    """Write each image's path, likeliest class and probability to a CSV file."""

    paths: tyro.conf.Positional[tuple[str, ...]]
    """Image files, and folders to search for them."""
    out: Path
    """The CSV file."""


def _predict(options: Options) -> int:
    def show(fault: str) -> None:
        tqdm.write(f"uniaug predict: {fault}", sys.stderr)

    predictions = predict(options.trained(), options.paths, progress=options.progress)
    rows, faults = write_predictions(predictions, options.out, show)
    unread = f", and could not read {faults:,} file(s)" * bool(faults)
    print(f"wrote {rows:,} predictions to {options.out}{unread}")
    return int(faults > 0)


def run(options: Options) -> int:
    return attended("predict", lambda: _predict(options), "nothing was written")
