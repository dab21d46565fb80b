"""The Numba back end: compiled CPU kernels. A segment is one pass, unless it mixes images."""

from uniaug_gpu.backends.on_numba.passes import draw, lower, lower_masks, place
from uniaug_gpu.backends.on_numba.tape import Tapes

__all__ = ["Tapes", "draw", "lower", "lower_masks", "place"]
