"""Estimates what runs will take, from a few timed steps of each model on this machine."""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass, replace

import torch
from torch.utils.flop_counter import FlopCounterMode

from uniaug_gpu.experiments.training import RunConfig, Runtime, building
from uniaug_gpu.experiments.training.learner import (
    MOST_GRAPHED_PARAMETERS,
    Learner,
    tuned_convolutions,
)
from uniaug_gpu.experiments.training.runtime import DTYPES
from uniaug_gpu.experiments.training.schedule import Schedule

_TRAINING_IMAGES = {"cifar10": 50_000, "cifar100": 50_000, "imagenet": 1_281_167}
_CPU_OPERATIONS = 2e10  # at most, in a timed batch of several images: a second or so of one core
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


def _plain(config: RunConfig) -> RunConfig:
    """Only the settings on which an image's cost depends much."""
    chosen = {name: getattr(config, name) for name in ("model", "batch_size", "heads")}
    return RunConfig(data="", **chosen).resolved()


@functools.cache
def _operations_an_image(config: RunConfig) -> float:
    """Of the matrix products and convolutions. The backward pass has two for each forward one."""
    side = config.image_size or 0
    with torch.random.fork_rng([]), torch.device("cpu" if config.family == "vit" else "meta"):
        model = building.make_model(config, 10, "torch").eval()
    with FlopCounterMode(display=False) as counter:
        model.to("meta")(torch.empty(1, 3, side, side, device="meta"))
    return 3 * counter.get_total_flops()


def operations(config: RunConfig) -> float:
    """The floating-point operations of a run's training steps. A multiply and an add are two."""
    return Work.of(config).images * _operations_an_image(_plain(config))


@functools.cache
def _images_per_second(config: RunConfig, runtime: Runtime) -> float:
    device, side, size = runtime.chosen_device(), config.image_size or 0, config.batch_size or 0
    on_gpu, dtype = device.type == "cuda", DTYPES[runtime.chosen_precision(device)]
    size = (
        size if on_gpu else min(size, max(2, int(_CPU_OPERATIONS / _operations_an_image(config))))
    )
    layout = torch.channels_last if on_gpu else torch.contiguous_format
    gpu = torch.cuda.device(device.index if on_gpu else -1)  # -1 changes nothing
    with gpu, torch.random.fork_rng([]), tuned_convolutions():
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
    rate = _images_per_second(_plain(config), replace(runtime, progress=False))
    return Work.of(config).images / rate
