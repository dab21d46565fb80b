"""A vision transformer whose heads can each have their own attention mask."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from uniaug_gpu.attention.call import projected_attention
from uniaug_gpu.attention.choice import check_backend
from uniaug_gpu.attention.masks import AttentionMask
from uniaug_gpu.models.vit_config import PRESETS, ViTConfig


class _Block(nn.Module):
    """A pre-norm transformer layer."""

    def __init__(self, config: ViTConfig, kinds: tuple[str, ...]) -> None:
        super().__init__()
        width = config.width
        self.heads = config.heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, config.mlp_width), nn.GELU(), nn.Linear(config.mlp_width, width)
        )
        self.mask = None
        if any(kind != "global" for kind in kinds):
            self.mask = AttentionMask.for_grid(
                config.grid, kinds, radius=config.radius, stride=config.stride
            )

    def _project(self, tokens: Tensor) -> Tensor:
        return self.qkv(self.attention_norm(tokens)).unflatten(2, (3, self.heads, -1))

    def forward(self, tokens: Tensor, backend: str) -> Tensor:
        mixed = projected_attention(self._project(tokens), self.mask, backend)
        tokens = tokens + self.projection(mixed.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.mlp_norm(tokens))

    def weights(self, tokens: Tensor) -> Tensor:
        q, k, _ = self._project(tokens).permute(2, 0, 3, 1, 4)
        with torch.autocast(q.device.type, enabled=False):
            scores = q.float() @ k.float().mT * q.shape[3] ** -0.5
        if self.mask is not None:
            scores = scores.masked_fill(~self.mask.allowed, -torch.inf)
        return scores.softmax(-1)


class ViT(nn.Module):
    """Maps float images (batch, channels, height, width) to logits (batch, num_classes).

    The class token comes first, then the patches row by row. Masks are not in the `state_dict`, so
    one set of weights loads under any of them. `backend` is that of `masked_attention`.
    """

    def __init__(self, config: ViTConfig, *, backend: str = "auto") -> None:
        super().__init__()
        if not isinstance(config, ViTConfig):
            raise TypeError(f"config must be a ViTConfig, not {config!r}; ViT.preset takes a name")
        check_backend(backend)
        self.config, self.backend = config, backend
        (rows, columns), patch, width = config.grid, config.patch_size, config.width
        self._image_shape = config.channels, rows * patch, columns * patch
        self.patches = nn.Conv2d(config.channels, width, patch, stride=patch)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, 1 + rows * columns, width))
        self.blocks = nn.ModuleList(_Block(config, kinds) for kinds in config.mask_kinds)
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, config.num_classes)

    @classmethod
    def preset(cls, name: str, *, backend: str = "auto", **changes: Any) -> ViT:
        """Build "vit-64" or "vit-128", with any fields of `ViTConfig` changed."""
        if name not in PRESETS:
            raise ValueError(f"name must be one of {tuple(PRESETS)}, not {name!r}")
        return cls(replace(PRESETS[name], **changes), backend=backend)

    def _embed(self, images: Tensor) -> Tensor:
        if not isinstance(images, Tensor) or not images.is_floating_point():
            found = images.dtype if isinstance(images, Tensor) else type(images).__name__
            raise TypeError(f"images must be a floating-point tensor, not {found}")
        if images.shape[1:] != self._image_shape:
            raise ValueError(
                f"images must be a batch of shape {self._image_shape}, not {tuple(images.shape)}"
            )
        patches = self.patches(images).flatten(2).mT
        first = self.class_token.expand(images.shape[0], -1, -1)
        return torch.cat((first, patches), 1) + self.positions

    def forward(self, images: Tensor) -> Tensor:
        tokens = self._embed(images)
        for block in self.blocks:
            tokens = block(tokens, self.backend)
        return self.head(self.norm(tokens[:, 0]))

    @torch.no_grad()
    def attention_maps(self, images: Tensor) -> Tensor:
        """Attention weights, float32 (batch, depth, heads, queries, keys). Each row sums to 1.

        This builds every score matrix in plain torch, so use it on a few images at a time.
        """
        tokens, maps = self._embed(images), []
        for block in self.blocks:
            assert isinstance(block, _Block)
            maps.append(block.weights(tokens))
            tokens = block(tokens, "torch")
        return torch.stack(maps, 1)

    @torch.no_grad()
    def attention_rollout(self, images: Tensor) -> Tensor:
        """Each patch's share in the final class token, float32 (batch, rows, columns).

        A layer counts as half the mean of its heads and half the residual path. The shares sum to
        less than 1: the rest stays with the class token itself.
        """
        layers = self.attention_maps(images).mean(2)
        share = torch.zeros_like(layers[:, 0, 0])
        share[:, 0] = 1
        for weights in reversed(layers.unbind(1)):
            share = (share + (share[:, :, None] * weights).sum(1)) / 2
        return share[:, 1:].unflatten(1, self.config.grid)
