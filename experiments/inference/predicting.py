"""Classifies images as they are read, so that memory does not grow with their number."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm.auto import tqdm

import uniaug_gpu as ua
from uniaug_gpu.experiments.data.decoding import decode_each
from uniaug_gpu.experiments.data.splits import Stored
from uniaug_gpu.experiments.data.tables import new_table
from uniaug_gpu.experiments.training import Runtime, Trained
from uniaug_gpu.loading.folders import IMAGE_ENDINGS, walk

PathLike = str | os.PathLike[str]


class Prediction(NamedTuple):
    """The likeliest class of an image. One that cannot be read has only its `fault`."""

    path: str
    label: str | None = None
    probability: float | None = None
    fault: str | None = None


@torch.no_grad()
def _classified(trained: Trained, inputs: list[torch.Tensor]) -> Iterator[tuple[str, float]]:
    shares, labels = trained.model(torch.stack(inputs)).float().softmax(1).max(1)
    return zip((trained.classes[own] for own in labels.tolist()), shares.tolist(), strict=True)


def classify(
    trained: Trained, images: Iterable[Stored], count: int, progress: bool
) -> Iterator[Prediction]:
    """Decode `count` images as training did, and classify them in order."""
    device, size = next(trained.model.parameters()).device, trained.config.batch_size or 1

    named, stored = itertools.tee(images)
    bar = tqdm(desc="classifying", total=count, unit=" images", disable=not progress)
    steps = ua.Compose(list(trained.prepare.transforms)).eval()
    decoding = decode_each(stored, trained.reading, steps, Runtime().chosen_workers(), device)
    with bar, contextlib.closing(decoding) as decoded:
        each = zip((path for path, _ in named), decoded, strict=True)
        while batch := list(itertools.islice(each, size)):
            inputs = [image for _, image in batch if not isinstance(image, str)]
            found = _classified(trained, inputs) if inputs else iter(())
            for path, image in batch:
                unread = isinstance(image, str)
                yield (
                    Prediction(path, fault=str(image)) if unread else Prediction(path, *next(found))
                )
            bar.update(len(batch))


def _files(paths: list[str]) -> Iterator[str]:
    for path in paths:
        if os.path.isdir(path):
            names = (name for name in walk(path) if name.lower().endswith(IMAGE_ENDINGS))
            yield from (os.path.join(path, name) for name in names)
        else:
            yield path


def predict(
    trained: Trained, paths: PathLike | Iterable[PathLike], *, progress: bool = True
) -> Iterator[Prediction]:
    """A prediction for each file, and for each image under each folder, in order."""
    paths = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    given = [os.path.expanduser(path) for path in paths]
    if not (count := sum(1 for _ in _files(given))) or not any(map(os.path.lexists, given)):
        raise FileNotFoundError(f"there are no images in {', '.join(given[:5]) or 'no paths'}")
    return classify(trained, ((path, None) for path in _files(given)), count, progress)


def write_predictions(
    predictions: Iterable[Prediction], out: PathLike, on_fault: Callable[[str], object] = print
) -> tuple[int, int]:
    """Write a CSV file, and return how many images it has and how many could not be read.

    An earlier file is replaced only if it has our columns, by a whole one with a row or more.
    """
    path, rows, faults = Path(out).expanduser(), 0, 0
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise ValueError(f"out must be a file that ends in .csv, got {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with new_table(path, ("path", "class", "probability")) as add:
        for own in predictions:
            if own.fault is None:
                add((own.path, own.label, f"{own.probability:.6f}"))
                rows += 1
            else:
                on_fault(own.fault)
                faults += 1
        if not rows:
            raise ValueError(f"none of the {faults:,} image(s) can be read")
    return rows, faults
