"""One training step of `uniaug train`, with each way of feeding it.

A call is a step, so images a second is the batch over its time. Every rival has the same model,
precision, fused optimiser and, unless its name says otherwise, CUDA graph.
"""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from uniaug_gpu.backends.select import resolve
from uniaug_gpu.benchmarks.harness.timing import Call, Case, Rival
from uniaug_gpu.benchmarks.rivals import with_torchvision
from uniaug_gpu.experiments.data import Split
from uniaug_gpu.experiments.data.framing import Reading
from uniaug_gpu.experiments.data.subsets import Parts
from uniaug_gpu.experiments.training import RunConfig, Runtime
from uniaug_gpu.experiments.training.building import make_policy
from uniaug_gpu.experiments.training.learner import tuned_convolutions
from uniaug_gpu.experiments.training.ranks import Ranks
from uniaug_gpu.experiments.training.runtime import DTYPES
from uniaug_gpu.experiments.training.session import Session
from uniaug_gpu.kernels.common.threads import MOST_WORKERS, usable_cores
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import to_pillow

_MODELS = ("vit-128", "wrn-40-2")
_CLASSES = tuple("0123456789")
_DISTINCT = 1000  # pictures; a GPU's data set repeats them up to CIFAR's size, past its cache
_STAGED_STEPS = 8192  # more than a rival is called
_WARM_STEPS = 4  # past the capture of the graph
_PREFETCH = 2


@dataclass(frozen=True)
class _Task:
    config: RunConfig
    data: Split
    device: torch.device

    def session(self, config: RunConfig | None = None, **runtime: Any) -> Session:
        config, nothing = (config or self.config).resolved(), self.data.take(np.arange(0))
        parts, policy = Parts(self.data, nothing, nothing, ()), make_policy(config)
        data = parts, _CLASSES, Reading(self.data.images.shape[-1])
        return Session(config, Runtime(**runtime), policy, *data, self.device, Ranks())

    def staged(self, session: Session) -> Iterator[None]:
        shape = _STAGED_STEPS, session.schedule.batch_size
        return session.feed.stage(np.random.default_rng(0).integers(len(self.data), size=shape), 0)


def _stepping(session: Session, staged: Iterator[Any]) -> Call:
    def call(_: int) -> None:
        next(staged)
        session.learner.step(session.schedule.peak / 10)

    for count in range(_WARM_STEPS if session.method["cuda_graph"] else 1):
        call(count)
    if not session.is_finite():
        raise AssertionError(f"{session.config.model}'s weights are not finite")
    return call


def _ours(task: _Task, config: RunConfig | None = None, **runtime: Any) -> Call:
    session = task.session(config, **runtime)
    return _stepping(session, task.staged(session))


def _fix_batch(task: _Task, session: Session) -> tuple[Tensor, Tensor]:
    """Make the learner read one batch's tensors, and do nothing else for its input."""
    next(task.staged(session))
    batch = session.feed.batch()
    session.learner.batch = lambda: batch
    return batch


def _no_input(task: _Task) -> Call:
    session = task.session()
    _fix_batch(task, session)
    return _stepping(session, itertools.repeat(None))


def _input_alone(task: _Task) -> Call:
    session = task.session()
    staged = task.staged(session)
    return lambda _: (next(staged), session.feed.batch())


class _Labelled(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """Decoded Pillow images, so that the workers do nothing but augment."""

    def __init__(self, data: Split, session: Session) -> None:
        self.pictures = [to_pillow(image) for image in torch.from_numpy(data.images[:_DISTINCT])]
        self.labels = data.labels[:_DISTINCT].tolist()
        self.transform = with_torchvision.pipeline(
            list(session.feed.pipeline.transforms),
            api=with_torchvision.APIS["v1"],
            pillow=True,
            device=torch.device("cpu"),
        )

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(self.pictures[row % _DISTINCT]), self.labels[row % _DISTINCT]


def _pillow(task: _Task, workers: int) -> Call:
    session = task.session(attention_backend="torch")
    images, labels = _fix_batch(task, session)
    with warnings.catch_warnings(action="ignore"):  # about as many workers as cores, and forking
        batches = iter(
            DataLoader(
                _Labelled(task.data, session),
                len(images),
                sampler=itertools.count(),
                num_workers=workers,
                prefetch_factor=_PREFETCH,
                pin_memory=images.is_cuda,
            )
        )
    theirs, ours = (x.float().flatten(1).std(1).cpu() for x in (next(batches)[0], images))
    if abs(theirs.mean() - ours.mean()) > 5 * ((theirs.var() + ours.var()) / len(ours)).sqrt():
        raise AssertionError("Pillow's pictures are unlike ours")

    def staged() -> Iterator[None]:
        for own_images, own_labels in batches:
            # Casting and permuting on the device is quicker than within the copy.
            images.copy_(own_images.to(task.device, non_blocking=True))
            labels.copy_(own_labels, non_blocking=True)
            yield

    return _stepping(session, staged())


def _rivals(task: _Task) -> Iterator[Rival]:
    on_gpu, is_vit = task.device.type == "cuda", task.config.family == "vit"

    def rival(name: str, prepare: functools.partial, note: str = "", backlog: int = 0) -> Rival:
        # A graph's memory is set aside before the call, and workers' is not torch's.
        return Rival(name, prepare, note, uses_torch_memory=False, backlog=backlog)

    ours = functools.partial(_ours, task)
    plain = replace(task.config, policy="none", crop=False, flip=False, cutout=0)
    yield rival("uniaug", ours, "UniformAugment in the model's recipe")
    yield rival("no augmentation", functools.partial(ours, plain), "the ceiling; still gathers")
    yield rival("no input", functools.partial(_no_input, task), "one prepared batch")
    if on_gpu:
        yield rival("uniaug, no CUDA graph", functools.partial(ours, cuda_graph=False))
    if on_gpu and is_vit:
        yield rival("uniaug, SDPA", functools.partial(ours, attention_backend="torch"))
    for workers in sorted({2, min(usable_cores(), MOST_WORKERS)}):
        # On a CPU the workers always keep ahead of the model, and share its cores as it runs.
        backlog = _PREFETCH * workers * on_gpu
        name = f"Pillow, {workers} workers" + ", SDPA" * is_vit
        yield rival(name, functools.partial(_pillow, task, workers), "DataLoader", backlog)


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    """For each model, the whole step, and then its input alone."""
    on_gpu = device.type == "cuda"
    device = Runtime(device=str(device)).chosen_device()
    batch = 128 if on_gpu else 4 if quick else 32
    rows = np.arange(50_000 if on_gpu else _DISTINCT) % _DISTINCT
    data = Split(photo_crops(_DISTINCT, 3, (32, 32)).numpy()[rows], rows % len(_CLASSES))
    shape, dtype = (batch, 3, 32, 32), DTYPES[Runtime().chosen_precision(device)]
    with tuned_convolutions():
        for model in _MODELS:
            task = _Task(RunConfig(data="", model=model, batch_size=batch), data, device)
            yield Case("train", f"{model}, step", shape, dtype, list(_rivals(task)))
            backend = resolve("auto", device.type)
            note = f"choosing rows, gathering, augmenting and normalising; {backend} back end"
            alone = Rival(
                "uniaug", functools.partial(_input_alone, task), note, backend == "triton"
            )
            yield Case("train", f"{model}, input alone", shape, dtype, [alone])
