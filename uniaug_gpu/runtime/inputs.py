"""Checks what a call was given, and brings it into the one form that back ends take."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from uniaug_gpu.core.forms import MAX_SIDE
from uniaug_gpu.images.lists import as_tensors

IGNORE_INDEX = 255  # by default. Bool masks take it as False
_DTYPES = (torch.uint8, torch.float32, torch.float16, torch.bfloat16)


class Held(NamedTuple):
    """What a batch holds at one point of a pipeline. No step changes these lists in place."""

    images: list[Tensor]
    masks: list[Tensor]
    rows: Tensor | None
    labels: Any
    backend: str


def _not_a_tensor(images: Any) -> TypeError:
    kind, fix = type(images), ""
    if kind.__module__ == "numpy":
        fix = (
            " Convert (..., H, W, C) arrays with torch.from_numpy(images).movedim(-1, -3), "
            "or start the pipeline with ToImage()."
        )
    return TypeError(
        f"images must be a (B, C, H, W) tensor, a Pillow image or a list of images, "
        f"got {kind.__name__}.{fix}"
    )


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


def _check_masks(masks: Any, images: Tensor) -> None:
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


def _checked_ignore(ignore_index: float, dtype: torch.dtype) -> float:
    if dtype == torch.bool and ignore_index == IGNORE_INDEX:
        return 0.0
    if not dtype.is_floating_point:
        low, high = 0, 1
        if dtype != torch.bool:
            low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        if not (max(low, -(2**53)) <= ignore_index <= min(high, 2**53)) or ignore_index % 1:
            raise ValueError(f"ignore_index={ignore_index} does not fit masks of {dtype}")
    return float(ignore_index)


def _check_list(images: Any, masks: Any, differentiable: bool) -> None:
    if not images:
        raise ValueError("images is an empty list; pass an empty (0, C, H, W) tensor instead")
    first = images[0]
    for number, image in enumerate(images):
        check_images(image, differentiable)
        alike = image.dtype == first.dtype and image.device == first.device
        if image.ndim != 3 or image.shape[0] != first.shape[0] or not alike:
            raise ValueError(
                f"a list's images must be (C, H, W) and agree in channels, dtype and device: "
                f"image {number} is {tuple(image.shape)}, {image.dtype} on {image.device}, "
                f"and the first is {tuple(first.shape)}, {first.dtype} on {first.device}"
            )
    if masks is not None:
        if not isinstance(masks, (list, tuple)) or len(masks) != len(images):
            raise ValueError(f"a list of {len(images)} images needs a list of as many masks")
        for mask, image in zip(masks, images, strict=True):
            _check_masks(mask, image)
            if mask.shape[:-2] != masks[0].shape[:-2] or mask.dtype != masks[0].dtype:
                raise ValueError("a list's masks must agree in channels and dtype")


def needs_gradient(images: Any) -> bool:
    found = False
    for image in images if isinstance(images, (list, tuple)) else (images,):
        found = found or (isinstance(image, Tensor) and image.requires_grad)
    return found and torch.is_grad_enabled()


class Batch:
    """A call's images, with the masks, the labels and the row index that go with them.

    `images` holds one (B, C, H, W) or (B, T, C, H, W) tensor, and `masks` one (B, K, H, W) tensor
    or none. For a list, they hold each (C, H, W) image and each (K, H, W) mask.
    """

    def __init__(
        self,
        images: Any,
        backend: str,
        *,
        masks: Any = None,
        index: Any = None,
        ignore_index: float = IGNORE_INDEX,
        labels: Any = None,
    ) -> None:
        images, masks = as_tensors(images), None if masks is None else as_tensors(masks, masks=True)
        has_gradient = needs_gradient(images)
        if has_gradient and backend not in ("auto", "kornia"):
            raise RuntimeError(
                f'backend="{backend}" has no gradient, and the images require one. '
                'Use backend="kornia", or pass images.detach()'
            )
        self.backend = "kornia" if has_gradient else backend
        self.index = None if index is None else _checked_index(index)
        self.labels = labels
        self.images: list[Tensor]
        self.views: list[Held] | None = None  # once a MultiView has run
        self.masks: list[Tensor] = []
        self.mask_shape: tuple[int, ...] = ()  # between the batch axis and the height
        if isinstance(images, (list, tuple)):
            _check_list(images, masks, self.backend == "kornia")
            self.single, self.images = False, list(images)
            if masks is not None:
                self.mask_shape = tuple(masks[0].shape[:-2])
                self.masks = [mask[None] if mask.ndim == 2 else mask for mask in masks]
        else:
            check_images(images, self.backend == "kornia")
            self.single = images.ndim == 3
            self.images = [images[None] if self.single else images]
            if masks is not None:
                _check_masks(masks, images)
                masks = masks[None] if self.single else masks
                self.mask_shape = tuple(masks.shape[1:-2])
                self.masks = [masks[:, None] if masks.ndim == 3 else masks.flatten(1, -3)]
        self.ignore = _checked_ignore(ignore_index, self.masks[0].dtype) if self.masks else 0.0
        if index is not None and (self.listed or self.single):
            raise ValueError("index needs a data set of shape (N, C, H, W) or (N, T, C, H, W)")

    @property
    def listed(self) -> bool:
        return self.images[0].ndim == 3

    @property
    def device(self) -> torch.device:
        return self.images[0].device

    @property
    def count(self) -> int:
        if self.listed:
            return len(self.images)
        return (self.images[0] if self.index is None else self.index).shape[0]

    @property
    def sizes(self) -> list[int]:
        """The height and width, of each image in turn for a list."""
        return [side for image in self.images for side in (image.shape[-2], image.shape[-1])]

    def replace_images(self, images: Any, backend: str) -> None:
        """Take what a user's step returned. `backend` is the pipeline's."""
        if self.listed and isinstance(images, list):
            _check_list(images, None, True)
            self.images = images
        else:
            check_images(images, True)
            self.images = [images[None] if self.single else images]
        self.backend = "kornia" if backend == "auto" and needs_gradient(images) else backend

    def held(self) -> Held:
        return Held(self.images, self.masks, self.index, self.labels, self.backend)

    def hold(self, held: Held) -> None:
        self.images, self.masks, self.index, self.labels, self.backend = held

    def given_images(self) -> Any:
        """The images in the form in which they came."""
        if self.listed:
            return self.images
        return self.images[0][0] if self.single else self.images[0]

    def given_masks(self) -> Any:
        if self.listed:
            return [mask.reshape(*self.mask_shape, *mask.shape[-2:]) for mask in self.masks]
        (masks,) = self.masks
        masks = masks.reshape(masks.shape[0], *self.mask_shape, *masks.shape[-2:])
        return masks[0] if self.single else masks

    def result(self) -> Any:
        """The images, then the targets that were given. After a MultiView each is a list."""
        found = []
        for held in self.views or [self.held()]:
            self.hold(held)
            own = [self.given_images(), self.given_masks()] if self.masks else [self.given_images()]
            found.append(own if self.labels is None else [*own, self.labels])
        out = found[0] if self.views is None else [list(own) for own in zip(*found, strict=True)]
        return out[0] if len(out) == 1 else tuple(out)
