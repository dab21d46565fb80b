"""Which policy is best on some data: `compare` runs a grid, and `write_report` ranks any grid."""

from uniaug_gpu.experiments.comparison.report import write_report
from uniaug_gpu.experiments.comparison.running import compare

__all__ = ["compare", "write_report"]
