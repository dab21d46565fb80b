"""Checks what a call was given, and brings it into the one form that back ends take."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.core.ops import MAX_SIDE

_DTYPES = (torch.uint8, torch.float32, torch.float16, torch.bfloat16)


def _not_a_tensor(images: Any) -> TypeError:
    kind = type(images)
    fix = ""
    if kind.__module__.startswith("PIL") or hasattr(images, "getbands"):
        fix = " Convert a PIL image with torchvision.transforms.functional.pil_to_tensor(image)."
    elif kind.__module__ == "numpy":
        fix = " Convert (..., H, W, C) arrays with torch.from_numpy(images).movedim(-1, -3)."
    elif isinstance(images, (list, tuple)):
        fix = " Use torch.stack(images); only RandomResizedCrop, as a first step, takes a list."
    return TypeError(f"images must be a (B, C, H, W) tensor, got {kind.__name__}.{fix}")


def check_images(images: Any, differentiable: bool) -> None:
    if not isinstance(images, Tensor):
        raise _not_a_tensor(images)
    shape = images.shape
    if not 3 <= len(shape) <= 5:
        fix = ". Give a grey image its channel with images[None]" if len(shape) == 2 else ""
        raise ValueError(
            f"images must be (C, H, W), (B, C, H, W) or (B, T, C, H, W), got {tuple(shape)}{fix}"
        )
    if shape[-3] != 1 and shape[-3] != 3:
        fix = ""
        if shape[-1] == 1 or shape[-1] == 3:
            order = ("2, 0, 1", "0, 3, 1, 2", "0, 1, 4, 2, 3")[len(shape) - 3]
            fix = f". The channels seem to come last: pass images.permute({order})"
        raise ValueError(
            f"images must have 1 or 3 channels before their height and width, "
            f"got shape {tuple(shape)}{fix}"
        )
    if images.dtype not in _DTYPES and not (differentiable and images.dtype == torch.float64):
        raise TypeError(
            f"images must have dtype uint8, float32, float16 or bfloat16, got {images.dtype}"
        )
    if not (0 < shape[-2] <= MAX_SIDE and 0 < shape[-1] <= MAX_SIDE):
        raise ValueError(
            f"each side of an image must be from 1 to {MAX_SIDE}, got {shape[-2]} x {shape[-1]}"
        )


def _checked_index(index: Any) -> Tensor:
    if not isinstance(index, Tensor):
        index = torch.as_tensor(index, dtype=None if len(index) else torch.int64)
    if index.dtype not in (torch.int32, torch.int64) or index.ndim != 1:
        raise TypeError(
            f"index must be a 1-D tensor of int32 or int64 rows, "
            f"got {index.dtype} of shape {tuple(index.shape)}"
        )
    return index


def _check_masks(masks: Any, images: Tensor, ignore_index: float) -> None:
    if not isinstance(masks, Tensor):
        raise TypeError(f"masks must be a tensor, got {type(masks).__name__}")
    lead = images.ndim - 3
    same = masks.shape[:lead] == images.shape[:lead] and masks.shape[-2:] == images.shape[-2:]
    if not (same and lead + 2 <= masks.ndim <= lead + 3):
        raise ValueError(
            f"masks must have the images' shape {tuple(images.shape)}, with any number of "
            f"channels or no channel axis, got {tuple(masks.shape)}"
        )
    if masks.device != images.device:
        raise ValueError(f"masks are on {masks.device}, and the images on {images.device}")
    if masks.is_complex():
        raise TypeError(f"masks must be integers, bools or floats, got {masks.dtype}")
    if not masks.is_floating_point():
        low, high = 0, 1
        if masks.dtype != torch.bool:
            low, high = torch.iinfo(masks.dtype).min, torch.iinfo(masks.dtype).max
        if not (max(low, -(2**53)) <= ignore_index <= min(high, 2**53)) or ignore_index % 1:
            raise ValueError(f"ignore_index={ignore_index} does not fit masks of {masks.dtype}")


class Batch:
    """A call's images, and the masks, row index and sizes that go with them.

    `images` is (B, C, H, W) or (B, T, C, H, W), and `masks` is (B, K, H, W). For a list of
    images, `sizes` is (B, 2) on the CPU, and both are packed as (channels, all pixels).
    """

    def __init__(
        self, images: Any, masks: Any, index: Any, ignore_index: float, backend: str, lists: bool
    ) -> None:
        listed = lists and isinstance(images, (list, tuple))
        needs_grad = False
        for image in images if listed else (images,):
            needs_grad = needs_grad or (isinstance(image, Tensor) and image.requires_grad)
        needs_grad = needs_grad and torch.is_grad_enabled()
        if needs_grad and backend in ("triton", "torch"):
            raise RuntimeError(
                f'backend="{backend}" has no gradient, and the images require one. '
                'Use backend="kornia", or pass images.detach()'
            )
        self.differentiable = needs_grad or backend == "kornia"
        self.ignore_index = ignore_index
        self.sizes: Tensor | None = None
        self.masks: Tensor | None = None
        self.mask_shape: tuple[int, ...] = ()  # between the batch axis and the height
        self.index = None if index is None else _checked_index(index)
        if listed:
            self._pack(images, masks)
        else:
            check_images(images, self.differentiable)
            self.single = images.ndim == 3
            self.images: Tensor = images[None] if self.single else images
            if masks is not None:
                _check_masks(masks, images, ignore_index)
                masks = masks[None] if self.single else masks
                self.mask_shape = tuple(masks.shape[1:-2])
                self.masks = masks[:, None] if masks.ndim == 3 else masks.flatten(1, -3)
        if index is not None and (listed or self.single):
            raise ValueError("index needs a data set of shape (N, C, H, W) or (N, T, C, H, W)")

    def _pack(self, images: Any, masks: Any) -> None:
        if not images:
            raise ValueError("images is an empty list; pass an empty (0, C, H, W) tensor instead")
        first = images[0]
        for number, image in enumerate(images):
            check_images(image, self.differentiable)
            alike = image.dtype == first.dtype and image.device == first.device
            if image.ndim != 3 or image.shape[0] != first.shape[0] or not alike:
                raise ValueError(
                    f"a list's images must be (C, H, W) and agree in channels, dtype and device: "
                    f"image {number} is {tuple(image.shape)}, {image.dtype} on {image.device}, "
                    f"and the first is {tuple(first.shape)}, {first.dtype} on {first.device}"
                )
        self.single = False
        self.sizes = torch.tensor([[i.shape[1], i.shape[2]] for i in images], device="cpu")
        self.images = torch.cat([image.flatten(1) for image in images], 1)
        if masks is not None:
            if not isinstance(masks, (list, tuple)) or len(masks) != len(images):
                raise ValueError(f"a list of {len(images)} images needs a list of as many masks")
            for mask, image in zip(masks, images, strict=True):
                _check_masks(mask, image, self.ignore_index)
                if mask.shape[:-2] != masks[0].shape[:-2] or mask.dtype != masks[0].dtype:
                    raise ValueError("a list's masks must agree in channels and dtype")
            self.mask_shape = tuple(masks[0].shape[:-2])
            self.masks = torch.cat([m.reshape(-1, m.shape[-2] * m.shape[-1]) for m in masks], 1)

    @property
    def count(self) -> int:
        if self.sizes is not None:
            return self.sizes.shape[0]
        return (self.images if self.index is None else self.index).shape[0]

    def result(self) -> Any:
        """The images, or (images, masks), in the form in which they came."""
        images = self.images[0] if self.single else self.images
        if self.masks is None:
            return images
        masks = self.masks.reshape(self.masks.shape[0], *self.mask_shape, *self.masks.shape[-2:])
        return images, masks[0] if self.single else masks
