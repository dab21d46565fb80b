"""The one form of a call's data. Nothing in it is ever changed: running a step gives a new one.

The classes are not frozen only because those take five times as long to make.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.protocol import Images

MASKS, BOXES, KEYPOINTS = "masks", "boxes", "keypoints"


@dataclass(slots=True)
class Masks:
    data: Images  # (B, K, H, W), or a (K, H, W) tensor for each image, with any K
    given: Tensor | list[Tensor]  # as they came, for the shapes and classes to give back
    ignore_index: float | None
    is_positional: bool  # a torchvision `Mask` among the arguments, which takes each step's fill
    kind: str = MASKS
    are_objects: bool = False  # each plane goes with a box, wherever a step joins or drops those


@dataclass(frozen=True)
class Origins:
    """Which of the call's objects a target holds, once some were joined or dropped."""

    places: Tensor  # of each, among those of all images in turn
    counts: list[int]  # that each image came with


@dataclass(slots=True)
class Points:
    """Boxes or keypoints, as (B, N, numbers) floats, before their batch's `Trail`.

    If they came as a list, the first axis runs over all images' objects, and `rows` names the
    image of each. A box is x1, y1, x2, y2, or if it is rotated, its four corners.
    """

    data: Tensor
    given: Tensor | list[Tensor]  # as they came, for the dtypes and classes to give back
    kind: str
    rows: Tensor | None
    shapes: list[tuple[int, ...]]  # of each image's without the numbers, or one for a whole batch
    mirrored_order: tuple[int, ...] = ()  # of an object's keypoints
    clamping: str | None = "soft"  # of boxes, as in torchvision. With None they are not clipped
    least_share: float = 0.0  # of a box, that must stay visible
    format: str | None = None  # in which boxes are given back, if a step has set one
    kept: Tensor | None = None  # bool, for each copy of each object. Settling drops the others
    origins: Origins | None = None

    def moved_to(self, data: Tensor) -> Points:
        """As `replace`, in a fifth of its time."""
        return Points(
            data,
            self.given,
            self.kind,
            self.rows,
            self.shapes,
            self.mirrored_order,
            self.clamping,
            self.least_share,
            self.format,
            self.kept,
            self.origins,
        )

    @property
    def counts(self) -> list[int]:
        """Of each image's objects, which its first axis runs over."""
        counts = [shape[0] if shape else 1 for shape in self.shapes]
        return counts if self.rows is not None else counts * self.data.shape[0]


class Trail(NamedTuple):
    """What has happened to a batch's points. They catch up with it once, when they are *settled*.

    A step that reads several images makes copies of their objects. Copy c of image i's lies in
    image i + shifts[c], and has the maps in row c * B + i.
    """

    maps: Tensor | None = None  # (copies * B, moves, MAP_WIDTH), as `geometry.Map` has them
    shifts: tuple[int, ...] = (0,)
    # Only for `invert`: each distortion so far, as the maps before it, its steps, ops and values.
    distortions: tuple[tuple[Tensor, str, Tensor, Tensor], ...] = ()


NO_TRAIL = Trail()
Target = Masks | Points


@dataclass(slots=True)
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
    trail: Trail = NO_TRAIL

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

    @property
    def points(self) -> list[Points]:
        return [target for target in self.targets if isinstance(target, Points)]

    @property
    def objects(self) -> Points | None:
        """The target that labels go with: the first boxes, or else the first keypoints."""
        boxes = [points for points in self.points if points.kind == BOXES]
        candidates = boxes or self.points
        return candidates[0] if candidates else None

    def target_names(self) -> str:
        """For errors: "masks and boxes"."""
        kinds = [target.kind for target in self.targets]
        return " and ".join([kind for kind in (MASKS, BOXES, KEYPOINTS) if kind in kinds])

    def followed_by(
        self, images: Images, targets: tuple[Target, ...], labels: Any, trail: Trail | None = None
    ) -> Batch:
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
            trail=self.trail if trail is None else trail,
        )

    def without_pixels(self) -> Batch:
        """Its sizes and its points, which are all that drawing needs."""
        images = blank_images(self.count, self.sizes, isinstance(self.images, list), self.device)
        blank = Batch(images, self.image_class, self.is_single, has_pixels=False)
        return blank.followed_by(images, tuple(self.points), None, self.trail)

    def as_list(self) -> Batch:
        """With a list for its images and for their masks. It must have no index."""
        return self._with_pixels(list)

    def stacked_if_single(self) -> Batch:
        """One image may go as a list, which the user's code must not see."""
        if self.is_single and isinstance(self.images, list):
            return self._with_pixels(lambda each: each[0][None])
        return self

    def _with_pixels(self, change: Callable[[Images], Images]) -> Batch:
        targets = [
            replace(target, data=change(target.data)) if isinstance(target, Masks) else target
            for target in self.targets
        ]
        return replace(self, images=change(self.images), targets=tuple(targets))


def blank_images(count: int, sizes: list[int], is_list: bool, device: torch.device) -> Images:
    """Stand-ins that take no memory, for flat heights and widths as `Batch.sizes` has them."""
    pixel = torch.empty((), dtype=torch.uint8, device=device)
    if is_list:
        return [pixel.expand(1, sizes[2 * row], sizes[2 * row + 1]) for row in range(count)]
    return pixel.expand(count, 1, sizes[0], sizes[1])


def rows_of(counts: list[int], device: torch.device) -> Tensor:
    """For images with so many objects each, the image of every object."""
    if torch.compiler.is_compiling():
        rows = [row for row, count in enumerate(counts) for _ in range(count)]
        return sent(torch.tensor(rows, dtype=torch.int64, device="cpu"), device)
    return sent(torch.from_numpy(np.arange(len(counts)).repeat(counts)), device)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """On a device. A GPU is waited for only if the tensor leaves it."""
    if tensor.device == device:
        return tensor
    return tensor.to(device, non_blocking=device.type == "cuda")
