"""Models for small images."""

from uniaug_gpu.models.vit import ViT
from uniaug_gpu.models.vit_config import LocalHeads, ViTConfig

__all__ = ["LocalHeads", "ViT", "ViTConfig"]
