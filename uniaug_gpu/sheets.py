"""A contact sheet: what a pipeline does to some images, as one picture."""

from __future__ import annotations

import colorsys
import copy
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from uniaug_gpu.core import arguments
from uniaug_gpu.core.forms import Form
from uniaug_gpu.core.steps import Normalize, Step
from uniaug_gpu.generators import generators_kept
from uniaug_gpu.images import tv_classes
from uniaug_gpu.images.converting import as_labels, decided
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs.images import as_tensors
from uniaug_gpu.inputs.points import visible
from uniaug_gpu.runtime.compiler import compile_program
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.runtime.places import Group, Part, ends_in_views, flatten, places_in
from uniaug_gpu.runtime.program import ImageClass
from uniaug_gpu.transforms import Compose

MOST_IMAGES, MOST_DRAWS = 256, 32
_GAP, _LINE, _LETTER, _MOST_LINES = 8, 15, 6.6, 12
_UNSHOWN = "noise", "pad"  # ops whose values would say nothing


class Cell(NamedTuple):
    picture: Image.Image
    lines: list[str]


def label(op: tuple[Any, ...]) -> str:
    """One entry of `Plan.tolist()` in few letters."""
    name, *values = op
    values = [] if name in _UNSHOWN else [int(values[0])] if name == "posterize" else values
    while name in ("formula", "distortion", "filter") and values[-1:] == [0]:  # unused parameters
        values.pop()
    return " ".join([name, *(f"{own:.0f}" if abs(own) >= 100 else f"{own:.3g}" for own in values)])


def _colour(number: int) -> tuple[int, ...]:
    """Neighbours get hues that lie far apart."""
    return tuple(round(255 * own) for own in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.85, 1))


def _steps(parts: list[Part]) -> list[Step]:
    """Those that set the units. Every branch of a choice should agree, so the first speaks."""
    steps = []
    for part in parts:
        if isinstance(part, Group):
            steps += _steps(part.branches[0])
        elif part.step is not None:
            steps.append(part.step)
    return steps


def _in_source_units(image: Tensor, source: Tensor, parts: list[Part]) -> Tensor:
    """Undo each conversion and `Normalize`."""
    form, scale, shift = Form.of([source]), np.ones(1), np.zeros(1)
    form = form._replace(channels=max(form.channels, len(image)))  # the user's step may add some
    for step in _steps(parts):
        result = step.result(form)
        if isinstance(step, Normalize):
            factor, added = (np.array(own[: form.channels]) for own in step.scale_and_shift(form))
            if result.dtype.is_floating_point:
                factor = factor * sum(step.factors(form))
            elif getattr(step, "scales", False):
                factor = factor * result.limits[1] / form.limits[1]
            scale, shift = scale * factor, shift * factor + added
        form = result
    if len(scale) not in (1, len(image)):  # the user's own step changed the channels
        scale, shift = scale.mean(keepdims=True), shift.mean(keepdims=True)
    numbers = torch.tensor(np.stack([scale, shift]), device="cpu")[..., None, None]
    return (image.detach().cpu().double() - numbers[1]) / numbers[0]


def _window(image: Tensor) -> tuple[float, float]:
    """The values that show as black and white. Deep images lose a percent at each end."""
    if image.dtype == torch.uint8:
        return 0, 255
    values = image.detach().cpu().float().numpy()
    values = values[np.isfinite(values)]
    if values.size == 0 or (values.min() >= 0 and 0.3 < values.max() <= 1):
        return 0, 1
    low, high = np.percentile(values, (1, 99))
    return low, high if high > low else low + 1


def _tinted(picture: Image.Image, mask: Tensor, ignore: float | None) -> Image.Image:
    """Labels get a colour each, and so do the planes of instances. 0 stays clear."""
    planes = tv_classes.plain(mask).cpu().reshape(-1, *mask.shape[-2:])
    labels = planes.float().nan_to_num().round().long().numpy()
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip(picture.size[::-1], mask.shape[-2:], strict=True)
    )
    pixels, are_instances = np.array(picture, np.float32), mask.ndim > 2 and len(planes) != 1
    for number, plane in enumerate(labels[:, rows][:, :, columns]):
        for own in np.unique(plane[plane != 0]).tolist():
            colour = (128,) * 3 if own == ignore else _colour(number if are_instances else own - 1)
            pixels[plane == own] = (pixels[plane == own] + colour) / 2
    return Image.fromarray(pixels.astype(np.uint8))


