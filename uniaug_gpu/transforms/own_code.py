"""Steps of the user's own: on the whole batch, or on each image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from uniaug_gpu.core import arguments
from uniaug_gpu.images import converting
from uniaug_gpu.images.converting import as_tensor
from uniaug_gpu.images.tv_classes import TARGETS, plain
from uniaug_gpu.inputs.batch import Batch
from uniaug_gpu.inputs.images import check_images, stacked_if_alike
from uniaug_gpu.runtime import declarations, user_code
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.runtime.program import UserCode


def name_of(function: Callable[..., Any]) -> str:
    """A function's name, or an object's `repr` if its class wrote one."""
    if hasattr(function, "__name__"):
        return function.__name__
    has_repr = type(function).__repr__ is not object.__repr__
    return repr(function) if has_repr else type(function).__name__


def _check_arguments(step: str, function: Any, moves: Any) -> None:
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"{step} needs a function, got {function!r}")
    if moves is not None and not isinstance(moves, bool):
        raise TypeError(f"moves must be True, False or None, got {moves!r}")


class Lambda(nn.Module):
    """Calls a function on the whole batch, or on each image of a list, as tensors.

    Args:
        types: torchvision's. They must include a class of image, since it gets only the images.
        moves: False says that it moves no pixel. A call with masks, boxes or keypoints needs that.
    """

    def __init__(
        self, function: Callable[[Any], Any], *types: type, moves: bool | None = None
    ) -> None:
        super().__init__()
        _check_arguments("Lambda", function, moves)
        if types and all(getattr(kind, "__name__", "") in TARGETS for kind in types):
            raise ValueError("Lambda gets only the images. For targets, list torchvision's Lambda")
        self.function, self._moves = function, moves

    def forward(self, images: Any) -> Any:
        return self.function(images)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


def fits_pillow(image: Tensor) -> bool:
    """Whether Pillow has a mode for it."""
    if image.ndim != 3 or len(image) > 4:
        return False
    is_deep_grey = len(image) == 1 and image.dtype in (torch.uint16, torch.float32)
    return image.dtype == torch.uint8 or is_deep_grey


def to_pillow(image: Tensor, batch: Batch, row: int) -> Image.Image:
    """An image of the batch, or a frame of its clip, as a Pillow image that the user may change."""
    if batch.pictures:
        return batch.pictures[row].copy()
    if not fits_pillow(image):
        raise TypeError(
            "a Pillow image has 1 to 4 channels of uint8, and this step would get "
            f"{tuple(image.shape)} {image.dtype}. Put it before the step that converts the images"
        )
    picture = Image.fromarray(converting.to_array(image))
    if batch.pillow_mode and Image.getmodebands(batch.pillow_mode) == len(image):
        picture = Image.frombytes(batch.pillow_mode, picture.size, picture.tobytes())
    if batch.palettes and (palette := batch.palettes[row]) is not None:
        picture.putpalette(palette.contiguous().numpy().tobytes())
    return picture


class PerImage(Augmentation):
    """Calls a function on each (C, H, W) image, or on each frame of a clip, in Python.

    It may return a tensor, a Pillow image or an (H, W, C) array, or a list of those, which are
    then views. It runs in `.eval()` too, and no seed or plan covers its own random numbers.

    Args:
        pillow: whether it gets Pillow images, which hold up to 4 channels of uint8.
        moves: False says that it moves no pixel. A call with masks, boxes or keypoints needs that.
    """

    _says = Declaration(declarations.PER_IMAGE)

    def __init__(
        self,
        function: Callable[[Any], Any],
        *,
        pillow: bool = False,
        moves: bool | None = None,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        _check_arguments("PerImage", function, moves)
        super().__init__(self._says, {"pillow": bool(pillow), "moves": moves}, seed, backend)
        self.function = function

    def __repr__(self) -> str:
        options = [name_of(self.function)]
        if self.pillow:
            options.append("pillow=True")
        if self.moves is not None:
            options.append(f"moves={self.moves}")
        return f"PerImage({', '.join(options)})"

    def _call(self, batch: Batch, row: int, node: UserCode) -> Any:
        """The function's result for one row."""
        image = batch.images[row]

        def on_frame(frame: Tensor) -> Any:
            # A copy, since code that was written for one image often writes to it.
            return self.function(to_pillow(frame, batch, row) if self.pillow else frame.clone())

        if image.ndim == 4:
            return torch.stack([self._as_tensor(on_frame(frame)) for frame in image])
        return on_frame(image)

    def _run_on_each(self, batch: Batch, node: UserCode, call: Call) -> Batch | list[Batch]:
        user_code.check_declared(self, self.moves, batch)  # type: ignore[arg-type]
        if not batch.has_pixels or not batch.count:
            return batch
        wanted = call.wanted
        rows = [row for row in range(batch.count) if row == 0 or wanted is None or wanted[row]]
        results = {row: self._call(batch, row, node) for row in rows}
        if len(rows) < batch.count and not self._keep_their_form(results, batch):
            rest = [row for row in range(batch.count) if row not in results]
            results |= {row: self._call(batch, row, node) for row in rest}
        each = [results.get(row, batch.images[row]) for row in range(batch.count)]
        if isinstance(each[0], (list, tuple)):
            views = zip(*each, strict=True)
            return [self._checked(batch, list(view), node) for view in views]
        return self._checked(batch, each, node)

    def _keep_their_form(self, results: dict[int, Any], batch: Batch) -> bool:
        """Whether the images that will leave its branch anyway can stand beside its results."""
        for row, result in results.items():
            if isinstance(result, (list, tuple)):
                return False
            image, made = batch.images[row], self._as_tensor(result)
            if (made.shape, made.dtype) != (image.shape, image.dtype):
                return False
        return True

    def _as_tensor(self, result: Any) -> Tensor:
        if isinstance(result, Image.Image):
            return as_tensor(result.convert("L") if result.mode == "1" else result)
        if isinstance(result, np.ndarray):
            return converting.from_array(result) if result.ndim >= 2 else torch.tensor(result)
        if not isinstance(result, Tensor):
            raise TypeError(
                f"{self!r} must return a tensor, a Pillow image or an array, "
                f"got {type(result).__name__}"
            )
        return plain(result)

    def _collected(self, batch: Batch, results: list[Any], node: UserCode) -> Batch:
        """The batch with each row's result as its image. Results of one shape are stacked."""
        image_class = arguments.TENSOR
        if isinstance(results[0], (Image.Image, np.ndarray)):
            is_array = isinstance(results[0], np.ndarray)
            image_class = arguments.ARRAY if is_array else arguments.PILLOW
        for row, result in enumerate(results if batch.palettes is None else ()):
            if isinstance(result, Image.Image) and result.mode == "P":  # a picture's palette
                results[row] = result.convert("RGB")
        images: Any = [self._as_tensor(result).to(batch.device) for result in results]
        if isinstance(batch.images, Tensor) or not batch.targets:  # those of a list stay lists
            images = stacked_if_alike(images)
        if not node.is_last or batch.targets:
            check_images(images[0] if batch.is_single else images)
        mode = results[0].mode if image_class == arguments.PILLOW else ""
        return replace(
            batch,
            images=images,
            image_class=image_class,
            palettes=batch.palettes if mode == "P" else None,
            pictures=(),
            pillow_mode=mode if mode in ("YCbCr", "HSV", "LAB", "CMYK") else "",
            returned_by=node.module,
        )

    def _checked(self, batch: Batch, results: list[Any], node: UserCode) -> Batch:
        collected = self._collected(batch, results, node)
        user_code.check_targets_fit(batch, collected, self)
        return collected
