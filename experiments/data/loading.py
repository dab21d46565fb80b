"""From a name or a path to a `DataSet`."""

from __future__ import annotations

import functools
import hashlib
import os
import typing
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import numpy as np

from uniaug_gpu.core import arguments
from uniaug_gpu.experiments.data import building, cifar, folders, parquet
from uniaug_gpu.experiments.data.cache import Arrays, cached
from uniaug_gpu.experiments.data.decoding import report_unreadable
from uniaug_gpu.experiments.data.downloads import ARCHIVES, fetch
from uniaug_gpu.experiments.data.framing import Framing, Reading
from uniaug_gpu.experiments.data.manifest import mark
from uniaug_gpu.experiments.data.splits import Catalogue, DataSet, Duplicate, LeftOut, Split
from uniaug_gpu.experiments.data.trees import ARCHIVE_ENDINGS, Tree, list_files, unpack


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
    tree: Tree,
    label_column: str | None,
    as_is: bool,
    known: Collection[str] = (),
    archives_left: int = 2,
) -> Catalogue:
    used = _used(tree)
    if parquet.files(tree):
        return parquet.catalogue(tree, label_column, bool(known), as_is)
    if used[0].lower().endswith(ARCHIVE_ENDINGS):
        if len(used) > 1 or not archives_left:
            raise ValueError(f"{tree.root} holds {', '.join(used[:5])}: unpack it, or give one")
        return _catalogue(unpack(tree, used[0]), label_column, as_is, known, archives_left - 1)
    if label_column is not None:
        raise ValueError(f"label_column is for Parquet files, and {tree.root} has none")
    return cifar.catalogue(tree) if cifar.files(tree) else folders.catalogue(tree, known, as_is)


def catalogue_to_score(
    data: str, known: Collection[str], label_column: str | None, usual: str | None, progress: bool
) -> Catalogue:
    """Labelled images for a model of the `known` classes, whose Parquet labels were in `usual`."""
    tree = list_files(locate(data) or fetch(data, progress=progress))
    label_column = label_column or (usual if parquet.files(tree) else None)
    return _catalogue(tree, label_column, as_is=False, known=known)


def by_reason(left_out: Iterable[LeftOut]) -> dict[str, list[str]]:
    """The files that were left out. All that are unreadable count as one reason."""
    files = defaultdict[str, list[str]](list)
    for file, reason in left_out:
        files[reason.partition(":")[0]].append(file)
    return dict(files)


def warn_of(left_out: Iterable[LeftOut]) -> None:
    for reason, files in by_reason(left_out).items():
        if reason != building.UNREADABLE:
            count = f"{len(files):,} file(s)"
            warnings.warn(f"left out {count}, such as {files[0]}: {reason}", stacklevel=3)


def _streamed(catalogue: Catalogue, arrays: Arrays) -> tuple[dict[str, Split], str]:
    digest, splits = hashlib.sha256(), {}
    for name, listing in sorted(catalogue.listings.items()):
        for path in listing.paths or ():
            digest.update(mark(path))
        digest.update(name.encode() + listing.labels.tobytes())
        paths = np.array(listing.paths, dtype=object)
        paths[arrays[f"{name}_lost"]] = ""
        splits[name] = Split(paths, listing.labels, arrays[f"{name}_digests"])
    return splits, digest.hexdigest()


def _data_set(
    arrays: Arrays, request: building.Request, catalogue: Callable[[], Catalogue]
) -> DataSet:
    side, streams, window = (arrays[name].tolist() for name in ("side", "streams", "window"))
    if streams:
        splits, fingerprint = _streamed(catalogue(), arrays)
    else:
        parts, fingerprint = ("images", "labels", "digests"), str(arrays["fingerprint"])
        splits = {
            name: Split(*(arrays[f"{name}_{part}"] for part in parts))
            for name in arrays["splits"].tolist()
        }
    return DataSet(
        tuple(arrays["classes"].tolist()),
        splits,
        fingerprint,
        tuple(arrays["unreadable"].tolist()),
        tuple(map(LeftOut._make, arrays["left_out"].tolist())),
        tuple(map(Duplicate._make, arrays["duplicates"].tolist())),
        Reading(side, request.framing, not request.enlarge, streams, tuple(window)),
    )


def load_data(
    data: str | os.PathLike[str],
    *,
    side: int = 32,
    enlarge: bool = True,
    stream: bool | None = None,
    label_column: str | None = None,
    framing: Framing = "auto",
    bits: int | None = None,
    as_is: bool = False,
    progress: bool = True,
    skip_unreadable: bool = False,
    workers: int = 1,
) -> DataSet:
    """Download, decode and cache a data set, doing none of it twice.

    Args:
        data: "cifar10", "cifar100", "cinic10", or a path.
        side: each picture is resized to a square of this.
        enlarge: False is for models that crop from the square. `side` then shrinks to the size of
            the first 100 images, and long pictures get a margin for the crop to cut.
        stream: whether to return paths in place of pixels. None does so for class folders whose
            pixels would take over 4 GiB.
        label_column: of Parquet files. By default "label", "fine_label" or "labels".
        framing: "centre" keeps only each picture's largest centred square. "whole" gives every
            picture the margin of a long one.
        bits: the depth of 16-bit files. By default one scale is found from their values.
        as_is: take folders for classes, and shards for all the data, even if they look otherwise.
        skip_unreadable: leave out the images that cannot be read, with a warning. Otherwise a
            ValueError lists them all.
        workers: threads that decode.
    """
    arguments.one_of("framing", framing, typing.get_args(Framing))
    request = building.Request(side, enlarge, stream, label_column, framing, bits, as_is)
    name, path = os.fspath(data), locate(data)
    tree = functools.cache(lambda: list_files(path or fetch(name, progress=progress)))
    catalogue = functools.cache(lambda: _catalogue(tree(), label_column, as_is))
    source = ARCHIVES[name].digest if path is None else tree().stamp(_used(tree()))

    def build() -> Arrays:
        earlier = building.from_version_2(source, request) if path is None else None
        return building.build(earlier or catalogue(), request, data, workers, progress)

    loaded = _data_set(cached((source, request), build), request, catalogue)
    warn_of(loaded.left_out)
    report_unreadable(loaded.unreadable, skip_unreadable)
    train = loaded.splits["train"]
    if len(np.unique(train.labels[~train.lost])) < 2:
        raise ValueError(f"the readable training images in {data} are of fewer than two classes")
    return loaded
