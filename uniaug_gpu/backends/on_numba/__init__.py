"""The Numba back end: compiled CPU kernels. A segment is one pass, unless it mixes images."""

from uniaug_gpu.backends.on_numba.passes import draw, lower, lower_masks, place

__all__ = ["draw", "lower", "lower_masks", "place"]
