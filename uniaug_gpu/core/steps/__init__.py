"""The steps of a pipeline, as plain data. Each knows what it draws and what it gives.

A back end implements nine kinds: `Window`, `Resample`, `LevelOps`, `Blur`, `Lighting`,
`Normalize`, `Noise`, `Erase` and `Mix`. Their subclasses differ only in how they draw or in their
numbers, so back ends need not know them.
"""

from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.core.steps.geometry import Blur, Crop, Flip, Resample, Resize, Window
from uniaug_gpu.core.steps.levels import Chains, LevelOps, check_shear
from uniaug_gpu.core.steps.mixing import Join, Mix
from uniaug_gpu.core.steps.values import (
    Convert,
    Erase,
    EraseArea,
    EraseAround,
    Lighting,
    Noise,
    Normalize,
)

__all__ = [
    "Blur",
    "Chains",
    "Convert",
    "Crop",
    "Erase",
    "EraseArea",
    "EraseAround",
    "Flip",
    "Join",
    "LevelOps",
    "Lighting",
    "Mix",
    "Noise",
    "Normalize",
    "Resample",
    "Resize",
    "Step",
    "Window",
    "check_shear",
]
