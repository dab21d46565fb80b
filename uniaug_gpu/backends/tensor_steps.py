"""The steps that need no 8-bit levels, as differentiable torch ops on (B, C, H, W) batches.

The torch and kornia back ends share them. They read the plan on the host, which syncs a GPU.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.protocol import Images, Pass, Work, refuse
from uniaug_gpu.core import precise
from uniaug_gpu.core.forms import sizes_of
from uniaug_gpu.core.layout import Node, stage_sizes
from uniaug_gpu.core.steps import (
    Blur,
    Erase,
    Lighting,
    Mix,
    Noise,
    Normalize,
    Pointwise,
    Resample,
    Window,
)
from uniaug_gpu.kernels.common import codes, noise
from uniaug_gpu.kernels.common.launching import unrecorded
from uniaug_gpu.kernels.formulas.expressions import CHANNEL, FIRST_PARAMETER, HEIGHT, WIDTH, X, Y
from uniaug_gpu.kernels.formulas.resizing import goes_down_first
from uniaug_gpu.kernels.formulas.spellings import evaluated

# (node, images, their (B, slots) ops, their finite (B, slots, 4) float64 values) to new images.
# That of a `Mix` also gets the partners.
Function = Callable[..., Tensor]


def place(ops: Tensor, values: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    return ops.cpu(), values.cpu()


def beside(images: Tensor, array: Any, dtype: type | None = None) -> Tensor:
    """An array as a tensor on the images' device."""
    return torch.from_numpy(np.array(array, dtype, order="C")).to(images.device)


def per_channel(images: Tensor, colour: Sequence[float]) -> Tensor:
    """(C, 1, 1) in the images' dtype, or (1, 1, 1) for one number."""
    return images.new_tensor(colour[: images.shape[1]]).view(-1, 1, 1)


def widened(images: Tensor) -> Tensor:
    """Images in the float dtype that arithmetic on them uses."""
    return images if images.dtype == torch.float64 else images.float()


def to_levels(images: Tensor) -> Tensor:
    if images.dtype == torch.uint8:
        return images
    return (images.float().clamp(0, 1).nan_to_num() * 255).round().byte()


