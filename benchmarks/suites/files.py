"""From JPEG files on a disk to training batches: a resized crop, a flip and normalising."""

from __future__ import annotations

import functools
import importlib
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import v2

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness.timing import Call, Case, Rival, Unavailable
from uniaug_gpu.benchmarks.rivals import recipes, with_albumentations, with_dali
from uniaug_gpu.benchmarks.rivals.workload import Workload
from uniaug_gpu.kernels.common.threads import MOST_WORKERS, usable_cores
from uniaug_gpu.pictures import photograph

_SIDE = 224
_MAX_SIDE = 512
_BATCHES_AN_EPOCH = 64
_BATCHES_AHEAD = 3


class _Files(NamedTuple):
    """Sizes, and the noise and chroma that give them real files' weight."""

    name: str
    size: tuple[int, int]
    spread: float  # of each side about that size
    grain: float  # in levels
    full_chroma: float  # the share of files that are 4:4:4
    distinct: int
    batch: dict[str, int]


# ImageNet's files weigh 110 kB on average, and 3 in 4 have full chroma. A phone's weigh 3 MB.
IMAGENET = _Files("ImageNet's size", (375, 500), 0.2, 3.2, 0.75, 256, {"cpu": 64, "cuda": 256})
PHONE = _Files("12 megapixels", (3024, 4032), 0.0, 3.0, 0.0, 16, {"cpu": 8, "cuda": 32})


def write_files(kind: _Files, folder: Path) -> list[str]:
    random, picture = np.random.default_rng(0), Image.open(photograph())
    paths = [str(folder / f"{number}.jpg") for number in range(kind.distinct)]
    for path in paths:
        height, width = (random.uniform(1 - kind.spread, 1 + kind.spread, 2) * kind.size).astype(
            int
        )
        left, top = random.integers(100, size=2)
        crop = picture.resize((width, height), box=(left, top, left + 400, top + 400))
        grain = kind.grain * random.standard_normal((height, width, 3), np.float32)
        pixels = (np.asarray(crop) + grain).clip(0, 255).astype(np.uint8)
        subsampling = "4:4:4" if random.random() < kind.full_chroma else "4:2:0"
        Image.fromarray(pixels).save(path, quality=95, subsampling=subsampling)
    return paths


def _steps(T: Any) -> Any:
    floats = T.ToImage(), T.ToDtype(torch.float32, scale=True), T.Normalize(*recipes.IMAGENET)
    return T.Compose([T.RandomResizedCrop(_SIDE), T.RandomHorizontalFlip(), *floats])


def _endless(loader: Iterable[Any]) -> Call:
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return lambda _: next(batches)


class _EachFile(torch.utils.data.Dataset[Any]):
    def __init__(self, paths: list[str], function: Callable[[str], Any]) -> None:
        self.paths, self.function = paths, function

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> Any:
        return self.function(self.paths[row])


def _on_pillow(steps: Callable[[Any], Tensor], path: str) -> Tensor:
    return steps(pil_loader(path))


def _on_array(path: str) -> np.ndarray:
    return simplejpeg.decode_jpeg(Path(path).read_bytes())


def _on_tensor(steps: Callable[[Any], Tensor], path: str) -> Tensor:
    return steps(torch.from_numpy(_on_array(path)).permute(2, 0, 1))


def _in_albumentations(steps: Any, path: str) -> Tensor:
    return torch.from_numpy(steps(image=_on_array(path))["image"]).permute(2, 0, 1)


