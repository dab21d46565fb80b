"""Decodes a stored image for a data set that is held at one size."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageOps

from uniaug_gpu.experiments.data.splits import Stored
from uniaug_gpu.images.reading import decoded, file_bytes

_DRAFT_MARGIN = 4  # JPEG's own quick reduction stops this many times above the wanted side


def read_image(path: str) -> Stored:
    return path, file_bytes(path)


def decode(stored: Stored, side: int | None = None) -> np.ndarray:
    """uint8 (3, H, W). With `side`, the largest centred square, resized to that."""
    where, content = stored
    if not isinstance(content, np.ndarray):
        image = decoded(where, content, least_side=_DRAFT_MARGIN * (side or 0))
    elif content.shape[:2] == (side, side):
        return content.transpose(2, 0, 1)
    else:
        image = Image.fromarray(content)
    if side is not None and image.size != (side, side):
        image = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)
    return np.array(image).transpose(2, 0, 1)
