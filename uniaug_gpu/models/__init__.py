"""Image classifiers."""

from uniaug_gpu.models.names import build_model
from uniaug_gpu.models.shake_shake import ShakeShake
from uniaug_gpu.models.vit import ViT
from uniaug_gpu.models.vit_config import LocalHeads, ViTConfig
from uniaug_gpu.models.wide_resnet import WideResNet

__all__ = ["LocalHeads", "ShakeShake", "ViT", "ViTConfig", "WideResNet", "build_model"]
