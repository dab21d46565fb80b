"""Where Albumentations also has `ToTensorV2`."""

from uniaug_gpu.albumentations.output import ToTensorV2

__all__ = ["ToTensorV2"]
