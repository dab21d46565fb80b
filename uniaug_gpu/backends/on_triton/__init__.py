"""The Triton back end: GPU kernels, each of which does a run of steps."""

from uniaug_gpu.backends.on_triton.passes import (
    draw,
    lower,
    lower_masks,
    map_table,
    mix_labels,
    move_points,
    paste,
    place,
)
from uniaug_gpu.backends.on_triton.tape import Tapes

__all__ = [
    "Tapes",
    "draw",
    "lower",
    "lower_masks",
    "map_table",
    "mix_labels",
    "move_points",
    "paste",
    "place",
]
