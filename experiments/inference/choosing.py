"""Which of some labelled images may score a model: those that it has not learnt."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from uniaug_gpu.experiments.data.building import UNREADABLE
from uniaug_gpu.experiments.data.downloads import ARCHIVES
from uniaug_gpu.experiments.data.splits import Catalogue
from uniaug_gpu.experiments.data.survey import survey
from uniaug_gpu.experiments.training import Runtime, Trained, identity
from uniaug_gpu.loading.files import Unreadable

NO_CLASS = "of no class of the run"
TRAINED_ON = "the run trained on the same picture"
VALIDATED_ON = "the run's validation split has the same picture"


class Candidate(NamedTuple):
    where: str
    label: str
    reason: str = ""  # why it is left out, if it is


def run_digests(trained: Trained, data: str) -> Mapping[str, np.ndarray]:
    """A checkpoint of version 1 has none, so they are made again if the run's data is at hand."""
    if trained.digests:
        return trained.digests
    runtime = Runtime(progress=False, skip_unreadable=True)
    for place in {data, trained.config.data} - (ARCHIVES.keys() - {data}):
        with contextlib.suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):
            loaded = identity.run_data(dataclasses.replace(trained.config, data=place), runtime)
            if loaded.fingerprint == trained.data_fingerprint:
                return identity.run_parts(trained.config, loaded).digests
    return {}


def candidates(
    trained: Trained, catalogue: Catalogue, split: str, progress: bool
) -> Iterator[tuple[Candidate, int]]:
    """Each image of a split, and its digest."""
    listing, known = catalogue.listings[split], set(trained.classes)
    pictures = survey(listing.images(), trained.reading, Runtime().chosen_workers())
    bar = tqdm(pictures, "checking", len(listing.labels), unit=" images", disable=not progress)
    for number, picture in zip(listing.labels.tolist(), bar, strict=True):
        label = catalogue.classes[number]
        if isinstance(picture, Unreadable):
            where, digest, reason = picture.name, 0, f"{UNREADABLE}: {picture.reason}"
        else:
            where, digest, reason = picture.where, picture.digest, ""
        yield Candidate(where, label, reason if label in known else NO_CLASS), digest


def reasons(
    digests: np.ndarray, of_run: Mapping[str, np.ndarray], asked: str | None, listed: str
) -> np.ndarray:
    """Why each picture of the data's `listed` split is left out, or "" if it is scored.

    Where the run has cut the split that is `asked` for from the `listed` one, only that is scored.
    """
    is_in = {name: np.isin(digests, of_run.get(name, ())) for name in ("train", "val", "test")}
    why = np.full(len(digests), "", object)
    if asked is not None and (asked != listed or (asked == "train" and is_in["train"].any())):
        why[~is_in[asked]] = f"not in the run's {asked} split"
    if (asked or listed) == "test":
        why[is_in["val"] & (why == "")] = VALIDATED_ON
    if asked != "train":
        why[is_in["train"]] = TRAINED_ON
    return why
