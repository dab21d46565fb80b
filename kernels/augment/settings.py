"""Block sizes and warps of the augmentation kernels. None of them changes a result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from uniaug_gpu.kernels.augment.recipe import Recipe, Size

ONE_PROGRAM_PIXELS = 4096  # the largest image that one program holds
MOST_GROUP = 16  # images that one program of a late pass looks after
_CHOICES = {
    "pixels": (256, 512, 1024, 2048, 4096),
    "warps": (1, 2, 4, 8, 16, 32),
    "registers": (0, *range(32, 256, 8)),
}


@dataclass(frozen=True)
class Launch:
    pixels: int  # that a program holds
    warps: int
    registers: int = 0  # a cap for each thread; 0 leaves it to the compiler

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if type(value) is not int or value not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")


class Settings(NamedTuple):
    """With no cap, ptxas may spill a few registers to raise the occupancy."""

    small: Launch = Launch(1024, 4, 128)  # one program an image; smaller ones get fewer warps
    medium: Launch = Launch(4096, 16, 128)
    first_pass: Launch = Launch(2048, 4, 80)  # over tiles whose rows are read as words
    later_pass: Launch = Launch(2048, 4, 128)
    unaligned_pass: Launch = Launch(1024, 4, 128)
    resize: Launch = Launch(1024, 1, 72)  # a thread for each of 32 columns a warp

    def one_program(self, pixels: int, out_pixels: int) -> tuple[int, int, int, int]:
        """Pixels held, pixels written, warps and the cap on registers."""
        # Few distinct sizes mean few compilations, and under 256 pixels a program is all latency.
        block, out_block = (max(256, 1 << (n - 1).bit_length()) for n in (pixels, out_pixels))
        held = max(block, out_block)
        launch = self.small if held <= 1024 else self.medium
        least = min(launch.warps, 2)  # with one warp, a policy spills registers on a T4
        warps = min(max(launch.warps * held // launch.pixels, least), 32)
        return block, out_block, warps, launch.registers

    def tiled(self, first: bool, word_rows: bool, fixed_side: bool, recipe: Recipe) -> Launch:
        """The more that a binary has to do, the more registers it gets for each pixel."""
        crops = max(recipe.before.crop, recipe.after.crop) >= 0
        arithmetic = recipe.bilinear + recipe.bicubic + bool(recipe.pixel_ops)
        if arithmetic + (crops or not fixed_side or (recipe.bilinear and not first)) > 1:
            half = replace(self.unaligned_pass, pixels=max(self.unaligned_pass.pixels // 2, 256))
            return replace(half, registers=168) if recipe.bicubic and not first else half
        if arithmetic or not word_rows:
            return self.unaligned_pass
        ladder = self.first_pass, self.later_pass, self.unaligned_pass
        return ladder[(not first) + (crops or not fixed_side)]


def group(step: int, tiles: int) -> int:
    """Images a program in a pass over `tiles` in all: more as fewer are likely to need the pass,
    while there are still programs enough to fill a large GPU."""
    most = (1, min(4, tiles // 1600), min(MOST_GROUP, tiles // 400))[min(step, 2)]
    return max(most, 1)


def compiled_side(size: Size) -> int:
    """The side of images that get a binary of their own, or 0 for the one that takes any size.

    Training sizes are square multiples of 16. Leaving others out bounds the compilations that a
    stream of differently sized images can cause.
    """
    return size[0] if size[0] == size[1] and size[0] % 16 == 0 else 0
