"""From a name or a path to a `DataSet`."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from uniaug_gpu.experiments.data import cifar, folders, parquet
from uniaug_gpu.experiments.data.cache import Arrays, cached
from uniaug_gpu.experiments.data.decoding import decode_each, report_unreadable
from uniaug_gpu.experiments.data.downloads import ARCHIVES, fetch
from uniaug_gpu.experiments.data.manifest import mark
from uniaug_gpu.experiments.data.splits import Catalogue, DataSet, Split
from uniaug_gpu.experiments.data.trees import ARCHIVE_ENDINGS, Tree, list_files, unpack

STREAM_ABOVE_BYTES = 4 << 30  # of decoded pixels; leaves a T4 and Colab's 12 GB room to train
MOST_DECODED_BYTES = 64 << 30
_IMAGES_TO_SIZE_BY = 100
_SIDE_TO_CHECK = 8  # a JPEG is read to its end at any size, and quickest at the least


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


def _catalogue(
    tree: Tree, label_column: str | None, known: Collection[str] = (), archives_left: int = 2
) -> Catalogue:
    used = _used(tree)
    if parquet.files(tree):
        return parquet.catalogue(tree, label_column, bool(known))
    if used[0].lower().endswith(ARCHIVE_ENDINGS):
        if len(used) > 1 or not archives_left:
            raise ValueError(f"{tree.root} holds {', '.join(used[:5])}: unpack it, or give one")
        return _catalogue(unpack(tree, used[0]), label_column, known, archives_left - 1)
    if label_column is not None:
        raise ValueError(f"label_column is for Parquet files, and {tree.root} has none")
    return cifar.catalogue(tree) if cifar.files(tree) else folders.catalogue(tree, known)


def catalogue_to_score(
    data: str, known: Collection[str], label_column: str | None, usual: str | None, progress: bool
) -> Catalogue:
    """Labelled images for a model of the `known` classes, whose Parquet labels were in `usual`."""
    tree = list_files(locate(data) or fetch(data, progress=progress))
    return _catalogue(tree, label_column or (usual if parquet.files(tree) else None), known)


def _read(
    found: Catalogue, side: int, keeps: bool, workers: int, progress: bool
) -> Iterator[tuple[str, np.ndarray, dict[int, str]]]:
    """Each split's name, its readable images if it `keeps` them, and the other rows' faults."""
    count = sum(len(listing.labels) for listing in found.listings.values())
    what = "decoding" if keeps else "checking"
    with tqdm(desc=what, total=count, unit=" images", disable=not progress) as bar:
        for name, listing in sorted(found.listings.items()):
            images = np.empty((len(listing.labels) * keeps, 3, side, side), np.uint8)
            faults: dict[int, str] = {}
            for row, image in enumerate(decode_each(listing.images(), side, workers)):
                if isinstance(image, str):
                    faults[row] = image
                elif keeps:
                    images[row - len(faults)] = image.numpy()
                bar.update()
            yield name, images[: len(listing.labels) - len(faults)], faults


def _side(found: Catalogue, request: _Request) -> int:
    if request.enlarge:
        return request.side
    images = decode_each(found.listings["train"].images(), None, 1)
    sides = (min(image.shape[1:]) for image in images if not isinstance(image, str))
    return min(request.side, max(itertools.islice(sides, _IMAGES_TO_SIZE_BY), default=1))


def _build(tree: Tree, request: _Request, workers: int, progress: bool) -> Arrays:
    """What the cache keeps. Of data that streams, that is only which files cannot be read."""
    found = _catalogue(tree, request.label_column)
    train, side = found.listings["train"], _side(found, request)
    if len(np.unique(train.labels)) < 2:
        raise ValueError(f"the training images in {tree.root} are of fewer than two classes")
    count = sum(len(listing.labels) for listing in found.listings.values())
    size = 3 * side * side * count
    large = size > STREAM_ABOVE_BYTES and train.paths is not None
    streams = large if request.stream is None else request.stream
    if streams and train.paths is None:
        raise ValueError(f"only class folders on the disk can stream, and {tree.root} is not such")
    if size > MOST_DECODED_BYTES and not streams:
        raise ValueError(
            f"{count:,} images of side {side} take {size >> 30} GiB, and the limit is "
            f"{MOST_DECODED_BYTES >> 30}: lower image_size, or stream from class folders"
        )
    arrays: Arrays = {"classes": found.classes, "splits": sorted(found.listings), "unreadable": []}
    digest, side = hashlib.sha256(), _SIDE_TO_CHECK if streams else side
    for name, images, faults in _read(found, side, not streams, workers, progress):
        arrays["unreadable"] += faults.values()
        arrays[f"{name}_lost"] = np.array(list(faults), np.int64)
        if not streams:
            labels = np.delete(found.listings[name].labels, arrays[f"{name}_lost"])
            arrays |= {f"{name}_images": images, f"{name}_labels": labels}
            digest.update(name.encode() + labels.tobytes())
            digest.update(images.data)
    return arrays | {"streams": streams, "fingerprint": digest.hexdigest()}


def _with_notes(build: Callable[[], Arrays]) -> Arrays:
    """The warnings are kept too, since they hold for each use of the cache."""
    with warnings.catch_warnings(record=True, action="default") as notes:
        arrays = build()
    return arrays | {"notes": [str(own.message) for own in notes if own.category is UserWarning]}


def _streamed(found: Catalogue, arrays: Arrays) -> DataSet:
    digest, splits = hashlib.sha256(), {}
    for name, listing in sorted(found.listings.items()):
        for path in listing.paths or ():
            digest.update(mark(path))
        digest.update(name.encode() + listing.labels.tobytes())
        splits[name] = Split(np.array(listing.paths, dtype=object), listing.labels)
        splits[name].images[arrays[f"{name}_lost"]] = ""
    return DataSet(found.classes, splits, digest.hexdigest())


def _data_set(arrays: Arrays, tree: Callable[[], Tree]) -> DataSet:
    if arrays["streams"]:
        return _streamed(_catalogue(tree(), None), arrays)
    for note in arrays["notes"].tolist():
        warnings.warn(note, stacklevel=3)
    splits = {
        name: Split(arrays[f"{name}_images"], arrays[f"{name}_labels"])
        for name in arrays["splits"].tolist()
    }
    return DataSet(tuple(arrays["classes"].tolist()), splits, str(arrays["fingerprint"]))


def load_data(
    data: str | os.PathLike[str],
    *,
    side: int = 32,
    enlarge: bool = True,
    stream: bool | None = None,
    label_column: str | None = None,
    progress: bool = True,
    skip_unreadable: bool = False,
    workers: int = 1,
) -> DataSet:
    """Download, decode and cache a data set, doing none of it twice.

    Args:
        data: "cifar10", "cifar100", "cinic10", or a path.
        side: each image's largest centred square is resized to this.
        enlarge: if False, `side` shrinks to the largest square among the first 100 images.
        stream: whether to return paths in place of pixels. None does so for class folders whose
            pixels would take over 4 GiB.
        label_column: of Parquet files. By default "label", "fine_label" or "labels".
        skip_unreadable: leave out the images that cannot be read, with a warning. Otherwise a
            ValueError lists them all.
        workers: threads that decode.
    """
    request, path = _Request(side, enlarge, stream, label_column), locate(data)
    tree = functools.cache(lambda: list_files(path or fetch(os.fspath(data), progress=progress)))
    source = ARCHIVES[os.fspath(data)].digest if path is None else tree().stamp(_used(tree()))
    build = functools.partial(_with_notes, lambda: _build(tree(), request, workers, progress))
    arrays = cached((source, request), build)
    found = replace(_data_set(arrays, tree), unreadable=tuple(arrays["unreadable"].tolist()))
    report_unreadable(found.unreadable, skip_unreadable)
    train = found.splits["train"]
    if len(np.unique(train.labels[~train.lost])) < 2:
        raise ValueError(f"the readable training images in {data} are of fewer than two classes")
    return found
