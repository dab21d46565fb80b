"""Per-image augmentation of whole batches on the GPU, byte-identical to Pillow."""

from uniaug_gpu.attention.call import masked_attention
from uniaug_gpu.core.spaces import RANGES, CustomOp
from uniaug_gpu.masks import AttentionMask
from uniaug_gpu.plan import Plan
from uniaug_gpu.runtime.functional import apply, chosen_backend
from uniaug_gpu.transforms.around import (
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
from uniaug_gpu.transforms.containers import Compose
from uniaug_gpu.transforms.policies import (
    AutoAugment,
    RandAugment,
    SubPolicies,
    TrivialAugment,
    TrivialAugmentWide,
    UniformAugment,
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
