"""Image files for the loader's tests."""

import io
import threading

import numpy as np
import torch
from PIL import Image, ImageOps

import uniaug_gpu as ua
from uniaug_gpu.pictures import photograph


def saved(image, kind, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation):
    (note := Image.Exif())[274] = orientation
    return note


def photo(height, width):
    return Image.open(photograph()).resize((width, height))


def every_kind(height=45, width=61):
    """By their files' names."""
    image = photo(height, width)
    return {
        "baseline.jpg": saved(image, "JPEG"),
        "full chroma.jpg": saved(image, "JPEG", subsampling=0),
        "half chroma.JPEG": saved(image, "JPEG", subsampling=1),
        "grey.jpg": saved(image.convert("L"), "JPEG"),
        "progressive.jpg": saved(image, "JPEG", progressive=True),
        "cmyk.jpg": saved(image.convert("CMYK"), "JPEG"),
        "coded as rgb.jpg": saved(image, "JPEG", keep_rgb=True),
        "turned.jpg": saved(image, "JPEG", exif=turned(6)),
        "trailer.jpg": saved(image, "JPEG") + b"a camera's trailer",
        "png.png": saved(image, "PNG"),
        "webp.webp": saved(image, "WEBP"),
    }


def upright(file):
    """What Pillow alone makes of a path or of bytes."""
    image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file)
    return torch.from_numpy(np.array(ImageOps.exif_transpose(image).convert("RGB"))).permute(
        2, 0, 1
    )


def noise(number, size=None):
    size = size or (12 + number % 5, 14 + number % 3)
    return np.random.default_rng(number).integers(0, 256, (*size, 3), np.uint8)


def numbered(folder, count):
    """Samples whose labels are their numbers."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        (folder / f"{number}.png").write_bytes(saved(noise(number), "PNG"))
    return [(str(folder / f"{number}.png"), number) for number in range(count)]


def training(**options):
    return ua.Compose([ua.RandomResizedCrop(8), ua.RandomHorizontalFlip()], **options)


def as_lists(batches):
    return [[part.tolist() for part in batch] for batch in batches]


def loader_threads():
    return [thread for thread in threading.enumerate() if "uniaug_gpu loader" in thread.name]
