"""Shake-Shake networks (Gastaldi, "Shake-Shake regularization", 2017)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, relu

from uniaug_gpu.attention.masks import check_count
from uniaug_gpu.models.wide_resnet import block_shapes, convolution


def _shares(features: Tensor) -> Tensor:
    return torch.rand(len(features), 1, 1, 1, device=features.device).to(features.dtype)


class _Shake(torch.autograd.Function):
    """Mixes two branches by a uniform share for each image, and their gradients by another."""

    @staticmethod
    def forward(context: Any, one: Tensor, other: Tensor) -> Tensor:
        return torch.lerp(one, other, _shares(one))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        share = _shares(gradient)
        return gradient * (1 - share), gradient * share


class _Shortcut(nn.Module):
    """Makes half of the channels from one grid of pixels, and half from that grid moved by one."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.even = convolution(inputs, outputs // 2, 1)
        self.odd = convolution(inputs, outputs - outputs // 2, 1)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, active: Tensor) -> Tensor:
        moved, step = pad(active, (-1, 1, -1, 1)), self.stride
        halves = self.even(active[..., ::step, ::step]), self.odd(moved[..., ::step, ::step])
        return self.norm(torch.cat(halves, 1))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                convolution(inputs, outputs, 3, stride),
                nn.BatchNorm2d(outputs),
                nn.ReLU(inplace=True),
                convolution(outputs, outputs, 3),
                nn.BatchNorm2d(outputs),
            )
            for _ in range(2)
        )
        self.shortcut = None if inputs == outputs else _Shortcut(inputs, outputs, stride)

    def forward(self, features: Tensor) -> Tensor:
        active = relu(features)
        one, other = (branch(active) for branch in self.branches)
        mixed = _Shake.apply(one, other) if self.training else torch.lerp(one, other, 0.5)
        return mixed + (features if self.shortcut is None else self.shortcut(active))


class ShakeShake(nn.Module):
    """Shake-Shake `depth` 2x`width`d, in its "Shake-Shake-Image" form. `depth` is 6n + 2.

    Maps float images (batch, 3, H, W) to logits. In training it draws from torch's generator.
    """

    def __init__(self, depth: int, width: int, *, num_classes: int = 10) -> None:
        super().__init__()
        check_count("width", width, least=2)
        check_count("num_classes", num_classes)
        self.stem = nn.Sequential(convolution(3, 16, 3), nn.BatchNorm2d(16))
        self.blocks = nn.Sequential(*(_Block(*shape) for shape in block_shapes(depth, 2, width)))
        self.head = nn.Linear(4 * width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(relu(self.blocks(self.stem(images))).mean((2, 3)))
