"""Per-image augmentation of whole batches."""

from uniaug_gpu.attention import masked_attention
from uniaug_gpu.masks import AttentionMask

__all__ = ["AttentionMask", "masked_attention"]
