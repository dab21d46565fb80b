"""The steps of a pipeline, as plain data. Each knows what it draws and what it gives.

A back end implements six kinds: `Window`, `Resample`, `LevelOps`, `Lighting`, `Normalize` and
`Erase`. Their subclasses differ only in how they draw, so back ends need not know them.
"""

from uniaug_gpu.core.steps.base import Step as Step
from uniaug_gpu.core.steps.geometry import *  # noqa: F403
from uniaug_gpu.core.steps.levels import *  # noqa: F403
from uniaug_gpu.core.steps.values import *  # noqa: F403
