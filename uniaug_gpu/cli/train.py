"""`uniaug train`: one run, which resumes if it was interrupted."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import torch
import tyro

from uniaug_gpu.cli.terminal import attended
from uniaug_gpu.experiments.training import Diverged, RunConfig, Runtime, folder, scores, train
from uniaug_gpu.experiments.training.config import Settings
from uniaug_gpu.loading.deep import WHOLE_RANGE

AnySettings = TypeVar("AnySettings", bound=Settings)


@dataclass(frozen=True, kw_only=True)
class ShortFlags:
    no_crop: tyro.conf.FlagCreatePairsOff[bool] = False
    """Short for --crop false."""
    no_flip: tyro.conf.FlagCreatePairsOff[bool] = False
    """Short for --flip false."""
    no_cutout: tyro.conf.FlagCreatePairsOff[bool] = False
    """Short for --cutout 0."""

    def applied_to(self, config: AnySettings) -> AnySettings:
        for name, off in {"crop": False, "flip": False, "cutout": 0}.items():
            if getattr(self, f"no_{name}"):
                if getattr(config, name):
                    raise ValueError(f"give --{name} or --no-{name}, not both")
                config = replace(config, **{name: off})  # type: ignore[arg-type]
        return config


@dataclass(frozen=True, kw_only=True)
class Options(ShortFlags):
    """Train a classifier. Give the same command again to resume."""

    out: Path
    """The run's folder."""
    config: tyro.conf.OmitArgPrefixes[RunConfig]
    runtime: tyro.conf.OmitArgPrefixes[Runtime] = field(default_factory=Runtime)


def _train(options: Options) -> int:
    had_finished = folder.inside(options.out, folder.RESULT).exists()
    try:
        result = train(options.applied_to(options.config), options.out, runtime=options.runtime)
    except Diverged as error:
        print(f"uniaug train: {error}", file=sys.stderr)
        return 1
    except torch.OutOfMemoryError as error:
        print(
            f"uniaug train: {error}\nFree the GPU and give the same command, or use a new folder "
            "with a smaller --batch-size or --image-size, or with --stream",
            file=sys.stderr,
        )
        return 1
    if os.environ.get("RANK", "0") != "0":
        return 0
    if had_finished:
        print("this run had already finished")
    for split, name in scores.SPLIT_TITLES.items():
        if count := result[f"{split}_samples"]:
            held = ", held out from the training images" if split in result["held_out"] else ""
            print(f"{name} accuracy {result[f'{split}_accuracy']:.2%} on {count:,} images{held}")
            if each := result.get(f"{split}_classes"):  # the first release did not count them
                print(*scores.summary(each), sep="\n")
        if result.get(f"{split}_duplicates") and not result["duplicates_kept"]:
            flattered = result[f"{split}_accuracy_with_duplicates"]
            print(f"{name} accuracy {flattered:.2%} with the duplicates, which flatter it")
    for sentence in scores.account(result):
        print(sentence)
    if (window := tuple(result.get("window", WHOLE_RANGE))) != WHOLE_RANGE:
        print(f"16-bit files are black at {window[0]:,} and white at {window[1]:,}.")
    for listing in (folder.LEFT_OUT, folder.DUPLICATES):
        if folder.inside(options.out, listing).exists():
            print(f"see {options.out / listing}")
    print(
        f"{result['seconds']:,.1f} s, training at {result['images_per_second']:,.0f} images a "
        f"second on {result['device_name']}; see {options.out / folder.RESULT}"
    )
    return 0


def run(options: Options) -> int:
    return attended("train", lambda: _train(options))
