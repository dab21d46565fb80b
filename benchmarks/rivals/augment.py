"""Every way to run an augmentation workload, each checked against ours before it is timed."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

import uniaug_gpu as ua
from uniaug_gpu.backends.select import resolve
from uniaug_gpu.benchmarks.harness.timing import Call, Rival, Unavailable
from uniaug_gpu.benchmarks.rivals import (
    with_albumentations,
    with_dali,
    with_kornia,
    with_torchvision,
)
from uniaug_gpu.benchmarks.rivals.workload import Workload
from uniaug_gpu.kernels.common.threads import MOST_WORKERS, usable_cores
from uniaug_gpu.reference import pillow_batch, to_pillow

_CHECKED = 8  # images that are compared value by value
_PREFETCH = 2
_LESS = "one draw for the whole batch, so it does less"


def _on_cpu(images: Any) -> Any:
    return images.cpu() if isinstance(images, Tensor) else [image.cpu() for image in images]


def _whole_batches(work: Workload) -> None:
    if work.given in ("list", "each", "pillow"):
        raise Unavailable("it is timed only on whole batches of one size")


def _check_exact(work: Workload, module: ua.Compose) -> None:
    """A policy alone must equal Pillow, and a pipeline the torch back end on the CPU."""
    images = work.data[0][:_CHECKED]
    plan = module.sample(images)
    found = module(images, plan=plan).cpu()
    if len(work.steps) == 1:
        expected = pillow_batch(images, plan.steps[0].tolist())
    else:
        expected = work.ours("torch")(_on_cpu(images), plan=plan)
    if not torch.equal(found, expected):
        raise AssertionError(f"the {module.backend} back end differs from its reference")


def _ours(work: Workload, backend: str) -> Call:
    module = work.ours(backend)
    if backend == "kornia":
        work.check_alike("our kornia back end", module(work.data[0]))
    else:
        _check_exact(work, module)
    if work.given == "pillow":
        return _each_picture(work, _Pictures(work, module))
    if work.given == "each":
        return work.rotating(lambda images: torch.stack([module(image) for image in images]))
    if work.given != "index":
        return work.rotating(module)
    data = work.data.flatten(0, 1)
    rows = torch.randperm(len(data), device=work.device).split(work.shape[0])
    return lambda count: module(data, index=rows[count % len(rows)])


def _copy(work: Workload) -> Call:
    """Copies half of what is read plus written, so that as many bytes move."""
    length = (sum(image.nbytes for image in work.data[0]) + work.expected.nbytes) // 2
    listed = work.given == "list"
    flat = torch.cat([own.flatten() for own in work.data[0]]) if listed else work.data.view(-1)
    if 2 * length > len(flat):
        flat = flat.repeat(-(-2 * length // len(flat)))
    parts = flat[: len(flat) // length * length].split(length)
    return lambda count: parts[count % len(parts)].clone()


class _Pictures(torch.utils.data.Dataset[Tensor]):
    """Decoded Pillow images, so that the workers do nothing but augment."""

    def __init__(self, work: Workload, transform: Callable[[Any], Tensor]) -> None:
        self.pictures = [to_pillow(picture) for picture in work.pictures]
        self.transform = transform

    def __getitem__(self, row: int) -> Tensor:
        return self.transform(self.pictures[row % len(self.pictures)])


def _checked(work: Workload, name: str, call: Call, *, per_image: bool = True) -> Call:
    work.check_alike(name, call(0), per_image=per_image)
    return call


def _for_pillow(work: Workload, api: str) -> _Pictures:
    on_cpu: dict[str, Any] = {"pillow": True, "device": torch.device("cpu")}
    transform = with_torchvision.pipeline(work.steps, api=with_torchvision.APIS[api], **on_cpu)
    return _Pictures(work, transform)


def _each_picture(work: Workload, pictures: _Pictures) -> Call:
    def call(count: int) -> Tensor:
        rows = range(count * work.shape[0], (count + 1) * work.shape[0])
        return torch.stack([pictures[row] for row in rows]).to(work.device)

    return call


def _pillow(work: Workload, api: str) -> Call:
    return _checked(work, "Pillow", _each_picture(work, _for_pillow(work, api)))


def _pillow_workers(work: Workload, workers: int) -> Call:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about as many workers as cores, and about forking
        loader = DataLoader(
            _for_pillow(work, "v1"),
            work.shape[0],
            sampler=itertools.count(),
            num_workers=workers,
            prefetch_factor=_PREFETCH,
            pin_memory=work.device.type == "cuda",
        )
        batches = iter(loader)
    return _checked(work, "Pillow", lambda _: next(batches).to(work.device, non_blocking=True))


def _torchvision(work: Workload, per_image: bool) -> Call:
    if not per_image:
        _whole_batches(work)
    api = with_torchvision.APIS["v2"]
    transform = with_torchvision.pipeline(work.steps, api=api, pillow=False, device=work.device)
    function = (lambda x: torch.stack([transform(i) for i in x])) if per_image else transform
    return _checked(work, "torchvision", work.rotating(function), per_image=per_image)


def _albumentations(work: Workload) -> Call:
    transform, batch = with_albumentations.pipeline(work.steps), work.shape[0]
    arrays = [picture.movedim(0, 2).contiguous().numpy() for picture in work.pictures]

    def call(count: int) -> Tensor:
        rows = range(count * batch, (count + 1) * batch)
        return transform([arrays[row % len(arrays)] for row in rows]).to(work.device)

    return _checked(work, "Albumentations", call)


def _kornia(work: Workload) -> Call:
    _whole_batches(work)
    call = work.rotating(with_kornia.pipeline(work.steps, work.device))
    return _checked(work, "kornia", call, per_image=False)


def _dali(work: Workload) -> Call:
    _whole_batches(work)
    run = with_dali.pipeline(work.steps, work.data.unbind())
    work.check_alike("DALI", with_dali.as_tensor(run()))
    return lambda _: run()


def rivals(work: Workload) -> Iterator[Rival]:
    def rival(name: str, prepare: Callable[..., Call], *more: Any, **fields: Any) -> Rival:
        return Rival(name, functools.partial(prepare, work, *more), **fields)

    on_gpu, outside = work.device.type == "cuda", {"uses_torch_memory": False}
    backend, cores = resolve("auto", work.device.type), usable_cores()
    capturable = backend == "triton" and work.given not in ("list", "pillow")
    yield rival("uniaug", _ours, "auto", capturable=capturable, note=f"{backend} back end")
    if not on_gpu and cores != torch.get_num_threads():
        yield rival("uniaug, all cores", _ours, "auto", threads=cores, note=f"{cores} threads")
    yield rival("copy", _copy, capturable=True, note="the floor: as many bytes, and no work")
    if backend != "torch":
        yield rival("uniaug, torch back end", _ours, "torch")
    yield rival("uniaug, kornia back end", _ours, "kornia", note="floats, so not byte-identical")
    for api in with_torchvision.APIS:
        yield rival(f"Pillow, torchvision {api}", _pillow, api, note="one thread", **outside)
    for workers in sorted({2, min(cores, MOST_WORKERS)}):
        fields = {"backlog": _PREFETCH * workers, "note": "DataLoader, torchvision v1", **outside}
        yield rival(f"Pillow, {workers} workers", _pillow_workers, workers, **fields)
    yield rival("torchvision, per image", _torchvision, True, note="v2, on tensors")
    yield rival("torchvision, per batch", _torchvision, False, note=_LESS)
    note = "one image at a time. OpenCV's resize does not antialias, so it does less"
    yield rival("Albumentations", _albumentations, note=note, **outside)
    yield rival("kornia, per batch", _kornia, note=_LESS)
    fields = {"backlog": with_dali.PREFETCH, "note": "not byte-identical", **outside}
    yield rival("DALI", _dali, **fields)
