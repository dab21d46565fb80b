"""Takes boxes and keypoints through a segment, in torch on their own device, with no sync.

A box travels as eight points. Four are its own corners, which no warp squares up, so that it does
not swell. The others are those of its upright outline, which each frame clips. The box is where
the two agree.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.backends.host import maps
from uniaug_gpu.backends.resident import resident
from uniaug_gpu.core.forms import Form
from uniaug_gpu.core.layout import Node, lay_out, stage_numbers, stage_sizes
from uniaug_gpu.core.steps import LevelOps, Resample, Warp, Window
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.lists import uploaded

HELD = 16  # numbers of a box on its way
_UPRIGHT = 1e-3  # pixels by which the corners of an upright box may stray
# (B, 3, 3) matrices, or the (B, 2) factors and offsets of a map that keeps the axes apart.
Map = Tensor | tuple[Tensor, Tensor]


def _constant(
    name: object, numbers: object, like: Tensor, dtype: torch.dtype | None = None
) -> Tensor:
    kind = str(dtype or like.dtype).removeprefix("torch.")
    return resident((name, numbers, kind), like.device, lambda: np.array(numbers, kind))


def _inverted(entries: tuple[Tensor, ...], frame: Tensor) -> Tensor:
    """From (a, ..., h) to the way forward, with a divisor of 1 at the image's centre."""
    rows = torch.stack([*entries, torch.ones_like(entries[0])], -1).unflatten(-1, (3, 3))
    forward = torch.linalg.cross(rows.roll(-1, -2), rows.roll(-2, -2)).mT
    middle = (forward[..., 2, :2] * frame).sum(-1) / 2 + forward[..., 2, 2]
    return forward / middle[..., None, None]


def _policy(step: LevelOps, ops: Tensor, amounts: Tensor, frame: Tensor) -> Tensor:
    """(B, slots, 3, 3), as `maps.affine` moves pixels."""
    (wide, tall), zero = frame[:, None].unbind(-1), torch.zeros_like(amounts)
    turn = torch.where(ops == codes.ROTATE, amounts, zero).deg2rad()
    a = torch.where(ops == codes.HFLIP, -1, turn.cos())
    e = torch.where(ops == codes.VFLIP, -1, turn.cos())
    b, moves = -turn.sin(), []
    for op, side in ((codes.TRANSLATE_X, wide), (codes.TRANSLATE_Y, tall)):
        exact = torch.where(ops == op, amounts.clamp(-1, 1), zero) * side
        moves.append((exact + 0.5).floor() if step.sampling == codes.NEAREST else exact)
    c, f = (wide - a * wide - b * tall) / 2 + moves[0], (tall + b * wide - e * tall) / 2 + moves[1]
    d, b = (
        torch.where(ops == codes.SHEAR_Y, amounts, -b),
        torch.where(ops == codes.SHEAR_X, amounts, b),
    )
    return _inverted((a, b, c, d, e, f, zero, zero), frame[:, None])


def _maps(node: Node, ops: Tensor, values: Tensor, frame: Tensor, result: Tensor) -> Iterator[Map]:
    """From the node's source to its result, whose (width, height) are given."""
    step, op, drawn = node.step, ops[:, :1], values[:, 0]
    match step:
        case Window() if step.rule is None:
            flipped = op == _constant("flips", (codes.HFLIP, codes.VFLIP), ops)
            yield 1 - 2 * flipped, flipped * frame
        case Window():
            yield torch.ones_like(drawn[:, :2]), -drawn[:, :2].trunc().flip(1)
        case Resample() if step.op == codes.SCALED_CROP:
            yield drawn[:, 2:].trunc().flip(1) / frame, -drawn[:, :2].trunc().flip(1)
        case Resample():
            corner = drawn[:, :2].trunc().flip(1).clamp(min=0).minimum(frame - 1)
            scale = result / drawn[:, 2:].trunc().flip(1).clamp(min=1).minimum(frame - corner)
            yield scale, -corner * scale
        case Warp():
            yield _inverted(maps.warp(torch, step, ops, values, frame[:, 1], frame[:, 0]), frame)
        case LevelOps():
            yield from _policy(step, ops, values[..., 0], frame).unbind(1)
        case _:
            raise NotImplementedError(f"points cannot follow {type(step).__name__} steps")


def _mapped(points: Tensor, forward: Map) -> tuple[Tensor, Tensor | None]:
    """(B, N, K, 2) points, and which of them passed a perspective's horizon. Those end far away."""
    if isinstance(forward, tuple):
        return torch.addcmul(forward[1][:, None, None], points, forward[0][:, None, None]), None
    x, y, one = forward[:, None, None].unbind(-1)
    moved = torch.addcmul(torch.addcmul(one, x, points[..., :1]), y, points[..., 1:])
    return moved[..., :2] / moved[..., 2:].clamp(min=1e-4), moved[..., 2:] < 1e-4


def _mirrors(forward: Map) -> Tensor:
    if isinstance(forward, tuple):
        return forward[0].prod(1) < 0
    return (forward[:, 0] * torch.linalg.cross(forward[:, 1], forward[:, 2])).sum(1) < 0


def _outline(low: Tensor, high: Tensor) -> Tensor:
    far = _constant("corners", ((0, 0), (1, 0), (1, 1), (0, 1)), low, torch.bool)
    return torch.where(far, high[:, :, None], low[:, :, None])


