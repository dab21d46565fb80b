"""The public modules, each a constructor over a step of `core.steps`.

Names and arguments are torchvision's where it has them. Each also takes `seed` and `backend`, for
use on its own.
"""

from uniaug_gpu.transforms.colour import (
    ColorJitter,
    PCALighting,
    RandomChannelPermutation,
    RandomPhotometricDistort,
)
from uniaug_gpu.transforms.containers import (
    Compose,
    MultiView,
    RandomApply,
    RandomChoice,
    RandomOrder,
)
from uniaug_gpu.transforms.conversions import (
    AutoAugmentPolicy,
    ConvertImageDtype,
    Identity,
    InterpolationMode,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPureTensor,
    ToTensor,
)
from uniaug_gpu.transforms.filters import JPEG, GaussianBlur, GaussianNoise
from uniaug_gpu.transforms.formulas import (
    Distortion,
    ElasticTransform,
    PixelOp,
    SmoothField,
    ValueOp,
)
from uniaug_gpu.transforms.geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomScaledCrop,
    RandomVerticalFlip,
    Resize,
)
from uniaug_gpu.transforms.layouts import FiveCrop, Letterbox, Mosaic, TenCrop
from uniaug_gpu.transforms.mixing import AugMix, CutMix, MixUp
from uniaug_gpu.transforms.output import Cutout, Normalize, RandomErasing
from uniaug_gpu.transforms.own_code import Lambda, PerImage
from uniaug_gpu.transforms.policies import (
    AutoAugment,
    RandAugment,
    TrivialAugment,
    TrivialAugmentWide,
    UniformAugment,
)
from uniaug_gpu.transforms.single_ops import (
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from uniaug_gpu.transforms.sizes import (
    RandomIoUCrop,
    RandomResize,
    RandomShortestSize,
    RandomZoomOut,
    ScaleJitter,
)
from uniaug_gpu.transforms.sub_policies import SubPolicies
from uniaug_gpu.transforms.targets import (
    ClampBoundingBoxes,
    ClampKeyPoints,
    ConvertBoundingBoxFormat,
    SanitizeBoundingBoxes,
    SanitizeKeyPoints,
    SetClampingMode,
)
from uniaug_gpu.transforms.tensor_ops import RGB, LinearTransformation, UniformTemporalSubsample
from uniaug_gpu.transforms.warps import (
    RandomAffine,
    RandomPerspective,
    RandomRotate90,
    RandomRotation,
)

__all__ = [
    "JPEG",
    "RGB",
    "AugMix",
    "AutoAugment",
    "AutoAugmentPolicy",
    "CenterCrop",
    "ClampBoundingBoxes",
    "ClampKeyPoints",
    "ColorJitter",
    "Compose",
    "ConvertBoundingBoxFormat",
    "ConvertImageDtype",
    "CutMix",
    "Cutout",
    "Distortion",
    "ElasticTransform",
    "FiveCrop",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "Identity",
    "InterpolationMode",
    "Lambda",
    "Letterbox",
    "LinearTransformation",
    "MixUp",
    "Mosaic",
    "MultiView",
    "Normalize",
    "PCALighting",
    "PILToTensor",
    "Pad",
    "PerImage",
    "PixelOp",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChannelPermutation",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomOrder",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotate90",
    "RandomRotation",
    "RandomScaledCrop",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SanitizeBoundingBoxes",
    "SanitizeKeyPoints",
    "ScaleJitter",
    "SetClampingMode",
    "SmoothField",
    "SubPolicies",
    "TenCrop",
    "ToDtype",
    "ToImage",
    "ToPureTensor",
    "ToTensor",
    "TrivialAugment",
    "TrivialAugmentWide",
    "UniformAugment",
    "UniformTemporalSubsample",
    "ValueOp",
]
