"""Estimates what runs will take, from a few timed steps of each model on this machine."""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass, replace

import torch

from uniaug_gpu.experiments.training import RunConfig, Runtime, building
from uniaug_gpu.experiments.training.learner import (
    MOST_GRAPHED_PARAMETERS,
    Learner,
    tuned_convolutions,
)
from uniaug_gpu.experiments.training.runtime import DTYPES
from uniaug_gpu.experiments.training.schedule import Schedule

_TRAINING_IMAGES = {"cifar10": 50_000, "cifar100": 50_000, "imagenet": 1_281_167}
_CPU_PIXELS = 32 * 32 * 32  # of a timed batch; a CPU is no faster with more
_WARM_STEPS = {"cpu": 1, "cuda": 4}
_TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class Work:
    steps: int
    images: int

    @classmethod
    def of(cls, config: RunConfig) -> Work:
        """`config.data` is a name. A study trains on all the images only of a published set."""
        schedule = Schedule.of(config.resolved(), config.samples or _TRAINING_IMAGES[config.data])
        return cls(schedule.steps, schedule.steps * schedule.batch_size)


@functools.cache
def _images_per_second(config: RunConfig, runtime: Runtime) -> float:
    device, side, size = runtime.chosen_device(), config.image_size or 0, config.batch_size or 0
    on_gpu, dtype = device.type == "cuda", DTYPES[runtime.chosen_precision(device)]
    size = size if on_gpu else max(2, _CPU_PIXELS // side**2)
    layout = torch.channels_last if on_gpu else torch.contiguous_format
    with torch.random.fork_rng([]), tuned_convolutions():
        model = building.make_model(config, 10, runtime.attention_backend)
        images = torch.randn(size, 3, side, side).to(device, dtype, memory_format=layout)
        batch = images, torch.randint(10, (size,)).to(device)
        small = sum(weight.numel() for weight in model.parameters()) < MOST_GRAPHED_PARAMETERS
        graphed = on_gpu and small and runtime.cuda_graph
        learner = Learner(model, config, lambda: batch, device, dtype, graphed=graphed)

        def step() -> None:
            learner.step(0.0)
            learner.totals.tolist()  # waits for a GPU

        for _ in range(_WARM_STEPS[device.type]):
            step()
        began, steps = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < _TIMED_SECONDS:
            step()
            steps += 1
    return steps * size / seconds


def estimated_seconds(config: RunConfig, runtime: Runtime) -> float:
    """Of the training steps alone, without augmentation, reading, scoring or saving."""
    plain = RunConfig(data="", model=config.model, batch_size=config.batch_size, heads=config.heads)
    rate = _images_per_second(plain.resolved(), replace(runtime, progress=False))
    return Work.of(config).images / rate
