"""Every way to run an augmentation workload, each checked against ours before it is timed."""

from __future__ import annotations

import copy
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness.timing import Call, Rival, rotation
from uniaug_gpu.benchmarks.rivals import with_dali, with_kornia, with_torchvision
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import pillow_batch, to_pillow

_DISTINCT = 256  # pictures; a larger batch repeats them, in memory of its own
_CHECKED = 8  # images that are compared value by value
_PREFETCH = 2
_LESS = "one draw for the whole batch, so it does less"


@dataclass(frozen=True)
class Workload:
    """Steps to apply to uint8 batches. With `gathers`, ours also picks its rows from a data set."""

    steps: Sequence[nn.Module]
    shape: tuple[int, int, int, int]
    device: torch.device
    gathers: bool = False

    @functools.cached_property
    def pictures(self) -> Tensor:
        return _pictures(self.shape[2:])

    @functools.cached_property
    def data(self) -> Tensor:
        """(n, B, C, H, W): enough batches, taken in turn, that the cache holds none."""
        batches = rotation(self.shape[0] * self.pictures[0].nbytes, self.device)
        rows = torch.arange(batches * self.shape[0], device=self.device) % len(self.pictures)
        return self.pictures.to(self.device)[rows].view(batches, *self.shape)

    @functools.cached_property
    def expected(self) -> Tensor:
        """Our own result for the first batch."""
        return self.ours("auto", seed=1)(self.data[0])

    def ours(self, backend: str, seed: int | None = None) -> ua.Compose:
        return ua.Compose(copy.deepcopy(list(self.steps)), seed=seed, backend=backend)

    def rotating(self, function: Callable[[Tensor], Any]) -> Call:
        batches = self.data.unbind()
        return lambda count: function(batches[count % len(batches)])

    def check_alike(self, name: str, found: Tensor, *, per_image: bool = True) -> None:
        """A rival makes its own draws, so compare the distribution of brightness and contrast."""
        if found.shape != self.expected.shape or not found.isfinite().all():
            raise AssertionError(f"{name} returned {tuple(found.shape)}, or values not finite")
        if per_image:
            theirs, ours = _moments(found), _moments(self.expected)
            error = ((theirs.var(1) + ours.var(1)) / self.shape[0]).sqrt()
            if ((theirs.mean(1) - ours.mean(1)).abs() > 5 * error + 0.1 * ours[1].mean()).any():
                raise AssertionError(f"{name}'s pictures are unlike ours")


@functools.lru_cache(maxsize=2)
def _pictures(size: tuple[int, int]) -> Tensor:
    return photo_crops(_DISTINCT, 3, size)


def _moments(images: Tensor) -> Tensor:
    values = images.flatten(1).float()
    return torch.stack([values.mean(1), values.std(1)]).cpu()


def _check_exact(work: Workload, module: ua.Compose) -> None:
    """A policy alone must equal Pillow, and a pipeline the torch back end on the CPU."""
    images = work.data[0, :_CHECKED]
    plan = module.sample(images)
    found = module(images, plan=plan).cpu()
    if len(work.steps) == 1:
        expected = pillow_batch(images, plan.steps[0].tolist())
    else:
        expected = work.ours("torch")(images.cpu(), plan=plan)
    if not torch.equal(found, expected):
        raise AssertionError(f"the {module.backend} back end differs from its reference")


def _ours(work: Workload, backend: str) -> Call:
    module = work.ours(backend)
    if backend == "kornia":
        work.check_alike("our kornia back end", module(work.data[0]))
    else:
        _check_exact(work, module)
    if not work.gathers:
        return work.rotating(module)
    data = work.data.flatten(0, 1)
    rows = torch.randperm(len(data), device=work.device).split(work.shape[0])
    return lambda count: module(data, index=rows[count % len(rows)])


