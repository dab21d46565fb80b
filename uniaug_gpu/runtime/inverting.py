"""Takes predictions on a pipeline's result back to the images that it was given."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.images import tv_classes
from uniaug_gpu.inputs.arguments import Named, take_target
from uniaug_gpu.inputs.batch import BOXES, KEYPOINTS, MASKS, Batch, Trail, sent
from uniaug_gpu.inputs.points import give_points, take_points
from uniaug_gpu.kernels.common.geometry import MAP
from uniaug_gpu.runtime import settling, trails
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.program import Program
from uniaug_gpu.runtime.run import run_nodes

MAPS = "maps"


def _places(maps: Tensor, size: list[int]) -> tuple[Tensor, Tensor]:
    """Where each pixel of an image went, as (n, H, W, 2) shares of the last frame's width and
    height, and whether every frame showed it."""
    y = torch.arange(size[0], dtype=maps.dtype, device=maps.device)[:, None] + 0.5
    x = torch.arange(size[1], dtype=maps.dtype, device=maps.device) + 0.5
    is_shown = maps[:, 0, MAP.width, None, None] > 0
    for number in range(maps.shape[1]):
        a, b, c, d, e, f, g, h, i, width, height, _ = maps[:, number, :, None, None].unbind(1)
        divisor = g * x + h * y + i
        x, y = (a * x + b * y + c) / divisor, (d * x + e * y + f) / divisor
        is_shown = is_shown & (divisor > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
    places = torch.stack([x / width, y / height], 3)
    return torch.where(is_shown[..., None], places, 0.5), is_shown


def _sampled(
    kind: str, given: Tensor, maps: Tensor, size: list[int], label: float | None
) -> Tensor:
    """(n, ..., h, w) of any resolution, at the images' size."""
    if given.ndim < 3 or given.shape[0] != maps.shape[0]:
        raise ValueError(f"{kind} must be (..., h, w) for each image, got {tuple(given.shape)}")
    if kind == MAPS and not given.is_floating_point():
        raise TypeError(f"maps must be floats, got {given.dtype}. Pass labels as masks=")
    places, is_shown = _places(maps if given.is_mps else sent(maps, given.device), size)
    planes = given[:, None].flatten(1, -3)
    if kind == MAPS:
        dtype = torch.promote_types(given.dtype, torch.float32)
        grid = sent((2 * places - 1).to(dtype), given.device)
        taken = torch.nn.functional.grid_sample(planes.to(dtype), grid, "bilinear", "border", False)
        label = torch.nan
    else:
        height, width = given.shape[-2:]
        flat = (places[..., 1] * height).long() * width + (places[..., 0] * width).long()
        flat = sent(flat, given.device).flatten(1)[:, None].expand(-1, planes.shape[1], -1)
        taken = planes.flatten(2).gather(2, flat).unflatten(2, size)
        if label is None and not (given.is_floating_point() or given.dtype == torch.bool):
            if not is_shown.all():
                raise ValueError("the view leaves out part of an image: pass ignore_index for it")
        if given.dtype == torch.bool and label == 255:
            label = 0
    filled = taken.masked_fill(~sent(is_shown, given.device)[:, None], label or 0)
    return filled.to(given.dtype).reshape(*given.shape[:-2], *size)


def _planes_back(kind: str, given: Any, source: Batch, maps: Tensor, label: float | None) -> Any:
    if source.is_single:
        return _sampled(kind, tv_classes.plain(given)[None], maps, source.size_of(0), label)[0]
    if isinstance(given, Tensor) and isinstance(source.images, Tensor):
        return _sampled(kind, tv_classes.plain(given), maps, source.sizes, label)
    if len(given) != source.count:
        raise ValueError(f"there are {source.count} images, and {kind} for {len(given)}")
    return [
        _sampled(kind, tv_classes.plain(planes)[None], maps[row, None], source.size_of(row), label)[
            0
        ]
        for row, planes in enumerate(given)
    ]


def _back(kind: str, given: Any, source: Batch, view: Batch, named: Named, call: Call) -> Any:
    maps = trails.maps_of(view, call)
    if kind in (MAPS, MASKS):
        return _planes_back(kind, given, source, maps, named.ignore_index)
    target = take_target(kind, given, view, named, False)
    batch = replace(source, targets=(target,), trail=Trail(trails.inverted(maps)))
    (points,) = settling.settled(batch, call).points
    return give_points(points.moved_to(sent(points.data, target.data.device)), batch)  # type: ignore[union-attr]


def invert(program: Program, source: Batch, maps: Any, named: Named, call: Call) -> Any:
    """`source` stands in for the images, and `call` has their plan."""
    kinds = (MAPS, maps), (MASKS, named.masks), (BOXES, named.boxes), (KEYPOINTS, named.keypoints)
    if all(given is None for _, given in kinds):
        raise TypeError("invert needs maps=, masks=, boxes= or keypoints=")
    if program.cuts or program.mixes_up or program.blends:
        raise ValueError("MixUp, CutMix and AugMix put several images in one, so none is inverted")
    nothing = torch.empty((0, 2) if source.is_single else (source.count, 0, 2), device="cpu")
    probed = replace(source, targets=(take_points(KEYPOINTS, nothing, source),))
    result = run_nodes(program.nodes, probed, call)
    views = result if isinstance(result, list) else [result]
    if any(len(view.trail.shifts) > 1 for view in views):
        raise ValueError("Mosaic puts several images in one, so none is inverted. Use .eval()")
    if named.ignore_index is None and len(program.mask_fills) == 1:
        named = named._replace(ignore_index=program.mask_fills[0])

    outputs = []
    for kind, given in kinds:
        if given is not None and isinstance(result, list):
            if len(given) != len(views):
                raise ValueError(f"there are {len(views)} views, and {kind} for {len(given)}")
            pairs = zip(given, views, strict=True)
            outputs.append([_back(kind, part, source, view, named, call) for part, view in pairs])
        elif given is not None:
            outputs.append(_back(kind, given, source, views[0], named, call))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
