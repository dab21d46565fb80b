"""How much of a picture a run sees, and in what shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

import uniaug_gpu as ua
from uniaug_gpu.loading.deep import WHOLE_RANGE
from uniaug_gpu.loading.files import Window

Framing = Literal["auto", "whole", "centre"]
_LONG = 1.6  # a longer picture's centre square, or any random crop of it, would miss too much
_MARGIN = 1 / 16  # of the side, which the usual centre crop of 224 from 256 cuts from each edge


@dataclass(frozen=True)
class Reading:
    """How a run turns a file into an image for its pipelines.

    Data in memory becomes squares of `side`. Streamed pictures keep their shapes, apart from those
    that must be seen whole. If scoring `cuts_edges`, those get a margin for it to cut.
    """

    side: int
    framing: Framing = "auto"
    cuts_edges: bool = False
    streams: bool = False
    window: Window = WHOLE_RANGE  # of 16-bit files

    def is_seen_whole(self, size: Sequence[int]) -> bool:
        is_long = max(size) > _LONG * min(size)
        return self.framing == "whole" or (self.framing == "auto" and is_long)

    @property
    def _margin(self) -> int:
        return math.ceil(_MARGIN * self.side) if self.cuts_edges and self.side > 2 else 0

    def square(self, picture: np.ndarray) -> np.ndarray:
        """uint8 (side, side, 3), from (H, W, 3)."""
        margin = self._margin if self.is_seen_whole(picture.shape[:2]) else 0
        size = (self.side - 2 * margin,) * 2
        if picture.shape[:2] != size:
            resize = ImageOps.fit if self.framing == "centre" else Image.Image.resize
            picture = np.array(resize(Image.fromarray(picture), size, Image.Resampling.BICUBIC))
        return np.pad(picture, ((margin,), (margin,), (0,)), "edge") if margin else picture

    def whole_pictures(self) -> ua.Compose:
        """Makes the `square` of pictures that must be seen whole, from tensors."""
        resize = ua.Resize((self.side - 2 * self._margin,) * 2, interpolation="bicubic")
        return ua.Compose([resize, ua.Pad(self._margin, padding_mode="edge")])

    def framed(self, images: list[Tensor]) -> list[Tensor]:
        """The (3, H, W) images, with a `square` in place of each that must be seen whole."""
        rows = [row for row, image in enumerate(images) if self.is_seen_whole(image.shape[1:])]
        if not rows:
            return images
        squares = self.whole_pictures()([images[row] for row in rows])
        if not images[0].is_contiguous():  # a list of mixed layouts is resized slowly
            squares = squares.contiguous(memory_format=torch.channels_last)
        replaced = dict(zip(rows, squares, strict=True))
        return [replaced.get(row, image) for row, image in enumerate(images)]
