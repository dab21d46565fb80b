"""Per-image augmentation of whole batches on the GPU, byte-identical to Pillow."""

from uniaug_gpu.attention import masked_attention
from uniaug_gpu.compose import Compose
from uniaug_gpu.functional import apply, chosen_backend
from uniaug_gpu.masks import AttentionMask
from uniaug_gpu.plan import Plan
from uniaug_gpu.policies import (
    AutoAugment,
    RandAugment,
    SubPolicies,
    TrivialAugment,
    TrivialAugmentWide,
    UniformAugment,
)
from uniaug_gpu.spaces import RANGES, CustomOp
from uniaug_gpu.transforms import (
    CenterCrop,
    ColorJitter,
    Cutout,
    Normalize,
    PCALighting,
    RandomCrop,
    RandomErasing,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
)

__version__ = "0.1.0"
__all__ = [
    "RANGES",
    "AttentionMask",
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "CustomOp",
    "Cutout",
    "Normalize",
    "PCALighting",
    "Plan",
    "RandAugment",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "SubPolicies",
    "TrivialAugment",
    "TrivialAugmentWide",
    "UniformAugment",
    "apply",
    "chosen_backend",
    "masked_attention",
]
