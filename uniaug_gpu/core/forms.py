"""What a batch looks like between two steps, and a user's numbers as such a batch holds them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

MAX_SIDE = 16384  # keeps Pillow, and us, in 16.16 fixed point
MAX_UNMADE_SIDE = 65536  # of a resize whose result is only ever read through a crop
MAX_CHANNELS = 64
# The least and the greatest value of each integer dtype that images may have.
INTEGERS = {torch.uint8: (0, 255), torch.uint16: (0, 65535), torch.int16: (-32768, 32767)}
DTYPES = (*INTEGERS, torch.float32, torch.float16, torch.bfloat16)
Size = tuple[int, int]
Numbers = tuple[float, ...]  # one for all channels, or one each
Colour = tuple[float, ...]  # one for each channel, and at least three


def split(flat: Tensor, channels: int, sizes: list[int], channels_last: bool) -> list[Tensor]:
    """Images of flat (height, width) pairs, as views of a buffer that holds them in turn."""
    pairs = list(zip(sizes[::2], sizes[1::2], strict=True))
    parts = zip(flat.split([channels * h * w for h, w in pairs]), pairs, strict=True)
    if channels_last:
        return [part.view(*size, channels).permute(2, 0, 1) for part, size in parts]
    return [part.view(channels, *size) for part, size in parts]


def buffer_of(images: list[Tensor]) -> Tensor:
    """The inverse of `split`."""
    return images[0].as_strided((sum([image.numel() for image in images]),), (1,))


def sizes_of(images: Sequence[Tensor]) -> np.ndarray:
    return np.array([image.shape for image in images], np.int64)[:, 1:]


def check_colour(name: str, channels: int, dtype: torch.dtype) -> None:
    if channels != 1 and channels != 3:
        raise ValueError(
            f"{name} is defined on 8-bit colour, with 1 or 3 channels, and got {channels} channels"
        )
    if dtype in (torch.uint16, torch.int16):
        raise TypeError(
            f"{name} is defined on 8-bit colour, and got the dtype {dtype}. If 8 bits are enough, "
            "put ToDtype(torch.uint8, scale=True) before it"
        )


class Form(NamedTuple):
    channels: int
    size: Size | None  # None: each image has its own
    dtype: torch.dtype
    channels_last: bool

    @classmethod
    def of(cls, images: Tensor | Sequence[Tensor]) -> Form:
        """Of a batch, or of a list of (C, H, W) images."""
        if not isinstance(images, Tensor):
            return cls(images[0].shape[0], None, images[0].dtype, False)
        channels, height, width = images.shape[-3:]
        per_channel, per_row, per_column = images.stride()[-3:]
        outer = per_column if width > 1 else per_row if height > 1 else 1
        last = channels > 1 and per_channel == 1 and outer > 1
        return cls(channels, (height, width), images.dtype, bool(last))

    @property
    def known_size(self) -> Size:
        assert self.size is not None
        return self.size

    @property
    def limits(self) -> tuple[int, int]:
        """Those of its integers, or 0 and 1."""
        return INTEGERS.get(self.dtype, (0, 1))

    def check_colour(self, name: str) -> None:
        """Raise unless the images are what ops on 8-bit colour are defined on."""
        check_colour(name, self.channels, self.dtype)

    def empty(self, lead: Sequence[int], device: torch.device | str) -> Tensor:
        """An unwritten batch of this form. `lead` is its shape before the channels."""
        height, width = self.known_size
        if not self.channels_last:
            return torch.empty(*lead, self.channels, height, width, dtype=self.dtype, device=device)
        shape = *lead, height, width, self.channels
        return torch.empty(shape, dtype=self.dtype, device=device).movedim(-1, -3)

    def empty_each(self, sizes: np.ndarray, device: torch.device | str) -> list[Tensor]:
        """An unwritten list of this form, for (B, 2) sizes."""
        count = self.channels * int(sizes.prod(1).sum())
        flat = torch.empty(count, dtype=self.dtype, device=device)
        return split(flat, self.channels, sizes.ravel().tolist(), self.channels_last)

    def colour(self, name: str, numbers: Numbers) -> Colour:
        if len(numbers) not in (1, self.channels):
            rest = ". If they are grey by chance, load them as RGB" if self.channels == 1 else "s"
            raise ValueError(
                f"{name} has {len(numbers)} values, and the images have {self.channels} "
                f"channel{rest}"
            )
        return numbers + numbers[-1:] * (max(self.channels, 3) - len(numbers))

    def stored(self, fill: Numbers) -> Colour:
        """A fill as this dtype holds it."""
        if self.dtype in INTEGERS:
            self.check_fill(fill)
            return self.colour("fill", tuple(float(int(number)) for number in fill))
        held = torch.tensor(fill, dtype=torch.float32, device="cpu").to(self.dtype).tolist()
        return self.colour("fill", tuple(held))

    def levels(self, fill: Numbers) -> tuple[int, int, int]:
        """A fill as the 8-bit levels that an image of it would round to."""
        levels: Any = self.stored(fill)
        if self.dtype != torch.uint8:
            levels = np.rint(np.array(levels, np.float32).clip(0, 1) * np.float32(255))
        return int(levels[0]), int(levels[1]), int(levels[2])

    def check_fill(self, fill: Numbers) -> None:
        """Raise unless the fill is within the `limits`."""
        low, top = self.limits
        if not all(low <= number <= top for number in fill):
            raise ValueError(
                f"a fill is in the image's own units, {low} to {top} for {self.dtype}; "
                f"got {list(fill)}"
            )
