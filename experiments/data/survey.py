"""Reads each image of a data set once, for its square, its digest and its 16-bit range."""

from __future__ import annotations

import contextlib
import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from uniaug_gpu.core.forms import Size
from uniaug_gpu.experiments.data.framing import Reading
from uniaug_gpu.experiments.data.splits import Stored
from uniaug_gpu.host_memory import SHARED_POOL
from uniaug_gpu.loading import deep
from uniaug_gpu.loading.ahead import Ahead
from uniaug_gpu.loading.decoding import as_pixels, decode_as_stored
from uniaug_gpu.loading.files import UNCHANGED, Decoding, Unreadable, Window, content_of

_DRAFT_MARGIN = 4  # JPEG's own quick reduction stops this many times above the wanted side
_SIDE_TO_CHECK = 8  # a JPEG is read to its end at any size, and quickest at the least
_IMAGES_A_WORKER = 32  # in one batch
_ODD_FILES = 0.01  # the share whose 16-bit values may lie far outside the others'


class Picture(NamedTuple):
    where: str
    size: Size
    digest: int
    square: np.ndarray | None = None  # unless the data streams
    is_reduced: bool = False  # a JPEG whose digest is of its pixels at a smaller scale
    span: Window | None = None  # of a 16-bit file's values


def digest_of(pixels: np.ndarray, size: Size) -> int:
    """An int64 for (H, W, 3) pixels: a CRC-32 of each half. SHA-256 takes over twice as long."""
    values, start = np.ascontiguousarray(pixels).reshape(-1).data, zlib.crc32(b"%d %d" % size)
    middle = len(values) // 2
    return (zlib.crc32(values[:middle], start) << 32 | zlib.crc32(values[middle:], start)) - 2**63


def _span(where: str, content: bytes) -> Window | None:
    values = decode_as_stored(where, content, Decoding(UNCHANGED)).array
    return None if deep.was_widened(values) else deep.span(values)


def read_picture(image: Stored, reading: Reading, may_reduce: bool = True) -> Picture:
    """Raises `Unreadable`."""
    where, content = image
    if isinstance(content, np.ndarray):
        pixels, size, is_reduced, span = content, content.shape[:2], False, None
    else:
        least_side = _DRAFT_MARGIN * (_SIDE_TO_CHECK if reading.streams else reading.side)
        decoding = Decoding(window=reading.window, least_side=least_side if may_reduce else None)
        content = content_of(where) if content is None else content
        decoded = decode_as_stored(where, content, decoding)
        planes, size = as_pixels(decoded, decoding, SHARED_POOL.empty)
        pixels, is_reduced = planes.numpy().transpose(1, 2, 0), decoded.reduction > 1
        wants_span = decoded.has_16_bits and reading.window == deep.WHOLE_RANGE
        span = _span(where, content) if wants_span else None
    square = None if reading.streams else reading.square(pixels)
    return Picture(where, size, digest_of(pixels, size), square, is_reduced, span)


def _picture_or_fault(image: Stored, reading: Reading, may_reduce: bool) -> Picture | Unreadable:
    try:
        return read_picture(image, reading, may_reduce)
    except Unreadable as fault:
        return Unreadable(fault.name, fault.reason)  # its traceback would hold the file


def survey(
    images: Iterable[Stored], reading: Reading, workers: int, may_reduce: bool = True
) -> Iterator[Picture | Unreadable]:
    """In order, read on `workers` threads."""
    remaining = iter(images)
    batches = iter(lambda: list(itertools.islice(remaining, workers * _IMAGES_A_WORKER)), [])
    read = functools.partial(_picture_or_fault, reading=reading, may_reduce=may_reduce)
    ahead = Ahead(enumerate(batches), read, lambda _, batch: batch, workers, torch.device("cpu"))
    with contextlib.closing(ahead):
        ahead.keep_ahead(2)
        while batch := ahead.take():
            ahead.keep_ahead(2)
            yield from batch


def common_window(spans: Sequence[Window]) -> Window:
    """One scale for 16-bit files with these spans. A few odd ones can at most double its width."""
    if not spans:
        return deep.WHOLE_RANGE
    lows, highs = map(sorted, zip(*spans, strict=True))
    odd = min(1 + int(_ODD_FILES * len(spans)), (len(spans) - 1) // 2)
    low, high = lows[odd], highs[-1 - odd]
    reach = (high - low) // 2
    black, white = max(lows[0], low - reach), min(highs[-1], high + reach)
    if black >= 0 and white - black >= 1 << 15:
        return deep.WHOLE_RANGE
    white = min(max(white, black + 255), 65535)
    return min(black, white - 255), white