def _clipped(corners: Tensor, frame: Tensor | None) -> Tensor:
    return corners if frame is None else corners.clamp(min=0).minimum(frame[:, None])


def _moved_boxes(boxes: Tensor, forward: Map, frame: Tensor | None) -> Tensor:
    was_empty = (boxes[:, :, 4] == boxes[:, :, 6]).any(-1, keepdim=True)
    boxes, beyond = _mapped(boxes, forward)
    corners, outline = boxes.split(4, 2)
    if beyond is not None:
        corners = torch.where(beyond[:, :, :4].any(2, keepdim=True), outline, corners)
    (least, most), (low, high) = corners.aminmax(dim=2, keepdim=True), outline.aminmax(dim=2)
    upright = (corners - least).minimum(most - corners).amax((2, 3), keepdim=True) < _UPRIGHT
    low = _clipped(low.maximum(least[:, :, 0]), frame)
    high = _clipped(high.minimum(most[:, :, 0]), frame).maximum(low)
    # What left the frame is a line along its edge, and no turn may give that an area again.
    high = torch.where(was_empty & (high > low).all(-1, keepdim=True), low, high)
    outline = _outline(low, high)
    return torch.cat([torch.where(upright, outline, corners), outline], 2)


def _as_eight_points(boxes: Tensor, rows: Tensor | None, frame: Tensor | None) -> Tensor:
    if boxes.is_cpu:
        sound = boxes.isfinite().all(-1) & (boxes[..., 2:] >= boxes[..., :2]).all(-1)
        for row, number in (~sound).nonzero().tolist():
            box = boxes[row, number].tolist()
            if rows is not None:
                row, number = int(rows[row]), int((rows[:row] == rows[row]).sum())
            fault = "is reversed" if np.isfinite(box).all() else "holds NaN or an infinity"
            raise ValueError(
                f"box {number} of image {row} {fault}: {box}. "
                "Boxes are x1, y1, x2, y2 in pixels, with x1 <= x2 and y1 <= y2"
            )
    low, high = (_clipped(corner, frame) for corner in boxes.split(2, -1))
    return _outline(low, high).repeat(1, 1, 2, 1)


def empty_points(points: Tensor) -> Tensor:
    """An unwritten tensor of the form that `move_points` returns."""
    return points.new_empty((*points.shape[:2], 2 if points.shape[2] == 2 else HELD))


def move_points(
    points: Tensor,
    rows: Tensor | None,
    ops: Tensor,
    values: Tensor,
    steps: str,
    widths: Sequence[int],
    sizes: list[int],
    order: Sequence[int],
    clips: bool = True,
) -> Tensor:
    """Take (B, N, 2) keypoints, (B, N, 4) boxes or (B, N, HELD) boxes through a segment.

    With `rows`, each of the B belongs to the image that it names. `sizes` are the images' flat
    heights and widths, or one pair for all.
    A mirror puts each object's keypoints into `order`. `clips` says whether boxes end at the frame.
    """
    if points.numel() == 0:
        return empty_points(points)
    device, given = points.device, points
    points = points.to(torch.float32 if points.is_mps else torch.float64)
    ops, values = (t.to(device, non_blocking=device.type == "cuda") for t in (ops, values))
    values = values.detach().to(points.dtype).nan_to_num()
    size = (sizes[0], sizes[1]) if len(sizes) == 2 else None
    nodes, staged = lay_out(steps, widths, Form(1, size, torch.uint8, False)), None
    if size is None:
        each = stage_sizes(nodes, np.reshape(sizes, (-1, 2)))[..., ::-1]
        staged = uploaded(each.astype(np.float32), device).to(points.dtype)

    def frame(known: tuple[int, int] | None, stage: int) -> Tensor:
        return _constant("frame", (known[::-1],), points) if known else staged[stage]  # type: ignore[index]

    def picked(each_image: Tensor) -> Tensor:
        return each_image if rows is None or len(each_image) == 1 else each_image[rows]

    are_boxes, mirrored = points.shape[2] != 2, None
    if points.shape[2] == 4:
        points = _as_eight_points(points, rows, picked(frame(size, 0)) if clips else None)
    points = points.reshape(*points.shape[:2], -1, 2)
    for node, stage in zip(nodes, stage_numbers(nodes), strict=True):
        if not (node.step.moves and node.slots):
            continue
        result = frame(node.result.size, stage + (node.step.rule is not None))
        plan = (part[:, node.slots.start : node.slots.stop] for part in (ops, values))
        for forward in _maps(node, *plan, frame(node.source.size, stage), result):  # type: ignore[call-arg]
            if isinstance(forward, tuple):
                forward = picked(forward[0]), picked(forward[1])
            else:
                forward = picked(forward)
            if are_boxes and (node.step.rule or not isinstance(node.step, Window)):
                points = _moved_boxes(points, forward, picked(result) if clips else None)
            else:
                points = _mapped(points, forward)[0]
            if order:
                mirrored = _mirrors(forward) if mirrored is None else mirrored ^ _mirrors(forward)
    if mirrored is not None:
        points = points.view(len(points), -1, len(order), 2)
        swapped = points[:, :, _constant("order", tuple(order), ops, torch.int64)]
        points = torch.where(mirrored[:, None, None, None], swapped, points)
    return points.reshape(*given.shape[:2], -1).to(given.dtype, copy=True).contiguous()
