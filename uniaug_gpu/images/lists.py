"""Tensors of different sizes in one buffer."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import get_worker_info

from uniaug_gpu.core import arguments
from uniaug_gpu.images import converting, tv_classes


class ImageList:
    """Tensors of different sizes in one buffer, which pins, changes device and leaves a worker as
    one copy. It iterates and indexes as a list does, and any pipeline takes it."""

    image_class = arguments.TENSOR  # of what it was made from
    palettes: converting.Palettes | None = None
    _classes: Sequence[Tensor] = ()  # for `tv_tensors`, an empty one like each

    def __init__(self, packed: Tensor, shapes: list[tuple[int, ...]], last: list[bool]) -> None:
        self.packed, self._shapes, self._are_interleaved = packed, shapes, last
        counts = [torch.Size(shape).numel() for shape in shapes]
        self._starts = list(itertools.accumulate(counts, initial=0))

    @classmethod
    def of(cls, images: Sequence[Tensor] | Sequence[Image.Image]) -> ImageList:
        """Interleaved channels stay so, which is quicker to copy and no slower to read."""
        if images and isinstance(images[0], Image.Image):
            tensors, palettes = converting.from_pillow(images)  # type: ignore[arg-type]
            made = cls.of(tensors)
            made.image_class, made.palettes = arguments.PILLOW, palettes
            return made
        tensors = [tv_classes.plain(image) for image in images]
        filled = [tensor for tensor in tensors if tensor.numel()] or tensors[:1]
        if len({(tensor.dtype, tensor.device) for tensor in filled}) != 1:
            raise ValueError("a list needs at least one image, and all of one dtype and device")
        packed = filled[0].new_empty(sum(tensor.numel() for tensor in tensors))
        if get_worker_info() is not None:
            packed.share_memory_()
        are_interleaved = [tensor.ndim == 3 and tensor.stride(0) == 1 for tensor in tensors]
        made = cls(packed, [tuple(tensor.shape) for tensor in tensors], are_interleaved)
        for place, tensor in zip(made, tensors, strict=True):
            place.copy_(tensor)
        name = tv_classes.name_of(images[0])
        if name in tv_classes.TARGETS:
            nothing = torch.empty(0, 4, device="cpu")
            made._classes = [tv_classes.like(nothing, target) for target in images]
        elif name:
            made.image_class = name
        return made

    def __len__(self) -> int:
        return len(self._shapes)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.unbind())

    def __getitem__(self, place: Any) -> Any:
        row = range(len(self))[place]
        if isinstance(row, range):
            return [self[number] for number in row]
        return self._item(row, self.packed[self._starts[row] : self._starts[row + 1]])

    def __repr__(self) -> str:
        return f"ImageList({len(self)} images, {self.packed.dtype}, device='{self.device}')"

    @property
    def device(self) -> torch.device:
        return self.packed.device

    @property
    def has_classes(self) -> bool:
        return len(self._classes) > 0

    def _item(self, row: int, values: Tensor) -> Tensor:
        shape = self._shapes[row]
        if self._are_interleaved[row]:
            item = values.view(*shape[1:], shape[0]).permute(2, 0, 1)
        else:
            item = values.view(shape)
        return tv_classes.like(item, self._classes[row]) if self._classes else item

    def unbind(self) -> list[Tensor]:
        parts = self.packed.tensor_split(self._starts[1:-1])
        return [self._item(row, values) for row, values in enumerate(parts)]

    def _in(self, packed: Tensor) -> ImageList:
        moved = copy.copy(self)
        moved.packed = packed
        return moved

    def to(self, *arguments: Any, **options: Any) -> ImageList:
        return self._in(self.packed.to(*arguments, **options))

    def cuda(self, *arguments: Any, **options: Any) -> ImageList:
        return self._in(self.packed.cuda(*arguments, **options))

    def pin_memory(self) -> ImageList:
        return self._in(self.packed.pin_memory())

    def is_pinned(self) -> bool:
        return self.packed.is_pinned()
