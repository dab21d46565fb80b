"""What a run's augmentation does to a few of its training images."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from PIL import Image

import uniaug_gpu as ua
from uniaug_gpu.experiments.data import DataSet
from uniaug_gpu.experiments.data.decoding import loader_options
from uniaug_gpu.experiments.data.subsets import balanced_order
from uniaug_gpu.experiments.training import RunConfig
from uniaug_gpu.experiments.training.building import make_policy
from uniaug_gpu.experiments.training.pba import PopulationBased
from uniaug_gpu.experiments.training.pipelines import (
    Pipelines,
    Statistics,
    own_pipeline,
)
from uniaug_gpu.generators import generators_kept

_IMAGES, _DRAWS = 4, 5


def contact_sheet(config: RunConfig, data: DataSet) -> Image.Image:
    """The classes take turns. Mixing is left out, since it is the same for every policy."""
    train, classes = data.splits["train"], len(data.classes)
    shown = train.take(balanced_order(train.labels, 0, np.flatnonzero(train.lost))[:_IMAGES])
    images: list[torch.Tensor] | torch.Tensor
    if shown.streams:
        options = loader_options(data.reading, 1, "cpu")
        (pictures,) = ua.Loader(shown.images.tolist(), None, _IMAGES, **options)
        images = data.reading.framed(pictures)
    else:
        images = torch.from_numpy(shown.images)
    plain = replace(config, mixup=0, cutmix=0)
    pipelines = Pipelines(plain, Statistics.of(train), train.streams, classes=classes)
    mean = pipelines.statistics.mean
    with generators_kept():
        policy = own_pipeline(config, classes) if config.pipeline else make_policy(config, mean)
        if isinstance(policy, PopulationBased):
            policy.go_to(1, 1, 0.5)  # the schedule's end
        if config.pipeline and policy is not None:
            pipelines.check_own(policy, data.reading.side, torch.device("cpu"))
        return ua.contact_sheet(pipelines.for_training(policy), images, _DRAWS)
