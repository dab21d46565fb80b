"""CLAHE's arithmetic as OpenCV has it, which tensors, Numba and Triton all run.

Keep the functions free of calls and branches.
"""

from typing import Any


def tile_size(size: Any, tiles: Any) -> Any:
    """If either side does not divide, both are padded."""
    is_padded = size[0] % tiles[0] + size[1] % tiles[1] > 0
    return size[0] // tiles[0] + is_padded, size[1] // tiles[1] + is_padded


def share_of(excess: Any, level: Any) -> Any:
    """What a level gets of the counts that were clipped. A remainder goes to evenly spaced ones."""
    rest = excess % 256
    spacing = 256 // (rest + (rest == 0))
    return excess // 256 + ((level % spacing == 0) & (level // spacing < rest))


def blended(corners: Any, across: Any, down: Any) -> Any:
    """Between four tiles' levels in reading order. `across` and `down` are both tiles' weights."""
    above = corners[0] * across[0] + corners[1] * across[1]
    return above * down[0] + (corners[2] * across[0] + corners[3] * across[1]) * down[1]
