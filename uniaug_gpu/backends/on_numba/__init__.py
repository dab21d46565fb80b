"""The Numba back end: compiled CPU kernels. A whole segment is one pass over the batch."""

from uniaug_gpu.backends.on_numba.passes import draw, lower, lower_masks, place

__all__ = ["draw", "lower", "lower_masks", "place"]
