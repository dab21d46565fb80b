"""Masked attention: the call, its masks and its two back ends."""

from uniaug_gpu.attention.call import masked_attention
from uniaug_gpu.attention.masks import AttentionMask

__all__ = ["AttentionMask", "masked_attention"]
