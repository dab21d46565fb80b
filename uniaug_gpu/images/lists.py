"""Images of different sizes, and Pillow's, as the tensors that a pipeline takes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from uniaug_gpu.images import tv_classes
from uniaug_gpu.images.reading import as_tensor, in_8_bits


class ImageList:
    """Tensors of different sizes in one buffer, which pins, changes device and leaves a worker as
    one copy. It iterates and indexes as a list does, and any pipeline takes it."""

    _classes: Sequence[Tensor] = ()  # for `tv_tensors`, an empty one like each

    def __init__(self, packed: Tensor, shapes: list[tuple[int, ...]], last: list[bool]) -> None:
        self.packed, self._shapes, self._last = packed, shapes, last

    @classmethod
    def of(cls, images: Sequence[Tensor]) -> ImageList:
        """Interleaved channels stay so, which is quicker to copy and no slower to read."""
        if len({(image.dtype, image.device) for image in images}) != 1:
            raise ValueError("a list needs at least one image, and all of one dtype and device")
        given, images = images, [tv_classes.plain(image) for image in images]
        last = [image.ndim == 3 and image.stride(0) == 1 for image in images]
        packed = images[0].new_empty(sum(image.numel() for image in images))
        if get_worker_info() is not None:
            packed.share_memory_()
        found = cls(packed, [tuple(image.shape) for image in images], last)
        for own, image in zip(found, images, strict=True):
            own.copy_(image)
        if tv_classes.name_of(given[0]) in tv_classes.TARGETS:
            found._classes = [
                tv_classes.like(torch.empty(0, 4, device="cpu"), own) for own in given
            ]
        return found

    def __len__(self) -> int:
        return len(self._shapes)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.unbind())

    def __getitem__(self, place: Any) -> Any:
        return self.unbind()[place]

    def __repr__(self) -> str:
        return f"ImageList({len(self)} images, {self.packed.dtype}, device='{self.device}')"

    @property
    def device(self) -> torch.device:
        return self.packed.device

    @property
    def has_classes(self) -> bool:
        return len(self._classes) > 0

    def unbind(self) -> list[Tensor]:
        parts = self.packed.split([math.prod(shape) for shape in self._shapes])
        found = [
            part.view(*shape[1:], shape[0]).permute(2, 0, 1) if last else part.view(shape)
            for part, shape, last in zip(parts, self._shapes, self._last, strict=True)
        ]
        return [*map(tv_classes.like, found, self._classes)] if self._classes else found

    def _in(self, packed: Tensor) -> ImageList:
        found = ImageList(packed, self._shapes, self._last)
        found._classes = self._classes
        return found

    def to(self, *arguments: Any, **options: Any) -> ImageList:
        return self._in(self.packed.to(*arguments, **options))

    def cuda(self, *arguments: Any, **options: Any) -> ImageList:
        return self._in(self.packed.cuda(*arguments, **options))

    def pin_memory(self) -> ImageList:
        return self._in(self.packed.pin_memory())

    def is_pinned(self) -> bool:
        return self.packed.is_pinned()


def _may_be_labels(image: Any) -> bool:
    return (
        isinstance(image, Image.Image)
        and image.mode.startswith(("L", "P", "I", "F"))
        and len(image.getbands()) == 1
    )


def _converted(image: Any, arrays: bool, masks: bool, as_stored: bool) -> Any:
    if isinstance(image, Tensor):
        return image
    if isinstance(image, Image.Image):
        if masks:
            return as_tensor(image).squeeze(0)
        return as_tensor(image if as_stored and _may_be_labels(image) else in_8_bits(image))
    if masks and isinstance(image, np.ndarray):
        return torch.tensor(np.ascontiguousarray(image))
    if arrays and isinstance(image, np.ndarray) and image.ndim >= 2:
        return torch.tensor(np.ascontiguousarray(np.atleast_3d(image))).movedim(-1, -3)
    return image


def as_tensors(images: Any, *, arrays: bool = False, masks: bool = False) -> Any:
    """An image or a list of them, with tensors in place of Pillow's. Anything else stays.

    `arrays` also takes numpy's (H, W, C). Pillow images of one band keep their values, as in
    torchvision, so a palette's indices stay labels. Among coloured images they become RGB.
    """
    if isinstance(images, ImageList):
        return images.unbind()
    if not isinstance(images, (list, tuple)):
        return _converted(images, arrays, masks, True)
    if all(type(image) is Tensor for image in images):
        return images
    as_stored = all(map(_may_be_labels, images))
    found = [_converted(image, arrays, masks, as_stored) for image in images]
    if not masks and all(isinstance(image, Image.Image) for image in images):
        channels = max([image.shape[0] for image in found])
        return [image.expand(channels, -1, -1) for image in found]
    return found


def collate(samples: Sequence[Any]) -> Any:
    """A `DataLoader`'s `collate_fn`, for samples that are or hold images of different sizes.

    Pillow images and (C, H, W) tensors become an `ImageList`, and so do other tensors that differ
    in shape. torchvision's masks, boxes and keypoints keep their classes. Files' bytes and paths
    stay lists, for `read_images`. So do arrays that differ in shape, and the values of a key that
    only some dicts have, with None for the others. The rest is stacked as usual.
    """
    if len(samples) == 0:
        raise ValueError("collate needs at least one sample")
    first = samples[0]
    if isinstance(first, Mapping):
        keys = dict.fromkeys(key for sample in samples for key in sample)
        return {
            key: (collate if all(key in own for own in samples) else list)(
                [own.get(key) for own in samples]
            )
            for key in keys
        }
    if isinstance(first, (tuple, list)):
        fields = [collate(own) for own in zip(*samples, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    if isinstance(first, Image.Image):
        return ImageList.of(as_tensors(samples))
    if isinstance(first, Tensor):
        differ = any(sample.shape != first.shape for sample in samples)
        if first.ndim == 3 or differ or hasattr(first, "canvas_size"):
            return ImageList.of(samples)
        if tv_classes.name_of(first) == "Mask":
            return tv_classes.like(default_collate([*map(tv_classes.plain, samples)]), first)
    are_ragged = isinstance(first, np.ndarray) and len({np.shape(own) for own in samples}) > 1
    if are_ragged or isinstance(first, (str, bytes)) or hasattr(first, "__fspath__"):
        return list(samples)
    return default_collate(list(samples))