def _picture(
    image: Tensor,
    window: tuple[float, float],
    side: int,
    targets: dict[str, Any],
    ignore: float | None,
) -> Image.Image:
    levels = ((image - window[0]) * (255 / (window[1] - window[0]))).nan_to_num().round()
    picture = Image.fromarray(
        levels.clamp(0, 255).byte().expand(3, -1, -1).permute(1, 2, 0).numpy()
    )
    zoom = side // max(picture.size) or side / max(picture.size)  # small ones keep square pixels
    size = max(round(picture.width * zoom), 1), max(round(picture.height * zoom), 1)
    picture = picture.resize(
        size, Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BICUBIC
    )
    if "masks" in targets:
        picture = _tinted(picture, targets["masks"], ignore)
    pen = ImageDraw.Draw(picture)
    if (boxes := targets.get("boxes")) is not None and boxes.numel():
        corners = tv_classes.in_our_terms(tv_classes.plain(boxes).float(), boxes) * zoom
        for number in visible(boxes).flatten().nonzero()[:, 0].tolist():
            x1, y1, x2, y2 = corners.reshape(-1, 4)[number].tolist()
            pen.rectangle((x1, y1, max(x2 - 1, x1), max(y2 - 1, y1)), None, _colour(number), 2)
    if (points := targets.get("keypoints")) is not None and points.numel():
        each = points.shape[-2] if points.ndim > 1 else 1
        places = tv_classes.in_our_terms(tv_classes.plain(points).float(), points) * zoom
        for number, (x, y) in enumerate(places.reshape(-1, 2).tolist()):
            if 0 <= x <= size[0] and 0 <= y <= size[1]:
                pen.ellipse((x - 3, y - 3, x + 3, y + 3), _colour(number % each), "black")
    return picture


def laid_out(rows: list[list[Cell]], side: int | None = None) -> Image.Image:
    """Pictures above their captions, in columns of `side` pixels, or of the widest picture's."""
    from matplotlib import get_data_path

    side = side or max(cell.picture.width for row in rows for cell in row)
    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 12)
    across, strips = side + _GAP, []
    for row in rows:
        tall = max(cell.picture.height for cell in row)
        texts = [
            [
                part
                for line in cell.lines
                for part in textwrap.wrap(line, int(side / _LETTER), subsequent_indent="  ")
            ]
            for cell in row
        ]
        texts = [
            own if len(own) <= _MOST_LINES else [*own[: _MOST_LINES - 1], "..."] for own in texts
        ]
        down = tall + (2 + _LINE * max(2, *map(len, texts)) if any(texts) else 0)
        strips.append(Image.new("RGB", (len(row) * across + _GAP, down + _GAP), "white"))
        for number, (cell, lines) in enumerate(zip(row, texts, strict=True)):
            own = Image.new("RGB", (side, down), "white")  # cuts a wide line off
            own.paste(cell.picture, (0, tall - cell.picture.height))
            for place, line in enumerate(lines):
                ImageDraw.Draw(own).text((0, tall + 2 + place * _LINE), line, "black", font)
            strips[-1].paste(own, (_GAP + number * across, 0))
    tops = np.cumsum([_GAP, *(strip.height for strip in strips)]).tolist()
    sheet = Image.new("RGB", (strips[0].width, tops[-1]), "white")
    for strip, top in zip(strips, tops, strict=False):
        sheet.paste(strip, (0, top))
    return sheet


def _views(parts: list[Part]) -> list[list[Part]]:
    """The parts that each view goes through."""
    views = ends_in_views(parts)
    return [parts[:-1] + branch for branch in views.branches] if views else [parts]


def _ops(row: list[Any], parts: list[Part], view: list[Part], is_one_step: bool) -> list[str]:
    """One image's ops in one view."""
    by_place = dict(zip(places_in(parts), [row] if is_one_step else row, strict=True))
    return [label(op) for place in places_in(view) for op in by_place[place]] or ["no op"]


