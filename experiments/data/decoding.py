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
from PIL import Image, ImageOps
from torch import Tensor

from uniaug_gpu.experiments.data.splits import Stored
from uniaug_gpu.loading.decoding import decode
from uniaug_gpu.loading.files import Decoding, File, Unreadable, content_of
from uniaug_gpu.loading.loader import Loader

BITS = 16  # of every 16-bit file
_DRAFT_MARGIN = 4  # JPEG's own quick reduction stops this many times above the wanted side
_IMAGES_A_WORKER = {"squares": 8, "whole": 2}  # in one batch. Whole photographs are large
_MOST_LISTED = 1000


def square(image: File | np.ndarray, side: int) -> np.ndarray:
    """uint8 (side, side, 3): the largest centred square, resized."""
    if not isinstance(image, np.ndarray):
        decoding = Decoding(bits=BITS, least_side=_DRAFT_MARGIN * side)
        image = decode("", content_of(image), decoding).image.numpy().transpose(1, 2, 0)
    if image.shape[:2] == (side, side):
        return image
    return np.array(ImageOps.fit(Image.fromarray(image), (side, side), Image.Resampling.BICUBIC))


class _NotingFaults(Loader):
    """It keeps each fault for its caller, and does not warn."""

    faults: deque[str]

    def _skip(self, fault: Unreadable) -> None:
        self.faults.append(str(fault))


def decode_each(
    images: Iterable[Stored],
    side: int | None,
    workers: int,
    pipeline: Callable[..., Any] | None = None,
    device: torch.device | str = "cpu",
) -> Generator[Tensor | str, None, None]:
    """In order, each image as (3, H, W), or why it cannot be read. `side` makes it a `square`."""
    samples = (
        {"image": where if content is None else content, "__key__": where, "row": row}
        for row, (where, content) in enumerate(images)
    )
    loader = _NotingFaults(
        samples,
        pipeline,
        workers * _IMAGES_A_WORKER["squares" if side else "whole"],
        device=device,
        threads=workers,
        seed=0,
        shard=False,
        bits=BITS,
        decode=functools.partial(square, side=side) if side else None,
    )
    loader.faults, due = deque(), 0
    with contextlib.closing(iter(loader)) as batches:
        for batch in batches:
            for row, image in zip(batch["row"].tolist(), batch["image"], strict=True):
                yield from (loader.faults.popleft() for _ in range(due, row))
                yield image
                due = row + 1
    yield from loader.faults


def report_unreadable(faults: Sequence[str], skip: bool) -> None:
    """List all that `decode_each` could not read, in an error or, with `skip`, in a warning."""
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
