"""Per-image augmentation of whole batches on a GPU or a CPU, byte-identical to Pillow."""

from uniaug_gpu import transforms
from uniaug_gpu.attention.call import masked_attention
from uniaug_gpu.attention.sdpa import scaled_dot_product_attention
from uniaug_gpu.core.spaces import RANGES, CustomOp
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs.points import boxes_of, visible
from uniaug_gpu.interop.of_timm import create_transform
from uniaug_gpu.interop.of_torchvision import from_torchvision
from uniaug_gpu.loading.collating import collate
from uniaug_gpu.loading.loader import Loader
from uniaug_gpu.loading.reading import read_images
from uniaug_gpu.masks import AttentionMask
from uniaug_gpu.plan import Plan
from uniaug_gpu.runtime.functional import apply, chosen_backend
from uniaug_gpu.sheets import contact_sheet
from uniaug_gpu.transforms import *  # noqa: F403

__version__ = "0.1.0"
__all__ = [
    "RANGES",
    "AttentionMask",
    "CustomOp",
    "ImageList",
    "Loader",
    "Plan",
    "apply",
    "boxes_of",
    "chosen_backend",
    "collate",
    "contact_sheet",
    "create_transform",
    "from_torchvision",
    "masked_attention",
    "read_images",
    "scaled_dot_product_attention",
    "visible",
]
__all__ += transforms.__all__