def _copy(work: Workload) -> Call:
    """Copies half of what is read plus written, so that as many bytes move."""
    moved = work.data[0].nbytes + work.expected.nbytes
    flat, length = work.data.view(-1), moved // 2
    if 2 * length > len(flat):
        flat = flat.repeat(-(-2 * length // len(flat)))
    parts = flat[: len(flat) // length * length].split(length)
    return lambda count: parts[count % len(parts)].clone()


class _Pictures(torch.utils.data.Dataset[Tensor]):
    """Decoded Pillow images, so that the workers do nothing but augment."""

    def __init__(self, work: Workload, api: str) -> None:
        self.pictures = [to_pillow(picture) for picture in work.pictures]
        on_cpu: dict[str, Any] = {"pillow": True, "device": torch.device("cpu")}
        self.transform = with_torchvision.pipeline(
            work.steps, api=with_torchvision.APIS[api], **on_cpu
        )

    def __getitem__(self, row: int) -> Tensor:
        return self.transform(self.pictures[row % len(self.pictures)])


def _checked(work: Workload, name: str, call: Call, *, per_image: bool = True) -> Call:
    work.check_alike(name, call(0), per_image=per_image)
    return call


def _pillow(work: Workload, api: str) -> Call:
    pictures, batch = _Pictures(work, api), work.shape[0]

    def call(count: int) -> Tensor:
        rows = range(count * batch, (count + 1) * batch)
        return torch.stack([pictures[row] for row in rows]).to(work.device)

    return _checked(work, "Pillow", call)


def _pillow_workers(work: Workload, workers: int) -> Call:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about as many workers as cores, and about forking
        loader = DataLoader(
            _Pictures(work, "v1"),
            work.shape[0],
            sampler=itertools.count(),
            num_workers=workers,
            prefetch_factor=_PREFETCH,
            pin_memory=work.device.type == "cuda",
        )
        batches = iter(loader)
    return _checked(work, "Pillow", lambda _: next(batches).to(work.device, non_blocking=True))


def _torchvision(work: Workload, per_image: bool) -> Call:
    api = with_torchvision.APIS["v2"]
    transform = with_torchvision.pipeline(work.steps, api=api, pillow=False, device=work.device)
    function = (lambda x: torch.stack([transform(i) for i in x])) if per_image else transform
    return _checked(work, "torchvision", work.rotating(function), per_image=per_image)


def _kornia(work: Workload) -> Call:
    call = work.rotating(with_kornia.pipeline(work.steps, work.device))
    return _checked(work, "kornia", call, per_image=False)


def _dali(work: Workload) -> Call:
    run = with_dali.pipeline(work.steps, work.data.unbind())
    work.check_alike("DALI", with_dali.as_tensor(run()))
    return lambda _: run()


def rivals(work: Workload) -> Iterator[Rival]:
    def rival(name: str, prepare: Callable[..., Call], *more: Any, **fields: Any) -> Rival:
        return Rival(name, functools.partial(prepare, work, *more), **fields)

    on_gpu, outside = work.device.type == "cuda", {"uses_torch_memory": False}
    yield rival("uniaug", _ours, "auto", capturable=True, note="" if on_gpu else "torch back end")
    yield rival("copy", _copy, capturable=True, note="the floor: as many bytes, and no work")
    if on_gpu:
        yield rival("uniaug, torch back end", _ours, "torch")
    yield rival("uniaug, kornia back end", _ours, "kornia", note="floats, so not byte-identical")
    for api in with_torchvision.APIS:
        yield rival(f"Pillow, torchvision {api}", _pillow, api, note="one thread", **outside)
    for workers in sorted({2, os.cpu_count() or 2}):
        fields = {"backlog": _PREFETCH * workers, "note": "DataLoader, torchvision v1", **outside}
        yield rival(f"Pillow, {workers} workers", _pillow_workers, workers, **fields)
    yield rival("torchvision, per image", _torchvision, True, note="v2, on tensors")
    yield rival("torchvision, per batch", _torchvision, False, note=_LESS)
    yield rival("kornia, per batch", _kornia, note=_LESS)
    fields = {"backlog": with_dali.PREFETCH, "note": "not byte-identical", **outside}
    yield rival("DALI", _dali, **fields)
