"""Turns an image file of any size and mode into upright 8-bit RGB."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from uniaug_gpu.experiments.data.splits import Stored
from uniaug_gpu.pictures import as_seen

_DRAFT_MARGIN = 4  # JPEG's own quick reduction stops this many times above the wanted side


def read_image(path: str) -> Stored:
    try:
        return path, Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read the image {path}: {error.strerror}") from None


def decode(stored: Stored, side: int | None = None) -> np.ndarray:
    """uint8 (3, H, W). With `side`, the largest centred square, resized to that."""
    where, content = stored
    try:
        if isinstance(content, np.ndarray):
            if content.shape[:2] == (side, side):
                return content.transpose(2, 0, 1)
            image = Image.fromarray(content)
        else:
            image = Image.open(io.BytesIO(content))
            if side is not None:
                image.draft(None, (_DRAFT_MARGIN * side,) * 2)
            image = as_seen(image).convert("RGB")
    except Exception as error:  # Pillow's plug-ins raise many kinds
        unknown = isinstance(error, UnidentifiedImageError)
        reason = "it is empty, damaged or in a format that Pillow lacks" if unknown else error
        raise ValueError(f"cannot read the image {where}: {reason}") from None
    if side is not None and image.size != (side, side):
        image = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)
    return np.array(image).transpose(2, 0, 1)
