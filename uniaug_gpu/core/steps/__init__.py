"""The steps of a pipeline, as plain data. Each knows what it draws and what it gives.

A back end implements ten kinds: `Window`, `Resample`, `Warp`, `LevelOps`, `Blur`, `Lighting`,
`Normalize`, `Noise`, `Erase` and `Mix`. Their subclasses differ only in their ops and in how they
draw them.
"""

from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.core.steps.geometry import (
    Blur,
    Crop,
    Flip,
    Pad,
    Resample,
    Resize,
    ScaledCrop,
    Window,
)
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
from uniaug_gpu.core.steps.warps import Affine, Perspective, Turn, Warp

__all__ = [
    "Affine",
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
    "Pad",
    "Perspective",
    "Resample",
    "Resize",
    "ScaledCrop",
    "Step",
    "Turn",
    "Warp",
    "Window",
    "check_shear",
]