def contact_sheet(
    pipeline: Any,
    images: Any,
    draws: int = 4,
    *,
    masks: Any = None,
    boxes: Any = None,
    keypoints: Any = None,
    ignore_index: float | None = None,
    flip_pairs: Sequence[tuple[int, int]] | None = None,
    names: Sequence[str] | None = None,
    channels: int | Sequence[int] | None = None,
    side: int = 192,
) -> Image.Image:
    """A row for each image: the original, then `draws` results, each above its ops.

    Targets are as in a call, and are drawn on. Normalising is undone. A seeded pipeline keeps its
    place in its stream.

    Args:
        images: one image, a batch or a list. At most 256.
        names: a caption for each original.
        channels: the one or three to show. By default the first three, or else the first.
        side: the most pixels of a picture's longer side.
    """
    draws, side = (
        arguments.integer("draws", draws, 1, MOST_DRAWS),
        arguments.integer("side", side, 32, 1024),
    )
    pipeline = (
        copy.deepcopy(pipeline) if isinstance(pipeline, Augmentation) else Compose([pipeline])
    )
    outline = pipeline._outline([], pipeline.training)
    parts, program = flatten(outline, ImageClass(arguments.TENSOR))[0], compile_program(outline)
    as_given = [images] if isinstance(images, Image.Image) else images
    images, image_class, palettes = as_tensors(images, pipeline._starts_with_arrays())
    if palettes is not None:
        pictures, _ = decided(images if isinstance(images, list) else [images], palettes)
        images = pictures if isinstance(images, list) else pictures[0]
    is_list = isinstance(masks, (list, tuple, ImageList))
    masks = [as_labels(mask) for mask in masks] if is_list else as_labels(masks)
    given = {"masks": masks, "boxes": boxes, "keypoints": keypoints}
    given = {kind: own for kind, own in given.items() if own is not None}
    if getattr(images, "ndim", 0) == 3:
        images, given = [images], {kind: [own] for kind, own in given.items()}
    if getattr(images, "ndim", 4) != 4 or not 0 < len(images) <= MOST_IMAGES:
        got = tuple(images.shape) if hasattr(images, "shape") else f"a list of {len(images)}"
        raise ValueError(f"a contact sheet takes 1 to {MOST_IMAGES} (C, H, W) images, got {got}")
    if names is not None and len(names) != len(images):
        raise ValueError(f"{len(images)} images need as many names, got {len(names)}")
    ignore = next(iter(program.mask_fills), None) if ignore_index is None else ignore_index
    if ignore is None and "masks" in given and not given["masks"][0].is_floating_point():
        ignore = 255  # only to show the padding
    options: dict[str, Any] = {"ignore_index": ignore, "flip_pairs": flip_pairs}
    if any(getattr(place.step, "classes", None) for place in places_in(parts)):
        options["labels"] = torch.zeros(len(images), dtype=torch.int64)

    def shown(image: Tensor) -> Tensor:
        chosen = arguments.listed(
            [0, 1, 2][: 3 if len(image) > 2 else 1] if channels is None else channels
        )
        if len(chosen) not in (1, 3) or not all(own in range(len(image)) for own in chosen):
            raise ValueError(f"channels must be one or three of the {len(image)}, got {channels}")
        return torch.stack([tv_classes.plain(image)[own] for own in chosen])

    def cell(row: int, image: Tensor, targets: dict[str, Any], lines: list[str]) -> Cell:
        own = {kind: tv_classes.row_of(found, row) for kind, found in targets.items()}
        return Cell(_picture(shown(image), _window(shown(images[row])), side, own, ignore), lines)

    if image_class != arguments.PILLOW or palettes is not None:  # the user's steps may need those
        as_given = images
    rows: list[list[Cell]] = [[] for _ in images]
    twin = copy.deepcopy(pipeline)
    for _ in range(draws):
        with torch.no_grad():
            with generators_kept(images[0].device):  # so that the user's steps draw alike
                plan = twin.sample(as_given, boxes=given.get("boxes"))
            out = pipeline(as_given, **given, **options)
        out = out if given or "labels" in options else [out]
        is_views = isinstance(out[0], list) and getattr(out[0][0], "ndim", 4) == 4
        chains = _views(parts)
        for view in range(len(out[0]) if is_views else 1):
            found = [each[view] for each in out[: 1 + len(given)]] if is_views else out
            own = chains[view % len(chains)]
            for row, ops in enumerate(plan.tolist()):
                image = _in_source_units(tv_classes.plain(found[0][row]), images[row], own)
                lines = _ops(ops, parts, own, plan.widths is None)
                rows[row].append(cell(row, image, dict(zip(given, found[1:], strict=False)), lines))
    for row, image in enumerate(images):
        lines = ["original"] if names is None else [str(names[row]), "original"]
        rows[row].insert(0, cell(row, image.detach().cpu().double(), given, lines))
    return laid_out(rows, side)
