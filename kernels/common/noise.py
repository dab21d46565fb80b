"""Normal noise that every back end makes alike, from a key and a value's place in its image.

The key is two numbers of the plan, so a replay gives the same noise. A hash of them and the place
picks two of 4,096 quantiles, whose sum is the deviate. It reaches 5.2 standard deviations.
"""

from __future__ import annotations

import functools
from statistics import NormalDist

import numpy as np

BITS = 12
FIRST, SECOND, THIRD = 0x2C1B3C6D, 0x297A2D39, 0x7FEB352D  # the hash's odd multipliers


@functools.cache
def table() -> np.ndarray:
    """float32, with a variance of one half."""
    quantiles = np.array([NormalDist().inv_cdf((n + 0.5) / 2**BITS) for n in range(2**BITS)])
    return (quantiles / np.sqrt(2 * np.mean(quantiles**2))).astype(np.float32)


def deviates(first_key: np.ndarray, second_key: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The reference. All three are uint32, and broadcast."""
    bits = (places + first_key) * np.uint32(FIRST)
    bits = (bits ^ bits >> 16 ^ second_key) * np.uint32(SECOND)
    bits = (bits ^ bits >> 15) * np.uint32(THIRD)
    bits ^= bits >> 16
    return table()[bits & 2**BITS - 1] + table()[bits >> 32 - BITS]