def from_levels(levels: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.uint8:
        return levels
    # Dividing by a tensor, since CUDA multiplies by the reciprocal of a number, and that differs.
    return (levels.float() / levels.new_full((1,), 255, dtype=torch.float32)).to(dtype)


def gathered(images: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Each image's pixels at rows and columns that lie in it, and broadcast to (B, H, W)."""
    places = (y * images.shape[3] + x).long()
    flat = places.flatten(1)[:, None].expand(-1, images.shape[1], -1)
    return images.flatten(2).gather(2, flat).unflatten(2, places.shape[1:])


def box_mask(images: Tensor, boxes: np.ndarray) -> Tensor:
    """(B, 1, H, W) bool, true inside each (top, left, height, width) box."""
    top, left, tall, wide = boxes.T[:, :, None]
    y, x = np.arange(images.shape[2]) - top, np.arange(images.shape[3]) - left
    down, across = beside(images, (y >= 0) & (y < tall)), beside(images, (x >= 0) & (x < wide))
    return down[:, None, :, None] & across[:, None, None, :]


def by_op(ops: np.ndarray, among: frozenset[int]) -> Iterator[tuple[int, int, np.ndarray]]:
    """Slot by slot: the slot, an op that changes something, and the images that drew it."""
    for slot, column in enumerate(ops.T):
        for op in sorted(among.intersection(column.tolist()) - {codes.IDENTITY}):
            yield slot, op, np.flatnonzero(column == op)


def window(
    node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray, fill: Any = None
) -> Tensor:
    step, places, inside = node.step, [], []
    assert isinstance(step, Window)
    for axis, flip in enumerate((codes.VFLIP, codes.HFLIP)):
        side, out = images.shape[2 + axis], np.arange(node.result.known_size[axis])
        if step.rule:
            own = out + maps.whole(values[:, :1, axis])
        else:
            own = np.where(ops[:, :1] == flip, out[::-1], out)
        places.append(beside(images, maps.padded(own, side, step.mode)))
        inside.append(beside(images, (own >= 0) & (own < side) | (step.mode != codes.CONSTANT)))
    moved = gathered(images, places[0][:, :, None], places[1][:, None, :])
    outside = per_channel(images, fill or node.source.stored(step.fill))
    return torch.where(inside[0][:, None, :, None] & inside[1][:, None, None, :], moved, outside)


def resize_axes(node: Node, values: np.ndarray) -> list[maps.Axis]:
    """Down, and across."""
    sides = enumerate(zip(node.source.known_size, node.result.known_size, strict=True))
    return [maps.Axis.of(node.step.op, values[:, 0, n::2], *own) for n, own in sides]


def filled_outside(images: Tensor, axes: list[maps.Axis], fill: Sequence[float]) -> Tensor:
    inside = beside(images, axes[0].inside[:, None, :, None] & axes[1].inside[:, None, None, :])
    return torch.where(inside, images, per_channel(images, fill))


def _filtered_down(images: Tensor, axis: maps.Axis, kind: int, step: Resample) -> Tensor:
    """uint8 has Pillow's 22-bit weights."""
    places, weights = maps.resize_weights(axis, kind, step)
    fixed = images.dtype == torch.uint8
    if fixed:
        weights = np.trunc(weights * (1 << 22) + np.where(weights < 0, -0.5, 0.5))
    factors = beside(images, weights, np.int32 if fixed else np.float32)[..., None, None]
    lines, each = images.transpose(1, 2), beside(images, np.arange(len(images))[:, None])
    total: Any = 1 << 21 if fixed else 0
    # Outputs with fewer taps repeat their last, where even an infinity must count for nothing.
    repeats = beside(images, np.diff(places, axis=0, prepend=-1) == 0)[..., None, None]
    for rows, factor, idle in zip(beside(images, places), factors, repeats, strict=True):
        taken = lines[each, rows]
        total = total + (taken.int() if fixed else widened(taken).masked_fill(idle, 0)) * factor
    return ((total >> 22).clamp(0, 255).byte() if fixed else total).transpose(1, 2)


def _resized(images: Tensor, axes: list[maps.Axis], kind: int, step: Resample) -> Tensor:
    """uint8 is rounded between the two directions, so each image takes them in Pillow's order."""
    down_first = goes_down_first([own.length for own in axes], [own.resized for own in axes])
    down_first = down_first[:, 0] & (images.dtype == torch.uint8 and not step.like_torch)
    results, order = [], np.argsort(down_first, kind="stable")
    for is_down_first in np.unique(down_first):
        rows = np.flatnonzero(down_first == is_down_first)
        down, across = (maps.Axis(*(part[rows] for part in axis)) for axis in axes)
        own = images if len(rows) == len(images) else images[beside(images, rows)]
        if is_down_first:
            own = _filtered_down(own, down, kind, step)
        own = _filtered_down(own.mT.contiguous(), across, kind, step).mT
        results.append(own if is_down_first else _filtered_down(own.contiguous(), down, kind, step))
    return results[0] if len(results) == 1 else torch.cat(results)[beside(images, order.argsort())]


def resample(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    assert isinstance(node.step, Resample)
    axes = resize_axes(node, values)
    results = [_resized(images, axes, kind, node.step) for kind in node.step.filters.values()]
    is_second = beside(images, ops[:, :1, None, None] == codes.BICUBIC_CROP)
    found = torch.where(is_second, results[-1], results[0])
    return filled_outside(found, axes, node.source.stored(node.step.fill))


def _blurred_down(images: Tensor, drawn: tuple[np.ndarray, np.ndarray], radius: int) -> Tensor:
    fixed, side = images.dtype == torch.uint8, images.shape[2]
    bits = codes.BLUR_BITS if fixed else codes.FLOAT_BLUR_BITS
    weights = maps.blur_weights(*drawn, radius, bits).T[..., None, None, None]
    weights = weights[: weights.any((1, 2, 3, 4)).sum()]
    factors = (
        beside(images, weights, np.int32)
        if fixed
        else beside(images, weights / 2**bits, np.float32)
    )
    rows = beside(images, maps.padded(np.arange(-radius, side + radius), side, codes.REFLECT))
    padded = (images.int() if fixed else widened(images))[:, :, rows]
    total = padded.narrow(2, radius, side) * factors[0]
    for step, factor in enumerate(factors[1:], 1):
        pair = padded.narrow(2, radius - step, side) + padded.narrow(2, radius + step, side)
        total = total + pair.masked_fill(factor == 0, 0) * factor
    return ((total + (1 << bits - 1)) >> bits).clamp(0, 255).byte() if fixed else total


def blur(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    assert isinstance(node.step, Blur)
    sigma, (down, across) = values[:, 0, 0] * (ops[:, 0] == node.step.op), node.step.radii
    drawn = sigma, values[:, 0, 1] * (ops[:, 0] == codes.SIZED_BLUR)
    return _blurred_down(_blurred_down(images.mT, drawn, across).mT, drawn, down)


def _deviates(images: Tensor, keys: np.ndarray, places: np.ndarray) -> Tensor:
    """For (n, 2) keys and (C, H, W) places."""
    first, second = keys.astype(np.uint32).T[..., None, None, None]
    return beside(images, noise.deviates(first, second, places.astype(np.uint32)))


def _places(images: Tensor) -> np.ndarray:
    return np.arange(images[0].numel()).reshape(images.shape[1:])


def add_noise(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    assert isinstance(node.step, Noise)
    keys, (mean, sigma) = values[:, 0, :2].astype(np.float32), node.step.in_units(node.source)
    added = mean + _deviates(images, keys.view(np.int32), _places(images)) * sigma
    in_bytes = images.dtype == torch.uint8
    noisy = images + added.int() if in_bytes else widened(images) + added
    noisy = noisy.clamp(*node.source.limits) if node.step.clips else noisy
    drew = beside(images, ops[:, :1, None, None] == codes.NOISE)
    return torch.where(drew, noisy.to(images.dtype), images)


def mix(
    node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray, partners: Tensor
) -> Tensor:
    for op, own in zip(ops.T, values.transpose(1, 0, 2), strict=True):
        boxes = maps.mixed_boxes(own, node.source.known_size) * (op[:, None] == codes.CUTMIX)
        shares = own[:, 0].clip(0, 1) * np.isin(op, (codes.MIXUP, codes.BRANCH))
        share = beside(images, shares[:, None, None, None], np.float32)
        mixed = widened(images) * (1 - share) + widened(partners) * share
        mixed = (mixed.round() if images.dtype == torch.uint8 else mixed).to(images.dtype)
        images = torch.where(share == 0, images, mixed)
        images = torch.where(box_mask(images, boxes) | (share == 1), partners, images)
    return images


def formula_inputs(node: Node, images: Tensor, values: np.ndarray) -> dict[int, Tensor]:
    """All but the channels, for (n, slots, 4) values. They broadcast to (n, C, H, W)."""
    (height, width), drawn = node.source.known_size, beside(images, values, np.float32).flatten(1)
    places = torch.arange(max(height, width, images.shape[1]), device=images.device).float()
    inputs = {
        X: places[:width],
        Y: places[:height, None],
        CHANNEL: places[: images.shape[1], None, None],
    }
    inputs |= {WIDTH: places.new_full((), width), HEIGHT: places.new_full((), height)}
    return inputs | {FIRST_PARAMETER + n: x[:, None, None, None] for n, x in enumerate(drawn.T)}


def pointwise(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    step = node.step if isinstance(node.step, Pointwise) else precise.lighting()
    rows, is_pixel = np.flatnonzero(ops[:, 0] == step.code), len(step.formula.outputs) == 3
    chosen = images[beside(images, rows)].float()
    inputs = formula_inputs(node, chosen, values[rows])
    inputs |= enumerate(chosen.split(1, 1) if is_pixel else [chosen])
    results = evaluated(step.on_stored(node.source, is_pixel), inputs)
    changed = torch.cat([result.expand_as(inputs[0]) for result in results], 1)
    changed = changed.round() if images.dtype == torch.uint8 else changed
    return images.index_copy(0, beside(images, rows), changed.to(images.dtype))


def normalize(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    assert isinstance(node.step, Normalize)
    images, (scale, shift) = widened(images), node.step.scale_and_shift(node.source)
    if (factors := node.step.factors(node.source)) != (1, 0):
        images = images * factors[0] + images * factors[1]
    return images * per_channel(images, scale) + per_channel(images, shift)


def erase(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    assert isinstance(node.step, Erase)
    erased = box_mask(images, maps.whole(values[:, 0]) * (ops[:, :1] == codes.ERASE))
    if not node.step.noise:
        return torch.where(erased, per_channel(images, node.source.stored(node.step.fill)), images)
    boxes, channels = maps.whole(values[:, 0]), np.arange(images.shape[1])[:, None, None]
    places = _places(images) if node.step.noise == codes.BY_VALUE else channels
    paint = _deviates(images, boxes[:, ::2] * 65536 + boxes[:, 1::2], places)
    return torch.where(erased, paint.to(images.dtype), images)


def paste(images: Images, corners: Tensor, spread: int, fill: Tensor, out: Tensor) -> None:
    out[:] = fill[:, None, None]
    for number, pieces in enumerate(corners.tolist()):
        for piece, (top, left) in enumerate(pieces):
            image = images[(number - piece * spread) % len(images)]
            rows = slice(max(-top, 0), max(out.shape[2] - top, 0))
            shown = image[:, rows, max(-left, 0) : max(out.shape[3] - left, 0)]
            place = out[number, :, max(top, 0) :, max(left, 0) :]
            place[:, : shown.shape[1], : shown.shape[2]] = shown


FUNCTIONS: dict[type, Function] = {
    Window: window,
    Resample: resample,
    Blur: blur,
    Noise: add_noise,
    Mix: mix,
    Lighting: pointwise,
    Pointwise: pointwise,
    Normalize: normalize,
    Erase: erase,
}


def selected(images: Tensor, index: Tensor | None) -> Tensor:
    """The rows that an index names. A wild one is clamped."""
    if index is None:
        return images
    bits = images.view(torch.int16) if images.dtype == torch.uint16 else images  # few ops take it
    rows = index.long().clamp(0, len(images) - 1)
    # Only indexing keeps a layout, and `index_select` copies dense rows far quicker.
    found = bits.index_select(0, rows.to(bits.device)) if bits.is_contiguous() else bits[rows]
    return found if bits is images else found.view(images.dtype)


def _on_16_bits(function: Function, node: Node, images: Tensor, *rest: Any) -> Tensor:
    """float32 holds them exactly. A step's result is rounded, half to even, and saturates."""
    found = function(node, images.float(), *rest[:2], *[own.float() for own in rest[2:]])
    return (
        found if node.result.dtype.is_floating_point else found.round().clamp(*node.result.limits)
    )


def _run_on_each(function: Function, node: Node, work: Work, plan: tuple[Any, Any]) -> Images:
    images, results = list(work.images), []
    sizes, out = stage_sizes([node], sizes_of(images), work.sizes)[-1], None
    if node.result.size is not None:
        out = node.result.empty((len(images),), images[0].device)
    elif not any(own.requires_grad for own in (*images, *(work.partners or ()))):
        results = node.result.empty_each(sizes, images[0].device)
    for row, image in enumerate(images):
        source = node.source._replace(size=(image.shape[1], image.shape[2]))
        size = node.result.size or tuple(sizes[row].tolist())
        own = node._replace(source=source, result=node.result._replace(size=size))
        more = () if work.partners is None else (work.partners[row][None],)
        found = function(own, image[None], plan[0][row, None], plan[1][row, None], *more)[0]
        if out is not None:
            out[row] = found
        elif len(results) > row:
            results[row].copy_(found)
        else:
            results.append(found.to(node.result.dtype))
    return results if out is None else out


def _run(function: Function, node: Node, work: Work) -> Images:
    images, index = work.images, work.rows
    ops, values = work.ops.numpy()[:, node.slots], work.values.detach().numpy()[:, node.slots]
    values = np.nan_to_num(values).astype(np.float64)
    if not isinstance(images, Tensor):
        return _run_on_each(function, node, work, (ops, values))
    out, most = node.result.empty((len(ops),), images.device), len(ops)
    if not images.requires_grad:
        # Temporaries take up to 20 bytes a value. In pieces they stay below one large batch.
        most = max(most // 32, (1 << 17 if images.is_cpu else 1 << 24) // images[0].numel(), 1)
    for part in (slice(first, first + most) for first in range(0, len(ops), most)):
        piece, more = images[part] if index is None else selected(images, index[part]), []
        if work.partners is not None:
            more = [work.partners[part]]
        elif isinstance(node.step, Mix):
            rows = torch.arange(len(ops), device=images.device) if index is None else index
            more = [selected(images, rows.roll(work.frames)[part])]
        out[part] = function(node, piece, ops[part], values[part], *more)
    return out


def on_device(function: Function, node: Node, work: Work) -> Images:
    """A pass for a function that reads its plan as tensors, so that it waits for no GPU."""
    unrecorded()
    images, device = work.images, work.images[0].device
    ops, values = (
        drawn[:, node.slots.start : node.slots.stop].to(device) for drawn in (work.ops, work.values)
    )
    if not isinstance(images, Tensor):
        return _run_on_each(function, node, work, (ops, values))
    result = function(node, selected(images, work.rows), ops, values)
    return node.result.empty((len(ops),), device).copy_(result)


def changes(ops: np.ndarray) -> np.ndarray:
    """(n, 1, 1, 1): whether each image drew an op of a policy."""
    return ~np.isin(ops, (codes.SKIP, codes.IDENTITY)).all(1).reshape(-1, 1, 1, 1)


def passes(
    nodes: tuple[Node, ...], functions: dict[type, Function], backend: str
) -> tuple[Pass, ...]:
    """A pass for each node, from the function for its kind of step."""

    def function(node: Node) -> Function:
        found = [own for kind, own in functions.items() if isinstance(node.step, kind)]
        own = found[0] if found else refuse(node, backend)
        is_deep = node.source.dtype in (torch.uint16, torch.int16)
        return functools.partial(_on_16_bits, own) if is_deep else own

    return tuple(functools.partial(_run, function(node), node) for node in nodes)
