"""From a name or a path to a `DataSet`."""

from __future__ import annotations

import hashlib
import itertools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from uniaug_gpu.experiments.data import cifar, folders, parquet
from uniaug_gpu.experiments.data.cache import cached
from uniaug_gpu.experiments.data.decoding import decode
from uniaug_gpu.experiments.data.downloads import ARCHIVES, fetch
from uniaug_gpu.experiments.data.splits import Catalogue, DataSet, Split
from uniaug_gpu.experiments.data.trees import ARCHIVE_ENDINGS, Tree, list_files, unpack

STREAM_ABOVE_BYTES = 4 << 30  # of decoded pixels; leaves a T4 and Colab's 12 GB room to train
MOST_DECODED_BYTES = 64 << 30
_IMAGES_TO_SIZE_BY = 100


@dataclass(frozen=True)
class _Request:
    side: int
    enlarge: bool
    stream: bool | None
    label_column: str | None


def locate(data: str | os.PathLike[str]) -> Path | None:
    """The path that `data` gives, or None if it is the name of a download."""
    if data in ARCHIVES:
        return None
    path = Path(data).expanduser()
    if not os.fspath(data) or not path.exists():
        raise FileNotFoundError(
            f"data={os.fspath(data)!r} is neither a path that exists nor one of "
            f"{', '.join(ARCHIVES)}"
        )
    return path


def _used(tree: Tree) -> list[str]:
    """The files of the first format that the tree holds."""
    found = parquet.files(tree) or cifar.files(tree) or folders.files(tree)
    found = found or tree.ending_in(ARCHIVE_ENDINGS)
    if not found:
        where = tree.root / tree.names[0] if len(tree.names) == 1 else tree.root
        raise ValueError(
            f"{where} has no data: give class folders of images, Parquet files, CIFAR's files, "
            "or a tar or zip archive of those"
        )
    return found


def _catalogue(tree: Tree, label_column: str | None, archives_left: int = 2) -> Catalogue:
    used = _used(tree)
    if parquet.files(tree):
        return parquet.catalogue(tree, label_column)
    if used[0].lower().endswith(ARCHIVE_ENDINGS):
        if len(used) > 1 or not archives_left:
            raise ValueError(f"{tree.root} holds {', '.join(used[:5])}: unpack it, or give one")
        return _catalogue(unpack(tree, used[0]), label_column, archives_left - 1)
    if label_column is not None:
        raise ValueError(f"label_column is for Parquet files, and {tree.root} has none")
    return cifar.catalogue(tree) if cifar.files(tree) else folders.catalogue(tree)


def _streamed(found: Catalogue, root: Path) -> DataSet:
    digest, splits = hashlib.sha256(), {}
    for name, listing in sorted(found.listings.items()):
        if listing.paths is None:
            raise ValueError(f"only class folders on the disk can stream, and {root} is not such")
        for path in listing.paths:
            digest.update(os.fsencode(f"{os.path.basename(path)}\0{os.stat(path).st_size}\0"))
        digest.update(name.encode() + listing.labels.tobytes())
        splits[name] = Split(np.array(listing.paths, dtype=object), listing.labels)
    return DataSet(found.classes, splits, digest.hexdigest())


def _decoded(found: Catalogue, side: int, count: int, progress: bool) -> DataSet:
    digest, splits = hashlib.sha256(), {}
    with tqdm(desc="decoding", total=count, unit=" images", disable=not progress) as bar:
        for name, listing in sorted(found.listings.items()):
            images = np.empty((len(listing.labels), 3, side, side), np.uint8)
            for row, stored in enumerate(listing.images()):
                images[row] = decode(stored, side)
                bar.update()
            digest.update(name.encode() + listing.labels.tobytes())
            digest.update(images.data)
            splits[name] = Split(images, listing.labels)
    return DataSet(found.classes, splits, digest.hexdigest())


def _build(tree: Tree, request: _Request, progress: bool) -> DataSet:
    found = _catalogue(tree, request.label_column)
    train, side = found.listings["train"], request.side
    if len(np.unique(train.labels)) < 2:
        raise ValueError(f"the training images in {tree.root} are of fewer than two classes")
    if not request.enlarge:
        first = itertools.islice(train.images(), _IMAGES_TO_SIZE_BY)
        side = min(side, max(min(decode(stored).shape[1:]) for stored in first))
    count = sum(len(listing.labels) for listing in found.listings.values())
    size = 3 * side * side * count
    large = size > STREAM_ABOVE_BYTES and train.paths is not None
    if large if request.stream is None else request.stream:
        return _streamed(found, tree.root)
    if size > MOST_DECODED_BYTES:
        raise ValueError(
            f"{count:,} images of side {side} take {size >> 30} GiB, and the limit is "
            f"{MOST_DECODED_BYTES >> 30}: lower image_size, or stream from class folders"
        )
    return _decoded(found, side, count, progress)


def load_data(
    data: str | os.PathLike[str],
    *,
    side: int = 32,
    enlarge: bool = True,
    stream: bool | None = None,
    label_column: str | None = None,
    progress: bool = True,
) -> DataSet:
    """Download, decode and cache a data set, doing none of it twice.

    Args:
        data: "cifar10", "cifar100", "cinic10", or a path.
        side: each image's largest centred square is resized to this.
        enlarge: if False, `side` shrinks to the largest square among the first 100 images.
        stream: whether to return paths in place of pixels. None does so for class folders whose
            pixels would take over 4 GiB.
        label_column: of Parquet files. By default "label", "fine_label" or "labels".
    """
    request, path = _Request(side, enlarge, stream, label_column), locate(data)
    if path is None:
        name = os.fspath(data)
        return cached(
            (ARCHIVES[name].digest, request),
            lambda: _build(list_files(fetch(name, progress=progress)), request, progress),
        )
    tree = list_files(path)
    return cached((tree.stamp(_used(tree)), request), lambda: _build(tree, request, progress))
