"""The path under which pickles name `AttentionMask`."""

from uniaug_gpu.attention.masks import AttentionMask

AttentionMask.__module__ = __name__
