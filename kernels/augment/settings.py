"""Block sizes and warps of the augmentation kernels, as pure functions of the problem."""

from uniaug_gpu.kernels.augment.runs import Recipe, Size

ONE_PROGRAM_PIXELS = 4096  # the largest image that one program holds
VIEW = 1024, 4  # pixels a program, warps
BY_LANE = False
TILED = 512, 4
TILED_SLOW = 256, 4
PER_THREAD = 4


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
    return block, out_block, min(max(block, out_block) // (32 * PER_THREAD), 16)


def tiled(reads_words: bool, word_rows: bool, recipe: Recipe) -> tuple[int, int]:
    """Words of four pixels a program, and warps."""
    if recipe.bilinear or recipe.hue:
        return 128, 4
    return TILED if reads_words and word_rows else TILED_SLOW
