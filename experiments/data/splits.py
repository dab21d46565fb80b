"""What a reader finds in a data set, and what training gets from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

# Where an image is, and its file's bytes, its (H, W, 3) pixels, or None to read it from there.
Stored = tuple[str, bytes | np.ndarray | None]


@dataclass(frozen=True)
class Listing:
    """One split before decoding. `images()` goes through it in the order of `labels`."""

    labels: np.ndarray
    images: Callable[[], Iterator[Stored]]
    paths: list[str] | None = None  # if each image is a file on the disk


@dataclass(frozen=True)
class Catalogue:
    classes: tuple[str, ...]
    listings: dict[str, Listing]  # "train", and perhaps "val" and "test"


@dataclass(frozen=True)
class Split:
    """int64 `labels`, and `images`: uint8 (N, 3, side, side), or (N,) paths of files to stream.

    An empty path keeps the row of a file that is lost, so that the others keep theirs.
    """

    images: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def streams(self) -> bool:
        return self.images.ndim == 1

    @property
    def lost(self) -> np.ndarray:
        return self.images == "" if self.streams else np.zeros(len(self), bool)

    def take(self, rows: np.ndarray) -> Split:
        return Split(self.images[rows], self.labels[rows])


@dataclass(frozen=True)
class DataSet:
    """`splits` has "train", and "val" and "test" if the data has its own.

    `fingerprint` is a digest of the content, so the same data has the same one on any machine.
    `unreadable` says why each image that was left out cannot be read.
    """

    classes: tuple[str, ...]
    splits: dict[str, Split]
    fingerprint: str
    unreadable: tuple[str, ...] = ()
