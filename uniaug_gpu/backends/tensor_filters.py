"""Filters, CLAHE and JPEG's loss as torch ops. They say in full what the kernels compute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.tensor_steps import Function, beside, from_levels, to_levels, widened
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.steps import Clahe, Filter, Jpeg
from uniaug_gpu.kernels.common import clahe, codes, jpeg
from uniaug_gpu.kernels.formulas.expressions import FIRST_PARAMETER, X, Y
from uniaug_gpu.kernels.formulas.spellings import evaluated


def _padded(images: Tensor, rows: np.ndarray, columns: np.ndarray, mode: int) -> Tensor:
    """The pixels at rows and columns that may lie outside."""
    y, x = maps.padded(rows, images.shape[2], mode), maps.padded(columns, images.shape[3], mode)
    return images[:, :, beside(images, y)][:, :, :, beside(images, x)]


def _taps(
    step: Filter, images: Tensor, ops: Tensor, values: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """In reading order, each neighbour's (B, C, H, W) values and its (B, 1, 1, 1) weight."""
    radius, (height, width) = step.radius, images.shape[2:]
    offsets, side = torch.arange(-radius, radius + 1.0, device=values.device), 2 * radius + 1
    inputs = {X: offsets, Y: offsets[:, None]}
    inputs |= {FIRST_PARAMETER + n: x[:, None, None] for n, x in enumerate(values.flatten(1).T)}
    weights = evaluated(step.weights, inputs)[0].where(ops[:, :1, None] == step.op, 0)
    weights = weights.expand(-1, side, side)
    is_used = (weights != 0).any(0).numpy() if weights.is_cpu else np.ones((side, side))
    rows, columns = (np.arange(-radius, length + radius) for length in (height, width))
    padded, weights = _padded(images, rows, columns, step.mode), weights.to(images.device)
    for y, x in np.argwhere(is_used).tolist():
        yield padded[:, :, y : y + height, x : x + width], weights[:, y, x, None, None, None]


def extremes(node: Node, images: Tensor, ops: Tensor, values: Tensor) -> Tensor:
    """It reads its plan as tensors, and also serves masks on every back end."""
    assert isinstance(node.step, Filter)
    kept, beats = images, torch.gt if node.step.kind == codes.MOST else torch.lt
    for neighbour, weight in _taps(node.step, images, ops, values):
        kept = torch.where(beats(neighbour, kept) & (weight != 0), neighbour, kept)
    return kept


def _drawn_levels(levels: Tensor, images: Tensor, is_drawn: Tensor) -> Tensor:
    """Gradients pass as if nothing had changed."""
    changed = from_levels(levels.byte(), images.dtype)
    if images.requires_grad:
        changed = changed + (images - images.detach())
    return changed.where(is_drawn.view(-1, 1, 1, 1), images)


