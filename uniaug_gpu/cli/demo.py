"""`uniaug demo`: a contact sheet of augmented pictures, labelled with their ops."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

import uniaug_gpu as ua
from uniaug_gpu.pictures import photograph, read_picture
from uniaug_gpu.reference import from_pillow, to_pillow

SHEET = "contact_sheet.png"
MOST_PICTURES = 48
_SIDE, _GAP, _LINE, _COLUMNS, _LEAST_ROWS = 192, 8, 16, 6, 3
_POLICIES = {
    "uniform": ua.UniformAugment,
    "trivial": ua.TrivialAugmentWide,
    "rand": ua.RandAugment,
    "auto": ua.AutoAugment,
}

Cell = tuple[Image.Image, list[str]]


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


def label(op: tuple[Any, ...]) -> str:
    name, *values = op
    return f"{name} {int(values[0]) if name == 'posterize' else values[0]:.3g}" if values else name


def contact_sheet(rows: list[list[Cell]]) -> Image.Image:
    """Pictures of up to 192 pixels a side, each above its two lines of text."""
    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 13)
    tall = max(picture.height for row in rows for picture, _ in row)
    across, down = _SIDE + _GAP, tall + 2 * _LINE + _GAP
    size = max(map(len, rows)) * across + _GAP, len(rows) * down + _GAP
    sheet = Image.new("RGB", size, "white")
    for y, row in enumerate(rows):
        for x, (picture, lines) in enumerate(row):
            cell = Image.new("RGB", (_SIDE, down - _GAP), "white")  # cuts a long name off
            cell.paste(picture, (0, tall - picture.height))
            for number, line in enumerate(lines):
                ImageDraw.Draw(cell).text((0, tall + number * _LINE), line, "black", font)
            sheet.paste(cell, (_GAP + x * across, _GAP + y * down))
    return sheet


def _rows(path: Path, policy: Any, device: torch.device, count: int) -> list[list[Cell]]:
    picture = read_picture(path)
    picture.thumbnail((_SIDE, _SIDE))
    images = from_pillow(picture).to(device).expand(count * (_COLUMNS - 1), -1, -1, -1)
    plan = policy.sample(images)
    zoom = _SIDE // max(picture.size)  # small pictures are augmented at their own size

    def shown(image: Image.Image) -> Image.Image:
        return image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)

    cells = [
        (shown(to_pillow(image)), [label(op) for op in ops] or ["no op"])
        for image, ops in zip(policy(images, plan=plan), plan.tolist(), strict=True)
    ]
    original = shown(picture), [path.name, "original"]
    return [[original, *cells[row::count]] for row in range(count)]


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
    each = -(-_LEAST_ROWS // len(files))
    rows = [row for file in files[:MOST_PICTURES] for row in _rows(file, policy, device, each)]
    options.out.mkdir(parents=True, exist_ok=True)
    contact_sheet(rows).save(path)
    print(f"wrote {path}")

    images = from_pillow(rows[0][0][0]).to(device).repeat(256, 1, 1, 1).contiguous()
    name = torch.cuda.get_device_name() if images.is_cuda else "the CPU"
    shape = "x".join(map(str, images.shape))
    print(
        f"{type(policy).__name__}, {ua.chosen_backend(images)} back end on {name}: "
        f"{_images_a_second(policy, images):,.0f} images a second in batches of {shape}"
    )
    return 0
