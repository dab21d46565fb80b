"""Many runs, each in a folder of its own: in this process, in shards, or on Ray."""

from uniaug_gpu.experiments.grid.running import Launch, Outcome, run_grid
from uniaug_gpu.experiments.grid.spec import read_grid, run_name

__all__ = ["Launch", "Outcome", "read_grid", "run_grid", "run_name"]
