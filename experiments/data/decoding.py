"""Decodes stored images as a run sees them, and goes on past those that cannot be read."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core.forms import MAX_SIDE
from uniaug_gpu.experiments.data.framing import Reading
from uniaug_gpu.experiments.data.splits import Stored
from uniaug_gpu.experiments.data.survey import read_picture
from uniaug_gpu.loading.files import Unreadable
from uniaug_gpu.loading.loader import Loader

_IMAGES_A_WORKER = {"squares": 8, "whole": 2}  # in one batch. Whole photographs are large
_MOST_LISTED = 1000


def loader_options(reading: Reading, workers: int, device: torch.device | str) -> dict[str, Any]:
    """For a `Loader` of samples that are in their order, and are this process's share already."""
    order = {"threads": workers, "device": device, "seed": 0, "shard": False}
    return order | {"bits": reading.window, "max_side": MAX_SIDE}


def _square(image: str | bytes | np.ndarray, reading: Reading) -> np.ndarray | None:
    return read_picture((image, None) if isinstance(image, str) else ("", image), reading).square


class _NotingFaults(Loader):
    """It keeps each fault for its caller, and does not warn."""

    faults: deque[str]

    def _skip(self, fault: Unreadable) -> None:
        self.faults.append(str(fault))


def decode_each(
    images: Iterable[Stored],
    reading: Reading,
    pipeline: Callable[[list[Tensor]], Tensor],
    workers: int,
    device: torch.device,
) -> Generator[Tensor | str, None, None]:
    """In order, each image through the pipeline, or why it cannot be read."""
    samples = (
        {"image": where if content is None else content, "__key__": where, "row": row}
        for row, (where, content) in enumerate(images)
    )
    loader = _NotingFaults(
        samples,
        None,
        workers * _IMAGES_A_WORKER["whole" if reading.streams else "squares"],
        decode=None if reading.streams else functools.partial(_square, reading=reading),
        **loader_options(reading, workers, device),
    )
    loader.faults, due = deque(), 0
    with contextlib.closing(iter(loader)) as batches:
        for batch in batches:
            pictures = reading.framed(batch["image"]) if reading.streams else batch["image"]
            for row, image in zip(batch["row"].tolist(), pipeline(pictures), strict=True):
                yield from (loader.faults.popleft() for _ in range(due, row))
                yield image
                due = row + 1
    yield from loader.faults


def report_unreadable(faults: Sequence[str], skip: bool) -> None:
    """List all that could not be read, in an error or, with `skip`, in a warning."""
    lines = "".join(f"\n  {fault}" for fault in faults[:_MOST_LISTED])
    if len(faults) > _MOST_LISTED:
        lines += f"\n  and {len(faults) - _MOST_LISTED:,} more"
    if faults and skip:
        warnings.warn(f"left out {len(faults):,} unreadable image(s):{lines}", stacklevel=3)
    elif faults:
        raise ValueError(
            f"{len(faults):,} image(s) cannot be read. Mend or remove them, or give "
            f"--skip-unreadable:{lines}"
        )
