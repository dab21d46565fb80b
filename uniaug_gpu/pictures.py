"""Real pictures for the command line and the benchmarks."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from uniaug_gpu.reference import from_pillow


def photograph() -> Path:
    """The public-domain portrait of Grace Hopper that Matplotlib ships."""
    from matplotlib import cbook

    return Path(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


def as_seen(stored: Image.Image) -> Image.Image:
    """An image as it is meant to be seen, as L or RGB: upright, and on white if transparent."""
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16"):  # Pillow's conversion would clip at 255
        return Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("it has 32-bit values of unknown range; save it with 8 or 16 bits")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def read_picture(path: Path) -> Image.Image:
    try:
        with Image.open(path) as stored:
            return as_seen(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read {path} as an image: {error}") from None


def photo_crops(count: int, channels: int, size: tuple[int, int], seed: int = 0) -> torch.Tensor:
    """(count, channels, *size) uint8 crops of the photograph, from random places."""
    height, width = size
    picture = read_picture(photograph()).convert("RGB" if channels == 3 else "L")
    whole = from_pillow(picture.resize((2 * width, 2 * height), Image.Resampling.BICUBIC))
    corners = np.random.default_rng(seed).integers((height + 1, width + 1), size=(count, 2))
    whole = whole.contiguous()
    return torch.stack([whole[:, y : y + height, x : x + width] for y, x in corners])
