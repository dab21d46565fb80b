"""Real pictures for the command line and the benchmarks."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from uniaug_gpu.loading.decoding import decode
from uniaug_gpu.loading.deep import WHOLE_RANGE
from uniaug_gpu.loading.files import GREY_OR_RGB, Decoding, content_of
from uniaug_gpu.reference import from_pillow, to_pillow


def photograph() -> Path:
    """The public-domain portrait of Grace Hopper that Matplotlib ships."""
    from matplotlib import cbook

    return Path(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


def read_picture(path: Path) -> Image.Image:
    """As `read_images` reads it, but grey if the file is."""
    decoding = Decoding(GREY_OR_RGB, WHOLE_RANGE)
    return to_pillow(decode(str(path), content_of(path), decoding).image)


def photo_crops(count: int, channels: int, size: tuple[int, int], seed: int = 0) -> torch.Tensor:
    """(count, channels, *size) uint8 crops of the photograph, from random places."""
    height, width = size
    picture = read_picture(photograph()).convert("RGB" if channels == 3 else "L")
    whole = from_pillow(picture.resize((2 * width, 2 * height), Image.Resampling.BICUBIC))
    corners = np.random.default_rng(seed).integers((height + 1, width + 1), size=(count, 2))
    whole = whole.contiguous()
    return torch.stack([whole[:, y : y + height, x : x + width] for y, x in corners])
