"""Shows a run's metrics: in curves.png, and in TensorBoard."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from uniaug_gpu.experiments.data.storage import replacing
from uniaug_gpu.experiments.training.folder import CURVES, TENSORBOARD, Record


def write_curves(out: Path, metrics: Sequence[Record]) -> None:
    # The reports' package imports this one, and only the first process needs Matplotlib.
    from uniaug_gpu.experiments.reports import figures

    figure, panels = figures.epoch_axes("loss", "accuracy, %")
    for axes, measure, scale in zip(panels, ("loss", "accuracy"), (1, 100), strict=True):
        for number, (split, label) in enumerate({"train": "training", "val": "validation"}.items()):
            values = {row["epoch"]: row[f"{split}_{measure}"] for row in metrics}
            points = {epoch: scale * own for epoch, own in values.items() if own is not None}
            figures.draw_curve(axes, points, label, number)
    with replacing(out / CURVES) as file:
        file.write(figures.as_png(figures.finished(figure) or figure))


def check_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise ValueError(
            'logging needs TensorBoard: pip install ".[tensorboard]", or pip install tensorboard'
        )


@contextlib.contextmanager
def tensorboard_log(out: Path, earlier: Sequence[Record]) -> Iterator[Callable[[Record], None]]:
    """Log epochs' rows. The `earlier` ones replace all that was logged before a resumption."""
    from torch.utils.tensorboard import SummaryWriter

    def log(row: Record) -> None:
        for name, value in row.items():
            if value is not None and name not in ("epoch", "step"):
                split, _, rest = name.partition("_")
                tag = f"{split}/{rest}" if split in ("train", "val") else name
                writer.add_scalar(tag, value, row["epoch"])
        writer.flush()

    for stale in (out / TENSORBOARD).glob("events.out.tfevents.*.uniaug"):
        stale.unlink()
    with SummaryWriter(str(out / TENSORBOARD), filename_suffix=".uniaug") as writer:
        for row in earlier:
            log(row)
        yield log
