"""Reads all of a data set into the arrays that the cache keeps."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from tqdm.auto import tqdm

from uniaug_gpu.experiments.data.cache import Arrays, cache_path, read_arrays
from uniaug_gpu.experiments.data.framing import Framing, Reading
from uniaug_gpu.experiments.data.splits import Catalogue, Duplicate, LeftOut, Listing, Stored
from uniaug_gpu.experiments.data.survey import Picture, common_window, survey
from uniaug_gpu.loading.files import Unreadable, window_of

STREAM_ABOVE_BYTES = 4 << 30  # of decoded pixels; leaves a T4 and Colab's 12 GB room to train
MOST_DECODED_BYTES = 64 << 30
UNREADABLE = "unreadable"
_IMAGES_TO_SIZE_BY = 100
_SPLITS = "train", "val", "test"
_DOWNLOADS_SIDE = 32


@dataclass(frozen=True)
class Request:
    """The arguments of `load_data` that decide its arrays."""

    side: int
    enlarge: bool
    stream: bool | None
    label_column: str | None
    framing: Framing
    bits: int | None
    as_is: bool


@dataclass
class _Read:
    """A split after one pass. `squares` has only the readable images, and none if they stream."""

    pictures: dict[int, Picture]  # by their rows, and without their squares
    faults: dict[int, Unreadable]
    squares: np.ndarray


def _side(train: Listing, request: Request) -> int:
    if request.enlarge:
        return request.side
    pictures = survey(train.images(), Reading(1, streams=True), 1)
    kept_side = min if request.framing == "centre" else max
    sides = (kept_side(picture.size) for picture in pictures if isinstance(picture, Picture))
    return min(request.side, max(itertools.islice(sides, _IMAGES_TO_SIZE_BY), default=1))


def _reading(catalogue: Catalogue, request: Request, root: object) -> Reading:
    train = catalogue.listings["train"]
    if len(np.unique(train.labels)) < 2:
        raise ValueError(f"the training images in {root} are of fewer than two classes")
    side = _side(train, request)
    count = sum(len(listing.labels) for listing in catalogue.listings.values())
    size = 3 * side * side * count
    large = size > STREAM_ABOVE_BYTES and train.paths is not None
    streams = large if request.stream is None else request.stream
    if streams and train.paths is None:
        raise ValueError(f"only class folders on the disk can stream, and {root} is not such")
    if size > MOST_DECODED_BYTES and not streams:
        raise ValueError(
            f"{count:,} images of side {side} take {size >> 30} GiB, and the limit is "
            f"{MOST_DECODED_BYTES >> 30}: lower image_size, or stream from class folders"
        )
    side, window = request.side if streams else side, window_of(request.bits or 16)
    return Reading(side, request.framing, not request.enlarge, streams, window)


def _read_split(listing: Listing, reading: Reading, workers: int, bar: tqdm) -> _Read:
    count = 0 if reading.streams else len(listing.labels)
    read = _Read({}, {}, np.empty((count, 3, reading.side, reading.side), np.uint8))
    for row, picture in enumerate(survey(listing.images(), reading, workers)):
        if isinstance(picture, Unreadable):
            read.faults[row] = picture
        else:
            if picture.square is not None:
                read.squares[len(read.pictures)] = picture.square.transpose(2, 0, 1)
            read.pictures[row] = picture._replace(square=None)
        bar.update()
    read.squares = read.squares[: len(read.pictures)]
    return read


def _read(catalogue: Catalogue, reading: Reading, workers: int, progress: bool) -> dict[str, _Read]:
    listings = {name: catalogue.listings[name] for name in _SPLITS if name in catalogue.listings}
    count = sum(len(listing.labels) for listing in listings.values())
    what = "checking" if reading.streams else "decoding"
    with tqdm(desc=what, total=count, unit=" images", disable=not progress) as bar:
        return {name: _read_split(listings[name], reading, workers, bar) for name in listings}


def _pictures(splits: dict[str, _Read]) -> Iterator[Picture]:
    return itertools.chain.from_iterable(read.pictures.values() for read in splits.values())


def _digests(
    catalogue: Catalogue, splits: dict[str, _Read], reading: Reading, workers: int
) -> dict[str, np.ndarray]:
    """A JPEG that was read at a smaller scale is read again if another format may hold its copy."""
    whole_sizes = {picture.size for picture in _pictures(splits) if not picture.is_reduced}
    digests = {}
    for name, read in splits.items():
        listing = catalogue.listings[name]
        digests[name] = np.zeros((len(listing.labels), 2), np.int64)
        digests[name][list(read.pictures)] = np.reshape(
            [picture.digest for picture in read.pictures.values()], (-1, 1)
        )
        again = np.zeros(len(listing.labels), bool)
        for row, picture in read.pictures.items():
            again[row] = picture.is_reduced and picture.size in whole_sizes
        images = itertools.compress(listing.images(), again) if again.any() else ()
        wholes = survey(images, replace(reading, streams=True), workers, may_reduce=False)
        for row, whole in zip(np.flatnonzero(again).tolist(), wholes, strict=True):
            if isinstance(whole, Picture):
                digests[name][row, 1] = whole.digest
    return digests


def _duplicates(splits: dict[str, _Read], digests: dict[str, np.ndarray]) -> Iterator[Duplicate]:
    firsts: dict[int, tuple[str, str]] = {}
    for name, read in splits.items():
        shared = digests[name][:, 1].tolist()
        for row, picture in read.pictures.items():
            if shared[row] in firsts:
                yield Duplicate(picture.where, name, *firsts[shared[row]])
            else:
                firsts[shared[row]] = picture.where, name


def build(
    catalogue: Catalogue, request: Request, root: object, workers: int, progress: bool
) -> Arrays:
    """Of data that streams, it has no pixels, and unreadable files keep their rows."""
    reading = _reading(catalogue, request, root)
    splits = _read(catalogue, reading, workers, progress)
    spans = [picture.span for picture in _pictures(splits) if picture.span]
    if request.bits is None and (window := common_window(spans)) != reading.window:
        splits.clear()
        reading = replace(reading, window=window)
        splits = _read(catalogue, reading, workers, progress)
    digests = _digests(catalogue, splits, reading, workers)
    faults = [fault for name in sorted(splits) for fault in splits[name].faults.values()]
    unreadable = [LeftOut(fault.name, f"{UNREADABLE}: {fault.reason}") for fault in faults]
    arrays: Arrays = {"classes": catalogue.classes, "splits": sorted(splits)}
    arrays |= {"side": reading.side, "streams": reading.streams, "window": reading.window}
    arrays |= {"unreadable": list(map(str, faults)), "left_out": catalogue.left_out + unreadable}
    arrays["duplicates"] = list(_duplicates(splits, digests))
    fingerprint = hashlib.sha256()
    for name, read in sorted(splits.items()):
        arrays[f"{name}_lost"] = np.array(list(read.faults), np.int64)
        kept = slice(None) if reading.streams else list(read.pictures)
        arrays[f"{name}_digests"] = digests[name][kept]
        if not reading.streams:
            labels = catalogue.listings[name].labels[kept]
            arrays |= {f"{name}_images": read.squares, f"{name}_labels": labels}
            fingerprint.update(name.encode() + labels.tobytes())
            fingerprint.update(read.squares.data)
    return arrays | {"fingerprint": fingerprint.hexdigest()}


def from_version_2(source: str, request: Request) -> Catalogue | None:
    """A download's pictures from version 2 of the cache, which holds them whole at their side."""
    if request.stream or request.label_column:
        return None
    stored = None
    for stream in (None, False):
        fields = f"side={_DOWNLOADS_SIDE}, enlarge=True, stream={stream}, label_column=None"
        stored = stored or read_arrays(cache_path(f"({source!r}, _Request({fields}))", 2))
    if stored is None:
        return None

    def listing(split: str) -> Listing:
        def images() -> Iterator[Stored]:
            for row, image in enumerate(stored[f"{split}_images"].transpose(0, 2, 3, 1)):
                yield f"in {split}, row {row}", image

        return Listing(stored[f"{split}_labels"], images)

    listings = {split: listing(split) for split in stored["splits"].tolist()}
    return Catalogue(tuple(stored["classes"].tolist()), listings)