class _Job:
    def __init__(self, kind: _Files, batch: int, device: torch.device) -> None:
        self.kind, self.batch, self.device = kind, batch, device
        self.work = Workload((), (batch, 3, *kind.size), device)
        self.threads = torch.get_num_threads()
        self.workers = self.threads if self.threads > 1 else 0

    @functools.cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    @functools.cached_property
    def _paths(self) -> list[str]:
        files = itertools.cycle(write_files(self.kind, Path(self._folder.name)))
        return list(itertools.islice(files, _BATCHES_AN_EPOCH * self.batch))

    @functools.cached_property
    def _expected(self) -> Tensor:
        pipeline = ua.Compose([_steps(ua)], seed=0)
        return pipeline([Image.open(path) for path in self._paths[: self.batch]])

    def _checked(
        self, name: str, call: Call, as_tensor: Callable[[Any], Tensor] = Tensor.cpu
    ) -> Call:
        self.work.check_alike(name, as_tensor(call(0)), expected=self._expected)
        return call

    def loader(self, threads: int, cached: bool = False, max_side: int | None = None) -> Call:
        options: dict[str, Any] = {"device": self.device, "threads": threads, "max_side": max_side}
        if cached:
            options["cache"] = Path(self._folder.name, "cache")
            for _ in ua.Loader(self._paths[: self.kind.distinct], None, self.batch, **options):
                pass
        loader = ua.Loader(self._paths, _steps(ua), self.batch, seed=0, **options)
        if self.device.type == "cpu" and max_side is None:
            if not next(iter(loader)).equal(self._expected):
                raise AssertionError("the loader's batch differs from that of Pillow's images")
        return self._checked("uniaug", _endless(loader))

    def read_images(self) -> Call:
        pipeline, size = _steps(ua), self.batch

        def call(count: int) -> Tensor:
            first = count % _BATCHES_AN_EPOCH * size
            return pipeline(ua.read_images(self._paths[first : first + size], self.device))

        return self._checked("read_images", call)

    def _data_loader(self, name: str, function: Callable[[str], Tensor]) -> Call:
        loader = DataLoader(
            _EachFile(self._paths, function),
            self.batch,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            pin_memory=self.device.type == "cuda",
        )
        take = _endless(loader)
        return self._checked(name, lambda count: take(count).to(self.device, non_blocking=True))

    def torchvision(self, on: Callable[[Any, str], Tensor]) -> Call:
        return self._data_loader("torchvision", functools.partial(on, _steps(v2)))

    def timm(self) -> Call:
        try:
            data = importlib.import_module("timm.data")
        except ImportError:
            raise Unavailable("pip install timm") from None
        steps = data.create_transform(_SIDE, True, color_jitter=None, interpolation="bilinear")
        return self._data_loader("timm", functools.partial(_on_pillow, steps))

    def albumentations(self) -> Call:
        A = with_albumentations.imported()[0]
        crop = A.RandomResizedCrop((_SIDE, _SIDE))
        steps = A.Compose([crop, A.HorizontalFlip(), A.Normalize(*recipes.IMAGENET)])
        return self._data_loader("Albumentations", functools.partial(_in_albumentations, steps))

    def dali(self) -> Call:
        run = with_dali.from_files(self._paths, self.batch, _SIDE, self.device)
        return self._checked("DALI", lambda _: run(), with_dali.as_tensor)

    def rivals(self) -> Iterator[Rival]:
        def ours(name: str, threads: int = self.threads, **options: Any) -> Rival:
            prepare = functools.partial(self.loader, threads, **options)
            return Rival(
                name, prepare, uses_torch_memory=False, backlog=_BATCHES_AHEAD, threads=threads
            )

        def theirs(name: str, prepare: Callable[[], Call], note: str = "") -> Rival:
            return Rival(name, prepare, note, uses_torch_memory=False, backlog=2 * self.workers)

        yield ours("uniaug")
        if (cores := min(usable_cores(), MOST_WORKERS)) > self.threads:
            yield ours(f"uniaug, {cores} threads", cores)
        yield Rival("uniaug, read_images", self.read_images)
        yield ours("uniaug, warm cache", cached=True)
        if max(self.kind.size) > 2 * _MAX_SIDE:
            yield ours(f"uniaug, max_side={_MAX_SIDE}", max_side=_MAX_SIDE)
            yield ours(f"uniaug, warm cache, max_side={_MAX_SIDE}", cached=True, max_side=_MAX_SIDE)
        yield theirs("Pillow, torchvision v2", functools.partial(self.torchvision, _on_pillow))
        yield theirs("simplejpeg, torchvision v2", functools.partial(self.torchvision, _on_tensor))
        yield theirs("timm", self.timm)
        note = "with simplejpeg. OpenCV's resize does not antialias, so it does less"
        yield theirs("Albumentations", self.albumentations, note)
        note = "it decodes only the crop"
        yield Rival("DALI", self.dali, note, uses_torch_memory=False, backlog=with_dali.PREFETCH)

    def training(self, loads: bool) -> Call:
        """A step of ResNet-50, on the loader's batches or on one that is already there."""
        from torchvision.models import resnet50

        model = resnet50().to(self.device)
        optimizer = torch.optim.SGD(model.parameters(), 0.001)
        take, ready = self.loader(self.threads), self._expected.to(self.device)

        def step(count: int) -> None:
            with torch.autocast(self.device.type, enabled=self.device.type == "cuda"):
                loss = model(take(count) if loads else ready).logsumexp(1).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        return step


def training_case(kind: _Files, batch: int, device: torch.device) -> Case:
    job = _Job(kind, batch, device)
    rivals = [
        Rival("uniaug", functools.partial(job.training, True), backlog=_BATCHES_AHEAD),
        Rival("No input", functools.partial(job.training, False), "the batch is already there"),
    ]
    return Case("files", "A step of ResNet-50", job.work.shape, torch.uint8, rivals)


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    for kind in [IMAGENET._replace(distinct=8)] if quick else [IMAGENET, PHONE]:
        job = _Job(kind, 8 if quick else kind.batch[device.type], device)
        name = f"JPEG files of {kind.name}"
        yield Case("files", name, job.work.shape, torch.uint8, list(job.rivals()))
    if device.type == "cuda" and not quick:
        yield training_case(IMAGENET, 128, device)
