"""The shape of a ViT, and which mask each of its heads has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from uniaug_gpu.attention.masks import KINDS, as_pair, check_count


@dataclass(frozen=True)
class LocalHeads:
    """The first `heads` heads of the first `layers` layers are local, and all others global."""

    heads: int
    layers: int

    def __post_init__(self) -> None:
        check_count("heads", self.heads, least=0)
        check_count("layers", self.layers, least=0)


@dataclass(frozen=True, kw_only=True)
class ViTConfig:
    """Sizes are in pixels, as one side or (height, width).

    `masks` is one kind for every head ("global", "local", "sparse" or "band"), a `LocalHeads`, or a
    sequence with an item for each layer: a kind, or a sequence with a kind for each head. `radius`
    and `stride` are as in `AttentionMask.for_grid`.
    """

    image_size: int | tuple[int, int] = 32
    patch_size: int = 4
    channels: int = 3
    num_classes: int = 10
    width: int = 64
    mlp_width: int = 128
    depth: int = 6
    heads: int = 4
    masks: str | LocalHeads | Sequence[str | Sequence[str]] = "global"
    radius: int = 1
    stride: int = 2

    def __post_init__(self) -> None:
        counts = "patch_size channels num_classes width mlp_width depth heads stride"
        for name in counts.split():
            check_count(name, getattr(self, name))
        check_count("radius", self.radius, least=0)
        if any(side % self.patch_size for side in as_pair("image_size", self.image_size)):
            raise ValueError(
                f"image_size {self.image_size} must be a multiple of patch_size {self.patch_size}"
            )
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        kinds = self.mask_kinds
        if len(kinds) != self.depth or any(len(layer) != self.heads for layer in kinds):
            raise ValueError(
                f"masks must describe {self.depth} layers of {self.heads} heads, not {self.masks!r}"
            )
        if any(kind not in KINDS for layer in kinds for kind in layer):
            raise ValueError(f"masks may hold only the kinds {KINDS}, not {self.masks!r}")

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of patches."""
        height, width = as_pair("image_size", self.image_size)
        return height // self.patch_size, width // self.patch_size

    @property
    def mask_kinds(self) -> tuple[tuple[str, ...], ...]:
        """The kind of each head of each layer."""
        masks = self.masks
        if isinstance(masks, LocalHeads):
            mixed = ("local",) * masks.heads + ("global",) * (self.heads - masks.heads)
            masks = [mixed] * masks.layers + ["global"] * (self.depth - masks.layers)
        layers = masks if isinstance(masks, (list, tuple)) else [masks] * self.depth
        return tuple(
            tuple(layer) if isinstance(layer, (list, tuple)) else (str(layer),) * self.heads
            for layer in layers
        )


PRESETS = {
    "vit-64": ViTConfig(width=64, mlp_width=128),
    "vit-128": ViTConfig(width=128, mlp_width=256),
}
