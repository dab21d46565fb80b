"""The Numba back end: compiled CPU kernels. A segment is one pass, unless it mixes images."""

from uniaug_gpu.backends.on_numba.passes import draw, lower, lower_masks, place
from uniaug_gpu.backends.on_numba.points import map_table, move_points
from uniaug_gpu.backends.on_numba.tape import Tapes
from uniaug_gpu.backends.tensor_steps import paste  # four plain copies an image

__all__ = ["Tapes", "draw", "lower", "lower_masks", "map_table", "move_points", "paste", "place"]
