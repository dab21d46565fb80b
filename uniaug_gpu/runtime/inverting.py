"""Takes predictions on a pipeline's result back to the images that it was given."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from uniaug_gpu.images import tv_classes
from uniaug_gpu.inputs.arguments import Named, take_target
from uniaug_gpu.inputs.batch import BOXES, KEYPOINTS, MASKS, Batch, Points, Trail, sent
from uniaug_gpu.inputs.points import give_points, take_points
from uniaug_gpu.kernels.common.geometry import MAP
from uniaug_gpu.runtime import settling, trails
from uniaug_gpu.runtime.call import HOST, Call
from uniaug_gpu.runtime.distorting import distort_points
from uniaug_gpu.runtime.program import Program
from uniaug_gpu.runtime.run import run_nodes

MAPS = "maps"


def _rows(trail: Trail, rows: slice) -> Trail:
    assert trail.maps is not None
    distortions = [
        (maps[rows], steps, ops[rows], values[rows])
        for maps, steps, ops, values in trail.distortions
    ]
    return Trail(trail.maps[rows], distortions=tuple(distortions))


def _through(maps: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """(n, H, W) positions, or any that broadcast to those. They are NaN once they leave a frame."""
    for number in range(maps.shape[1]):
        a, b, c, d, e, f, g, h, i, width, height, _ = maps[:, number, :, None, None].unbind(1)
        divisor = g * x + h * y + i
        x, y = (a * x + b * y + c) / divisor, (d * x + e * y + f) / divisor
        x = x.where((divisor > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height), torch.nan)
    return x, y


def _places(trail: Trail, size: list[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Where each pixel of an image went, as (n, H, W, 2) shares of the last frame's width and
    height, and whether every frame showed it."""
    assert trail.maps is not None
    y = torch.arange(size[0], dtype=torch.float64, device=device)[:, None] + 0.5
    x = torch.arange(size[1], dtype=torch.float64, device=device) + 0.5
    for earlier, steps, ops, values in trail.distortions:
        points = torch.stack(_through(sent(earlier, device), x, y), 3)
        plan = (sent(each, device) for each in (ops, values, earlier[:, -1, MAP.width : MAP.frame]))
        x, y = distort_points(points.flatten(1, 2), *plan, steps, False).view_as(points).unbind(3)  # type: ignore[call-arg, arg-type]
    maps = sent(trail.maps, device)
    places = torch.stack(_through(maps, x, y), 3) / maps[:, -1, None, None, MAP.width : MAP.frame]
    is_shown = ~places[..., 0].isnan()
    return places.where(is_shown[..., None], 0.5), is_shown


def _sampled(
    kind: str, given: Tensor, trail: Trail, size: list[int], label: float | None
) -> Tensor:
    """(n, ..., h, w) of any resolution, at the images' size."""
    if given.ndim < 3 or given.shape[0] != len(cast(Tensor, trail.maps)):
        raise ValueError(f"{kind} must be (..., h, w) for each image, got {tuple(given.shape)}")
    if kind == MAPS and not given.is_floating_point():
        raise TypeError(f"maps must be floats, got {given.dtype}. Pass labels as masks=")
    places, is_shown = _places(trail, size, HOST if given.is_mps else given.device)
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


def _planes_back(kind: str, given: Any, source: Batch, trail: Trail, label: float | None) -> Any:
    if source.is_single:
        return _sampled(kind, tv_classes.plain(given)[None], trail, source.size_of(0), label)[0]
    if isinstance(given, Tensor) and isinstance(source.images, Tensor):
        return _sampled(kind, tv_classes.plain(given), trail, source.sizes, label)
    if len(given) != source.count:
        raise ValueError(f"there are {source.count} images, and {kind} for {len(given)}")
    return [
        _sampled(
            kind,
            tv_classes.plain(planes)[None],
            _rows(trail, slice(row, row + 1)),
            source.size_of(row),
            label,
        )[0]
        for row, planes in enumerate(given)
    ]


def _back(kind: str, given: Any, source: Batch, view: Batch, named: Named, call: Call) -> Any:
    trail = view.trail._replace(maps=trails.maps_of(view, call))
    if kind in (MAPS, MASKS):
        return _planes_back(kind, given, source, trail, named.ignore_index)
    target, maps = take_target(kind, given, view, named, False), trails.maps_of(view, call)
    assert isinstance(target, Points)
    batch = replace(source, targets=(target,), trail=Trail(trails.inverted(maps)))
    for earlier, steps, ops, values in reversed(trail.distortions):
        frames = earlier[:, -1, MAP.width : MAP.frame]
        batch = settling.distorted(
            settling.settled(batch, call), steps, (ops, values, frames), back=True
        )
        batch = replace(batch, trail=Trail(trails.inverted(earlier)))
    (points,) = settling.settled(batch, call).points
    return give_points(points.moved_to(sent(points.data, target.data.device)), batch)


def probed(batch: Batch) -> Batch:
    """Its sizes, with keypoints for which a call will keep a trail."""
    blank = replace(batch, targets=()).without_pixels()
    nothing = torch.empty((0, 2) if blank.is_single else (blank.count, 0, 2), device="cpu")
    return replace(blank, targets=(take_points(KEYPOINTS, nothing, blank),))


def invert(program: Program, source: Batch, maps: Any, named: Named, call: Call) -> Any:
    """`source` is `probed`, and `call` has their plan."""
    kinds = (MAPS, maps), (MASKS, named.masks), (BOXES, named.boxes), (KEYPOINTS, named.keypoints)
    if all(given is None for _, given in kinds):
        raise TypeError("invert needs maps=, masks=, boxes= or keypoints=")
    if program.cuts or program.mixes_up or program.blends:
        raise ValueError("MixUp, CutMix and AugMix put several images in one, so none is inverted")
    result = run_nodes(program.nodes, source, call)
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