def _median(images: Tensor, taps: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    levels, count = torch.zeros_like(images, dtype=torch.int32), sum(w != 0 for _, w in taps)
    for bit in (128, 64, 32, 16, 8, 4, 2, 1):
        reaching = sum((other >= levels + bit) & (weight != 0) for other, weight in taps)
        levels = levels + bit * (reaching > count // 2)
    return _drawn_levels(levels, images, torch.as_tensor(count, device=images.device) > 0)


def filtered(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    step, plan = node.step, (torch.tensor(ops), torch.tensor(values).float())
    assert isinstance(step, Filter)
    if step.kind == codes.MEDIAN:
        return _median(images, list(_taps(step, to_levels(images.detach()), *plan)))
    if step.kind in (codes.LEAST, codes.MOST):
        return extremes(node, images, *plan)
    total, divisor = torch.zeros_like(widened(images)), widened(images).new_zeros(())
    has_taps = divisor != 0
    for neighbour, weight in _taps(step, widened(images), *plan):
        total = total + neighbour.where(weight != 0, 0) * weight
        divisor, has_taps = divisor + weight, has_taps | (weight != 0)
    if step.kind == codes.MEAN:
        total = total * divisor.where(has_taps, 1).reciprocal()
    if images.dtype == torch.uint8:
        total = total.nan_to_num().clamp(0, 255).round()
    return total.where(has_taps, images)


def _tables(tiles: Tensor, limits: Tensor) -> Tensor:
    """(B, C, n, 256) float32, for (B, C, n, area) levels and (B, 1, 1, 1) limits."""
    area, level = tiles.shape[3], torch.arange(256, device=tiles.device)
    counts = tiles.new_zeros((*tiles.shape[:3], 256)).scatter_add_(3, tiles, torch.ones_like(tiles))
    darkest = counts.gather(3, tiles.amin(3, keepdim=True)).where(limits <= 0, 0)
    clipped = counts.minimum((limits.clamp(max=256) * area * (1 / 256)).long().clamp(min=1))
    clipped = clipped + clahe.share_of((counts - clipped).sum(3, keepdim=True), level)
    totals = (clipped.where(limits > 0, counts).cumsum(3) - darkest).clamp(min=0)
    scale = limits.new_full((), 255) / (area - darkest).float()
    return (totals * scale).round().where(darkest < area, level)


def _between_tiles(images: Tensor, axis: int, side: int, tiles: int) -> tuple[Tensor, Tensor]:
    """The (2, n) tiles whose centres lie around each place, and their weights."""
    position = np.arange(images.shape[axis], dtype=np.float32) * (np.float32(1) / np.float32(side))
    first, weight = np.floor(position - 0.5), position - 0.5 - np.floor(position - 0.5)
    both = np.clip([first, first + 1], 0, tiles - 1)
    return beside(images, both, np.int64), beside(images, [1 - weight, weight])


def equalised(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    step, levels = node.step, to_levels(images.detach()).long()
    assert isinstance(step, Clahe)
    (down, across), changed = step.tiles, levels[:, :1] if step.first_only else levels
    tall, wide = clahe.tile_size(images.shape[2:], step.tiles)
    tiles = _padded(changed, np.arange(down * tall), np.arange(across * wide), codes.REFLECT)
    tiles = tiles.unfold(2, tall, tall).unfold(3, wide, wide).flatten(4).flatten(2, 3)
    tables = _tables(tiles, beside(images, values[:, :1, :1, None], np.float32)).flatten(2)
    rows, row_weights = _between_tiles(images, 2, tall, down)
    columns, column_weights = _between_tiles(images, 3, wide, across)
    places = [(y[:, None] * across + x) * 256 + changed for y in rows for x in columns]
    corners = [tables.gather(2, place.flatten(2)).view(place.shape) for place in places]
    changed = clahe.blended(corners, column_weights, row_weights[:, :, None]).round()
    levels = torch.cat([changed, levels[:, changed.shape[1] :]], 1)
    return _drawn_levels(levels, images, beside(images, ops[:, 0] == step.op))


def _coded(planes: Tensor, steps: Tensor) -> Tensor:
    """(B, n, H, W) levels after their blocks were rounded to (B, 8, 8) steps."""

    def transformed(blocks: Tensor, function: Function, axis: int, bits: int) -> Tensor:
        return torch.stack([*function(blocks.unbind(axis))], axis) + (1 << bits - 1) >> bits

    (height, width), steps = planes.shape[2:], steps[:, None, None, None]
    blocks = _padded(planes, np.arange(height + 7 & -8), np.arange(width + 7 & -8), codes.EDGE)
    blocks = transformed(
        blocks.unfold(2, 8, 8).unfold(3, 8, 8) - 128, jpeg.forward, 5, jpeg.ROW_BITS
    )
    blocks = transformed(blocks, jpeg.forward, 4, jpeg.COLUMN_BITS)
    blocks = (blocks.abs() + 4 * steps) // (8 * steps) * steps * blocks.sign()
    blocks = transformed(blocks, jpeg.backward, 4, jpeg.BACK_COLUMN_BITS)
    blocks = (transformed(blocks, jpeg.backward, 5, jpeg.BACK_ROW_BITS) + 128).clamp(0, 255)
    return blocks.transpose(3, 4).flatten(4).flatten(2, 3)[:, :, :height, :width]


def _coded_chroma(chroma: Tensor, steps: Tensor) -> Tensor:
    """It is halved, coded and doubled. Odd and even columns round differently."""
    height, width = chroma.shape[2:]
    chroma = _padded(chroma, np.arange(height + 1 & -2), np.arange(width + 15 & -16), codes.EDGE)
    is_odd = torch.arange(chroma.shape[3], device=chroma.device) % 2
    sums = chroma.unfold(2, 2, 2).unfold(3, 2, 2).sum((4, 5))
    halved = _coded(sums + 1 + is_odd[: sums.shape[3]] >> 2, steps)[..., : (width + 1) // 2]
    y, x = np.arange(height), np.arange(width)
    rows, columns = ([(3, at // 2), (1, at // 2 + at % 2 * 2 - 1)] for at in (y, x))
    total = sum(a * b * _padded(halved, y, x, codes.EDGE) for a, y in rows for b, x in columns)
    return total + 8 - is_odd[:width] >> 4


def compressed(node: Node, images: Tensor, ops: np.ndarray, values: np.ndarray) -> Tensor:
    assert isinstance(node.step, Jpeg)
    levels, order = to_levels(images.detach()).int(), -1 if node.step.swapped else 1
    steps = beside(images, jpeg.steps()[values[:, 0, 0].clip(1, 100).astype(int)])
    if images.shape[1] == 1:
        levels = _coded(levels, steps[:, 0])
    else:
        components = torch.stack(jpeg.to_ycbcr(*levels.unbind(1)[::order]), 1) >> 16
        more = jpeg.over_luma(*_coded_chroma(components[:, 1:], steps[:, 1]).unbind(1))
        luma = _coded(components[:, :1], steps[:, 0])
        levels = (luma + (torch.stack(more[::order], 1) >> 16)).clamp(0, 255)
    return _drawn_levels(levels, images, beside(images, ops[:, 0] == codes.JPEG))


FUNCTIONS: dict[type, Function] = {Filter: filtered, Clahe: equalised, Jpeg: compressed}
