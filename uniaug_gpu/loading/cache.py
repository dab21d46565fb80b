"""Decoded images on a disk, each in a file of its own that is mapped into memory to be read.

An entry appears whole, by a rename, and is checked at every read. So processes share a folder with
no lock or index, and an entry that is stale or damaged is only ever made again.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import logging
import math
import os
import shutil
import struct
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageMode

from uniaug_gpu.kernels.common.files import write_whole
from uniaug_gpu.loading.files import RGB, Decoding, File, Pixels, Unreadable, content_of

VERSION = 1
SPARE_BYTES = 1 << 30  # that it leaves on the disk, for checkpoints
_PAGE = 4096  # an entry is a whole number of these
# The checksum of all that follows, the stamp, numpy's dtype, (H, W, C), and the full (H, W).
_HEADER = struct.Struct("<Q32s4s5I")
_DRAFT_SECONDS = 3600  # an older draft was left by a process that was killed

_log = logging.getLogger("uniaug_gpu")


class _Entry(NamedTuple):
    path: str
    stamp: bytes  # a digest of the file's name, its state and how it is decoded


def _entry_bytes(pixel_bytes: int) -> int:
    return -(-(_HEADER.size + pixel_bytes) // _PAGE) * _PAGE


def _checksum(stored: np.ndarray) -> int:
    """A CRC-32 of each page's sum. One of all the bytes would take longer than augmenting them."""
    words = stored.view("<u8")
    sums = words.reshape(-1, _PAGE // 8).sum(1)
    sums[:1] -= words[:1]
    return zlib.crc32(sums.data)


def _load(entry: _Entry) -> Pixels | None:
    try:
        size = os.path.getsize(entry.path)
        if size == 0 or size % _PAGE:
            return None
        mapped = torch.from_file(entry.path, shared=False, size=size, dtype=torch.uint8)
    except (OSError, RuntimeError):
        return None
    stored = mapped.numpy()
    checksum, stamp, dtype, *shape, full_height, full_width = _HEADER.unpack_from(stored.data)
    if stamp != entry.stamp or checksum != _checksum(stored):
        return None
    array = np.ndarray(shape, dtype.rstrip(b"\0").decode(), stored, _HEADER.size)
    return Pixels(torch.from_numpy(array.transpose(2, 0, 1)), (full_height, full_width))


def _packed(entry: _Entry, pixels: Pixels) -> np.ndarray:
    array = pixels.image.numpy().transpose(1, 2, 0)
    stored = np.zeros(_entry_bytes(array.nbytes), np.uint8)
    dtype = array.dtype.str.encode()
    _HEADER.pack_into(stored.data, 0, 0, entry.stamp, dtype, *array.shape, *pixels.full_size)
    np.ndarray(array.shape, array.dtype, stored, _HEADER.size)[:] = array
    stored.view("<u8")[0] = _checksum(stored)
    return stored


def _decoded_bytes(file: File, decoding: Decoding) -> int:
    """From the file's header alone."""
    image = Image.open(io.BytesIO(content_of(file)))
    mode = ImageMode.getmode(image.mode)
    per_pixel = 3 if decoding.mode == RGB else len(mode.bands) * np.dtype(mode.typestr).itemsize
    return per_pixel * math.prod(decoding.size_for((image.height, image.width)))


def _in_units(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.3g} MB"


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / f"v{VERSION}"
        self._drafts, self._has_room = self._folder / "drafts", True
        try:
            self._drafts.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(
                error.errno, f"cannot make a cache in {folder}: {error.strerror}"
            ) from None
        for draft in self._drafts.iterdir():
            with contextlib.suppress(OSError):  # another process was first
                if time.time() - draft.stat().st_mtime > _DRAFT_SECONDS:
                    draft.unlink()

    def _entry(self, file: File, decoding: Decoding) -> _Entry:
        """A file that has changed keeps its entry's path, so its new pixels replace the old."""
        settings = f"{decoding.mode} {decoding.window} {decoding.max_side} ".encode()
        if isinstance(file, (str, os.PathLike)):
            try:
                status = os.stat(file)
            except OSError as error:
                raise Unreadable(str(file), error.strerror) from None
            key = hashlib.sha256(settings + b"path " + os.fsencode(os.path.abspath(file)))
            # Copying can keep a file's mtime, and nothing keeps its ctime.
            state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
        else:
            key, state = hashlib.sha256(settings + b"bytes " + content_of(file)), b""
        name = key.hexdigest()
        key.update(state)
        return _Entry(f"{self._folder}/{name[:2]}/{name[2:32]}", key.digest())

    def _room(self) -> int:
        return shutil.disk_usage(self._folder).free - SPARE_BYTES

    def _store(self, entry: _Entry, pixels: Pixels) -> None:
        path = Path(entry.path)
        try:
            for folder in (self._drafts, path.parent):  # the cache may be deleted at any time
                folder.mkdir(parents=True, exist_ok=True)
            if self._room() < pixels.image.nbytes:
                raise OSError("its disk is nearly full")
            write_whole(path, _packed(entry, pixels).data, self._drafts)
        except OSError as error:
            if self._has_room:
                self._has_room = False
                _log.warning("The cache in %s takes no more images: %s", self._folder.parent, error)

    def read(self, file: File, decoding: Decoding, decode: Callable[[], Pixels]) -> Pixels:
        entry = self._entry(file, decoding)
        pixels = _load(entry)
        if pixels is None:
            pixels = decode()
            if self._has_room:
                self._store(entry, pixels)
        return pixels

    def check_room(
        self, probes: Sequence[Sequence[tuple[File, Decoding]]], count: int | None
    ) -> None:
        """Say how much disk `count` samples still need, judging by the files of a few of them."""
        missing = 0
        for file, decoding in (pair for sample in probes for pair in sample):
            with contextlib.suppress(Exception):  # reading it will say what is wrong
                if not os.path.exists(self._entry(file, decoding).path):
                    missing += _entry_bytes(_decoded_bytes(file, decoding))
        if not missing:
            return
        needed, room = missing / len(probes) * (count or 1000), max(self._room(), 0)
        message = (
            f"The cache in {self._folder.parent} needs about {_in_units(needed)} more"
            f"{'' if count else ' for each 1,000 samples'}, and its disk has room for "
            f"{_in_units(room)}."
        )
        if count and needed > room:
            raise OSError(f"{message} Give a smaller max_side, or another folder")
        _log.warning(message)
