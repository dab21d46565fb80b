"""`uniaug demo`: a contact sheet of augmented pictures, labelled with their ops."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from PIL import Image

import uniaug_gpu as ua
from uniaug_gpu.pictures import photograph, read_picture

SHEET = "contact_sheet.png"
MOST_PICTURES = 48
_SIDE, _DRAWS, _LEAST_ROWS = 192, 5, 3
_POLICIES = {
    "uniform": ua.UniformAugment,
    "trivial": ua.TrivialAugmentWide,
    "rand": ua.RandAugment,
    "auto": ua.AutoAugment,
}


@dataclass(frozen=True)
class Options:
    """Augment pictures, and write contact_sheet.png with the ops of each under it."""

    images: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Files or folders. By default, a photograph that Matplotlib ships."""
    out: Path = Path("demo")
    """The folder for the sheet."""
    policy: Literal["uniform", "trivial", "rand", "auto"] = "uniform"
    """UniformAugment, TrivialAugmentWide, RandAugment or AutoAugment."""
    seed: int = 0
    """The same seed gives the same sheet on every device."""


def _files(given: tuple[Path, ...], sheet: Path) -> list[Path]:
    endings = {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    files = []
    for path in given:
        if not path.is_dir():
            if path.resolve() == sheet.resolve():
                raise ValueError(f"{path} would be overwritten by the sheet: choose another --out")
            files.append(path)
            continue
        found = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in endings
            and not (file.is_dir() or file.resolve() == sheet.resolve())
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if not found:
            raise ValueError(f"{path} holds no pictures")
        files += found
    return files or [photograph()]


def _thumbnail(path: Path) -> Image.Image:
    picture = read_picture(path)
    picture.thumbnail((_SIDE, _SIDE))
    return picture


def _images_a_second(policy: Any, images: torch.Tensor) -> float:
    policy(images)[0, 0, 0, 0].item()  # compiles; reading a value waits for the GPU
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < 0.3:
        out, calls = policy(images), calls + 1
    out[0, 0, 0, 0].item()
    return calls * len(images) / (time.perf_counter() - start)


def run(options: Options) -> int:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    policy, path = _POLICIES[options.policy](seed=options.seed), options.out / SHEET
    files = _files(options.images, path)
    if len(files) > MOST_PICTURES:
        print(f"showing the first {MOST_PICTURES} of {len(files)} pictures")
    files = [file for file in files[:MOST_PICTURES] for _ in range(-(-_LEAST_ROWS // len(files)))]
    pictures = ua.collate([_thumbnail(file) for file in files]).to(device)
    sheet = ua.contact_sheet(policy, pictures, _DRAWS, names=[f.name for f in files], side=_SIDE)
    options.out.mkdir(parents=True, exist_ok=True)
    sheet.save(path)
    print(f"wrote {path}")

    images = pictures[0].repeat(256, 1, 1, 1).contiguous()
    name = torch.cuda.get_device_name() if images.is_cuda else "the CPU"
    shape = "x".join(map(str, images.shape))
    print(
        f"{type(policy).__name__}, {ua.chosen_backend(images)} back end on {name}: "
        f"{_images_a_second(policy, images):,.0f} images a second in batches of {shape}"
    )
    return 0
