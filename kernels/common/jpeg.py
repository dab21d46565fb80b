"""JPEG's loss in libjpeg's integer arithmetic, which tensors, Numba and Triton all run.

The tables are those of the standard's Annex K. Keep the functions free of calls and branches.
"""

import functools
from typing import Any

import numpy as np

# The bits that are rounded off after each transform: of the rows, the columns, and those backward.
ROW_BITS, COLUMN_BITS, BACK_COLUMN_BITS, BACK_ROW_BITS = 11, 15, 11, 18
_LUMA = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
_CHROMA_CORNER = (17, 18, 24, 47), (18, 21, 26, 66), (24, 26, 56, 99), (47, 66, 99, 99)


@functools.cache
def steps() -> np.ndarray:
    """(101, 2, 8, 8) int32: each coefficient's step, by the quality, for luma and for chroma."""
    bases = np.array([_LUMA, np.pad(_CHROMA_CORNER, (0, 4), constant_values=99)])
    quality = np.arange(101).clip(1)[:, None, None, None]
    percent = np.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    return ((bases * percent + 50) // 100).clip(1, 255).astype(np.int32)


def to_ycbcr(red: Any, green: Any, blue: Any) -> Any:
    """With 16 bits too many."""
    return (
        19595 * red + 38470 * green + 7471 * blue + 32768,
        32768 * blue - 11059 * red - 21709 * green + 8421375,
        32768 * red - 27439 * green - 5329 * blue + 8421375,
    )


def over_luma(cb: Any, cr: Any) -> Any:
    """What red, green and blue have more than luma, with 16 bits too many."""
    cb, cr = cb - 128, cr - 128
    return 91881 * cr + 32768, 32768 - 22554 * cb - 46802 * cr, 116130 * cb + 32768


def forward(line: Any) -> Any:
    """The cosine transform of eight values, with 13 bits too many."""
    outer, second, third = line[0] + line[7], line[1] + line[6], line[2] + line[5]
    inner = line[3] + line[4]
    a, b, c, d = line[0] - line[7], line[1] - line[6], line[2] - line[5], line[3] - line[4]
    return (
        8192 * (outer + second + third + inner),
        11363 * a + 9633 * b + 6437 * c + 2260 * d,
        10703 * (outer - inner) + 4433 * (second - third),
        9633 * a - 2259 * b - 11362 * c - 6436 * d,
        8192 * (outer - second - third + inner),
        6437 * a - 11362 * b + 2261 * c + 9633 * d,
        4433 * (outer - inner) - 10704 * (second - third),
        2260 * a - 6436 * b + 9633 * c - 11363 * d,
    )


def backward(line: Any) -> Any:
    """Its transpose."""
    high, low = 8192 * (line[0] + line[4]), 8192 * (line[0] - line[4])
    wide, narrow = 10703 * line[2] + 4433 * line[6], 4433 * line[2] - 10704 * line[6]
    outer, second, third, inner = high + wide, low + narrow, low - narrow, high - wide
    a = 11363 * line[1] + 9633 * line[3] + 6437 * line[5] + 2260 * line[7]
    b = 9633 * line[1] - 2259 * line[3] - 11362 * line[5] - 6436 * line[7]
    c = 6437 * line[1] - 11362 * line[3] + 2261 * line[5] + 9633 * line[7]
    d = 2260 * line[1] - 6436 * line[3] + 9633 * line[5] - 11363 * line[7]
    return outer + a, second + b, third + c, inner + d, inner - d, third - c, second - b, outer - a
