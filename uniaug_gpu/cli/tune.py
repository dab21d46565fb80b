"""`uniaug tune`: searches launch settings on this GPU."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
import tyro

from uniaug_gpu.kernels.common.files import user_folder


@dataclass(frozen=True)
class Options:
    """Time launch settings on this GPU, check each one's output, and store the best."""

    kernels: tyro.conf.Positional[tuple[Literal["augment", "attention"], ...]] = ()
    """By default, both."""
    out: Path | None = None
    """The folder for the tables. By default the user's cache, where the library reads them."""
    quick: bool = False
    """Only images up to 64x64, and the ViT presets' attention."""


def run(options: Options) -> int:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    folder, log = options.out or user_folder(), functools.partial(print, flush=True)
    for name in options.kernels or ("augment", "attention"):
        tuner = importlib.import_module(f"uniaug_gpu.benchmarks.tuning.{name}")
        print(f"wrote {tuner.tune(device, folder, options.quick, log)}")
    return 0
