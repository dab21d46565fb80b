"""The torch back end: plain batched ops on any device, with the kernels' bytes.

It is what runs where no kernel can, so clarity comes before speed. Nothing is fused.
"""

from uniaug_gpu.backends.host.draw import draw
from uniaug_gpu.backends.on_torch.passes import lower, lower_masks, mix_labels
from uniaug_gpu.backends.on_torch.points import map_table, move_points
from uniaug_gpu.backends.tensor_steps import paste, place

__all__ = [
    "draw",
    "lower",
    "lower_masks",
    "map_table",
    "mix_labels",
    "move_points",
    "paste",
    "place",
]
