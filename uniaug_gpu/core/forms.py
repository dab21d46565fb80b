"""What a batch looks like between two steps, and a user's numbers as such a batch holds them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

MAX_SIDE = 16384  # keeps Pillow, and us, in 16.16 fixed point
Size = tuple[int, int]
Numbers = tuple[float, ...]  # one for all channels, or one each
Colour = tuple[float, float, float]  # a grey image uses the first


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
        if self.size is None:
            raise TypeError("only RandomResizedCrop, as a first step, takes a list of images")
        return self.size

    def empty(self, lead: Sequence[int], device: torch.device | str) -> Tensor:
        """An unwritten batch of this form. `lead` is its shape before the channels."""
        height, width = self.known_size
        if not self.channels_last:
            return torch.empty(*lead, self.channels, height, width, dtype=self.dtype, device=device)
        shape = *lead, height, width, self.channels
        return torch.empty(shape, dtype=self.dtype, device=device).movedim(-1, -3)

    def colour(self, name: str, numbers: Numbers) -> Colour:
        if len(numbers) not in (1, self.channels):
            raise ValueError(
                f"{name} has {len(numbers)} values, and the images have {self.channels} channel"
            )
        return numbers[0], numbers[1 % len(numbers)], numbers[-1]

    def stored(self, fill: Numbers) -> Colour:
        """A fill as this dtype holds it."""
        if self.dtype == torch.uint8:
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
        """Raise unless the fill is a colour that 8-bit levels can hold."""
        top = 255 if self.dtype == torch.uint8 else 1
        if not all(0 <= number <= top for number in fill):
            raise ValueError(
                f"a fill is in the image's own units, 0 to {top} for {self.dtype}; got {list(fill)}"
            )
