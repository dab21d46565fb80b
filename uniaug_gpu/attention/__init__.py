"""Masked attention: the call, its masks, its two back ends and the stand-in for SDPA."""

from uniaug_gpu.attention.call import masked_attention
from uniaug_gpu.attention.masks import AttentionMask
from uniaug_gpu.attention.sdpa import scaled_dot_product_attention

__all__ = ["AttentionMask", "masked_attention", "scaled_dot_product_attention"]
