"""Block sizes and warps of the augmentation kernels, as pure functions of the problem."""

from typing import NamedTuple

from uniaug_gpu.kernels.augment.runs import Recipe, Size

ONE_PROGRAM_PIXELS = 4096  # the largest image that one program holds
VIEW = 1024, 4  # pixels a program, warps
MOST_GROUP = 16


class Launch(NamedTuple):
    block: int
    warps: int
    registers: int = 0


class Settings(NamedTuple):
    first: Launch = Launch(512, 4)
    later: Launch = Launch(512, 4)
    slow: Launch = Launch(256, 4)
    per_thread: int = 4
    groups: tuple[int, int] = (4, 16)
    by_lane: bool = False
    ahead: bool = True
    slides: bool = True

    def tiled(self, first: bool, word_rows: bool, recipe: Recipe) -> Launch:
        if recipe.bilinear or recipe.hue:
            return Launch(128, 4)
        return self.slow if not word_rows else self.first if first else self.later

    def group(self, step: int, programs: int) -> int:
        return (
            max(1, min(self.groups[step > 1], programs // (400 if step > 1 else 1600)))
            if step
            else 1
        )


CURRENT = Settings()


def current() -> Settings:
    return CURRENT


def compiled_side(size: Size) -> int:
    """The side of images that get a binary of their own, or 0 for the one that takes any size.

    Training sizes are square multiples of 16. Leaving others out bounds the compilations that a
    stream of differently sized images can cause.
    """
    return size[0] if size[0] == size[1] and size[0] % 16 == 0 else 0


def _block(pixels: int) -> int:
    # Few distinct sizes mean few compilations, and below 256 a program is latency whatever it holds.
    return max(256, 1 << (pixels - 1).bit_length())


def one_program(pixels: int, out_pixels: int, recipe: Recipe) -> tuple[int, int, int]:
    """Pixels held, pixels written, and warps."""
    block, out_block = _block(pixels), _block(out_pixels)
    return block, out_block, max(1, min(max(block, out_block) // (32 * CURRENT.per_thread), 16))
