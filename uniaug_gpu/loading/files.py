"""An image file, and what a decoder is asked to make of it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core import arguments
from uniaug_gpu.core.forms import MAX_SIDE, Size

File = str | os.PathLike[str] | bytes | bytearray | memoryview | Tensor
Window = tuple[int, int]  # the 16-bit values that become black and white
RGB, UNCHANGED = "rgb", "unchanged"
GREY_OR_RGB = "grey or rgb"  # as it is meant to be seen, with one band if that is enough
LABELS = "labels"  # unchanged, and never blended
MOST_PIXELS = MAX_SIDE**2
_FILTER_MARGIN = 1.5  # JPEG's own reduction aliases, so a resize does at least this much


class Unreadable(ValueError):
    def __init__(self, name: str, reason: object) -> None:
        super().__init__(name, str(reason))
        self.name, self.reason = name, str(reason)

    def __str__(self) -> str:
        return f"cannot read the image {self.name}: {self.reason}"


def is_path(file: Any) -> bool:
    return isinstance(file, (str, os.PathLike))


def is_content(file: Any) -> bool:
    if isinstance(file, Tensor):
        return file.ndim == 1 and file.dtype == torch.uint8
    return isinstance(file, (bytes, bytearray, memoryview))


def content_of(file: File) -> bytes:
    if isinstance(file, Tensor):
        return file.cpu().numpy().tobytes()
    if not isinstance(file, (str, os.PathLike)):
        return bytes(file)
    try:
        with open(file, "rb", buffering=0) as opened:
            return opened.readall()
    except OSError as error:
        raise Unreadable(str(file), error.strerror) from None


def window_of(bits: int | Window) -> Window:
    if not isinstance(bits, (tuple, list)):
        return 0, (1 << arguments.integer("bits", bits, 8, 16)) - 1
    if len(bits) != 2:
        raise ValueError(f"bits must be a depth, or the values of black and white, got {bits}")
    black = arguments.integer("the black of bits", bits[0], -32768, 65534)
    return black, arguments.integer("the white of bits", bits[1], black + 1, 65535)


@dataclass(frozen=True)
class Decoding:
    mode: str = RGB
    window: Window | None = None
    max_side: int | None = None  # a larger image is shrunk to it
    least_side: int | None = None  # a JPEG may come out smaller, down to this

    @classmethod
    def checked(cls, mode: str, bits: int | Window | None, max_side: int | None = None) -> Decoding:
        """From a user's arguments."""
        mode = arguments.one_of("mode", mode, (RGB, UNCHANGED))
        if bits is not None and mode == UNCHANGED:
            raise ValueError('bits scales values to 8 bits, and mode="unchanged" keeps them')
        if max_side is not None:
            max_side = arguments.integer("max_side", max_side, 1, MAX_SIDE)
        return cls(mode, None if bits is None else window_of(bits), max_side)

    @property
    def keeps_values(self) -> bool:
        return self.mode in (UNCHANGED, LABELS)

    def size_for(self, size: Size) -> Size:
        """What `max_side` makes of an image's size."""
        if self.max_side is None or max(size) <= self.max_side:
            return size
        height, width = (max(1, round(side * self.max_side / max(size))) for side in size)
        return height, width

    def reduction_for(self, size: Size) -> int:
        """By how much a JPEG decoder may divide the sides. It can do so by 2, 4 or 8."""
        most = 1
        if self.least_side:
            most = min(size) // self.least_side
        elif self.max_side and self.mode != LABELS:
            most = int(max(size) / (_FILTER_MARGIN * self.max_side))
        return next((factor for factor in (8, 4, 2) if factor <= most), 1)


class Decoded(NamedTuple):
    """What a decoder gives."""

    array: np.ndarray  # (H, W, C), not yet turned
    size: Size  # before any reduction
    reduction: int = 1
    orientation: int = 1  # as EXIF numbers it
    is_palette: bool = False  # so that its values are indices
    has_16_bits: bool = False  # in the file


class Pixels(NamedTuple):
    image: Tensor  # (C, H, W) and upright, or a JPEG's bytes that a GPU will decode
    full_size: Size  # upright, before `max_side`
