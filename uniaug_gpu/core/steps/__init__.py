"""The steps of a pipeline, as plain data. Each knows what it draws and what it gives.

A back end implements these kinds: `Window`, `Resample`, `Warp`, `LevelOps`, `Pointwise`, `Blur`,
`Filter`, `Clahe`, `Jpeg`, `Lighting`, `Normalize`, `Noise`, `Erase` and `Mix`. Their subclasses
differ only in their ops and in how they draw them. The runtime applies `Permute` and `Tiles`.
"""

from uniaug_gpu.core.steps.base import Step
from uniaug_gpu.core.steps.filters import Blur, Clahe, Filter, Jpeg, SizedBlur, Unsharp
from uniaug_gpu.core.steps.formulas import Distort, Parametric, Pointwise
from uniaug_gpu.core.steps.geometry import (
    Crop,
    CropAt,
    Flip,
    Pad,
    PadTo,
    Resample,
    Resize,
    ScaledCrop,
    Window,
)
from uniaug_gpu.core.steps.levels import Chains, LevelOps, check_shear
from uniaug_gpu.core.steps.mixing import Join, Mix, Tiles
from uniaug_gpu.core.steps.sized import (
    IoUCrop,
    MaskCrop,
    Rescale,
    SafeCrop,
    Sized,
    SizedCrop,
    TurnWhole,
    ZoomOut,
)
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
from uniaug_gpu.core.steps.warps import Affine, Perspective, Stretch, Turn, Warp, ZoomIn

__all__ = [
    "Affine",
    "Blur",
    "Chains",
    "Clahe",
    "Convert",
    "Crop",
    "CropAt",
    "Distort",
    "Erase",
    "EraseArea",
    "EraseAround",
    "Filter",
    "Flip",
    "IoUCrop",
    "Join",
    "Jpeg",
    "LevelOps",
    "Lighting",
    "MaskCrop",
    "Mix",
    "Noise",
    "Normalize",
    "Pad",
    "PadTo",
    "Parametric",
    "Permute",
    "Perspective",
    "Pointwise",
    "Resample",
    "Rescale",
    "Resize",
    "SafeCrop",
    "ScaledCrop",
    "Sized",
    "SizedBlur",
    "SizedCrop",
    "Step",
    "Stretch",
    "Tiles",
    "Turn",
    "TurnWhole",
    "Unsharp",
    "Warp",
    "Window",
    "ZoomIn",
    "ZoomOut",
    "check_shear",
]
