"""The one form of a call's data. Nothing in it is ever changed: running a step gives a new one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends.protocol import Images

MASKS, BOXES, KEYPOINTS = "masks", "boxes", "keypoints"


@dataclass(frozen=True)
class Masks:
    data: Images  # (B, K, H, W), or a (K, H, W) tensor for each image, with any K
    given: Tensor | list[Tensor]  # as they came, for the shapes and classes to give back
    ignore_index: float | None
    is_positional: bool  # a torchvision `Mask` among the arguments, which takes each step's fill
    kind: str = MASKS


@dataclass(frozen=True)
class Points:
    """Boxes or keypoints, as (B, N, numbers) floats.

    If they came as a list, the first axis runs over all images' objects, and `rows` names the
    image of each.
    """

    data: Tensor
    given: Tensor | list[Tensor]
    kind: str
    rows: Tensor | None
    mirrored_order: tuple[int, ...] = ()  # of an object's keypoints
    clips: bool = True  # whether boxes are clipped to the image


Target = Masks | Points


@dataclass(frozen=True)
class Batch:
    images: Images  # (B, C, H, W), (B, T, C, H, W), or a list of (C, H, W) of any sizes
    image_class: str  # what torchvision would see them as: one of `arguments.IMAGE_CLASSES`
    is_single: bool = False  # one image or clip came, and got a batch axis
    index: Tensor | None = None  # rows of the images and masks that are still to be gathered
    palettes: list[Tensor | None] | None = None  # if the images hold a palette's indices
    has_pixels: bool = True  # if not, the images only stand in for their sizes
    targets: tuple[Target, ...] = ()
    labels: Any = None
    pictures: Sequence[Any] = ()  # the Pillow images that they were made from, until a step runs
    pillow_mode: str = ""  # of the user's results, if their channels are not RGB's
    returned_by: int = -1  # the number of the user's step whose results set `image_class`

    @property
    def count(self) -> int:
        if isinstance(self.images, list):
            return len(self.images)
        return self.images.shape[0] if self.index is None else self.index.shape[0]

    @property
    def first(self) -> Tensor:
        """The batch, or a list's first image, which tells the channels, dtype and device."""
        return self.images[0] if isinstance(self.images, list) else self.images

    @property
    def device(self) -> torch.device:
        return self.first.device

    @property
    def sizes(self) -> list[int]:
        """The height and the width, of each image in turn for a list."""
        if isinstance(self.images, list):
            return [side for image in self.images for side in image.shape[-2:]]
        return list(self.images.shape[-2:])

    def size_of(self, row: int) -> list[int]:
        image = self.images[row] if isinstance(self.images, list) else self.images
        return list(image.shape[-2:])

    def given_images(self) -> Images:
        """The images, without a batch axis if they came without one."""
        return self.images[0] if self.is_single else self.images

    def target_names(self) -> str:
        """For errors: "masks and boxes"."""
        kinds = [target.kind for target in self.targets]
        return " and ".join([kind for kind in (MASKS, BOXES, KEYPOINTS) if kind in kinds])

    def followed_by(self, images: Images, targets: tuple[Target, ...], labels: Any) -> Batch:
        """The batch after a step, which has gathered any rows."""
        return Batch(
            images,
            self.image_class,
            is_single=self.is_single,
            palettes=self.palettes,
            has_pixels=self.has_pixels,
            targets=targets,
            labels=labels,
            pictures=self.pictures if self.pictures and images is self.images else (),
            pillow_mode=self.pillow_mode,
            returned_by=self.returned_by,
        )

    def without_pixels(self) -> Batch:
        """Its sizes alone, which are all that drawing needs."""
        images = blank_images(self.count, self.sizes, isinstance(self.images, list), self.device)
        return Batch(images, self.image_class, self.is_single, has_pixels=False)


def blank_images(count: int, sizes: list[int], is_list: bool, device: torch.device) -> Images:
    """Stand-ins that take no memory, for flat heights and widths as `Batch.sizes` has them."""
    pixel = torch.empty((), dtype=torch.uint8, device=device)
    if is_list:
        return [pixel.expand(1, sizes[2 * row], sizes[2 * row + 1]) for row in range(count)]
    return pixel.expand(count, 1, sizes[0], sizes[1])


def rows_of(counts: list[int], device: torch.device) -> Tensor:
    """For images with so many objects each, the image of every object."""
    rows = [row for row, count in enumerate(counts) for _ in range(count)]
    on_host = torch.tensor(rows, dtype=torch.int64, device="cpu")
    return on_host.to(device, non_blocking=device.type == "cuda")
