"""Image classification data: finding it, decoding it once, and choosing subsets of it."""

from uniaug_gpu.experiments.data.loading import load_data
from uniaug_gpu.experiments.data.splits import DataSet, Split

__all__ = ["DataSet", "Split", "load_data"]
