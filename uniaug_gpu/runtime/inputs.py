"""Checks what a call was given, and brings it into the one form that back ends take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uniaug_gpu.core.forms import DTYPES, MAX_CHANNELS, MAX_SIDE
from uniaug_gpu.images.lists import as_tensors
from uniaug_gpu.runtime.labels import gathered
from uniaug_gpu.runtime.targets import IGNORE_INDEX, MASKS, Frames, Target, given_back, target_of


class Held(NamedTuple):
    """What a batch holds at one point of a pipeline. No step changes these lists in place."""

    images: list[Tensor]
    targets: list[Target]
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
    # No image of many channels is one or three pixels wide.
    seem_last = shape[-3] > 3 and (shape[-1] == 1 or shape[-1] == 3)
    if seem_last or not 0 < shape[-3] <= MAX_CHANNELS:
        fix = ""
        if seem_last or 0 < shape[-1] <= MAX_CHANNELS:
            order = ("2, 0, 1", "0, 3, 1, 2", "0, 1, 4, 2, 3")[len(shape) - 3]
            fix = f". The channels seem to come last: pass images.permute({order})"
        raise ValueError(
            f"images must have 1 to {MAX_CHANNELS} channels before their height and width, "
            f"got shape {tuple(shape)}{fix}"
        )
    if images.dtype not in DTYPES and not (differentiable and images.dtype == torch.float64):
        raise TypeError(
            "images must have dtype uint8, uint16, int16, float32, float16 or bfloat16, "
            f"got {images.dtype}. Convert them before the pipeline, as with images.float()"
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


def _check_list(images: Any, differentiable: bool) -> None:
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


def needs_gradient(images: Any) -> bool:
    found = False
    for image in images if isinstance(images, (list, tuple)) else (images,):
        found = found or (isinstance(image, Tensor) and image.requires_grad)
    return found and torch.is_grad_enabled()


class Batch:
    """A call's images, with the targets, the labels and the row index that go with them.

    `images` holds one (B, C, H, W) or (B, T, C, H, W) tensor, or each (C, H, W) image of a list.
    `targets` are given as (kind, value) pairs.
    """

    is_blind = False  # the call has only targets, and the images stand in for their size

    def __init__(
        self,
        images: Any,
        backend: str,
        *,
        targets: Sequence[tuple[str, Any]] = (),
        index: Any = None,
        ignore_index: float = IGNORE_INDEX,
        flip_pairs: Any = None,
        labels: Any = None,
    ) -> None:
        images = as_tensors(images)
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
        if isinstance(images, (list, tuple)):
            _check_list(images, self.backend == "kornia")
            self.single, self.images = False, list(images)
        else:
            check_images(images, self.backend == "kornia")
            self.single = images.ndim == 3
            self.images = [images[None] if self.single else images]
        if index is not None and (self.listed or self.single):
            raise ValueError("index needs a data set of shape (N, C, H, W) or (N, T, C, H, W)")
        frames = Frames(self.images, self.single)
        self.targets = [
            self._placed(target_of(kind, given, frames, ignore_index, flip_pairs))
            for kind, given in targets
        ]

    def _placed(self, target: Target) -> Target:
        """Points are few, so they are gathered at once. Masks wait for their first kernel."""
        if self.index is not None and target.rows is not None:
            raise ValueError(f"with index, {target.kind} must be one padded tensor, not a list")
        if target.kind == MASKS or self.index is None:
            return target
        return target._replace(held=[gathered(target.held[0], self.index)])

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
        return Frames(self.images, self.single).sizes

    @property
    def followers(self) -> str:
        """The kinds of its targets, in words."""
        kinds = [own.kind for own in self.targets]
        return " and ".join([kind for n, kind in enumerate(kinds) if kind not in kinds[:n]])

    def replace_images(self, images: Any, backend: str) -> None:
        """Take what a user's step returned. `backend` is the pipeline's."""
        if self.listed and isinstance(images, list):
            _check_list(images, True)
            self.images = images
        else:
            check_images(images, True)
            self.images = [images[None] if self.single else images]
        self.backend = "kornia" if backend == "auto" and needs_gradient(images) else backend

    def held(self) -> Held:
        return Held(self.images, self.targets, self.index, self.labels, self.backend)

    def hold(self, held: Held) -> None:
        self.images, self.targets, self.index, self.labels, self.backend = held

    def given_images(self) -> Any:
        """The images in the form in which they came."""
        if self.listed:
            return self.images
        return self.images[0][0] if self.single else self.images[0]

    def result(self) -> Any:
        """The images, then the targets that were given. After a MultiView each is a list."""
        found = []
        for held in self.views or [self.held()]:
            self.hold(held)
            own = [self.given_images(), *[given_back(own, self.single) for own in self.targets]]
            found.append(own if self.labels is None else [*own, self.labels])
        out = found[0] if self.views is None else [list(own) for own in zip(*found, strict=True)]
        return out[0] if len(out) == 1 else tuple(out)
