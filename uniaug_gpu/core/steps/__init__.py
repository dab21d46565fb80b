"""The steps of a pipeline, as plain data. Each knows what it draws and what it gives.

A back end implements these kinds: `Window`, `Resample`, `Warp`, `LevelOps`, `Pointwise`, `Blur`,
`Lighting`, `Normalize`, `Noise`, `Erase` and `Mix`. Their subclasses differ only in their ops and in how they
draw them. The runtime applies `Permute` and `Tiles`.
"""

from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.core.steps.formulas import Distort, Parametric, Pointwise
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
from uniaug_gpu.core.steps.mixing import Join, Mix, Tiles
from uniaug_gpu.core.steps.sized import IoUCrop, Rescale, Sized, TurnWhole, ZoomOut
from uniaug_gpu.core.steps.values import (
    Convert,
    Erase,
    EraseArea,
    EraseAround,
    Lighting,
    Noise,
    Normalize,
    Permute,
)
from uniaug_gpu.core.steps.warps import Affine, Perspective, Turn, Warp

__all__ = [
    "Affine",
    "Blur",
    "Chains",
    "Convert",
    "Crop",
    "Distort",
    "Erase",
    "EraseArea",
    "EraseAround",
    "Flip",
    "IoUCrop",
    "Join",
    "LevelOps",
    "Lighting",
    "Mix",
    "Noise",
    "Normalize",
    "Pad",
    "Parametric",
    "Permute",
    "Perspective",
    "Pointwise",
    "Resample",
    "Rescale",
    "Resize",
    "ScaledCrop",
    "Sized",
    "Step",
    "Tiles",
    "Turn",
    "TurnWhole",
    "Warp",
    "Window",
    "ZoomOut",
    "check_shear",
]
