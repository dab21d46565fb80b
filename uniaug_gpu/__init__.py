"""Per-image augmentation of whole batches on a GPU or a CPU, byte-identical to Pillow."""

import sys

from uniaug_gpu.attention.call import masked_attention
from uniaug_gpu.attention.sdpa import scaled_dot_product_attention
from uniaug_gpu.core.spaces import RANGES, CustomOp
from uniaug_gpu.masks import AttentionMask
from uniaug_gpu.plan import Plan
from uniaug_gpu.runtime.functional import apply, chosen_backend
from uniaug_gpu.transforms.colour import ColorJitter, PCALighting
from uniaug_gpu.transforms.containers import Compose
from uniaug_gpu.transforms.geometry import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
)
from uniaug_gpu.transforms.output import Cutout, Normalize, RandomErasing
from uniaug_gpu.transforms.policies import (
    AutoAugment,
    RandAugment,
    TrivialAugment,
    TrivialAugmentWide,
    UniformAugment,
)
from uniaug_gpu.transforms.sub_policies import SubPolicies

# The first release kept its public names in these modules too.
for _name in ("compose", "functional", "policies", "spaces"):
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
module = sys.modules[f"{__name__}.module"] = sys.modules[f"{__name__}.runtime.module"]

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
    "scaled_dot_product_attention",
]
