"""What a reader finds in a data set, and what training gets from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from uniaug_gpu.experiments.data.framing import Reading

# Where an image is, and its file's bytes, its (H, W, 3) pixels, or None to read it from there.
Stored = tuple[str, bytes | np.ndarray | None]


class LeftOut(NamedTuple):
    file: str
    reason: str


class Duplicate(NamedTuple):
    """An image with the pixels of an earlier one. Splits go in the order train, val, test."""

    image: str
    split: str
    same_as: str
    same_as_split: str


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
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class Split:
    """int64 `labels`, and `images`: uint8 (N, 3, side, side), or (N,) paths of files to stream.

    An empty path keeps the row of a file that is lost, so that the others keep theirs.

    `digests` is (N, 2) int64: of each picture as it was read, and one that all equal pictures of
    the data share. They differ only for some large JPEGs, and are 0 where they are unknown.
    """

    images: np.ndarray
    labels: np.ndarray
    digests: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))

    def __post_init__(self) -> None:
        if not len(self.digests):
            object.__setattr__(self, "digests", np.zeros((len(self), 2), np.int64))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def streams(self) -> bool:
        return self.images.ndim == 1

    @property
    def lost(self) -> np.ndarray:
        return self.images == "" if self.streams else np.zeros(len(self), bool)

    def take(self, rows: np.ndarray) -> Split:
        return Split(self.images[rows], self.labels[rows], self.digests[rows])


@dataclass(frozen=True)
class DataSet:
    """`splits` has "train", and "val" and "test" if the data has its own.

    `fingerprint` is a digest of the content, so the same data has the same one on any machine.
    `left_out` lists the files that are not used, and `unreadable` describes those among them that
    cannot be read.
    """

    classes: tuple[str, ...]
    splits: dict[str, Split]
    fingerprint: str
    unreadable: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    duplicates: tuple[Duplicate, ...] = ()
    reading: Reading = field(default_factory=lambda: Reading(32))
