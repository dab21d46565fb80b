"""Decodes stored images for a data set that is held at one size."""

from __future__ import annotations

import itertools
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageOps

from uniaug_gpu.experiments.data.splits import Stored
from uniaug_gpu.loading.reading import decoded, file_bytes

_DRAFT_MARGIN = 4  # JPEG's own quick reduction stops this many times above the wanted side
_IMAGES_A_TASK = 8
_MOST_LISTED = 1000


def decode(stored: Stored, side: int | None = None) -> np.ndarray:
    """uint8 (3, H, W). With `side`, the largest centred square, resized to that."""
    where, content = stored
    if not isinstance(content, np.ndarray):
        content = file_bytes(where) if content is None else content
        image = decoded(where, content, least_side=_DRAFT_MARGIN * (side or 0))
    elif content.shape[:2] == (side, side):
        return content.transpose(2, 0, 1)
    else:
        image = Image.fromarray(content)
    if side is not None and image.size != (side, side):
        image = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)
    return np.array(image).transpose(2, 0, 1)


def _attempted(stored: Stored, side: int | None) -> np.ndarray | str:
    try:
        return decode(stored, side)
    except ValueError as error:
        return str(error)


def decode_each(
    images: Iterable[Stored], side: int | None, workers: int
) -> Generator[np.ndarray | str, None, None]:
    """In order, each image's pixels or why it cannot be read. Threads keep just ahead."""
    source, threads = iter(images), ThreadPoolExecutor(workers)
    tasks = iter(lambda: list(itertools.islice(source, _IMAGES_A_TASK if side else 1)), [])
    begun = (threads.submit(lambda own: [_attempted(s, side) for s in own], t) for t in tasks)
    try:
        ahead = deque(itertools.islice(begun, 2 * workers))
        while ahead:
            yield from ahead.popleft().result()
            ahead.extend(itertools.islice(begun, 1))
    finally:
        threads.shutdown(cancel_futures=True)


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
