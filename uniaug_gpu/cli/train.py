"""`uniaug train`: one run, which resumes if it was interrupted."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
import tyro

from uniaug_gpu.cli.terminal import attended
from uniaug_gpu.experiments.training import Diverged, RunConfig, Runtime, folder, scores, train


@dataclass(frozen=True, kw_only=True)
class Options:
    """Train a classifier. Give the same command again to resume."""

    out: Path
    """The run's folder."""
    config: tyro.conf.OmitArgPrefixes[RunConfig]
    runtime: tyro.conf.OmitArgPrefixes[Runtime] = field(default_factory=Runtime)
    no_crop: tyro.conf.FlagCreatePairsOff[bool] = False
    """Short for --crop false."""
    no_flip: tyro.conf.FlagCreatePairsOff[bool] = False
    """Short for --flip false."""
    no_cutout: tyro.conf.FlagCreatePairsOff[bool] = False
    """Short for --cutout 0."""

    def whole_config(self) -> RunConfig:
        config = self.config
        for name, off in {"crop": False, "flip": False, "cutout": 0}.items():
            if getattr(self, f"no_{name}"):
                if getattr(config, name):
                    raise ValueError(f"give --{name} or --no-{name}, not both")
                config = replace(config, **{name: off})  # type: ignore[arg-type]
        return config


def _train(options: Options) -> int:
    had_finished = folder.inside(options.out, folder.RESULT).exists()
    try:
        result = train(options.whole_config(), options.out, runtime=options.runtime)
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
    for split, name in (("val", "validation"), ("test", "test")):
        if count := result[f"{split}_samples"]:
            held = ", held out from the training images" if split in result["held_out"] else ""
            print(f"{name} accuracy {result[f'{split}_accuracy']:.2%} on {count:,} images{held}")
            if each := result.get(f"{split}_classes"):  # the first release did not count them
                print(*scores.summary(each), sep="\n")
    print(
        f"{result['seconds']:,.1f} s, training at {result['images_per_second']:,.0f} images a "
        f"second on {result['device_name']}; see {options.out / folder.RESULT}"
    )
    return 0


def run(options: Options) -> int:
    return attended("train", lambda: _train(options))
