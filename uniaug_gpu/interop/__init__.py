"""Pipelines of torchvision and timm, as ours."""
