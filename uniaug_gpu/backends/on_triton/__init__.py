"""The Triton back end: GPU kernels, each of which does a run of steps."""

from uniaug_gpu.backends.on_triton.passes import draw, lower, lower_masks, mix_labels, place

__all__ = ["draw", "lower", "lower_masks", "mix_labels", "place"]
