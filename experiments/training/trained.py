"""The model of a run folder, ready for use."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

import uniaug_gpu as ua
from uniaug_gpu.experiments.training import folder as run_folder
from uniaug_gpu.experiments.training.building import Pipelines, Statistics, make_model
from uniaug_gpu.experiments.training.config import RunConfig


@dataclass(frozen=True)
class Trained:
    """`model(prepare(images))` gives a logit for each of `classes`.

    `prepare` takes uint8 (B, 3, H, W) images of any size, or a list of (3, H, W) ones.
    """

    model: nn.Module
    prepare: ua.Compose
    classes: tuple[str, ...]
    config: RunConfig
    epoch: int


def load_trained(folder: run_folder.Folder, *, device: torch.device | str = "cpu") -> Trained:
    """The model of a run's last checkpoint, in `.eval()`."""
    config, state = run_folder.read_config(folder), run_folder.read_checkpoint(folder)
    if state is None:
        raise FileNotFoundError(f"there is no {Path(folder, run_folder.CHECKPOINT)}")
    with torch.random.fork_rng([]):
        model = make_model(config, len(state["classes"]))
    model.load_state_dict(state["model"])
    prepare = Pipelines(config, Statistics(state["mean"], state["std"]), streams=True).for_scoring()
    epoch = len(state["metrics"])
    return Trained(model.to(device).eval(), prepare, tuple(state["classes"]), config, epoch)
